"""Reports of later facts: whether a transaction was fraud, and what became of it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

from velocheck.answers import FeedbackReceipt
from velocheck.engine.parsing import as_object, read_facts, read_field, read_string
from velocheck.engine.records.codec import Claim, read_final
from velocheck.engine.records.event import parse_claim
from velocheck.engine.records.facts import LaterFacts
from velocheck.engine.records.unremembered import Unremembered
from velocheck.engine.rulesets.active import ActiveRules
from velocheck.engine.rulesets.bound import BoundRules
from velocheck.errors import Problem, bad_field
from velocheck_state import State, id_digest

MayBeQueued = Callable[[bytes], Awaitable[bool]]
"""Whether the event with this record key may be waiting in some worker's catch-up queue."""


class Report:
    """One piece of feedback, checked."""

    def __init__(self, body: Mapping[str, Any]) -> None:
        body = as_object(body)
        self.id: str = read_field(body, "id", read_string)
        if self.id is None:
            raise bad_field("id", "is required")
        self.facts = read_facts(body)
        if not self.facts:
            raise Problem(422, "nothing is reported: give fraud, status or status_reason")
        self.transaction = body.get("transaction")
        if self.transaction is not None and not isinstance(self.transaction, Mapping):
            raise bad_field("transaction", "expected the transaction as it was sent, as an object")

    def original(self, rules: BoundRules) -> Claim:
        """The transaction that came with the report."""
        try:
            claim = parse_claim(rules.transactions, {"id": self.id, **(self.transaction or {})})
            if claim.id != self.id:
                raise bad_field("id", "differs from the id of the feedback")
            if not claim.timed:
                raise bad_field("timestamp", "is required, to place the transaction in time")
        except Problem as problem:
            raise Problem(422, f"transaction.{problem.detail}", f"transaction.{problem.field}") from None
        return claim


class Reporter:
    def __init__(self, state: State, rules: ActiveRules, facts: LaterFacts, unremembered: Unremembered) -> None:
        self._state, self._rules, self._facts, self._unremembered = state, rules, facts, unremembered
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def apply(self, report: Report, may_be_queued: MayBeQueued | None = None) -> FeedbackReceipt:
        """Reports on one id take turns. At once, each would make all the others start again."""
        key = self._state.keys.record(id_digest(None, report.id))
        async with self._turns.setdefault(key, asyncio.Lock()):
            if receipt := await self._to_remembered(key, report):
                return receipt
            if report.transaction is not None:
                return await self._to_unremembered(key, report)
            if may_be_queued and await may_be_queued(key):
                raise Problem(503, "the transaction may still be waiting to be counted: try again shortly")
            if may_be_queued and (receipt := await self._to_remembered(key, report)):  # It has just left its queue.
                return receipt
        raise Problem(404, "id: is not remembered; send the original transaction, with its timestamp, too", "id")

    async def _to_remembered(self, key: bytes, report: Report) -> FeedbackReceipt | None:
        facts, rules = await self._facts.amend(key, report.facts, report.transaction), self._rules.active
        if facts is None:
            return None
        if "fraud" in report.facts and not rules.mode.replay:
            await self._state.reviews.close(key, rules.mode.clock(), rules.timing.remember_ms)
        return FeedbackReceipt(report.id, True, facts._asdict())

    async def _to_unremembered(self, key: bytes, report: Report) -> FeedbackReceipt:
        rules = self._rules.active
        claim = report.original(rules)
        placed_at = await self._unremembered.report(rules, key, claim, report.facts)
        # The payment may have been counted meanwhile, too soon to see this report.
        if record := await self._facts.remembered(key, report.transaction):
            counted, _ = read_final(record)
            claim.row = claim.row_at(counted.timestamp)
            await self._unremembered.adopt(rules, key, claim, counted.received_us(record))
            await self._unremembered.vacate(rules, claim, placed_at, counted.timestamp)
            if receipt := await self._to_remembered(key, report):
                return receipt
        return FeedbackReceipt(report.id, False, report.facts)
