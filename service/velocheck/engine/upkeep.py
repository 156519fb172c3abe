"""What an engine does beside answering: as it starts, every second, and as it stops."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from time import perf_counter

from velocheck.engine.heartbeat import HEARTBEAT_S, Workers
from velocheck.engine.scoring.catch_up import CatchUp
from velocheck.engine.scoring.pacing import Pace
from velocheck.engine.scoring.pipeline import Pipeline
from velocheck.engine.scoring.recovery import Recovery
from velocheck.erasure.unkeyed import UnkeyedFences
from velocheck.lists.keeping import CopyKeeper
from velocheck.observer import Observer
from velocheck.outages import FAULTS, Outages
from velocheck.payments.access import ArchiveAccess
from velocheck.quick_rules.following import POLL_S, TICK_S, QuickRules
from velocheck.rulesets.active import ActiveRules
from velocheck.spool.succession import Succession
from velocheck_state import State

Chore = Callable[[], Awaitable[object]]
_DRAIN_PATIENCE_S = 5.0
_STOP_S = 15.0

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(
        self,
        state: State,
        rules: ActiveRules,
        pipeline: Pipeline,
        catch_up: CatchUp,
        pace: Pace,
        archive: ArchiveAccess,
        keeper: CopyKeeper,
        quick_rules: QuickRules,
        outages: Outages,
        observer: Observer,
    ) -> None:
        self._state = state
        self._rules = rules
        self._pipeline = pipeline
        self._catch_up = catch_up
        self._pace = pace
        self._archive = archive
        self._keeper = keeper
        self._quick_rules = quick_rules
        self._outages = outages
        self._observer = observer
        self._mode = rules.active.mode
        self._spool = pipeline.queue.spool
        self.succession = Succession(self._spool, state.registry)
        self.recovery = Recovery(state, pipeline.finish, observer)
        self.workers = Workers(state.registry, self._mode.clock, outages)

    @asynccontextmanager
    async def running(self, required: bool) -> AsyncIterator[None]:
        """Raises `Unavailable` if Redis is away and is `required`."""
        await self._start(required)
        tasks = [asyncio.create_task(self._repeat(chore)) for chore in self._chores()]
        tasks.append(asyncio.create_task(self._catch_up.forever()))
        try:
            await self._keeper.take_up(self._rules.active.ruleset)
            if not self._mode.replay:
                await self._quick_rules.refresh()
                tasks.append(asyncio.create_task(self._repeat(self._quick_rules.follow, POLL_S)))
                tasks.append(asyncio.create_task(self._repeat(self._quick_rules.keep_time, TICK_S)))
            yield
        finally:
            with suppress(TimeoutError):  # What is still in the spool waits there for a successor.
                await asyncio.wait_for(self.drain(), None if self._mode.replay else _STOP_S)
            for task in tasks:
                task.cancel()
            self._pipeline.abandon()
            await self._keeper.close()
            if not self._mode.replay:
                with suppress(*FAULTS, TimeoutError):
                    await asyncio.wait_for(self.workers.leave(), HEARTBEAT_S)

    async def drain(self, patience_s: float = _DRAIN_PATIENCE_S) -> None:
        """Waits until every event is counted and stored, or until none has been for `patience_s`."""
        least = None
        since = perf_counter()
        while (left := self._pipeline.unfinished) and perf_counter() - since < patience_s:
            if least is None or left < least:
                least = left
                since = perf_counter()
            await asyncio.sleep(0.005)

    async def note_loss(self) -> None:
        """For a loss of data that was found, and logged, before this worker started."""
        self._outages.losses += 1
        await self._rules.refresh()

    async def may_be_spooled(self, record_key: bytes) -> bool:
        return bool(self._spool.with_key(record_key)) or await self.workers.others_may_hold_events()

    async def any_spooled(self) -> bool:
        await self.succession.look()
        return bool(self._spool) or await self.workers.others_may_hold_events()

    async def _start(self, required: bool) -> None:
        if self._mode.replay:
            return
        try:
            await self._rules.announce(self._rules.active)
            await self.succession.identify()
            await self._beat()
            await self._watch_archive()
            await self._watch_primaries()
        except FAULTS as error:
            outage = self._outages.note(error)
            if required:
                raise outage from None
        await self.succession.look()

    def _chores(self) -> list[Chore]:
        if self._mode.replay:
            return []
        return [
            self._rules.refresh,
            self._beat,
            self.recovery.sweep,
            self._trim_reviews,
            self._watch_archive,
            self._watch_primaries,
            self.succession.identify,
            self.succession.look,
            self._spool.scrub,
            self._keeper.tidy_unused,
            self._state.store.fences.clear_fallen,
            UnkeyedFences(self._state, self._pipeline.payments.marks).replace,
        ]

    async def _repeat(self, chore: Chore, pause_s: float = HEARTBEAT_S) -> None:
        """Each chore has its own task, so that on a cluster one primary's outage stops only those that need it."""
        while True:
            await asyncio.sleep(pause_s)
            try:
                await chore()
            except FAULTS as error:
                self._outages.note(error)
            except Exception:
                log.exception("A background task failed")

    async def _beat(self) -> None:
        started = perf_counter()
        await self.workers.beat(len(self._spool))
        self._pace.heard_in(perf_counter() - started)

    async def _watch_archive(self) -> None:
        await self._archive.watch(self._rules.active.ruleset.settings.keep_archive_ms)

    async def _watch_primaries(self) -> None:
        """With an archive, its follower does this."""
        state = self._state
        if state.link.sharded and not state.journal.is_wanted and await state.beacons.has_gone_back():
            self._outages.lost("data on one of its primaries")

    async def _trim_reviews(self) -> None:
        if not self._rules.active.timing.logs:
            return
        dropped = await self._state.reviews.trim(self._mode.clock(), self._rules.active.timing.remember_ms)
        if dropped:
            log.warning("The review queue is full: its oldest %d went unreviewed", dropped)
            self._observer.reviews_dropped(dropped)
            await self._state.reviews.note_dropped(dropped)
