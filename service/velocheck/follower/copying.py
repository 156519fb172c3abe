"""Copies the journal into the archive. Any number of followers may run, and each batch is written once."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from velocheck.archive.repeats import Item
from velocheck.archive.statements import set_state
from velocheck.archive.writer import Writer
from velocheck.follower.decoding import Decoder
from velocheck.follower.intake import ask_for_intake, holds_up_copying
from velocheck.follower.merging import Merged, next_batch
from velocheck.follower.position import Position, position_in
from velocheck.follower.turns import Turns
from velocheck.records.recorded import Recorded
from velocheck.threads import in_thread
from velocheck_state import HEAD, Journal, JournalState

log = logging.getLogger(__name__)


class Copied(NamedTuple):
    items: list[Item]
    has_more: bool
    payments: Sequence[Recorded] = ()
    """Each payment that it added to the archive, or none if their places are in doubt."""
    is_in_step: bool = True
    """False if Redis has lost some of the batch since it was read."""


class Copier:
    """`lost` is told how many items the archive has missed. `place_at` turns a batch's last time into its place."""

    def __init__(
        self,
        journal: Journal,
        decoder: Decoder,
        writer: Writer,
        lost: Callable[[int], None],
        place_at: Callable[[int], int],
    ) -> None:
        self._journal = journal
        self._turns = Turns(journal)
        self._decoder = decoder
        self._writer = writer
        self._lost = lost
        self._place_at = place_at

    async def copy(self, state: JournalState, archived: Position) -> Copied:
        """Copies one batch. The archive's position has been checked against this `state`."""
        start = self._turns.start(state, archived)
        merged = await next_batch(self._journal, state, start)
        if not merged.places:
            return Copied([], False)
        if not await self._turns.take(state, start.moved(merged.places)):
            return Copied([], True)
        try:
            return await self._copy(state, start, merged, is_first=start is archived)
        except Exception:
            await self._turns.give_up()
            raise

    async def _copy(self, state: JournalState, start: Position, merged: Merged, is_first: bool) -> Copied:
        batch = await self._decoder.decode(merged.stored, start.began)
        before = start.by_part
        parts = [name for name, part in state.parts.items() if part.began]
        if not await self._turns.wait(start, parts, is_first):  # Another follower was quicker, or Redis went back.
            await self._turns.give_up()
            return Copied([], True)
        moves = [(before[name], place) for name, place in merged.places.items()]
        missed = sum(new.added - old.added + max(0, new.dropped - old.dropped) for old, new in moves)
        missed -= len(merged.stored)
        end = start.moved(merged.places)
        claim = partial(_claim, start, end, missed > 0 or any(new.lapses != old.lapses for old, new in moves))
        written = await in_thread(self._writer.write, batch._replace(is_news=True), self._place_at(merged.at_ms), claim)
        if written is None:
            await self._turns.give_up()
            return Copied([], False)
        if missed > 0:
            message = (
                "%d items did not fit in the journal, or left it uncopied. The archive takes in what Redis remembers"
            )
            log.error(message, missed, extra={"lost": missed})
        if missed > 0 or written.set_aside:
            self._lost(missed + written.set_aside)
        # The head is told even if it has not moved, since a rebuild after its loss starts from the `seq` that it has.
        told = {HEAD: end, **merged.places}
        calls = [
            self._journal.acknowledge(name, it.began, it.entry, it.added, written.last) for name, it in told.items()
        ]
        is_in_step = all(await asyncio.gather(*calls))
        events = () if written.set_aside else (item for item in batch.items if isinstance(item, Recorded))
        payments = [event for event in events if event.seq and event.claim.event_type is None]
        return Copied(list(batch.items), merged.is_full or not is_in_step, payments, is_in_step)


def _claim(start: Position, end: Position, has_missed: bool, connection: sa.Connection) -> bool:
    if position_in(connection) != start or holds_up_copying(connection):
        return False
    set_state(connection, "journal", end)
    if has_missed:
        ask_for_intake(connection, is_urgent=False)
    return True
