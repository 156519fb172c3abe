import asyncio

import pytest

from support.redis_servers import FLAVOURS, RedisCluster, RedisSentinels, eventually
from velocheck.engine.scoring import admission
from velocheck_state.link import Unavailable, slot_of


@pytest.fixture(scope="module", params=FLAVOURS)
def cluster(request, tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("cluster"), request.param) as cluster:
        yield cluster


def needed_by_some(cluster, engine):
    """Workers need the primaries of the list of parts and of the block list now and then."""
    keys = engine._state.keys
    needed_by_all = [cluster.owner(slot_of(key)) for key in (keys.parts, keys.managed_list("blocked"))]
    return next(node for node in cluster.nodes if node not in needed_by_all)


@pytest.mark.slow
async def test_values_stay_exact_while_slots_migrate(cluster, audit):
    async with audit.engine(cluster.url) as engine:
        assert not any(await audit.send(engine, 250))
        keys = [key for node in cluster.nodes for key in node.admin("KEYS", f"*:{audit.namespace}:{{*")]
        slots = [slot_of(key) for key in keys]
        # The busiest entities have the most keys: a head, a tree and markers, which move one at a time.
        for slot in sorted(set(slots), key=slots.count)[-2:]:
            sendings, stride = [], slots.count(slot) // 16 + 1  # About 100 payments, too few to be shed.
            for step, _ in enumerate(cluster.migration(slot)):
                if step < 4 or step % stride == 0:
                    sendings.append(asyncio.create_task(audit.send(engine, 5)))
                    await asyncio.wait(sendings, timeout=0.02)
            await asyncio.gather(*sendings)
        await audit.verify(engine)


@pytest.mark.slow
async def test_one_frozen_primary_is_not_taken_for_overload(cluster, audit, monkeypatch):
    monkeypatch.setattr(admission, "MAX_OPEN", 160)
    monkeypatch.setattr(admission, "_SILENCE_S", 0.1)
    async with audit.engine(cluster.url, deadline="20ms") as engine:
        primary = needed_by_some(cluster, engine)
        primary.freeze()
        try:
            # Each wave with a payment on that primary takes the deadline, so the room outlasts the silence.
            degraded = [await audit.send(engine, 6) for _ in range(50)]
        finally:
            primary.thaw()
        assert sum(map(sum, degraded)) > admission.MAX_OPEN // 2
    async with audit.engine(cluster.url) as engine:
        await audit.verify(engine)


async def test_a_payment_left_half_counted_by_one_primary_is_finished_once(cluster, audit):
    async with audit.engine(cluster.url) as engine:
        await audit.send(engine, 20)
        primary = needed_by_some(cluster, engine)
        primary.admin("CONFIG", "SET", "maxmemory", 1)
        degraded = await audit.send(engine, 100)
        primary.admin("CONFIG", "SET", "maxmemory", 0)
        assert set(degraded) == {True, False}
        await audit.verify(engine)


async def test_no_primary_is_needed_by_every_payment(cluster, audit):
    async with audit.engine(cluster.url) as engine:
        assert not any(await audit.send(engine, 20))
        primary = cluster.owner(slot_of(engine._state.keys.journal))
        primary.admin("ACL", "SETUSER", "default", "-@scripting")
        try:
            degraded = await audit.send(engine, 100)
        finally:
            primary.admin("ACL", "SETUSER", "default", "+@all")
        assert set(degraded) == {True, False}
        await audit.verify(engine)


async def test_a_worker_that_starts_during_an_outage_finds_that_redis_is_a_cluster(cluster, audit):
    cluster.nodes[0].admin("ACL", "SETUSER", "default", "-@scripting")
    async with audit.engine(cluster.url, required=False) as engine:
        assert all(await audit.send(engine, 20))
        cluster.nodes[0].admin("ACL", "SETUSER", "default", "+@all")
        await audit.verify(engine)


async def test_a_sentinel_failover_loses_nothing_that_was_replicated(tmp_path, audit):
    with RedisSentinels(tmp_path) as servers:
        async with audit.engine(servers.url) as engine:
            assert not any(await audit.send(engine, 50))
            servers.replicated()
            servers.primary.kill()
            assert all(await audit.send(engine, 50))
            await eventually(lambda: engine.link.call("PING"), Unavailable)
            await audit.verify(engine)
