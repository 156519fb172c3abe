"""What clients do with their payments: the usual ways to send one, and longer stories around ids and erasure."""

import asyncio
import random
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from math import inf
from typing import Any

from velocheck_loadtest.chaos.kafka import Kafka
from velocheck_loadtest.chaos.ledger import Entry, Fact
from velocheck_loadtest.chaos.stack import Stack
from velocheck_loadtest.chaos.traffic import Traffic
from velocheck_loadtest.chaos.workload import OLD_SLOT, Payment, Workload

_KAFKA_SHARE = 0.2
_DOUBLED_SHARE = 0.02
_BATCH_SHARE, _BATCH_SIZE = 0.02, 8
_NOT_RETRIED_SHARE = 0.3
_REPORTED_SHARE, _REPORTED_LATE_SHARE = 0.03, 0.01
_REPORTED_EARLY_SHARE = 0.25
"""Of the payments that were degraded."""
_MARKED_SHARE = 0.3
"""Of the reviews."""
_SHIFT_MS = 120_000


class _RunEndingError(Exception):
    """The run ends before a story's next step is due."""


class Stories:
    """Stories run in `tasks`. Set `ending` to cut short those that are only waiting."""

    def __init__(
        self, stack: Stack, kafka: Kafka, workload: Workload, chance: random.Random, tasks: asyncio.TaskGroup
    ) -> None:
        self._ledger, self._kafka, self._workload, self._chance = stack.ledger, kafka, workload, chance
        self._traffic, self._tasks = Traffic(stack, chance), tasks
        self._keep_s, self._nodes = stack.plan.keep_decisions_s, stack.nodes
        self.ending = asyncio.Event()

    def start(self, story: Coroutine[Any, Any, object]) -> None:
        async def tell() -> None:
            with suppress(_RunEndingError):
                await story

        self._tasks.create_task(tell())

    def start_long_story(self) -> None:
        self.start(self._chance.choice([self._erase_card, self._erase_device, self._reuse_id])())

    async def send_next(self, payments: Iterator[Payment]) -> bool:
        """Sends a payment, or a batch of them, and says whether there was any left."""
        size = _BATCH_SIZE if self._by_chance(_BATCH_SHARE) else 1
        entries = [self._ledger.open(payment) for payment in islice(payments, size)]
        if not entries:
            return False
        copies = 1 + self._by_chance(_DOUBLED_SHARE)
        if size == 1 and self._by_chance(_KAFKA_SHARE):
            for _ in range(copies):
                self._kafka.send(entries[0])
            return True
        await asyncio.gather(*(self._traffic.send(*entries) for _ in range(copies)))
        for entry in entries:
            await self._follow_up(entry)
        return True

    async def _follow_up(self, entry: Entry) -> None:
        fact: Fact = self._chance.choice(["fraud", "declined"])
        reportable = entry.payment.slot != OLD_SLOT
        if entry.answered_at == inf:
            if reportable and entry.degraded_at < inf and self._by_chance(_REPORTED_EARLY_SHARE):
                self.start(self._traffic.report(entry, fact, whole=True))
            if not self._by_chance(_NOT_RETRIED_SHARE):
                await self._traffic.retry(entry)
        elif reportable and entry.answer and entry.answer.decision == "review":
            if self._by_chance(_MARKED_SHARE):
                self.start(self._mark_review(entry))
        elif reportable and self._by_chance(_REPORTED_SHARE):
            self.start(self._traffic.report(entry, fact))
        elif reportable and self._by_chance(_REPORTED_LATE_SHARE):
            self.start(self._report_late(entry, fact))

    async def _report_late(self, entry: Entry, fact: Fact) -> None:
        """Two reports come after the id is forgotten, and disagree about the time of the payment."""
        await self._wait(self._keep_s + 1)
        await self._traffic.report(entry, fact, whole=True)
        await self._traffic.report(entry, fact, whole=True, shift_ms=_SHIFT_MS)

    async def _mark_review(self, entry: Entry) -> None:
        """A review is marked, perhaps long after `keep_decisions`, and can then still be read."""
        await self._wait(self._chance.uniform(0, 2 * self._keep_s))
        await self._traffic.report(entry, "fraud")
        status, _ = await self._traffic.insist(f"/v1/decisions/{entry.payment.id}")
        if status != 200 and self._traffic.must_be_remembered(entry):
            self._ledger.violation("forgotten too soon", entry, f"reading the marked review gave {status}")

    async def _erase_card(self) -> None:
        """After the erasure comes a retry, feedback, and in an outage the catch-up of the second payment."""
        first = await self._pay_twice_and_erase("card_id")
        if first.answered_at < inf:
            status, _ = await self._traffic.insist(f"/v1/decisions/{first.payment.id}")
            if status != 404:
                self._ledger.violation("erasure undone", first, f"reading its decision gave {status}")
            if self._traffic.may_resend(first):
                await self._traffic.send(first)
            await self._traffic.report_by_id(first, "fraud")

    async def _erase_device(self) -> None:
        first = await self._pay_twice_and_erase("device_id")
        if first.answered_at < inf:
            await self._traffic.report_by_id(first, "fraud")

    async def _pay_twice_and_erase(self, field: str) -> Entry:
        # The merchant is the card's own, so that what erasure leaves unknown blunts no other check.
        card = self._workload.new_card()
        first = self._ledger.open(self._workload.payment(card, 1, f"m-{card}", f"d-{card}"))
        await self._traffic.pay(first)
        second = self._ledger.open(self._workload.payment(card, 2, f"m-{card}", f"d-{card}"))
        await self._traffic.send(second)
        await self._traffic.erase(field, [first, second])
        return first

    async def _reuse_id(self) -> None:
        """Another card uses a forgotten id. What is then done about the first payment must not touch the second."""
        ledger, traffic, workload = self._ledger, self._traffic, self._workload
        card = workload.new_card()
        first = ledger.open(replace(workload.payment(card, 1, f"m-{card}"), risky=False))
        await traffic.send(first)
        await self._wait(self._keep_s * 0.75)
        if first.answered_at == inf or first.exported_at == inf:
            return
        # A newer payment keeps the card's index of decisions alive, with the forgotten id in it.
        newer = ledger.open(workload.payment(card, 2, f"m-{card}"))
        await traffic.pay(newer)
        await self._wait(first.exported_at + self._keep_s + 0.5 - ledger.now())
        # A cluster keeps a record for longer if a fault came before it was known to be logged.
        if not any([await node.has_forgotten(first.payment.id) for node in self._nodes]):
            return
        second = ledger.open(replace(workload.payment(workload.new_card(), 1, f"m-{card}"), id=first.payment.id))
        ledger.note(second, f"its id was card {card}'s")
        ledger.tally["ids used again"] += 1
        await traffic.pay(second)
        if self._by_chance(0.5):
            await traffic.report(first, "fraud", whole=True)
            return
        _, found = await traffic.insist(f"/v1/decisions?card_id={card}")
        if any(row["transaction"]["card_id"] != card for row in found["decisions"]):
            ledger.violation("another card's decision", second, f"a search for card {card} gave it")
        await traffic.erase("card_id", [first, newer])
        if traffic.may_resend(second):
            await traffic.send(second)

    async def _wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.ending.wait(), max(seconds, 0))
        if self.ending.is_set():
            raise _RunEndingError

    def _by_chance(self, share: float) -> bool:
        return self._chance.random() < share
