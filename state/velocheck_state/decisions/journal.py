"""The journal: final records and notes, until the archive has copied them. Items are opaque here.

Each part (parts.py) has a stream of it. A record goes to the part where it is finished, and every note to the head.
"""

import asyncio
from collections.abc import Mapping
from time import monotonic_ns
from typing import Any, NamedTuple

import msgpack
import msgspec

from velocheck_state import scripts
from velocheck_state.keys import HEAD, Keys, with_guard
from velocheck_state.link import Link, ReplyError, Unavailable
from velocheck_state.parts import Parts

_LEASE_MS = 5000


class PartState(msgspec.Struct, kw_only=True):
    """lua/lib/journal.lua says what most fields mean. The part's clock is `ahead_us` of the head's."""

    now_us: int
    oldest_ms: int | None
    ahead_us: int = 0
    began: int = 0
    count: int = 0
    copied: int = 0
    seq: int = 0
    dropped: int = 0
    lapses: int = 0

    @property
    def lag_ms(self) -> int:
        """The age of the oldest item that waits."""
        if self.oldest_ms is None or self.copied >= self.count:
            return 0
        return max(0, self.now_us // 1000 - self.oldest_ms)


class JournalState(msgspec.Struct, kw_only=True):
    """The head is read before the other `parts`, so they have every record that was final before one of its notes.

    Those that are `away` did not answer. A part's clock may be up to `doubt_us` further ahead than it seems.
    """

    now_us: int
    parts: dict[str, PartState] = {}
    away: list[str] = []
    doubt_us: int = 0
    heard: int = 0
    archive: str = ""
    location: str = ""
    rebuild: str = ""
    whole_from: int = 0
    taken: str = ""

    @property
    def head(self) -> PartState:
        return self.parts[HEAD]

    @property
    def has_archive(self) -> bool:
        return self.heard > 0

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts.values())

    @property
    def copied(self) -> int:
        return sum(part.copied for part in self.parts.values())

    @property
    def lag_ms(self) -> int:
        return max(part.lag_ms for part in self.parts.values())

    def waiting_since(self, earlier: "JournalState") -> int:
        """How many of the items that the journal had then the archive still lacks."""
        pairs = ((part, earlier.parts[name]) for name, part in self.parts.items() if name in earlier.parts)
        return sum(max(0, min(then.count, now.count) - now.copied) for now, then in pairs)


class JournalEntry(NamedTuple):
    """`added` counts the part's items up to the last of these. Only notes have a time that is finer than the id's."""

    id: str
    added: int
    items: list[bytes]
    noted_us: int = 0

    @property
    def at_ms(self) -> int:
        return int(self.id.partition("-")[0])

    @property
    def follows(self) -> int:
        """How many items the part had before these."""
        return self.added - len(self.items)


class Journal:
    """A server with no archive of its own writes it too, while it `is_wanted` by another.

    Scripts are given a guard, since a part's stream and its state do not move at the same moment.
    """

    def __init__(self, link: Link, keys: Keys, parts: Parts) -> None:
        self._link = link
        self._keys = keys
        self._head = with_guard(keys.journal)
        self.parts = parts
        self.is_wanted = False

    async def state(self) -> JournalState:
        return await self._state("")

    async def attend(self, has_archive: bool) -> JournalState:
        """Every server says each second whether it has an archive. One that has begins the journal."""
        state = await self._state("with" if has_archive else "without")
        self.is_wanted = state.has_archive
        return state

    async def add(self, *items: bytes) -> None:
        await self._link.run(scripts.JOURNAL_ADD, self._head, items)

    async def read(self, part: str, after: str | None, limit: int) -> list[JournalEntry]:
        stream = self._keys.part(part).journal
        entries = await self._link.call("XRANGE", stream, f"({after}" if after else "-", "+", "COUNT", limit)
        return [
            JournalEntry(entry.decode(), int(fields[1]), msgpack.unpackb(fields[3], raw=True), *map(int, fields[5:]))
            for entry, fields in entries
        ]

    async def acknowledge(self, part: str, began: int, entry: str | None, added: int, seq: int) -> bool:
        """Trims what the archive has copied. False if this part never had that, and so has gone back in time."""
        return bool(await self._link.run(scripts.JOURNAL_COPIED, self._of(part), [began, entry or "", added, seq]))

    async def rename(self, part: str, began: int, name: int) -> None:
        """Gives a part that has gone back in time a new `began`, and has its primary's beacon say what happened."""
        await self._link.run(scripts.JOURNAL_RENAME, [*self._of(part), self._keys.beacon(part)], [began, name])

    async def update(self, expected: Mapping[str, str | int], fields: Mapping[str, str | int]) -> bool:
        """Sets fields of the head's state, if it still has the `expected` ones. An empty text stands for no value."""
        pairs = [msgpack.packb({name: str(value) for name, value in each.items()}) for each in (expected, fields)]
        return bool(await self._link.run(scripts.JOURNAL_UPDATE, self._head, pairs))

    async def lease(self, holder: str, length_ms: int = _LEASE_MS, job: str = "") -> bool:
        """Takes or renews the right to mend the stores, or to do another `job`, alone. A length of 0 gives it up."""
        key = self._keys.journal + (f":lease:{job}" if job else ":lease").encode()
        return bool(await self._link.run(scripts.LEASE, [key], [holder, length_ms]))

    def _of(self, part: str) -> tuple[bytes, bytes]:
        return with_guard(self._keys.part(part).journal)

    async def _state(self, server: str) -> JournalState:
        asked_ns = monotonic_ns()
        head = await self._link.run(scripts.JOURNAL_STATE, [*self._head, self._keys.parts], [server])
        fields = _fields(head)
        state = msgspec.convert(fields, JournalState, strict=False)
        state.parts[HEAD] = msgspec.convert(fields, PartState, strict=False)
        self.parts.learn(head[3])
        names = self.parts.names
        calls = [self._link.run(scripts.JOURNAL_STATE, self._of(name), [server]) for name in names]
        replies = await asyncio.gather(*calls, return_exceptions=True)
        elapsed_us = (monotonic_ns() - asked_ns) // 1000
        for name, reply in zip(names, replies, strict=True):
            if isinstance(reply, Unavailable | ReplyError):
                state.away.append(name)
                continue
            part = state.parts[name] = msgspec.convert(_fields(reply), PartState, strict=False)
            later_us = part.now_us - state.now_us
            if 0 <= later_us <= elapsed_us:  # That may be only the time between the two calls.
                state.doubt_us = max(state.doubt_us, later_us)
            else:
                part.ahead_us = later_us
        return state


def _fields(reply: Any) -> dict[str, object]:
    now_us, oldest, flat, _ = reply
    fields = {name.decode(): value.decode() for name, value in zip(flat[::2], flat[1::2], strict=True)}
    return fields | {"now_us": now_us, "oldest_ms": int(oldest.partition(b"-")[0]) if oldest else None}
