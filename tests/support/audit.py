"""Sends the chaos workload to an engine, and holds every answer to the chaos run's brute-force model."""

import asyncio
import random
from itertools import islice
from pathlib import Path
from uuid import uuid4

from support.redis_servers import eventually
from velocheck.engine import open_engine
from velocheck_loadtest.chaos import workload
from velocheck_loadtest.chaos.ledger import Ledger
from velocheck_loadtest.chaos.model import violations
from velocheck_rules import load_sources


def body(payment):
    return payment.body()


class Audit:
    def __init__(self):
        self.namespace = uuid4().hex
        self.sent = []
        self._unsent = workload.Workload("t", workload.start_ms(), 500, random.Random(1)).stream(old=False)
        self._ledger = Ledger()

    def engine(self, url, deadline="30s", **options):
        rules = load_sources({"rules.yaml": workload.rules(deadline=deadline)}, Path())
        return open_engine(rules, url, self.namespace, **options)

    def take(self, count):
        payments = list(islice(self._unsent, count))
        self.sent += payments
        return payments

    async def send(self, engine, count):
        """Score new payments, all at once, and say of each answer whether it is degraded."""
        answers = await asyncio.gather(*(self.score(engine, payment) for payment in self.take(count)))
        return [answer.degraded for answer in answers]

    async def score(self, engine, payment):
        entry = self._ledger.entries.get((payment.id, payment.card)) or self._ledger.open(payment)
        answer = await engine.score(body(payment))
        self._ledger.answered(entry, answer, "the engine")
        return answer

    async def verify(self, engine):
        """Every payment is counted once already, with no help from a retry, and every answer is exact."""

        async def caught_up():
            return not engine.queued

        await eventually(caught_up)
        # A test takes out of `sent` the payments that must not have been counted.
        ledger, sent = self._ledger, set(self.sent)
        ledger.entries = {key: entry for key, entry in ledger.entries.items() if entry.payment in sent}
        for payment in workload.probes(self.sent):
            await self._insist(engine, payment)
        for payment in self.sent:
            assert (await self._insist(engine, payment)).duplicate, f"{payment.id} had not been counted"
        assert [f"{kind}: {detail}" for kind, detail in violations(ledger)] == []

    async def _insist(self, engine, payment):
        async def attempt():
            answer = await self.score(engine, payment)
            return not answer.degraded and answer

        return await eventually(attempt)
