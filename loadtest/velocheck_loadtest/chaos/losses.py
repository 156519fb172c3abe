"""The faults in which one store loses data, while the other holds all of it. The service must mend them unasked."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from math import inf
from typing import NamedTuple

from velocheck_loadtest.chaos.faults import Target
from velocheck_loadtest.chaos.ledger import Entry
from velocheck_loadtest.chaos.plan import REBUILD_PATIENCE_S, Plan
from velocheck_loadtest.chaos.programs import until
from velocheck_loadtest.chaos.settling import Settler
from velocheck_loadtest.chaos.stack import Stack
from velocheck_loadtest.chaos.store import Node
from velocheck_loadtest.chaos.traffic import Traffic
from velocheck_loadtest.chaos.workload import CHECK_MERCHANT, CHECK_SLOT, Workload

_LONG_KEEP_S = 2 * REBUILD_PATIENCE_S
_LEAST_LOST_S = 1.5
"""A copy is at least this old when it is put back, so that it lacks some of everything that clients do."""
_NOTICE_S = 2
"""Every worker learns of a rebuild within this long."""
_SAMPLE = 100
_AT_ONCE = 16

SendPart = Callable[[], Awaitable[None]]
"""Sends the next part of the round's burst."""
PARTS = 3


class Loss(NamedTuple):
    of_database: bool = False
    put_back: bool = False
    one_primary: bool = False


_LOSSES = {
    "flush Redis": Loss(),
    "put Redis back": Loss(put_back=True),
    "put the database back": Loss(of_database=True, put_back=True),
    "flush a primary": Loss(one_primary=True),
    "put a primary back": Loss(put_back=True, one_primary=True),
}


def losses_for(plan: Plan) -> dict[str, Loss]:
    return {name: loss for name, loss in _LOSSES.items() if plan.archive and (plan.cluster or not loss.one_primary)}


