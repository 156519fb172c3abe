"""The journal: final records and notes, in order, until the archive has copied them. Items are opaque here."""

from typing import NamedTuple

import msgpack

from velocheck_state import scripts
from velocheck_state.keys import Keys
from velocheck_state.link import Link

JOURNAL_MS = 600_000
"""An item waits for the archive for `keep_decisions`, and at least this long."""


class JournalState(NamedTuple):
    """`began_us` tells this journal from any other, and is 0 if there is none. `added` counts all its items ever."""

    now_us: int
    began_us: int
    added: int
    oldest_ms: int | None

    @property
    def lag_ms(self) -> int:
        return 0 if self.oldest_ms is None else max(0, self.now_us // 1000 - self.oldest_ms)


class JournalEntry(NamedTuple):
    """`added` counts the journal's items up to the last of these."""

    id: str
    added: int
    items: list[bytes]

    @property
    def at_ms(self) -> int:
        return int(self.id.partition("-")[0])


class Journal:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link, self._key = link, keys.journal

    async def state(self, begin: bool = False) -> JournalState:
        """With `begin`, the journal is there from now on."""
        now_us, began_us, added, oldest = await self._link.run(scripts.JOURNAL_STATE, [self._key], [int(begin)])
        return JournalState(now_us, began_us, added, int(oldest.partition(b"-")[0]) if oldest else None)

    async def add(self, keep_ms: int, has_archive: bool, *items: bytes) -> None:
        await self._link.run(scripts.JOURNAL_ADD, [self._key], [keep_ms, int(has_archive), *items])

    async def read(self, after: str, limit: int) -> list[JournalEntry]:
        entries = await self._link.call("XRANGE", self._key, f"({after}", "+", "COUNT", limit)
        return [
            JournalEntry(entry_id.decode(), int(added), msgpack.unpackb(items, raw=True))
            for entry_id, (_, added, _, items) in entries
        ]

    async def trim(self, through: str) -> None:
        at, _, serial = through.partition("-")
        await self._link.call("XTRIM", self._key, "MINID", f"{at}-{int(serial) + 1}")
