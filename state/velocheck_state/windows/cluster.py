"""Windows on a cluster, where an id's record, each entity and each list lie in different slots.

The id is claimed first. Each entity is then visited once, guarded by a marker that saves what was read there, so
whoever meets the pending record can finish it and gets the same readings. All else that is written of a record goes
to the part on its primary (parts.py), in the same call.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from itertools import chain, islice
from time import monotonic
from typing import Any

from velocheck_state import scripts
from velocheck_state.constants import MARKER_INFIX
from velocheck_state.decisions.journal import Journal
from velocheck_state.decisions.records import Record
from velocheck_state.keys import Keys, with_guard
from velocheck_state.link import Item, Link, ReplyError, Unavailable
from velocheck_state.list_lookups import ListLookups
from velocheck_state.windows.listed import ListReader
from velocheck_state.windows.plan import Plan
from velocheck_state.windows.reply import join_visits, record_of_claim, sighted
from velocheck_state.windows.request import Request, call_arguments, use_of_id
from velocheck_state.windows.store import Final, PartlyUnavailable, Store

_MOST_SEEKS = 3
_VISIT_WITHIN_US = 60_000_000
"""How long after seeing a pending record a worker may still act on it. Spent markers outlive this."""
_SPENT_MARKER_MS = 120_000


def _marker(entity: bytes, record: Record) -> bytes:
    return entity + MARKER_INFIX + use_of_id(record.key, record.arrived_us)


class ClusterStore(Store):
    """Each step of a batch is one call on each primary that it needs."""

    batch_size = 16
    keeps_order = False
    clock_skew_us = 1_000_000

    def __init__(self, link: Link, keys: Keys, journal: Journal, lookups: ListLookups, rehearses: bool = False) -> None:
        super().__init__(link, keys, journal, rehearses)
        self._lists = ListReader(keys, lookups, may_lease=not rehearses)

    def as_outage(self, error: Unavailable | ReplyError) -> Unavailable:
        outage = super().as_outage(error)
        return PartlyUnavailable(str(outage), outage.code)

    def count(self, plan: Plan, requests: Sequence[Request]) -> asyncio.Future[Any]:
        return asyncio.create_task(self._count(plan, requests))

    def records(self, requests: Sequence[Request], counted: Any) -> Sequence[Record | Unavailable]:
        return [each if isinstance(each, Record) else self.as_outage(each) for each in counted]

    async def readings(self, plan: Plan, request: Request, record: Record) -> Sequence[Any]:
        if record.readings:  # It was counted on one node, whose data has since moved to a cluster.
            return record.readings
        (answered,) = await self._lists.answered(plan.lists_at, [request])
        if isinstance(answered, Exception):
            raise answered
        (readings,) = await self._visit(plan, [(answered, record)])
        if isinstance(readings, Exception):
            raise readings
        if not (readings or self._rehearses):
            await self._unspend(plan, request, record)
        return readings

    def finish(self, plan: Plan, finals: Sequence[Final], log_from_ms: int | None) -> asyncio.Future[list[int]]:
        timing = plan.timing
        journals = self._journals(timing)
        items = [
            Item(each.record.key, each.record.key, (each.record.header, each.stored, b"1" if each.review else b""))
            for each in finals
        ]
        preamble = (b"" if log_from_ms is None else log_from_ms, timing.record_ttl_ms, int(journals))
        finishing = self._journal.parts.run_each(scripts.FINISH_EACH, preamble, items)
        return asyncio.create_task(self._spend_after(plan, finals, finishing))

    async def place(self, plan: Plan, requests: Sequence[Request]) -> list[int]:
        calls = [
            asyncio.gather(
                *[
                    self._link.run(scripts.PLACE, with_guard(key), call_arguments(plan.preamble, [alone]))
                    for key, alone in request.by_key(plan.keys_at)
                ]
            )
            for request in requests
        ]
        return [sum(count for (count,) in replies) for replies in await asyncio.gather(*calls)]

    async def _count(self, plan: Plan, requests: Sequence[Request]) -> list[Record | Exception]:
        if not any(request.is_sought for request in requests):
            return await self._claim_and_visit(plan, requests)
        for _ in range(_MOST_SEEKS):
            # After a slow search, another worker may have counted the event, and its id may have been forgotten.
            stale_at = monotonic() + plan.timing.record_ttl_ms / 4000
            found = await self._seek(plan, requests)
            if monotonic() < stale_at:
                break
        others = [request for at, request in enumerate(requests) if at not in found]
        counted = iter(await self._claim_and_visit(plan, others) if others else ())
        return [sighted(request) if at in found else next(counted) for at, request in enumerate(requests)]

    async def _seek(self, plan: Plan, requests: Sequence[Request]) -> set[int]:
        """The places of the requests that some entity seems to hold, or that one could not be searched for."""
        visits = [
            (at, Item(*with_guard(key), alone))
            for at, request in enumerate(requests)
            if request.is_sought
            for key, alone in request.by_key(plan.entities_at)
        ]
        if not visits:
            return set()
        replies = await self._link.run_each(self._scripts.seek, plan.preamble, [item for _, item in visits])
        return {at for (at, _), reply in zip(visits, replies, strict=True) if reply != 0}

    async def _claim_and_visit(self, plan: Plan, requests: Sequence[Request]) -> list[Record | Exception]:
        items = [Item(each.record_key, self._keys.reports(each.record_key), (each.claim,)) for each in requests]
        answering = asyncio.create_task(self._lists.answered(plan.lists_at, requests))
        is_watched = not (plan.timing.slack_ms or self._rehearses)  # Nobody finishes what a replay leaves.
        preamble = (plan.timing.pending_ttl_ms, int(is_watched))
        claims = await self._journal.parts.run_each(self._scripts.claim, preamble, items)
        results: list[Record | Exception] = []
        new: dict[int, tuple[Request, Record]] = {}
        for request, claim, answered in zip(requests, claims, await answering, strict=True):
            results.append(claim if isinstance(claim, Exception) else record_of_claim(request, claim))
            if isinstance(record := results[-1], Record) and record.is_new:
                if isinstance(answered, Exception):
                    results[-1] = answered
                else:
                    new[len(results) - 1] = answered, record
        for at, readings in zip(new, await self._visit(plan, list(new.values())), strict=True):
            if isinstance(readings, Exception):
                results[at] = readings
            else:
                new[at][1].readings = readings
        return results

    async def _visit(self, plan: Plan, events: Sequence[tuple[Request, Record]]) -> list[Sequence[Any] | Exception]:
        """Each event's readings, as `readings` explains them, or the error of one of its visits."""
        if not events:
            return []
        visits = [
            [
                Item(*with_guard(key), (_marker(key, record), record.seen_us + _VISIT_WITHIN_US, *alone))
                for key, alone in request.by_key(plan.keys_at)
            ]
            for request, record in events
        ]
        preamble = next(plan.counting_preambles)
        visiting = self._link.run_each(self._scripts.visit, preamble, list(chain.from_iterable(visits)))
        replies = iter(await visiting)
        results: list[Sequence[Any] | Exception] = []
        for (_, record), items in zip(events, visits, strict=True):
            own = list(islice(replies, len(items)))
            if errors := [reply for reply in own if isinstance(reply, Exception)]:
                results.append(errors[0])
            else:
                results.append(join_visits(record.arrived_us, own, len(plan.keys_at)) if all(own) else ())
        return results

    def _markers(self, plan: Plan, request: Request, record: Record) -> list[bytes]:
        of_lists = [self._keys.list_readings(record.key)] if plan.lists_at else []
        ending = _marker(b"", record)
        return [key + ending for key in (*request.keys(plan.entities_at), *of_lists)]

    async def _spend_after(self, plan: Plan, finals: Sequence[Final], finishing: Awaitable[list[Any]]) -> list[int]:
        replies = await finishing
        if done := [final for final, reply in zip(finals, replies, strict=True) if reply == 1]:
            markers = [key for final in done for key in self._markers(plan, final.request, final.record)]
            # A marker that this misses expires by itself.
            await self._link.run_each(scripts.SPEND, (_SPENT_MARKER_MS,), [Item(key, key, ()) for key in markers])
        if errors := [reply for reply in replies if isinstance(reply, Exception)]:
            raise errors[0]
        return replies

    async def _unspend(self, plan: Plan, request: Request, record: Record) -> None:
        """A record that is pending after its markers were spent lost its final form in a failover.

        Its visits must then be made again. A history knows an event that it has, if that may have been tried before.
        """
        markers = self._markers(plan, request, record)
        saved = await asyncio.gather(*[self._link.call("GET", key) for key in markers])
        latest = await self._records.get(record.key)
        if latest and latest.header == record.header:
            spent = [key for key, readings in zip(markers, saved, strict=True) if readings == b""]
            await asyncio.gather(*[self._link.call("DEL", key) for key in spent])
