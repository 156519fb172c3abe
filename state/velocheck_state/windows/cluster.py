"""Windows on a cluster, where an id's record, each entity and the log lie in different slots.

The id is claimed first. Each entity is then visited once, guarded by a marker that saves what was read there, so
whoever meets the pending record can finish it and gets the same readings. The record has an entry in the pending set,
beside the log, from before its answer until it is logged.
"""

import asyncio
from collections.abc import Sequence
from itertools import chain, islice
from time import monotonic
from typing import Any

from velocheck_state import scripts
from velocheck_state.constants import ID_CHARS, MARKER_INFIX, REVIEW_MS
from velocheck_state.decisions.journal import Journal
from velocheck_state.decisions.records import PENDING_MS, Record
from velocheck_state.decisions.reviews import Reviews
from velocheck_state.keys import Keys, with_guard
from velocheck_state.link import Item, Link, ReplyError, Unavailable
from velocheck_state.list_lookups import ListLookups
from velocheck_state.windows.listed import ListReader
from velocheck_state.windows.plan import Plan, Timing
from velocheck_state.windows.reply import join_readings, record_of_claim, sighted
from velocheck_state.windows.request import Request, call_arguments, use_of_id
from velocheck_state.windows.store import Final, PartlyUnavailable, Store

_MOST_SEEKS = 3
_VISIT_WITHIN_US = 60_000_000
"""How long after seeing a pending record a worker may still act on it. Spent markers outlive this."""
_SPENT_MARKER_MS = 120_000
_UNLOGGED_MS = 120_000
"""A final record lasts at least this long until it is logged, so that another worker has time to log it."""


def _entry(record: Record) -> bytes:
    return use_of_id(record.key, record.arrived_us)


def _marker(entity: bytes, record: Record) -> bytes:
    return entity + MARKER_INFIX + _entry(record)


