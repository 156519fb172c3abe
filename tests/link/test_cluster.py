import asyncio

import pytest

from support.links import increment, increment_once_back, linked
from support.redis_servers import FLAVOURS, RedisCluster, free_port, wait_until
from velocheck_state import scripts
from velocheck_state.link import Item, Script, Unavailable, cluster, slot_of

# Shaped like the window scripts: it declares a key that never exists, and touches keys that it does not declare.
ENTITY = Script("""#!lua
local counts = {}
for _, suffix in ipairs({'', ':a', ':b'}) do counts[#counts + 1] = redis.call('INCR', KEYS[1] .. suffix) end
return counts""")
ON_FIRST, ON_SECOND, ON_THIRD = b"b", b"c", b"a"


@pytest.fixture(scope="module", params=FLAVOURS)
def servers(request, tmp_path_factory):

    with RedisCluster(tmp_path_factory.mktemp("cluster"), request.param, replica=True) as servers:
        yield servers


def update(link, tag):
    return link.run(ENTITY, [tag, tag + b":never"], [])


@pytest.mark.parametrize("key", [b"", b"plain", b"a{tag}b", b"{}{x}", b"{{x}}", b"}{x", b"a}{b}{c}", b"\xff{\x00}"])
def test_keys_hash_to_the_slots_that_redis_gives(servers, key):
    assert slot_of(key) == servers.nodes[0].admin("CLUSTER", "KEYSLOT", key)


async def test_any_live_seed_leads_to_every_slot(servers):
    async with linked(f"redis://127.0.0.1:{free_port()},127.0.0.1:{servers.nodes[3].port}") as link:
        assert await asyncio.gather(*(increment(link, b"seed%d" % n) for n in range(100))) == [1] * 100


@pytest.mark.parametrize("before", [0, 1])
async def test_a_script_never_sees_half_of_a_migrating_slot(servers, before):
    tag = b"{moving%d}" % before
    async with linked(servers.url) as link:
        calls = [update(link, tag) for _ in range(before)]
        await asyncio.gather(*calls)
        for _ in servers.migration(slot_of(tag)):
            calls += [update(link, tag) for _ in range(5)]
            await asyncio.sleep(0.05)
        assert await asyncio.gather(*calls) == [[count] * 3 for count in range(1, len(calls) + 1)]


async def test_a_plain_command_follows_its_key_through_a_migration(servers):
    async with linked(servers.url) as link:
        count = await link.call("INCR", "follower")
        for _ in servers.migration(slot_of("follower")):
            count += 1
            assert await link.call("INCR", "follower") == count


async def test_an_endless_migration_fails_only_its_own_slot(servers, monkeypatch):
    monkeypatch.setattr(cluster, "MIGRATION_PATIENCE_S", 0.2)
    async with linked(servers.url) as link:
        migration = servers.migration(slot_of(b"{stuck}"))
        next(migration), next(migration)
        stuck = update(link, b"{stuck}")
        assert await update(link, b"{free}") == [1, 1, 1]
        with pytest.raises(Unavailable, match="still moving"):
            await stuck
        list(migration)
        monkeypatch.undo()
        assert await update(link, b"{stuck}") == [1, 1, 1]


async def test_a_full_primary_fails_its_own_calls_with_its_code(servers):
    async with linked(servers.url) as link:
        full = servers.owner(slot_of(b"{b}full"))
        full.admin("CONFIG", "SET", "maxmemory", 1)
        try:
            with pytest.raises(Unavailable) as caught:
                await increment(link, b"{b}full")
            assert await increment(link, b"{c}full") == 1
        finally:
            full.admin("CONFIG", "SET", "maxmemory", 0)
        assert caught.value.code == "OOM"
        assert await increment(link, b"{b}full") == 1


@pytest.mark.parametrize("servers", ["valkey"], indirect=True)
async def test_scripts_stay_whole_through_valkeys_atomic_migration(servers):
    slot = slot_of(b"{atomic}")
    source = servers.owner(slot)
    target = servers.nodes[(servers.nodes.index(source) + 1) % 3]
    async with linked(servers.url) as link, asyncio.timeout(60):
        replies = [await update(link, b"{atomic}")]
        source.admin("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", target.id)
        while servers.owner(slot) is source:
            replies.append(await update(link, b"{atomic}"))
            await asyncio.sleep(0.005)
        replies.append(await update(link, b"{atomic}"))
    assert replies == [[count] * 3 for count in range(1, len(replies) + 1)]


async def test_items_for_many_slots_each_run_once_while_one_of_them_migrates(servers):
    body = "return require('each').each(0, 2, function(_, key) return redis.call('INCR', key) end)"
    script = Script("\n".join(["#!lua flags=allow-cross-slot-keys", scripts._library(body, kvrocks=False), body]))
    items = [Item(b"{each%d}" % n, b"{each%d}:never" % n, ()) for n in range(12)]
    async with linked(servers.url) as link:
        calls = [link.run_each(script, (), items)]
        await calls[0]
        for _ in servers.migration(slot_of(items[0].key)):
            calls.append(link.run_each(script, (), items))
            await asyncio.sleep(0.05)
        counts = await asyncio.gather(*calls)
    assert [sorted(column) for column in zip(*counts, strict=True)] == [list(range(1, len(calls) + 1))] * 12


async def test_a_dead_primary_fails_only_its_own_calls_until_its_replica_takes_over(servers):
    primary, replica = servers.nodes[0], servers.nodes[3]
    async with linked(servers.url) as link:
        assert await increment(link, ON_FIRST) == 1
        replica.admin("READONLY")
        wait_until(lambda: replica.admin("GET", ON_FIRST))
        primary.kill()
        with pytest.raises(Unavailable):
            await increment(link, ON_FIRST)
        assert await asyncio.gather(increment(link, ON_SECOND), increment(link, ON_THIRD)) == [1, 1]
        replica.admin("CLUSTER", "FAILOVER", "TAKEOVER")
        assert await increment_once_back(link, ON_FIRST) == 2
