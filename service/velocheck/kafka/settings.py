"""What the consumer is told: topics, and librdkafka's properties."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

CONSUMER_PROPERTIES = {
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    # Tells where a partition ends even if its last offsets are transaction markers, which are never delivered.
    "enable.partition.eof": "true",
}
PRODUCER_PROPERTIES = {"enable.idempotence": "true", "acks": "all", "message.timeout.ms": "0"}
_ALIASES = {"metadata.broker.list", "request.required.acks", "delivery.timeout.ms"}
_RESERVED = {"bootstrap.servers", "group.id", *CONSUMER_PROPERTIES, *PRODUCER_PROPERTIES, *_ALIASES}


class KafkaFault(Exception):
    """The consumer cannot go on. Nothing is lost: the next run starts from the last checkpoint."""


@dataclass(frozen=True)
class Settings:
    brokers: str
    group: str
    transactions: str
    events: Mapping[str, str]  # topic -> event type
    feedback: str | None
    decisions: str
    dead_letters: str
    checkpoint_s: float
    properties: Mapping[str, str] = field(repr=False)  # may hold a password
    receipts: str | None = None

    def __post_init__(self) -> None:
        topic, uses = Counter([*self.inputs, *self.outputs]).most_common(1)[0]
        if uses > 1:
            raise ValueError(f"the topic {topic!r} is named twice; each kind of message needs a topic of its own")

    @property
    def inputs(self) -> list[str]:
        return [self.transactions, *self.events, *([self.feedback] if self.feedback else [])]

    @property
    def outputs(self) -> list[str]:
        return [self.decisions, self.dead_letters, *([self.receipts] if self.receipts else [])]


def read_properties(path: Path) -> dict[str, str]:
    """Reads `name=value` lines. No message repeats a value."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise KafkaFault(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise KafkaFault(f"{path}: not UTF-8 text") from None
    properties = {}
    for number, line in enumerate(lines, start=1):
        name, equals, value = (part.strip() for part in line.partition("="))
        if not (name or equals) or name.startswith("#"):
            continue
        if not (name and equals):
            raise KafkaFault(f"{path}:{number}: expected name=value")
        if name in _RESERVED:
            raise KafkaFault(f"{path}:{number}: {name} is set by velocheck or by one of its flags; remove the line")
        properties[name] = value
    return properties
