"""Key names. Users' text reaches them only as a digest. docs/storage.md says what each key holds."""

import json
import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from velocheck_state.constants import DECISIONS_SUFFIX, ERASED_SUFFIX, ID_CHARS
from velocheck_state.link import Unsuitable
from velocheck_state.values import Value, text_of

REWRITE_DUE = b"velocheck:rewrite-due"
"""An erasure sets it. The embedded server then rewrites its append-only file, which still holds the value."""

DIGEST_BYTES = 15
HEAD = ""
"""The name of the part that every namespace has (parts.py)."""


class Part(NamedTuple):
    pending: bytes
    journal: bytes
    log: bytes
    reviews: bytes


def id_digest(event_type: str | None, event_id: str) -> bytes:
    text = "/" + event_id if event_type is None else f"{event_type}/{event_id}"
    return blake2b(text.encode(), digest_size=DIGEST_BYTES).digest()


def short_id(digest: bytes) -> int:
    """The part of an id's digest that every event in a history keeps."""
    return int.from_bytes(digest[4:8], "little", signed=True)


def digest_in(record_key: bytes) -> bytes:
    return a2b_base64(record_key[-ID_CHARS:])


class Keys:
    def __init__(self, namespace: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", namespace):
            raise Unsuitable(f"the namespace {namespace!r} must be 1 to 64 letters, digits, '_', '.' or '-'")
        self.namespace = namespace
        self.format = f"velocheck:format:{namespace}".encode()
        self.prefix = f"velocheck:1:{namespace}:".encode()  # Format 2 migrates each key in place.
        self.records = self.prefix + b"d:"
        self.log = self.prefix + b"log"
        self.pending = self.prefix + b"pending"
        self.journal = b"%bjournal:{%b}" % (self.prefix, self.log)
        self.parts = b"%bparts:{%b}" % (self.prefix, self.log)  # The hash tag puts it beside the journal's head.
        self.any_reports = self.prefix + b"reports"
        self.reports_start = self.prefix + b"reports:{"
        self.reviews = self.prefix + b"reviews"
        self.reviews_dropped = self.prefix + b"reviews:dropped"
        self.viewers = self.prefix + b"reviews:viewers"
        self.marks = self.prefix + b"erased:"
        self.marks_in_use = self.prefix + b"erased"
        self.workers = self.prefix + b"workers"
        self.identity = self.prefix + b"identity"
        self.registry = self.prefix + b"histories"
        self.clock = b"%bclock:{%b}" % (self.prefix, self.registry)  # It never exists, and only picks a primary.

    def record(self, digest: bytes) -> bytes:
        return self.records + b2a_base64(digest, newline=False)

    def reports(self, record_key: bytes) -> bytes:
        """The hash tag puts an id's reports in the slot of its record. lua/count.lua makes the same name."""
        return self.reports_start + record_key + b"}"

    def part(self, name: str) -> Part:
        """lua/lib/parts.lua makes the same names."""
        if name == HEAD:
            return Part(self.pending, self.journal, self.log, self.reviews)
        return Part(*(self.prefix + f"{kind}:{{{name}}}".encode() for kind in Part._fields))

    def pulse(self, name: str) -> bytes:
        return b"%bpulse:{%b}" % (self.prefix, name.encode())

    def beacon(self, name: str) -> bytes:
        return b"%bbeacon:{%b}" % (self.prefix, name.encode())

    def sample(self, hour: int) -> bytes:
        return b"%bsample:%d" % (self.prefix, hour)

    def ruleset(self, ruleset_id: str) -> bytes:
        return b"%bruleset:%b" % (self.prefix, ruleset_id.encode())

    def ruleset_text(self, digest: bytes) -> bytes:
        return b"%bruleset-text:%b" % (self.prefix, digest)

    def ruleset_digest(self, ruleset_id: str) -> bytes:
        return b"%bruleset-digest:%b" % (self.prefix, ruleset_id.encode())

    def model_file(self, digest: str) -> bytes:
        return b"%bmodel:%b" % (self.prefix, digest.encode())

    def managed_list(self, name: str) -> bytes:
        return b"%b{list:%b}" % (self.prefix, blake2b(name.encode(), digest_size=8).hexdigest().encode())

    def list_flag(self, text: bytes) -> bytes:
        """All lists share an entry's flag, so that a payment looks once for each of its values."""
        return b"%bchanged:{%b}" % (self.prefix, blake2b(text, digest_size=6).hexdigest().encode())

    def list_readings(self, record_key: bytes) -> bytes:
        """It never exists. On a cluster, the marker that saves an event's readings of the lists is named after it."""
        return b"%blisted:{%b}" % (self.prefix, record_key)

    def entity(self, by: Sequence[str], slots: Sequence[int]) -> Callable[[Sequence[Value]], bytes]:
        """Gives the key of the entity whose `by` has the values in `slots`, or b"" if one of them is missing."""
        start = blake2b(json.dumps(list(by)).encode(), digest_size=DIGEST_BYTES).copy
        opening = self.prefix + b"{"

        def key(values: Sequence[Value]) -> bytes:
            digest = start()
            for slot in slots:
                value = values[slot]
                if value is None or value == "":
                    return b""
                digest.update((value if isinstance(value, str) else text_of(value)).encode() + b"\xff")
            return opening + b2a_base64(digest.digest(), newline=False) + b"}"

        return key

    def entity_of(self, field: str, value: Value) -> bytes:
        return self.entity([field], [0])([value])


def fence_of(entity: bytes) -> bytes:
    return entity + ERASED_SUFFIX


def decisions_of(card: bytes) -> bytes:
    return card + DECISIONS_SUFFIX


def with_guard(key: bytes) -> tuple[bytes, bytes]:
    """A tagged key and one in its slot that never exists, so that a cluster holds a script back during a migration."""
    return key, key + b":"
