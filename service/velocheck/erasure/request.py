"""Takes a request to erase a value, step by step."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from velocheck.answers import Erasure
from velocheck.erasure.erased import Erased
from velocheck.erasure.marks import Marks
from velocheck.erasure.reach import Reach
from velocheck.erasure.remembered import Sweeper
from velocheck.erasure.traces import Traces
from velocheck.errors import ArchiveAway
from velocheck.notes import Notes
from velocheck.outages import needs_redis
from velocheck.parsing import read_value
from velocheck.records.archive import Archive, Progress
from velocheck.records.codec import Claim
from velocheck.records.marks import Traits
from velocheck.records.notes import ErasureNote
from velocheck.records.quick import QUICK_LIST
from velocheck.records.terms import TEXT, is_address, spellings, term
from velocheck.rulesets.active import ActiveRules
from velocheck.turns import SharedTurns
from velocheck_rules import Value
from velocheck_state import Record, State

STILL_ERASING = "the archive, for now: it has this erasure, and is still working through it"
STILL_SPOOLED = "a worker's spool, for now: its payments are erased as they are counted"
QUICK_RULES = "the conditions and notes of quick rules, which are kept as those of the rule files are"
_PATIENCE_S = 10.0
_SPOOL_PATIENCE_S = 3.0


class Eraser:
    """`final` finishes a record that is pending, and `archive` gives the archive if there is one.

    `any_spooled` says whether some worker's spool may hold events. Erasures that come together share its answer,
    and so stay together for the sweep.
    """

    def __init__(
        self,
        state: State,
        rules: ActiveRules,
        marks: Marks,
        notes: Notes,
        final: Callable[[bytes], Awaitable[Record | None]],
        archive: Callable[[], Archive | None],
        any_spooled: Callable[[], Awaitable[bool]],
    ) -> None:
        self._any_spooled = SharedTurns(any_spooled)
        self._state = state
        self._rules = rules
        self._marks = marks
        self._notes = notes
        self._archive = archive
        self._sweeper = Sweeper(state, rules.catalog, Traces(state, rules), final)

    @needs_redis
    async def erase(self, field: str, raw: Any, by: str | None = None) -> Erasure:
        ruleset = self._rules.active.ruleset
        value = read_value([*ruleset.events.values(), ruleset.transaction], field, raw)
        reach = self._marks.reach(field)

        spools_are_empty = await self._wait_for_spools()
        await self._sweeper.finish_pending(value)
        entities = sorted(_keys_of(reach, value))
        forgotten = await asyncio.gather(*map(self._state.store.erase, entities))
        until_us = max(each.until_us for each in forgotten)
        erased = await self._marks.leave(field, _traits(field, value, entities), until_us)
        await self._notes.add(ErasureNote(self._rules.active.mode.clock(), by, field, until_us, mark=erased.mark))

        archive = self._archive()
        progress = await (_wait_for(archive, erased) if archive else self._sweeper.erase(erased, value))
        unreachable = reach.unreachable(archive is not None, self._state.journal.is_wanted)
        if QUICK_LIST in await self._rules.stored_lists():
            unreachable = [*unreachable, QUICK_RULES]
        if not spools_are_empty:
            unreachable = [STILL_SPOOLED, *unreachable]
        return Erasure(
            events=progress.events,
            finished=progress.done and spools_are_empty,
            histories=sum(each.histories for each in forgotten),
            decisions=progress.payments if field == "card_id" else 0,
            unreachable=unreachable if progress.done else [STILL_ERASING, *unreachable],
        )

    async def _wait_for_spools(self) -> bool:
        """An event leaves its spool for Redis, where this erasure finds it, or where the mark blanks it on arrival."""
        give_up = monotonic() + _SPOOL_PATIENCE_S
        while await self._any_spooled():
            if monotonic() > give_up:
                return False
            await asyncio.sleep(0.05)
        return True


def _keys_of(reach: Reach, value: Value) -> set[bytes]:
    """The entities that are made from the value alone. Earlier rules may have had one for the plain field."""
    rules = reach.rules
    claims = [
        Claim(
            rules.ruleset.id,
            [each if name == reach.field else None for name in rules.schema(kind).names],
            event_type=kind,
        )
        for kind in (None, *rules.ruleset.events)
        for each in spellings(value)
    ]
    return reach.own_keys(claims) | {rules.keys.entity_of(reach.field, each) for each in spellings(value)}


def _traits(field: str, value: Value, entities: list[bytes]) -> Traits:
    text_term = term(TEXT, value) if isinstance(value, str) else None
    return Traits(term(field, spellings(value)[-1]), text_term, entities, is_address(value))


async def _wait_for(archive: Archive, erased: Erased) -> Progress:
    give_up = monotonic() + _PATIENCE_S
    pause_s = 0.05
    while True:
        progress = await archive.erasure(erased.mark)
        if progress and (progress.done or monotonic() > give_up):
            return progress
        if monotonic() > give_up:
            raise ArchiveAway("is behind, and will carry out this erasure once it has caught up")
        await asyncio.sleep(pause_s)
        pause_s = min(1.5 * pause_s, 0.5)
