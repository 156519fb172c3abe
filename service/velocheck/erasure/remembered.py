"""Without an archive, finds the events that hold an erased value by reading all that Redis remembers.

Nothing less is sure to find them all: only cards have an index, and it follows today's `keep_decisions`.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import msgspec

from velocheck.answers import to_json
from velocheck.erasure.blanking import blank, blank_report
from velocheck.erasure.erased import Erased
from velocheck.erasure.traces import Traces
from velocheck.records.archive import Progress
from velocheck.records.identity import digest
from velocheck.records.kept import Kept, read_kept, write_kept
from velocheck.records.terms import spellings
from velocheck.rulesets.catalog import Catalog
from velocheck.turns import SharedTurns
from velocheck_rules import Value
from velocheck_state import Record, State

_STEP = 100
_Read = tuple[Record, bytes]
"""A record, and its text in lower case."""


class _Sought(NamedTuple):
    erased: Erased
    value: Value
    found: Counter[str]


class Sweeper:
    """`final` finishes a record that is pending."""

    def __init__(
        self, state: State, catalog: Catalog, traces: Traces, final: Callable[[bytes], Awaitable[Record | None]]
    ) -> None:
        self._state = state
        self._catalog = catalog
        self._traces = traces
        self._final = final
        self._waiting: list[_Sought] = []
        self._sweep = SharedTurns(self._sweep_for_all)
        self._unfinished = SharedTurns(self._read_unfinished)

    async def finish_pending(self, value: Value) -> None:
        """What has been answered must be on record before it can be found there."""
        for record in _that_may_hold(value, await self._unfinished()):
            await self._final(record.key)

    async def erase(self, erased: Erased, value: Value) -> Progress:
        sought = _Sought(erased, value, Counter())
        self._waiting.append(sought)
        await self._sweep()
        return Progress(sought.found["events"], sought.found["payments"], True)

    async def _read_unfinished(self) -> list[_Read]:
        keys = await self._state.pending.keys()
        steps = [await self._state.records.get_many(keys[at : at + _STEP]) for at in range(0, len(keys), _STEP)]
        return [_read(record) for records in steps for record in records if record]

    async def _sweep_for_all(self) -> None:
        all_sought = self._waiting
        self._waiting = []
        async for records in self._state.records.scan():
            read = list(map(_read, records))
            for sought in all_sought:
                await self._erase_in(sought, _that_may_hold(sought.value, read))
        async for keys in self._state.reports.scan():
            await asyncio.gather(*[self._erase_in_kept(all_sought, key) for key in keys])
        await self._state.marks.ask_for_rewrite()

    async def _erase_in(self, sought: _Sought, records: Sequence[Record]) -> None:
        finals = [record if record.version else await self._final(record.key) for record in records]
        events = [await self._catalog.read(record) for record in finals if record]
        holders = [event for event in events if sought.erased.is_in(event)]
        sought.found.update(events=len(holders), payments=sum(event.claim.event_type is None for event in holders))
        await self._traces.erase(sought.erased, [each for each in events if blank(each, sought.erased) != each])

    async def _erase_in_kept(self, all_sought: Sequence[_Sought], key: bytes) -> None:
        """Here no event leads to the reports, so they are known by the digests that they keep."""
        while True:
            version, content = await self._state.reports.get(key)
            before = after = read_kept(content)
            for sought in all_sought:
                after = [_blanked(kept, sought) for kept in after]
            if after == before or await self._state.reports.replace(key, version, write_kept(after), None):
                return


def _read(record: Record) -> _Read:
    return record, (record.claim + (record.outcome or b"")).lower()


def _that_may_hold(value: Value, records: Sequence[_Read]) -> list[Record]:
    """Few records have the value's text in them, and only those are worth decoding."""
    clue = to_json(value)[1:-1].lower() if isinstance(value, str) and value.isascii() else b""
    return [record for record, text in records if clue in text]


def _blanked(kept: Kept, sought: _Sought) -> Kept:
    erased = sought.erased
    outcome = kept.outcome
    ledger = [blank_report(report, None, erased) for report in outcome.all_reports]
    is_own = kept.fingerprint.get(erased.field) in [digest(kept.id, each) for each in spellings(sought.value)]
    if not is_own and ledger == list(outcome.all_reports):
        return kept
    fingerprint = {name: each for name, each in kept.fingerprint.items() if not (is_own and name == erased.field)}
    outcome = msgspec.structs.replace(outcome.with_ledger(ledger), rulings=())
    return msgspec.structs.replace(kept.with_outcome(outcome), fingerprint=fingerprint)
