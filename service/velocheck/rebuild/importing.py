"""Puts a file's events on record. They reach the archive through the journal, as scored ones do, but claim no id."""

import asyncio
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

import msgspec

from velocheck.errors import ArchiveAway
from velocheck.payments.access import ArchiveAccess
from velocheck.rebuild.known import Known
from velocheck.records.codec import Claim, Outcome
from velocheck.records.description import Description
from velocheck.records.ledger import TOLD, opening
from velocheck.records.recorded import Recorded, own_time_us
from velocheck_rules import Facts
from velocheck_state import SENDER_SKEW_MS, Journal, Record

_IN_A_CALL = 200
_MOST_WAITING = 4000
"""Live decisions wait behind these in the journal, and whoever reads the archive waits for them."""
_PATIENCE_S = 60
_POLL_S = 0.01


class Importer:
    """`count` is how many events it has put on record. Others were `too_old` for `keep_archive`."""

    def __init__(self, journal: Journal, archive: ArchiveAccess, known: Known, made_by: Description) -> None:
        self._journal = journal
        self._archive = archive
        self._known = known
        self._made_by = made_by
        self._began_ms: int | None = None
        self._instant = 0
        self._rank = 0
        self.count = 0
        self.too_old = 0

    def event(self, claim: Claim, facts: Mapping[str, Any]) -> Recorded:
        """For rows in time order. Those of one instant are received a microsecond apart, which keeps their order."""
        self._rank = self._rank + 1 if claim.timestamp == self._instant else 0
        self._instant = claim.timestamp
        outcome = Outcome("" if claim.event_type else facts.get(TOLD, Facts().decision))
        if reported := {name: fact for name, fact in facts.items() if name != TOLD}:
            outcome = outcome.with_ledger([opening(reported)])
        record = Record(b"", own_time_us(claim.timestamp) + self._rank, b"")
        return Recorded(0, self._made_by, record, msgspec.structs.replace(claim, imported=True), outcome)

    async def is_new(self, event: Recorded) -> bool:
        """For a row whose id the service does not know. It may have scored the event under another."""
        if event.claim.timestamp < await self._archived_from_ms() - SENDER_SKEW_MS:
            return True
        return not await self._known.was_scored_under_another_id(event)

    async def would_have(self, timestamp: int, counted_from_ms: int) -> bool:
        """Whether the archive would have an event of this time, had a history that began then counted it."""
        was_archiving = await self._archived_from_ms() <= max(
            timestamp - SENDER_SKEW_MS, counted_from_ms + SENDER_SKEW_MS
        )
        return was_archiving and timestamp >= self._archive.since_us // 1000

    async def add(self, events: Sequence[Recorded]) -> None:
        """Takes new events, with every erased value blanked."""
        since_ms = self._archive.since_us // 1000
        kept = [event.successor() for event in events if event.claim.timestamp >= since_ms]
        self.too_old += len(events) - len(kept)
        for start in range(0, len(kept), _IN_A_CALL):
            await self.wait(_MOST_WAITING)
            await self._journal.add(*kept[start : start + _IN_A_CALL])
        self.count += len(kept)

    async def wait(self, most_waiting: int = 0) -> None:
        """Until the archive has all but so many of the items that the journal has now."""
        state = first = await self._journal.state()
        copied = state.copied
        give_up = monotonic() + _PATIENCE_S
        while state.waiting_since(first) > most_waiting:
            if state.copied != copied:
                copied = state.copied
                give_up = monotonic() + _PATIENCE_S
            elif monotonic() > give_up:
                raise ArchiveAway(f"has taken nothing for {_PATIENCE_S} s; run this again once it can be written")
            await asyncio.sleep(_POLL_S)
            state = await self._journal.state()

    async def _archived_from_ms(self) -> int:
        if self._began_ms is None:
            await self.wait()
            self._began_ms = await self._archive.required.began_ms() or 2**62
        return self._began_ms