class Losses:
    """`checks` makes the payments that read cards after a loss."""

    def __init__(
        self, stack: Stack, settler: Settler, traffic: Traffic, checks: Workload, chance: random.Random
    ) -> None:
        self._stack = stack
        self._ledger = stack.ledger
        self._settler = settler
        self._traffic = traffic
        self._checks = checks
        self._chance = chance
        self._checked_cards: set[str] = set()

    async def play(self, loss: Loss, target: Target, send_part: SendPart) -> None:
        async with self._long_memory():
            began = self._ledger.now()
            if loss.of_database:
                lost_at = await self._lose_database(target, send_part)
            else:
                lost_at = await self._lose_redis(loss, target, send_part)
            await self._check(began, lost_at)

    @asynccontextmanager
    async def _long_memory(self) -> AsyncIterator[None]:
        """Ids otherwise last only seconds. None would outlive a rebuild, or be there for the archive to take in."""
        servers = self._stack.servers
        await asyncio.gather(*(server.keep_decisions(_LONG_KEEP_S) for server in servers))
        yield
        await asyncio.gather(*(server.keep_decisions(self._stack.plan.keep_decisions_s) for server in servers))

    async def _lose_redis(self, loss: Loss, target: Target, send_part: SendPart) -> float:
        """A copy is taken under load, so it holds work that is half done."""
        stack = self._stack
        nodes = [target.node] if loss.one_primary else stack.nodes
        await asyncio.gather(send_part(), *(node.take_copy() for node in nodes if loss.put_back))
        await asyncio.gather(send_part(), asyncio.sleep(max(target.seconds, _LEAST_LOST_S)))
        await self._settler.settle()
        lost_at = self._ledger.now()
        self._ledger.losses.append(lost_at)
        with stack.outage():
            lost = await self._harm(nodes, loss)
            await target.blocked.pay_at(*stack.servers)  # They come before any server can have learnt of the loss.
            await self._until_noticed(lost)
            stack.gate.kafka_from = self._ledger.now() + _NOTICE_S
            stack.gate.open(lost_at=lost_at)
            await asyncio.gather(send_part(), self._until_rebuilt())
        stack.gate.open()
        return lost_at

    async def _harm(self, nodes: Sequence[Node], loss: Loss) -> dict[Node, set[bytes]]:
        """Gives the histories that each node has lost."""
        before = {node: await node.histories() for node in nodes}
        if loss.put_back:
            for node in nodes:
                node.kill()
            for node in nodes:
                await asyncio.to_thread(node.put_back)
            for node in nodes:
                node.start()
            for node in nodes:
                await node.until_serving()
        else:
            await asyncio.gather(*(node.call("FLUSHALL") for node in nodes))
        lost = {node: before[node] - await node.histories() for node in nodes}
        self._ledger.tally["histories lost"] += sum(map(len, lost.values()))
        return lost

    async def _until_noticed(self, lost: dict[Node, set[bytes]]) -> None:
        """Until it knows of a loss, a server cannot warn of it. A short rebuild may end before any server says so."""
        samples = [(node, key) for node, keys in lost.items() for key in sorted(keys)[:10]]

        async def noticed() -> bool:
            if all(state is True for state in await self._rebuilding()):
                return True
            if samples and not any([await node.has(key) for node, key in samples]):
                return False
            await asyncio.sleep(_NOTICE_S)
            return True

        await until(noticed, "the service to notice that Redis has lost data")

    async def _until_rebuilt(self) -> None:
        async def rebuilt() -> bool:
            await asyncio.sleep(0.2)
            return all(state is False for state in await self._rebuilding())

        began = self._ledger.now()
        await until(rebuilt, "the end of the rebuild", REBUILD_PATIENCE_S)
        self._ledger.tally["seconds of rebuilding"] += round(self._ledger.now() - began)
        self._ledger.tally["rebuilds"] += 1

    async def _rebuilding(self) -> list[bool | None]:
        """What each server says. It is None for one that does not answer, or has no Redis."""
        replies = [await server.client.get("/v1/status") for server in self._stack.servers]
        return [body["rebuilding"] if status == 200 and not body["degraded"] else None for status, body in replies]

    async def _lose_database(self, target: Target, send_part: SendPart) -> float:
        """Redis does not hold an erased payment, nor all reports on a forgotten one. So those wait after the copy."""
        stack = self._stack
        assert stack.archive
        await send_part()
        await self._settler.settle()
        await asyncio.to_thread(stack.archive.take_copy)
        copied_at = self._ledger.now()
        stack.gate.open(since=copied_at)
        await asyncio.gather(send_part(), asyncio.sleep(max(target.seconds, _LEAST_LOST_S)))
        await self._settler.settle()
        lost_at = self._ledger.now()
        with stack.outage():
            await asyncio.to_thread(stack.archive.put_back)
            self._ledger.lost_from_archive(copied_at, lost_at)
            stack.gate.open()
            await send_part()
            await self._until_taken_in()
        return lost_at

    async def _until_taken_in(self) -> None:
        """The archive copies nothing new until it has taken in what it lost."""
        entries = self._ledger.entries.values()
        began = self._ledger.now()

        async def copying() -> bool:
            await asyncio.sleep(0.2)
            return any(began < entry.sent_at and entry.exported_at < inf for entry in entries)

        await until(copying, "the export of a payment since the database was put back")

    async def _check(self, began: float, lost_at: float) -> None:
        """The next loss could mend what this one left wrong, so lists, ids and some cards are read at once."""
        ledger = self._ledger
        traffic = self._traffic
        earlier = [entry for entry in ledger.entries.values() if entry.answered_at < lost_at]
        remembered = [entry for entry in earlier if entry.sent_at > began and not ledger.card_erased(entry)]
        await traffic.read_list()
        await _each(traffic.retry_remembered, self._some(remembered))
        erased = [entry for entry in earlier if ledger.erased_by(entry) < lost_at and ledger.card_erased(entry)]
        await _each(traffic.read_erased, self._some(erased))
        # A story's card is left alone until it is erased, since the story decides what the card holds until then.
        ordinary = [entry for entry in earlier if not entry.payment.has_own_merchant]
        ended = [entry for entry in earlier if ledger.erased_by(entry) < lost_at]
        reported = [entry for entry in ordinary if entry.reports]
        await _each(self._read_card, [*self._some(ordinary), *self._some(reported), *self._some(ended)])

    async def _read_card(self, known: Entry) -> None:
        card = known.payment.card
        if card not in self._checked_cards:
            self._checked_cards.add(card)
            payment = self._checks.payment(card, CHECK_SLOT, CHECK_MERCHANT, known.payment.device)
            if await self._traffic.pay(self._ledger.open(payment)):
                self._ledger.tally["cards read after a loss"] += 1

    def _some(self, entries: list[Entry]) -> list[Entry]:
        """The newest, which a copy lacks, and as many of the others."""
        older = entries[:-_SAMPLE]
        return entries[-_SAMPLE:] + self._chance.sample(older, min(len(older), _SAMPLE))


async def _each(action: Callable[[Entry], Awaitable[None]], entries: list[Entry]) -> None:
    remaining = iter(entries)

    async def work() -> None:
        for entry in remaining:
            await action(entry)

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
