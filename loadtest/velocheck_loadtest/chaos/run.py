"""The run: a burst of load around each fault, a restart of everything, and then the final totals."""

import asyncio
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from math import ceil, inf
from pathlib import Path

from velocheck.answers import Decision
from velocheck_loadtest.chaos import faults, workload
from velocheck_loadtest.chaos.blocking import BlockedCards
from velocheck_loadtest.chaos.gate import NO_PAST
from velocheck_loadtest.chaos.kafka import Kafka
from velocheck_loadtest.chaos.ledger import Entry, Ledger
from velocheck_loadtest.chaos.losses import PARTS, Losses, losses_for
from velocheck_loadtest.chaos.plan import Plan
from velocheck_loadtest.chaos.settling import Settler
from velocheck_loadtest.chaos.stack import Stack, running_stack
from velocheck_loadtest.chaos.stories import Stories
from velocheck_loadtest.chaos.traffic import Traffic
from velocheck_loadtest.chaos.workload import Payment, Workload

_TRICKLE_S = 0.025
"""Between the payments that come whatever else happens, so that a long fault meets new ones to its end."""
_TRICKLES_A_STORY = 6
_TRICKLES_A_LISTED_CARD = 8
_LISTED_AT_FIRST = 5000
_LISTED_LATER = 40
_TRICKLES_A_SPAN = 10_000
_RISKY_SHARE = 0.04
_MOST_RISKY = 5000
"""With no archive, the review queue drops its oldest beyond 10,000."""


async def run(plan: Plan, schedule: Sequence[str], folder: Path, say: Callable[[str], None]) -> Ledger:
    """`schedule` names the faults. The seed fixes the payments of the bursts, but not the timing."""
    ledger = Ledger()
    kafka = Kafka(ledger)
    async with running_stack(plan, ledger, folder, kafka.brokers) as stack, asyncio.TaskGroup() as tasks:
        readers = [tasks.create_task(kafka.read_decisions()), tasks.create_task(stack.read_export())]
        await _Run(stack, kafka, say).play(schedule)
        for reader in readers:
            reader.cancel()
    return ledger