class ClusterStore(Store):
    """Each step of a batch is one call on each primary that it needs."""

    batch_size = 16
    keeps_order = False
    clock_skew_us = 1_000_000

    def __init__(self, link: Link, keys: Keys, journal: Journal, lookups: ListLookups, rehearses: bool = False) -> None:
        super().__init__(link, keys, journal, rehearses)
        self._reviews = Reviews(link, keys)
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
        return readings

    def finish(self, plan: Plan, finals: Sequence[Final], log_from_ms: int | None) -> asyncio.Future[list[int]]:
        """The records and the reviews are sent at once, so that the calls which follow this one see them."""
        ttl_ms = max(plan.timing.record_ttl_ms, _UNLOGGED_MS)
        items = []
        reviews = []
        for final in finals:
            record = final.record
            items.append(
                Item(record.key, record.key, (record.header, final.stored, REVIEW_MS if final.review else ttl_ms))
            )
            if final.review:
                reviews.append(self._reviews.add(record.key, record.arrived_us))
        replacing = self._link.run_each(scripts.REPLACE_EACH, (), items)
        return asyncio.create_task(self._finish(plan, finals, replacing, reviews, log_from_ms))

    async def overdue(self, patience_s: int, limit: int) -> list[Record]:
        entries = await self._link.run(scripts.OVERDUE, [self._keys.cluster_pending], [patience_s, limit])
        found = await asyncio.gather(
            *[self._records.get(self._keys.records + entry[:ID_CHARS]) for entry in entries], return_exceptions=True
        )
        records = []
        for entry, record in zip(entries, found, strict=True):
            if isinstance(record, Record) and _entry(record) == entry:
                records.append(record)
            elif not isinstance(record, BaseException):  # One whose node is down keeps its entry for a later turn.
                await self._link.call("ZREM", self._keys.cluster_pending, entry)
        return records

    async def unfinished(self) -> list[bytes]:
        entries = await self._link.call("ZRANGEBYSCORE", self._keys.cluster_pending, 0, "+inf")
        return [self._keys.records + entry[:ID_CHARS] for entry in entries]

    async def publish(self, record: Record, timing: Timing, review: bool, log_from_ms: int | None) -> None:
        if review:
            await self._reviews.add(record.key, record.arrived_us)
        await self._log([(record, record.stored)], [] if review else [record], timing, log_from_ms)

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
        claims = await self._link.run_each(self._scripts.claim, (plan.timing.pending_ttl_ms,), items)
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
        visiting = self._link.run_each(self._scripts.visit, plan.preamble, list(chain.from_iterable(visits)))
        needs_note = not (plan.timing.slack_ms or self._rehearses)
        unnoted = await self._note([record for _, record in events]) if needs_note else None
        replies = iter(await visiting)
        if unnoted:
            return [unnoted] * len(events)
        results: list[Sequence[Any] | Exception] = []
        for (_, record), items in zip(events, visits, strict=True):
            own = list(islice(replies, len(items)))
            if errors := [reply for reply in own if isinstance(reply, Exception)]:
                results.append(errors[0])
            else:
                results.append(join_readings(record.arrived_us, len(plan.keys_at), own) if all(own) else ())
        return results

    async def _note(self, records: Sequence[Record]) -> Exception | None:
        """Gives the error, if any. Without its entry, an answer whose worker died would never reach the log."""
        try:
            await self._link.run(scripts.NOTE, [self._keys.cluster_pending], (PENDING_MS, *map(_entry, records)))
        except (Unavailable, ReplyError) as error:
            return error
        return None

    async def _finish(
        self,
        plan: Plan,
        finals: Sequence[Final],
        replacing: asyncio.Future[list[Any]],
        reviews: Sequence[asyncio.Future[Any]],
        log_from_ms: int | None,
    ) -> list[int]:
        """A record whose review could not be queued is not logged, so that it stays overdue until both are done."""
        errors = [
            each for each in await asyncio.gather(*reviews, return_exceptions=True) if isinstance(each, Exception)
        ]
        replaced = await replacing
        if done := [f for f, reply in zip(finals, replaced, strict=True) if reply == 1 and not (f.review and errors)]:
            markers = [_marker(key, f.record) for f in done for key in f.request.keys(plan.entities_at)]
            if plan.lists_at:
                markers += [_marker(self._keys.list_readings(f.record.key), f.record) for f in done]
            spending = self._link.run_each(scripts.SPEND, (_SPENT_MARKER_MS,), [Item(key, key, ()) for key in markers])
            unreviewed = [final.record for final in done if not final.review]
            await self._log([(final.record, final.stored) for final in done], unreviewed, plan.timing, log_from_ms)
            await spending  # A marker that this misses expires by itself.
        if errors := errors + [reply for reply in replaced if isinstance(reply, Exception)]:
            raise errors[0]
        return replaced

    async def _log(
        self,
        finals: Sequence[tuple[Record, bytes]],
        unreviewed: Sequence[Record],
        timing: Timing,
        log_from_ms: int | None,
    ) -> None:
        """Logs records, given with their final forms. The `unreviewed` are then remembered no longer than any other."""
        records = [record for record, _ in finals]
        keys = self._keys
        entries = list(map(_entry, records))
        oldest = b"" if log_from_ms is None else b"%d" % log_from_ms
        arguments = (max(record.arrived_ms for record in records), oldest, timing.record_ttl_ms, PENDING_MS)
        journals = self._journals(timing)
        items = chain.from_iterable(zip(entries, [stored if journals else b"" for _, stored in finals], strict=True))
        await self._link.run(
            scripts.LOG,
            [keys.cluster_pending, keys.log, keys.journal],
            [*arguments, int(journals), *items],
        )
        if timing.record_ttl_ms < _UNLOGGED_MS:
            await asyncio.gather(*[self._link.call("PEXPIRE", each.key, timing.record_ttl_ms) for each in unreviewed])
