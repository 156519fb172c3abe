"""Windows on a cluster, where an id's record, each entity and the log lie in different slots.

The id is claimed first. Each entity is then visited once, guarded by a marker that saves what was read there, so
whoever meets the pending record can finish it and gets the same readings. The record has an entry in the pending set,
beside the log, from before its answer until it is logged.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any

from velocheck_state import scripts
from velocheck_state.constants import ID_CHARS, REVIEW_MS
from velocheck_state.decisions.records import PENDING_MS, Record, parse_record
from velocheck_state.decisions.reviews import Reviews
from velocheck_state.keys import Keys, with_guard
from velocheck_state.link import Link, ReplyError, Unavailable
from velocheck_state.windows.plan import Plan, Timing
from velocheck_state.windows.reply import join_readings
from velocheck_state.windows.request import Request, call_arguments
from velocheck_state.windows.store import Final, PartlyUnavailable, Store

MAX_UNNOTED = 50_000
"""Entries that are held, at about 150 bytes each, while the node of the pending set is down."""
_VISIT_WITHIN_US = 60_000_000
"""How long after seeing a pending record a worker may still act on it. Spent markers outlive this."""
_SPENT_MARKER_MS = 120_000
_UNLOGGED_MS = 120_000
"""A final record lasts at least this long until it is logged, so that another worker has time to log it."""


def _entry(record: Record) -> bytes:
    """The time of arrival tells apart two uses of one id."""
    return b"%b:%d" % (record.key[-ID_CHARS:], record.arrived_us)


def _marker(entity: bytes, record: Record) -> bytes:
    return b"%b:m:%b" % (entity, _entry(record))


class ClusterStore(Store):
    # Events are counted one by one, so that a primary which stalls holds up only those that need it.
    batch_size = 1
    keeps_order = False
    clock_skew_us = 1_000_000

    def __init__(self, link: Link, keys: Keys) -> None:
        super().__init__(link, keys)
        self._reviews = Reviews(link, keys)
        self._unnoted: OrderedDict[bytes, None] = OrderedDict()

    def as_outage(self, error: Unavailable | ReplyError) -> Unavailable:
        outage = super().as_outage(error)
        return PartlyUnavailable(str(outage), outage.code)

    def count(self, plan: Plan, requests: Sequence[Request]) -> asyncio.Future[Any]:
        (request,) = requests
        return asyncio.create_task(self._count(plan, request))

    def records(self, requests: Sequence[Request], counted: Any) -> Sequence[Record | Unavailable]:
        return [counted]

    async def readings(self, plan: Plan, request: Request, record: Record) -> Sequence[Any]:
        if record.readings:  # It was counted on one node, whose data has since moved to a cluster.
            return record.readings
        if not plan.timing.slack_ms:
            self._note(_entry(record))
        not_after = record.seen_us + _VISIT_WITHIN_US
        replies = await asyncio.gather(
            *[
                self._link.run(
                    scripts.VISIT, with_guard(key), [*plan.preamble, *alone, _marker(key, record), not_after]
                )
                for key, alone in request.by_key(plan.keys_at)
            ]
        )
        return join_readings(record.arrived_us, len(plan.keys_at), replies) if all(replies) else ()

    def finish(self, plan: Plan, finals: Sequence[Final], log_from_ms: int | None) -> asyncio.Future[list[int]]:
        return asyncio.gather(*[self._finish(plan, final, self._replace(plan, final), log_from_ms) for final in finals])

    async def overdue(self, patience_s: int, limit: int) -> list[Record]:
        entries = await self._link.run(scripts.OVERDUE, [self._keys.cluster_pending], [patience_s, limit])
        for _ in range(min(len(self._unnoted), 10 * limit)):
            self._note(self._unnoted.popitem(last=False)[0])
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

    async def publish(self, record: Record, timing: Timing, review: bool, log_from_ms: int | None) -> None:
        if review:
            await self._reviews.add(record.key, record.arrived_us)
        await self._log(record, timing, review, log_from_ms)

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

    async def _count(self, plan: Plan, request: Request) -> Record | Unavailable:
        key, claim = request.record_key, request.claim
        try:
            now_us, earlier, reported = await self._link.run(
                scripts.CLAIM, [key, self._keys.reports(key)], [claim, plan.timing.pending_ttl_ms]
            )
            if earlier:
                return parse_record(key, earlier, now_us)
            record = Record(key, now_us, claim, is_new=True, has_reports=bool(reported), seen_us=now_us)
            record.readings = await self.readings(plan, request, record)
            return record
        except (Unavailable, ReplyError) as error:
            return self.as_outage(error)

    def _note(self, entry: bytes) -> None:
        """Nobody waits for this, so that an outage of the log's node degrades no answer. `overdue` tries it again."""
        call = self._link.run(scripts.NOTE, [self._keys.cluster_pending], [entry, PENDING_MS])
        call.add_done_callback(partial(self._noted, entry))

    def _noted(self, entry: bytes, call: asyncio.Future[Any]) -> None:
        if call.exception():
            self._unnoted[entry] = None
            if len(self._unnoted) > MAX_UNNOTED:
                self._unnoted.popitem(last=False)

    def _replace(self, plan: Plan, final: Final) -> asyncio.Future[Any]:
        """The record and the review are sent at once, so that the calls which follow `finish` see them."""
        record = final.record
        if not final.review:
            ttl_ms = max(plan.timing.record_ttl_ms, _UNLOGGED_MS)
            return asyncio.gather(self._records.replace(record, final.stored, ttl_ms))
        return asyncio.gather(
            self._records.replace(record, final.stored, REVIEW_MS), self._reviews.add(record.key, record.arrived_us)
        )

    async def _finish(self, plan: Plan, final: Final, replacing: asyncio.Future[Any], log_from_ms: int | None) -> int:
        replaced: int = (await replacing)[0]
        if replaced:
            markers = [_marker(key, final.record) for key, _ in final.request.by_key(plan.keys_at)]
            spending = [self._link.call("SET", marker, b"", "PX", _SPENT_MARKER_MS) for marker in markers]
            await asyncio.gather(self._log(final.record, plan.timing, final.review, log_from_ms), *spending)
        return replaced

    async def _log(self, record: Record, timing: Timing, review: bool, log_from_ms: int | None) -> None:
        oldest = b"" if log_from_ms is None else b"%d" % log_from_ms
        arguments = (_entry(record), record.arrived_ms, oldest, timing.record_ttl_ms, PENDING_MS)
        await self._link.run(scripts.LOG, [self._keys.cluster_pending, self._keys.log], arguments)
        self._unnoted.pop(_entry(record), None)
        if timing.record_ttl_ms < _UNLOGGED_MS and not review:
            await self._link.call("PEXPIRE", record.key, timing.record_ttl_ms)
