"""Brings Redis and the archive into step, and keeps them there. The follower does this, and so does `backfill`."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable
from time import monotonic

from velocheck.archive.database import Database
from velocheck.archive.writer import Writer
from velocheck.follower.copying import Copied, Copier
from velocheck.follower.decoding import Decoder
from velocheck.follower.intake import Intake
from velocheck.follower.pairing import Pairing
from velocheck.payments.parts import Payments
from velocheck.rebuild.job import job_fields, job_in
from velocheck.rebuild.rebuild import Rebuild
from velocheck.rulesets.active import ActiveRules
from velocheck.threads import in_thread
from velocheck_state import JournalState, State

_IDLE_CHECK_S = 0.5
"""How often the archive is looked at while the journal is still."""
_TURN_S = 0.2
"""How long a rebuild or an intake may work before the journal is copied again."""
_SETTLE_S = 0.05

log = logging.getLogger(__name__)


class Mending:
    """Whoever holds the lease works on the rebuild, and then on the intake. The others only copy."""

    def __init__(
        self,
        database: Database,
        state: State,
        rules: ActiveRules,
        lost: Callable[[int], None] = lambda _: None,
        place_at: Callable[[int], int] = lambda at_ms: at_ms,
    ) -> None:
        self._state = state
        self._rules = rules
        self.payments = Payments(state, rules, state.records.get_if_final)
        self.pairing = Pairing(database, state)
        self.decoder = Decoder(database, rules.catalog)
        writer = Writer(database, self.payments.marks.given, lambda: rules.active.timing.remember_ms)
        self._copier = Copier(state.journal, self.decoder, writer, lost, place_at)
        self._intake = Intake(database, state, rules, self.decoder, writer, place_at)
        self.rebuild = Rebuild(database, state, rules, self.payments, self.drain)
        self._name = secrets.token_hex(8)
        self._checked: tuple[object, float] = (None, 0)
        self._taking_in: tuple[str, AsyncIterator[None]] | None = None
        self._known_lists: set[str] = set()
        self._has_lease = False
        self.is_in_step = False
        self.is_taking_in = False

    async def copy(self) -> Copied:
        has_archive = self._rules.active.timing.has_archive
        journal = await (self._state.journal.attend(has_archive) if has_archive else self._state.journal.state())
        signs = (
            journal.archive,
            [(it.began, it.count, it.copied, it.dropped, it.lapses) for it in journal.parts.values()],
        )
        last_signs, until = self._checked
        if self.is_in_step and signs == last_signs and monotonic() < until:
            return Copied([], False)
        self.is_in_step = False
        position = await self.pairing.check(journal) if journal.head.began else None
        if position is None:
            self._known_lists.clear()
            self._taking_in = None
            return Copied([], False)
        copied = await self._copier.copy(journal, position)
        if not copied.is_in_step:  # Raising the beacons would say that their primaries have this batch.
            return copied
        await self.pairing.check_primaries()
        self._checked = (signs, 0 if copied.has_more else monotonic() + _IDLE_CHECK_S)
        self.is_taking_in = await in_thread(self._intake.wanted) is not None
        self.is_in_step = True
        return copied

    async def settle(self) -> None:
        """Waits until the two stores are paired. Raises `ArchiveError` if they do not belong together."""
        while await self.pairing.check(await self._state.journal.attend(has_archive=True)) is None:
            await asyncio.sleep(_SETTLE_S)

    async def drain(self) -> bool:
        """Copies all that the journal has now. False if an intake, an outage or another loss is in the way."""
        journal = first = await self._state.journal.state()
        while waiting := journal.waiting_since(first):
            await self.copy()
            journal = await self._state.journal.state()
            if journal.waiting_since(first) == waiting:
                return False
        return not (first.away or journal.away)

    async def mend(self) -> bool:
        """Takes a turn at what has to be mended, and gives whether anything has."""
        if not self.is_in_step:
            return True
        journal = await self._state.journal.state()
        unknown_lists = await self._rules.stored_lists() - self._known_lists
        if not (journal.rebuild or self.is_taking_in or unknown_lists):
            await self.leave()
            return False
        self._has_lease = await self._state.journal.lease(self._name)
        if not self._has_lease:
            self._taking_in = None
            return bool(journal.rebuild or self.is_taking_in)
        turn_ends = monotonic() + _TURN_S
        while monotonic() < turn_ends and await self._step(await self._state.journal.state()):
            pass
        return True

    @property
    def is_working(self) -> bool:
        return self._has_lease and self.is_in_step

    async def leave(self) -> None:
        if self._has_lease:
            self._has_lease = False
            await self._state.journal.lease(self._name, 0)

    async def _step(self, journal: JournalState) -> bool:
        """An intake takes Redis's lists as they are, so a rebuild must put those right first."""
        if (job := job_in(journal)) and not await in_thread(self._intake.holds_up_copying):
            following = await self.rebuild.step(job)
            is_saved = await self._state.journal.update(
                {"rebuild": journal.rebuild}, job_fields(following, journal.now_us // 1000)
            )
            if is_saved and following is None:
                log.info("Redis has been rebuilt from the archive")
            return is_saved and following != job
        if request_id := await in_thread(self._intake.wanted):
            return await self._take_in(request_id, journal)
        self.is_taking_in = False
        for name in await self._rules.stored_lists() - self._known_lists:
            if await in_thread(self._intake.lacks_list, name):
                return await self._take_in(f"list {name}", journal, self._intake.list_steps(name, journal.head.began))
            self._known_lists.add(name)
        return False

    async def _take_in(self, name: str, journal: JournalState, steps: AsyncIterator[None] | None = None) -> bool:
        if self._taking_in is None or self._taking_in[0] != name:
            self._taking_in = (
                name,
                steps or self._intake.steps(name, journal.head.began, with_lists=not journal.rebuild),
            )
        try:
            await anext(self._taking_in[1])
        except StopAsyncIteration:
            self._taking_in = None
        except BaseException:
            self._taking_in = None
            raise
        return True
