"""Reaches the archive, and waits until it has what the caller has written."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import cache
from time import monotonic

from velocheck.errors import ArchiveAway, Problem
from velocheck.outages import FAULTS
from velocheck.records.archive import Archive, Name
from velocheck.records.recorded import Recorded
from velocheck.rulesets.active import ActiveRules
from velocheck_state import Journal, JournalState

_PATIENCE_S = 2.0
_POLL_S = 0.02
_FAR_BEHIND = 5
"""In multiples of a reader's patience."""


class ArchiveAccess:
    """The archive, for as long as the active rule set keeps one. It is opened when it is first needed.

    `flush` waits until this worker's own answers are in the journal.
    """

    def __init__(
        self,
        open_archive: Callable[[], Archive] | None,
        journal: Journal,
        rules: ActiveRules,
        flush: Callable[[], Awaitable[None]],
    ) -> None:
        self._open = open_archive and cache(open_archive)
        self._journal = journal
        self._rules = rules
        self._flush = flush
        self._was_paired = False
        self._has_waited_in_vain = False
        self._far_behind_since = math.inf
        self.lag_ms: int | None = None

    @property
    def reader(self) -> Archive | None:
        return self._open() if self._open and self._rules.active.timing.has_archive else None

    @property
    def required(self) -> Archive:
        if reader := self.reader:
            return reader
        remedy = "set settings.keep_archive in the rules" if self._open else "start the server with --archive URL"
        raise Problem(404, f"there is no archive: {remedy}")

    @property
    def since_us(self) -> int:
        rules = self._rules.active
        return (rules.mode.clock() - rules.ruleset.settings.keep_archive_ms) * 1000

    async def watch(self, keep_archive_ms: int) -> None:
        """Learns whether to write the journal, how far behind the archive is, and whether Redis is being rebuilt."""
        has_archive = bool(self._open and keep_archive_ms)
        state = await self._journal.attend(has_archive)
        for rules in self._rules.recent:
            rules.rebuilt_from_ms = self._rebuilt_from_ms(state, has_archive)
        self._was_paired |= bool(state.archive)
        is_first = has_archive and self.lag_ms is None
        self.lag_ms = state.lag_ms if has_archive else None
        self._has_waited_in_vain &= state.lag_ms >= self._rules.active.timing.remember_ms
        if state.lag_ms < 1000 * _PATIENCE_S:
            self._far_behind_since = math.inf
        if is_first and self._open:  # Loading the database library takes long enough to degrade answers.
            await asyncio.to_thread(self._open)

    async def caught_up(self, allowed_lag_ms: int = 0, patience_s: float = _PATIENCE_S) -> None:
        """Waits until the archive has all but the last `allowed_lag_ms` of what the journal has now.

        While Redis is away nothing can be written, and nothing more can be copied. An old item may be the only one,
        as in a restored backup, so even an archive that is far behind is waited for. Its readers share one wait.
        """
        if not self.reader:
            return
        began = monotonic()
        pause_s = _POLL_S
        with suppress(TimeoutError):
            await asyncio.wait_for(self._flush(), patience_s / 4)
        with suppress(*FAULTS):
            state = first = await self._journal.state()
            while state.waiting_since(first) and state.lag_ms >= allowed_lag_ms:
                if state.lag_ms - allowed_lag_ms > 1000 * _FAR_BEHIND * patience_s:
                    began = self._far_behind_since = min(began, self._far_behind_since)
                if monotonic() > began + patience_s:
                    raise ArchiveAway(f"is {state.lag_ms / 1000:,.0f} s behind")
                await asyncio.sleep(pause_s)
                pause_s = min(1.5 * pause_s, 10 * _POLL_S)  # Many callers that poll would slow the follower further.
                state = await self._journal.state()

    async def payments(self, ids: Collection[str]) -> list[Recorded]:
        """Those with these ids, with every report that was made on them before Redis forgot them."""
        reader = self.reader
        if reader is None or not ids:
            return []
        rules = self._rules.active
        remember_ms = rules.timing.remember_ms
        lag_ms = 0
        with suppress(*FAULTS):
            lag_ms = (await self._journal.state()).lag_ms
        found = await reader.payments(ids, self.since_us)
        forgotten_for_ms = [rules.mode.clock() - payment.kept_from_us // 1000 - remember_ms for payment in found]
        allowed_ms = max(0, min([remember_ms, *forgotten_for_ms]))
        if lag_ms < allowed_ms:
            return found
        await self.caught_up(allowed_ms)
        return await reader.payments(ids, self.since_us)

    async def forgotten(self, names: Collection[Name]) -> dict[Name, list[Recorded]]:
        """The events with these names, among which are all whose records have expired.

        An archive that lags by more than that is waited for once, and not again until it has caught up.
        """
        reader = self.reader
        if reader is None:
            return {}
        remember_ms = self._rules.active.timing.remember_ms
        if (self.lag_ms or 0) >= remember_ms and not self._has_waited_in_vain:
            try:
                await self.caught_up(remember_ms)
            except ArchiveAway:  # What it has already is still worth asking for.
                self._has_waited_in_vain = True
        return await reader.namesakes(names, self.since_us)

    def _rebuilt_from_ms(self, state: JournalState, has_archive: bool) -> int:
        """A Redis that has forgotten its archive was flushed, even if no follower can say so yet."""
        if state.rebuild and state.has_archive:
            return state.whole_from
        return state.now_us // 1000 if has_archive and self._was_paired and not state.archive else 0
