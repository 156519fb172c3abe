"""The way in through Kafka: librdkafka's mock cluster, which lives in this process for as long as the producer does."""

import asyncio
from contextlib import closing

from confluent_kafka import Consumer, Producer, TopicPartition

from velocheck.answers import Answer, from_json, to_json
from velocheck_loadtest.chaos.ledger import Entry, Ledger


class Kafka:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._sent: dict[str, Entry] = {}
        self.unanswered: set[Entry] = set()
        self._producer = Producer({"test.mock.num.brokers": 1, "linger.ms": 0, "log_level": 3})
        (broker,) = self._producer.list_topics("transactions", timeout=30).brokers.values()
        self.brokers = f"{broker.host}:{broker.port}"
        self._producer.list_topics("dead-letters", timeout=30)  # The mock creates a topic that is asked for.
        self._partitions = self._producer.list_topics("decisions", timeout=30).topics["decisions"].partitions

    def send(self, entry: Entry) -> None:
        self._sent[entry.payment.id] = entry
        self.unanswered.add(entry)
        self._producer.produce("transactions", to_json(entry.payment.body()), entry.payment.card.encode())
        self._ledger.tally["sent through Kafka"] += 1

    async def read_decisions(self) -> None:
        """Runs until it is cancelled."""
        options = {"group.id": "chaos", "enable.auto.commit": False, "fetch.wait.max.ms": 20, "log_level": 3}
        with closing(Consumer({"bootstrap.servers": self.brokers, **options})) as consumer:
            consumer.assign([TopicPartition("decisions", number, 0) for number in self._partitions])
            while True:
                for message in consumer.consume(10_000, 0):
                    if not message.error():
                        self._note(Answer(**from_json(message.value() or b"")))
                await asyncio.sleep(0.02)

    def _note(self, answer: Answer) -> None:
        entry = self._sent[answer.id]
        self.unanswered.discard(entry)
        self._ledger.answered(entry, answer, "the consumer")
        if answer.degraded:
            self._ledger.violation("degraded by the consumer", entry)
