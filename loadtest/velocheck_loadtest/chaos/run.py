"""The run: a burst of load around each fault, a restart of everything, and then the final totals."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from itertools import count, islice
from math import inf
from pathlib import Path
from urllib.parse import urlencode

from velocheck.answers import Decision
from velocheck_loadtest.chaos import faults, workload
from velocheck_loadtest.chaos.kafka import Kafka
from velocheck_loadtest.chaos.ledger import Entry, Ledger
from velocheck_loadtest.chaos.model.decisions import FINISH_S, must_be_exported, served_s
from velocheck_loadtest.chaos.plan import Plan
from velocheck_loadtest.chaos.programs import until
from velocheck_loadtest.chaos.servers import Server
from velocheck_loadtest.chaos.stack import Stack, running_stack
from velocheck_loadtest.chaos.stories import Stories
from velocheck_loadtest.chaos.traffic import Traffic
from velocheck_loadtest.chaos.workload import Payment, Workload

_CLIENTS = 32
_TRICKLE_S = 0.025
"""Between the payments that come whatever else happens, so that a long fault meets new ones to its end."""
_TRICKLES_A_STORY = 6
_TRICKLES_A_SPAN = 10_000
_RISKY_SHARE, _MOST_RISKY = 0.04, 5000
"""The review queue drops its oldest beyond 10,000."""


async def run(plan: Plan, folder: Path, say: Callable[[str], None]) -> Ledger:
    """The seed fixes the payments of the bursts and the faults, but not the timing."""
    ledger = Ledger()
    kafka = Kafka(ledger)
    async with running_stack(plan, ledger, folder, kafka.brokers) as stack, asyncio.TaskGroup() as tasks:
        readers = [tasks.create_task(kafka.read_decisions()), tasks.create_task(stack.read_export())]
        await _Run(stack, kafka, say).play()
        for reader in readers:
            reader.cancel()
    return ledger


class _Run:
    def __init__(self, stack: Stack, kafka: Kafka, say: Callable[[str], None]) -> None:
        self._stack, self._plan, self._ledger, self._kafka, self._say = stack, stack.plan, stack.ledger, kafka, say
        self._start_ms = workload.start_ms()
        self._traffic = Traffic(stack, self._chance("admin"))

    async def play(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            side = self._workload("s", _TRICKLES_A_SPAN)
            stories = Stories(self._stack, self._kafka, side, self._chance("stories"), tasks)
            tasks.create_task(self._trickle(stories, side.stream(old=True)))
            await self._rounds(stories)
            await self._recover()
            stories.ending.set()
        self._announce("waiting for the export")
        await self._recover()
        await self._finish_unanswered()
        await self._wait_for_export()
        self._announce("restarting the servers and Redis, and reading the totals")
        await self._restart()
        await self._read_reviews()
        async with self._rebuilt() as rebuilt:
            await self._probe(rebuilt)

    async def _rounds(self, stories: Stories) -> None:
        plan, stack, chance = self._plan, self._stack, self._chance("faults")
        payments = self._workload("t", plan.transactions).stream(old=True)
        kinds = faults.FAULTS | (faults.ARCHIVE_FAULTS if plan.archive else {})
        for number, name in enumerate(faults.schedule(kinds, plan.faults, chance)):
            # The answer to this shows that the consumer is up. One that meets a fault while it starts gives up.
            self._kafka.send(self._ledger.open(next(payments)))
            await self._recover()
            seconds = chance.uniform(0.1, 1) * plan.longest_fault_s
            target = faults.Target(stack, chance.choice(stack.servers), chance.choice(stack.nodes), seconds)
            size = plan.transactions * (number + 1) // plan.faults - plan.transactions * number // plan.faults
            if name == faults.LONG_OUTAGE:
                # What a dead worker left could otherwise be finished just before the outage, and expire unexported.
                await self._wait_for_export()
            due = asyncio.Event()
            burst = _setting(due, int(size * chance.uniform(0.3, 0.6)), islice(payments, size))
            async with asyncio.TaskGroup() as clients:
                for _ in range(_CLIENTS):
                    clients.create_task(_send_all(stories, burst))
                await due.wait()
                self._announce(f"fault {number + 1} of {plan.faults}: {name}")
                await kinds[name](target)

    async def _trickle(self, stories: Stories, payments: Iterator[Payment]) -> None:
        for number in count():
            if stories.ending.is_set():
                return
            stories.start(stories.send_next(payments))
            if number % _TRICKLES_A_STORY == 0:
                stories.start_long_story()
            await asyncio.sleep(_TRICKLE_S)

    async def _recover(self) -> None:
        """Waits until the servers have emptied their queues, and the consumer has answered what it has been sent."""
        waiting = set(self._kafka.unanswered)

        async def consumed() -> bool:
            self._stack.revive()
            return waiting.isdisjoint(self._kafka.unanswered)

        await until(consumed, "the consumer's answers")
        for server in self._stack.servers:
            await server.until_caught_up(self._ledger)

    async def _finish_unanswered(self) -> None:
        """Nobody is owed these payments, but on a cluster one may be half counted. Reading a decision finishes it."""
        for entry in self._ledger.entries.values():
            if not entry.owed:
                await self._traffic.insist(f"/v1/decisions/{entry.payment.id}")

    async def _wait_for_export(self) -> None:
        ledger, began = self._ledger, self._ledger.now()
        waiting = [entry for entry in ledger.entries.values() if entry.exported_at == inf]
        waiting = [entry for entry in waiting if must_be_exported(ledger, entry, self._plan.keep_decisions_s)]
        while (
            waiting
            and served_s(ledger, min(began, max(entry.answered_at for entry in waiting)), ledger.now()) < FINISH_S
        ):
            await asyncio.sleep(0.1)
            waiting = [entry for entry in waiting if entry.exported_at == inf and not ledger.card_erased(entry)]

    async def _restart(self) -> None:
        """The totals then come from what Redis had on disk."""
        stack = self._stack
        stack.revive()
        stack.exporter.kill()
        stack.consumer.kill()
        await asyncio.gather(*(server.stop() for server in stack.servers))
        await faults.kill_redis(stack, stack.nodes, 0)
        for server in stack.servers:
            server.write_rules(workload.LONG_DAYS, deadline="10s")
            server.start()
        for server in stack.servers:
            await server.until_listening()

    async def _read_reviews(self) -> None:
        query = {"limit": "200"}
        while True:
            _, page = await self._traffic.insist(f"/v1/reviews?{urlencode(query)}")
            for row in page["decisions"]:
                self._ledger.in_review(Decision(**row))
            if page["cursor"] is None:
                return
            query["cursor"] = page["cursor"]

    @asynccontextmanager
    async def _rebuilt(self) -> AsyncIterator[Server | None]:
        """Reads the archive, and gives a server whose namespace has been filled from nothing else."""
        stack = self._stack
        if stack.archive is None:
            yield None
            return
        self._announce("reading the archive, and rebuilding from it")
        await self._traffic.insist("/v1/audit")  # It is answered once the archive has caught up.
        await stack.archive.read_into(self._ledger)
        first = stack.servers[0]
        await stack.archive.rebuild(first.rules, first.network.url, "rebuilt")
        server = Server(
            "rebuilt",
            first.rules.parent,
            self._plan,
            first.network,
            workload.LONG_DAYS,
            "--namespace",
            "rebuilt",
            deadline="10s",
        )
        try:
            await server.until_listening()
            yield server
        finally:
            server.kill()

    async def _probe(self, rebuilt: Server | None) -> None:
        """The model checks each probe's answer, and the `rebuilt` store must give the same."""
        ledger = self._ledger
        ledger.tally["payments"] = len(ledger.entries)
        ledger.tally["payments left degraded"] = sum(map(_left_degraded, ledger.entries.values()))
        probes = iter(workload.probes(entry.payment for entry in ledger.entries.values()))

        async def send() -> None:
            for probe in probes:
                await self._traffic.pay(entry := ledger.open(probe))
                ledger.tally["final probes"] += 1
                if rebuilt and entry.answer:
                    _, answer = await rebuilt.client.post("/v1/score", probe.body())
                    ledger.compare_rebuilt(entry, answer["features"])

        await asyncio.gather(*(send() for _ in range(_CLIENTS)))

    def _announce(self, step: str) -> None:
        self._ledger.faults.append((self._ledger.now(), step))
        self._say(f"{self._ledger.now():6.1f} s  {step}")

    def _chance(self, purpose: str) -> random.Random:
        """Each purpose draws apart, so that the timing of one cannot change what another draws."""
        return random.Random(f"{self._plan.seed} {purpose}")

    def _workload(self, name: str, expected: int) -> Workload:
        return Workload(name, self._start_ms, expected, self._chance(name), min(_RISKY_SHARE, _MOST_RISKY / expected))


def _left_degraded(entry: Entry) -> bool:
    return entry.degraded_at < inf and entry.answered_at == inf


def _setting(event: asyncio.Event, after: int, payments: Iterator[Payment]) -> Iterator[Payment]:
    for number, payment in enumerate(payments):
        if number == after:
            event.set()
        yield payment


async def _send_all(stories: Stories, payments: Iterator[Payment]) -> None:
    while await stories.send_next(payments):
        continue
