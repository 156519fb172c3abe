"""Calls that wait hold a bounded amount of memory. Those past the bound are refused at once, and never run."""

import asyncio
import tracemalloc

import pytest

from support.links import increment, linked
from support.redis_servers import RedisCluster, RedisServer, eventually
from velocheck_state.link import Script, Unavailable, budget, slot_of

COUNT = Script("#!lua\nreturn redis.call('INCR', KEYS[1])")
BOUND = 2 << 20


@pytest.fixture(autouse=True)
def small_bound(monkeypatch):
    monkeypatch.setattr(budget, "MAX_WAITING_BYTES", BOUND)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


async def flood(link, key, arguments=1, size=10_000):
    """The calls that were let in before the first refusal."""
    calls = []
    while len(calls) < 10_000:
        call = link.run(COUNT, [key], [bytes(size) for _ in range(arguments)])
        await asyncio.sleep(0)
        await asyncio.sleep(0)  # A cluster passes a refusal on in the next turn of the event loop.
        if call.done():
            assert isinstance(call.exception(), Unavailable)
            assert "many calls are waiting" in str(call.exception())
            return calls
        calls.append(call)
    pytest.fail("no call was refused")


@pytest.mark.parametrize(("arguments", "size"), [(0, 0), (100, 2), (1, 10_000)], ids=["tiny", "many parts", "large"])
async def test_calls_to_a_silent_server_stay_within_the_bound(tmp_path, arguments, size):
    with RedisServer(tmp_path) as server:
        async with linked(server.url) as link:
            server.freeze()
            tracemalloc.start()
            try:
                calls = await flood(link, b"n", arguments, size)
                _, peak = tracemalloc.get_traced_memory()
            finally:
                tracemalloc.stop()
                server.thaw()
            assert BOUND / 4 < peak < BOUND * 1.05
            assert await asyncio.gather(*calls) == list(range(1, len(calls) + 1))
            assert await increment(link) == len(calls) + 1


async def test_the_room_comes_back_after_replies_a_flush_and_a_lost_connection(tmp_path):
    with RedisServer(tmp_path) as server:
        async with linked(server.url) as link:
            await link.run(COUNT, [b"n"], [])
            server.admin("SCRIPT", "FLUSH")
            await asyncio.gather(*(link.run(COUNT, [b"n"], []) for _ in range(50)))
            room = link.connection._budget
            assert room.used == 0
            server.freeze()
            calls = await flood(link, b"n")
            server.kill()
            await asyncio.wait(calls)
            assert room.used == 0


async def test_silent_primaries_share_the_bound_and_leave_room_for_the_others(cluster):
    async with linked(cluster.url) as link:
        silent = {key: cluster.owner(slot_of(key)) for key in (b"{b}flood", b"{c}flood")}
        for server in silent.values():
            server.freeze()
        try:
            calls = [call for key in silent for call in await flood(link, key)]
            assert await increment(link, b"{a}flood") == 1
        finally:
            for server in silent.values():
                server.thaw()
        assert 0 < len(calls) * 2 * 10_000 < BOUND
        await asyncio.gather(*calls)


async def test_calls_that_wait_for_a_slot_to_move_stay_within_the_bound(cluster):
    async with linked(cluster.url) as link:
        migration = cluster.migration(slot_of(b"{moving}"))
        next(migration), next(migration)
        blocked = link.run(COUNT, [b"{moving}", b"{moving}:absent"], [])

        async def turned_away():
            return link._backlogs

        await eventually(turned_away)
        calls = await flood(link, b"{moving}")
        list(migration)
        assert 0 < len(calls) * 2 * 10_000 < BOUND
        assert await asyncio.gather(blocked, *calls) == list(range(1, len(calls) + 2))
        assert link._budget.used == 0
