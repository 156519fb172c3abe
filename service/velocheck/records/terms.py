"""A term is the number under which the archive indexes one value of one field. This is a stored format."""

import re
import struct
from collections.abc import Iterable
from hashlib import blake2b

from velocheck_rules import Value
from velocheck_state import text_of

TEXT = ":text"
"""Stands for the field of a text that is not in a field: a feature's value, a table's cell or a list's entry."""
NAMING_FIELDS = ("id", "timestamp")
"""The archive knows an event by these. They have no terms, and cannot be erased."""
_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.[^@\s]+")


def term(field: str, value: Value) -> int:
    text = text_of(value).casefold() if field == TEXT else text_of(value)
    return int.from_bytes(blake2b(f"{field}={text}".encode(), digest_size=8).digest(), "little", signed=True)


def terms_of_texts(field: str, texts: Iterable[str]) -> tuple[int, ...]:
    """As `term` for many values of an event's field, each given as its `text_of`."""
    start = blake2b(f"{field}=".encode(), digest_size=8).copy
    digests = []
    for text in texts:
        digest = start()
        digest.update(text.encode())
        digests.append(digest.digest())
    return struct.unpack(f"<{len(digests)}q", b"".join(digests))


def is_address(value: Value) -> bool:
    return isinstance(value, str) and _ADDRESS.fullmatch(value) is not None


def spellings(value: Value) -> tuple[Value, ...]:
    """The value, and last the form in which it is erased. An e-mail address is the same in any case."""
    if isinstance(value, str) and "@" in value and (lower := value.lower()) != value and is_address(value):
        return value, lower
    return (value,)


def is_free_text(fact_name: str, fact: object) -> bool:
    return isinstance(fact, str) and fact_name not in ("status", "decision", "degraded decision")
