"""Followers take one batch after another, decode them side by side, and write them in turn.

This only shares out the work. It is the archive's position that has each batch written once, and in order.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from time import monotonic

import msgspec

from velocheck.follower.position import Position
from velocheck.outages import FAULTS
from velocheck_state import Journal, JournalState

PATIENCE_S = 3.0
"""A batch that is not written within this long is taken again, since its follower may have died."""
_POLL_S = 0.01


class _Taken(msgspec.Struct, array_like=True):
    at_us: int
    end: Position


class Turns:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    @staticmethod
    def start(state: JournalState, archived: Position) -> Position:
        """Where the next batch starts: after those that other followers have taken, if they still lead anywhere."""
        if not state.taken:
            return archived
        taken = msgspec.json.decode(state.taken, type=_Taken)
        ends = taken.end.by_part
        places = archived.by_part
        if abs(state.now_us - taken.at_us) > PATIENCE_S * 1_000_000 or ends.keys() != places.keys():
            return archived
        leads = all(end.began == places[name].began and end.added >= places[name].added for name, end in ends.items())
        return taken.end if leads and any(end.added > places[name].added for name, end in ends.items()) else archived

    async def take(self, state: JournalState, end: Position) -> bool:
        """False if another follower has taken a batch since `state`."""
        taken = msgspec.json.encode(_Taken(state.now_us, end)).decode()
        return await self._journal.update({"taken": state.taken}, {"taken": taken})

    async def wait(self, start: Position, parts: Collection[str], is_first: bool) -> bool:
        """Until these parts have been trimmed to `start`. That also shows that none went back while it was read."""
        places = start.by_part
        copied = None
        give_up = monotonic()
        while True:
            state = await self._journal.state()
            if not all(name in state.parts and state.parts[name].began == places[name].began for name in parts):
                return False
            left = [places[name].added - state.parts[name].copied for name in parts]
            if not any(left):
                return True
            if state.copied != copied:
                copied = state.copied
                give_up = monotonic() + PATIENCE_S
            if is_first or min(left) < 0 or not state.taken or monotonic() > give_up:
                return False
            await asyncio.sleep(_POLL_S)

    async def give_up(self) -> None:
        """The batches that follow one which is not written cannot be written either."""
        with suppress(*FAULTS):
            await self._journal.update({}, {"taken": ""})
