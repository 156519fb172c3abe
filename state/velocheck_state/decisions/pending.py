"""The ids whose records are pending. The call that claims an id adds it, and the one that finishes it takes it out."""

import asyncio
from contextlib import suppress

from velocheck_state import scripts
from velocheck_state.decisions.records import Record, Records
from velocheck_state.keys import Keys
from velocheck_state.link import Link, ReplyError, Unavailable
from velocheck_state.parts import Parts


class Pending:
    """An id stays behind in a part if its record has expired, or was finished after a slot had moved."""

    def __init__(self, link: Link, keys: Keys, parts: Parts) -> None:
        self._link = link
        self._keys = keys
        self._parts = parts
        self._records = Records(link, keys)

    async def keys(self) -> list[bytes]:
        """The keys of the records, among which are all that are pending."""
        parts = await self._parts.all()
        found = await asyncio.gather(*[self._link.call("SMEMBERS", part.pending) for part in parts.values()])
        return [self._keys.records + name for name in set().union(*found)]

    async def overdue(self, patience_s: int, limit: int) -> list[Record]:
        """Pending records that were claimed this long ago. A primary that is down keeps its own for a later turn.

        A set holds little more than the events in flight, so a sample of it finds what is left behind.
        """
        with suppress(Unavailable, ReplyError):
            await self._parts.tend()
        sweeps = [self._overdue_in(part.pending, patience_s, limit) for part in self._parts.known.values()]
        found = await asyncio.gather(*sweeps, return_exceptions=True)
        errors = [each for each in found if isinstance(each, BaseException)]
        if len(errors) == len(found):
            raise errors[0]
        records = {record.key: record for each in found if isinstance(each, list) for record in each}
        return list(records.values())[:limit]

    async def _overdue_in(self, pending: bytes, patience_s: int, limit: int) -> list[Record]:
        start = self._keys.records
        names = await self._link.run(scripts.OVERDUE, [pending], [start, patience_s, limit])
        found = await asyncio.gather(*[self._records.get(start + name) for name in names], return_exceptions=True)
        records = {name: each for name, each in zip(names, found, strict=True) if not isinstance(each, BaseException)}
        if finished := [name for name, record in records.items() if not record or record.version]:
            await self._link.run(scripts.UNPEND, [pending], [start, *finished])
        waiting = [record for record in records.values() if record and not record.version]
        return [record for record in waiting if record.seen_us - record.arrived_us > patience_s * 1_000_000]
