"""librdkafka's mock cluster, which speaks the real protocol on loopback while the client that made it lives."""

import json
import time

from confluent_kafka import Consumer, Producer, TopicPartition

PARTITIONS = 4  # what the mock cluster gives a new topic


class MockKafka:
    def __init__(self):
        self._producer = Producer({"test.mock.num.brokers": 1, "linger.ms": 0, "log_level": 3})
        (broker,) = self._producer.list_topics(timeout=30).brokers.values()
        self.brokers = f"{broker.host}:{broker.port}"

    def close(self):
        """The brokers end with the client that made them."""
        del self._producer

    def create(self, *topics):
        for topic in topics:
            self._producer.list_topics(topic, timeout=30)

    def send(self, topic, *values, **options):
        """Values are bytes, None or JSON-ready. Options are the producer's: key, partition, timestamp."""
        for value in values:
            data = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
            self._producer.produce(topic, data, **options)
        assert self._producer.flush(30) == 0

    def read(self, topic, count, timeout=60):
        """Everything in a topic, once it holds `count` messages."""
        consumer = self._consumer("reader")
        consumer.assign([TopicPartition(topic, number, 0) for number in range(PARTITIONS)])
        messages, deadline = [], time.monotonic() + timeout
        try:
            while len(messages) < max(count, self._size(consumer, topic)):
                assert time.monotonic() < deadline, f"{topic} has {len(messages)} of {count} messages"
                messages += [message for message in consumer.consume(10_000, 0.05) if message.error() is None]
        finally:
            consumer.close()
        return messages

    def committed(self, group, topic):
        """How many of a topic's messages lie before the group's checkpoint."""
        consumer = self._consumer(group)
        try:
            found = consumer.committed([TopicPartition(topic, number) for number in range(PARTITIONS)], timeout=30)
        finally:
            consumer.close()
        return sum(max(each.offset, 0) for each in found)

    def _consumer(self, group):
        options = {"enable.auto.commit": False, "fetch.wait.max.ms": 20, "log_level": 3}
        return Consumer({"bootstrap.servers": self.brokers, "group.id": group, **options})

    def _size(self, consumer, topic):
        return sum(consumer.get_watermark_offsets(TopicPartition(topic, n), 30)[1] for n in range(PARTITIONS))
