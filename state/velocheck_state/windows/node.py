"""Windows on one Redis, where a single script claims an id, visits every entity and saves what it read, atomically."""

import asyncio
from collections.abc import Sequence
from typing import Any

from velocheck_state import scripts
from velocheck_state.decisions.records import Record
from velocheck_state.link import ReplyError, Unavailable
from velocheck_state.windows.plan import Plan
from velocheck_state.windows.reply import record_of
from velocheck_state.windows.request import Request, call_arguments
from velocheck_state.windows.store import Final, Store


class NodeStore(Store):
    # Sixteen events share the cost of a call, and are few enough that Redis and the worker still work side by side.
    batch_size = 16
    keeps_order = True
    clock_skew_us = 0

    def count(self, plan: Plan, requests: Sequence[Request]) -> asyncio.Future[Any]:
        call = self._link.run(self._scripts.count, (), call_arguments(next(plan.counting_preambles), requests))
        self._link.flush()
        return call

    def records(self, requests: Sequence[Request], counted: Any) -> Sequence[Record | Unavailable]:
        return [
            self.as_outage(reply) if reply.__class__ is ReplyError else record_of(request, reply)
            for request, reply in zip(requests, counted, strict=True)
        ]

    async def readings(self, plan: Plan, request: Request, record: Record) -> Sequence[Any]:
        return record.readings

    def finish(self, plan: Plan, finals: Sequence[Final], log_from_ms: int | None) -> asyncio.Future[list[int]]:
        keys = self._keys
        log = b"" if log_from_ms is None else keys.log
        arguments: list[bytes | int] = [keys.pending, log, keys.reviews, log_from_ms or 0, plan.timing.record_ttl_ms]
        arguments.append(keys.journal if self._journals(plan.timing) else b"")
        for final in finals:
            card = final.request[plan.card_at] if plan.card_at and not final.is_erased else b""
            arguments += (final.record.key, final.record.header, final.stored, b"1" if final.review else b"", card)
        return self._link.run(scripts.FINISH, (), arguments)

    async def place(self, plan: Plan, requests: Sequence[Request]) -> list[int]:
        counts: list[int] = await self._link.run(scripts.PLACE, (), call_arguments(plan.preamble, requests))
        return counts
