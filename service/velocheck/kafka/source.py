"""Reads the input topics and commits checkpoints. Every method may block; one thread at a time may call them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from velocheck.kafka.backlog import RETRY_S, Backlog, memory_of, offset_of, partition_of
from velocheck.kafka.clients import REQUEST_TIMEOUT_S, cause, check_topics, connect, partitions
from velocheck.kafka.settings import CONSUMER_PROPERTIES, KafkaFault, Settings

log = logging.getLogger("velocheck.kafka")

Place = tuple[str, int]

MAX_POLLED = 1000
MAX_POLLED_BYTES = 4 << 20
MAX_BACKLOG = 5000
"""Waiting feedback in one partition."""
MAX_BACKLOG_BYTES = 16 << 20
"""Waiting feedback in all partitions."""
_DEFAULTS = {
    "auto.offset.reset": "earliest",
    "fetch.queue.backoff.ms": "10",
    # The library fetches ahead until it has this much, so it may hold one fetch from each broker more.
    "queued.max.messages.kbytes": "16384",
    "queued.min.messages": "20000",
    "fetch.max.bytes": str(8 << 20),
}
_FORBIDDEN = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


@dataclass(frozen=True)
class _Ends:
    """Where each partition that is not empty ended, at one moment."""

    feedback: dict[int, int]
    transactions: dict[int, int]


class Source:
    """`flush` must return only once the output of every finished batch is safe in Kafka."""

    def __init__(self, settings: Settings, flush: Callable[[], None]) -> None:
        self._settings = settings
        self._flush = flush
        self._consumer = connect(Consumer, settings, _DEFAULTS, {"group.id": settings.group, **CONSUMER_PROPERTIES})
        self._batch: list[Message] = []
        self._read: dict[Place, int] = {}
        self._finished: dict[Place, int] = {}
        self._paused: set[int] = set()
        self._awaited: _Ends | None = None
        self.backlog = Backlog()

    def subscribe(self) -> None:
        topics = self._settings.inputs
        check_topics(self._consumer, topics, self._settings.brokers)
        self._consumer.subscribe(topics, on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._forget)

    def poll(self) -> list[Message]:
        """Waits briefly for one message, and takes with it only those that have arrived already."""
        self._batch = []
        timeout_s = 0 if self.backlog.due() else RETRY_S
        polled_bytes = 0
        for _ in range(MAX_POLLED):
            message = self._consumer.poll(timeout_s)
            if message is None:
                break
            self._take(message)
            timeout_s = 0
            polled_bytes += memory_of(message)
            if polled_bytes >= MAX_POLLED_BYTES:
                break
        self._pause(self._full_partitions())
        return self._batch + self.backlog.due()

    def finish_batch(self) -> None:
        self._finished.update(self._read)
        self._read.clear()

    def checkpoint(self) -> None:
        self._commit()
        if self._settings.feedback is None or not (self._awaited or self.backlog.first_offsets()):
            return
        try:
            self._review_backlog(self._settings.feedback)
        except KafkaException as error:
            log.warning("cannot tell how far the group has read, so feedback keeps waiting: %s", cause(error))

    def close(self) -> None:
        """Leaves the group. Commits nothing, since it also follows a fault."""
        self._finished.clear()
        self._consumer.close()

    def _take(self, message: Message) -> None:
        error = message.error()
        place = (message.topic() or "", partition_of(message))
        if error is None:
            message.set_headers([])  # Nothing reads them, and they can be as large as the value.
            self._read[place] = offset_of(message) + 1
            if message.value() is None:  # A tombstone only deletes its key from a compacted topic.
                return
            if place[0] == self._settings.feedback:
                self.backlog.add(message)
            else:
                self._batch.append(message)
        elif error.code() == KafkaError._PARTITION_EOF:
            self._read[place] = offset_of(message)
        elif error.fatal() or error.code() in _FORBIDDEN:
            raise KafkaFault(f"cannot read from Kafka: {error.str()}")
        else:
            log.warning("Kafka: %s", error.str())

    def _commit(self) -> None:
        if not self._finished:
            return
        self._flush()
        waiting = {(self._settings.feedback, number): at for number, at in self.backlog.first_offsets().items()}
        offsets = [TopicPartition(*place, min(at, waiting.get(place, at))) for place, at in self._finished.items()]
        try:
            for committed in self._consumer.commit(offsets=offsets, asynchronous=False):
                if committed.error is not None:
                    raise KafkaException(committed.error)
        except KafkaException as error:
            log.warning("checkpoint not committed, so a restart would replay more: %s", cause(error))

    def _review_backlog(self, feedback: str) -> None:
        """Feedback is hopeless once the whole group has scored every transaction that was in Kafka beside it."""
        topic = self._settings.transactions
        if self._awaited is None:
            self._awaited = _Ends(self._ends(feedback), self._ends(topic))
            return
        ends = self._awaited.transactions
        asked = [TopicPartition(topic, number) for number in ends]
        committed = self._consumer.committed(asked, timeout=REQUEST_TIMEOUT_S) if asked else []
        if all(each.offset >= ends[each.partition] for each in committed):
            self.backlog.give_up_before(self._awaited.feedback)
            self._awaited = None

    def _ends(self, topic: str) -> dict[int, int]:
        ends = {}
        for number in partitions(self._consumer, topic):
            low, high = self._consumer.get_watermark_offsets(TopicPartition(topic, number), REQUEST_TIMEOUT_S)
            if high > low:
                ends[number] = high
        return ends

    def _full_partitions(self) -> set[int]:
        """The feedback partitions that are not to be read. One that was paused stays so until its backlog is empty."""
        if self.backlog.bytes > MAX_BACKLOG_BYTES:
            return {each.partition for each in self._consumer.assignment() if each.topic == self._settings.feedback}
        return self.backlog.longer_than(MAX_BACKLOG) | (self._paused & self.backlog.longer_than(0))

    def _pause(self, full: set[int]) -> None:
        topic = self._settings.feedback
        if topic is not None and full != self._paused:
            self._consumer.pause([TopicPartition(topic, number) for number in full - self._paused])
            self._consumer.resume([TopicPartition(topic, number) for number in self._paused - full])
            self._paused = full

    def _assigned(self, _: Consumer, assigned: list[TopicPartition]) -> None:
        log.info("consuming %d partitions", len(assigned))

    def _revoked(self, consumer: Consumer, revoked: list[TopicPartition]) -> None:
        self._commit()
        self._forget(consumer, revoked)

    def _forget(self, _: Consumer, gone: list[TopicPartition]) -> None:
        """Runs inside `poll`. What was read from these partitions and not finished is their next owner's work."""
        places = {(each.topic, each.partition) for each in gone}
        self._batch = [message for message in self._batch if (message.topic(), message.partition()) not in places]
        for topic, number in places:
            self._read.pop((topic, number), None)
            self._finished.pop((topic, number), None)
            if topic == self._settings.feedback:
                self.backlog.forget(number)
                self._pause(self._paused - {number})