class _Run:
    def __init__(self, stack: Stack, kafka: Kafka, say: Callable[[str], None]) -> None:
        self._stack = stack
        self._plan = stack.plan
        self._ledger = stack.ledger
        self._kafka = kafka
        self._say = say
        self._start_ms = workload.start_ms()
        self._traffic = Traffic(stack, self._chance("admin"))
        self._settler = Settler(stack, kafka, self._traffic)
        self._blocked = BlockedCards(stack, self._traffic, self._workload("b", _TRICKLES_A_SPAN))

    async def play(self, schedule: Sequence[str]) -> None:
        ledger = self._ledger
        await self._blocked.list_more(min(_LISTED_AT_FIRST, self._plan.transactions // 4))
        async with asyncio.TaskGroup() as tasks:
            side = self._workload("s", _TRICKLES_A_SPAN)
            stories = Stories(self._stack, self._kafka, side, self._chance("stories"), tasks)
            tasks.create_task(self._trickle(stories, side.stream(old=True)))
            await self._rounds(stories, schedule)
            await self._settler.recover()
            stories.ending.set()
        self._announce("waiting for the export")
        await self._settler.settle()
        self._stack.gate.open()
        ledger.tally["payments"] = len(ledger.entries)
        ledger.tally["payments left degraded"] = sum(map(_left_degraded, ledger.entries.values()))
        self._announce("restarting the servers and Redis, and reading the totals")
        await self._restart()
        for row in await self._traffic.read_pages("/v1/reviews", "decisions"):
            ledger.in_review(Decision(**row))
        await self._probe(workload.PROBE_SLOT)
        if self._stack.archive:
            await self._backfill()
            await self._probe(workload.REBUILT_SLOT)

    async def _rounds(self, stories: Stories, schedule: Sequence[str]) -> None:
        plan = self._plan
        stack = self._stack
        chance = self._chance("faults")
        payments = self._workload("t", plan.transactions).stream(old=True)
        checks = Workload("k", self._start_ms, _TRICKLES_A_SPAN, self._chance("k"))
        losses = Losses(stack, self._settler, self._traffic, checks, self._chance("losses"))
        for number, name in enumerate(schedule):
            # The answer to this shows that the consumer is up. One that meets a fault while it starts gives up.
            self._kafka.send(self._ledger.open(next(payments)))
            await self._settler.recover()
            if name in faults.KILLS_IN_OUTAGES or name in losses_for(plan):
                await self._blocked.list_more(_LISTED_LATER)
            seconds = chance.uniform(0.1, 1) * plan.longest_fault_s
            target = faults.Target(
                stack, chance.choice(stack.servers), chance.choice(stack.nodes), seconds, self._blocked
            )
            size = plan.transactions * (number + 1) // len(schedule) - plan.transactions * number // len(schedule)
            burst = islice(payments, size)
            step = f"fault {number + 1} of {len(schedule)}: {name}"
            if loss := losses_for(plan).get(name):
                self._announce(step)
                await losses.play(loss, target, partial(self._send, stories, burst, ceil(size / PARTS)))
                continue
            if name == faults.LONG_OUTAGE:
                # What a dead worker left could otherwise be finished just before the outage, and expire unexported.
                await self._settler.wait_for_export()
            due = asyncio.Event()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._send(stories, _setting(due, int(size * chance.uniform(0.3, 0.6)), burst), size))
                await due.wait()
                self._announce(step)
                await (faults.FAULTS | faults.ARCHIVE_FAULTS)[name](target)

    async def _send(self, stories: Stories, payments: Iterator[Payment], most: int) -> None:
        part = islice(payments, most)
        async with asyncio.TaskGroup() as clients:
            for _ in range(self._plan.clients):
                clients.create_task(_send_all(stories, part))

    async def _trickle(self, stories: Stories, payments: Iterator[Payment]) -> None:
        for number in count():
            await self._settler.keeps_up.wait()
            # What was started at a closed gate would all go through it at once.
            async with self._stack.gate.passing(NO_PAST):
                if stories.ending.is_set():
                    return
                stories.start(stories.send_next(payments))
                if number % _TRICKLES_A_STORY == 0:
                    stories.start_long_story()
                if number % _TRICKLES_A_LISTED_CARD == 0:
                    stories.start(self._blocked.pay())
            await asyncio.sleep(_TRICKLE_S)

    async def _restart(self) -> None:
        """The totals then come from what Redis had on disk."""
        stack = self._stack
        stack.revive()
        stack.exporter.kill()
        stack.consumer.kill()
        await asyncio.gather(*(server.stop() for server in stack.servers))
        await faults.kill_redis(stack, stack.nodes, 0)
        await self._start_servers()

    async def _backfill(self) -> None:
        """Reads the archive, and makes Redis anew from it by hand."""
        stack = self._stack
        assert stack.archive
        self._announce("reading the archive, backfilling an empty Redis from it, and reading the totals again")
        await self._traffic.insist("/v1/audit")  # It is answered once the archive has caught up.
        await asyncio.gather(*(server.stop() for server in stack.servers))
        await stack.archive.read_into(self._ledger)
        self._ledger.losses.append(self._ledger.now())
        for node in stack.nodes:
            await node.call("FLUSHALL")
        await stack.archive.backfill(stack.servers[0].rules, stack.servers[0].network.url)
        await self._start_servers()

    async def _start_servers(self) -> None:
        for server in self._stack.servers:
            server.write_rules(workload.LONG_DAYS, deadline="10s")
            server.start()
        for server in self._stack.servers:
            await server.until_listening()

    async def _probe(self, slot: int) -> None:
        ledger = self._ledger
        await self._traffic.read_list()
        probes = iter(workload.probes((entry.payment for entry in ledger.entries.values()), slot))

        async def send() -> None:
            for probe in probes:
                await self._traffic.pay(ledger.open(probe))
                ledger.tally["final probes" if slot == workload.PROBE_SLOT else "probes after a backfill"] += 1

        await asyncio.gather(*(send() for _ in range(self._plan.clients)))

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
