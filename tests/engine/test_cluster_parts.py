"""With no archive, a cluster's log, review queue and pending set each have a part on every primary."""

import pytest

from support.crashes import die_after_counting
from support.engines import payment, rules, running
from support.outages import all_decisions
from velocheck_state import id_digest

RULESET = rules("{n: {agg: count, by: card_id, window: 1h}}", "[{id: big, when: amount > 100, action: review}]")


@pytest.fixture
def cluster(shared_redis):
    return shared_redis("valkey", "cluster")


async def pay(engine, count, amount=1):
    ids = []
    for _ in range(count):
        ids.append((await engine.score(payment(None, amount))).id)
        await engine.drain()
    return ids


async def test_the_log_and_the_queue_read_as_one(cluster):
    async with running(RULESET, cluster.url) as engine:
        ids = await pay(engine, 50, amount=500)
        for kind in (b"log", b"reviews"):
            assert all(node.admin("KEYS", engine.prefix + kind + b":{*") for node in cluster.nodes)
        for ask, expected in ((engine.decisions.search, ids[::-1]), (engine.reviews.page, ids)):
            page = await ask(limit=7)
            found = list(page.decisions)
            while page.cursor:
                page = await ask(cursor=page.cursor, limit=7)
                found += page.decisions
            assert [each.id for each in found] == expected
        for each in ids[:20]:
            await engine.feedback({"id": each, "fraud": False})
        assert await engine.reviews.count() == 30


async def test_an_export_misses_no_entry_that_is_older_than_its_place_in_another_part(cluster):
    async with running(RULESET, cluster.url) as engine:
        await pay(engine, 50)
        state = engine._state
        ahead = state.keys.part(state.parts.names[0]).log
        await engine.link.call("XADD", ahead, f"{engine.clock() + 60_000}-0", "other", "field")
        found = []
        cursor = None
        for _ in range(8):
            await pay(engine, 5)
            while step := await state.log.read(cursor, 7):
                found += [each.key for each in step]
                cursor = step[-1].cursor
        assert len(found) == len(set(found)) == 90


async def test_what_a_dead_worker_left_pending_is_found_on_every_primary(cluster):
    async with running(RULESET, cluster.url) as engine:
        bodies = [payment(None, card_id=f"c{at}") for at in range(50)]
        for body in bodies:
            await die_after_counting(engine, body)
        await engine.upkeep.recovery.sweep(overdue_s=0)
        await engine.drain()
        assert {each.id for each in await all_decisions(engine)} == {body["id"] for body in bodies}
        assert await engine._state.pending.keys() == []


async def test_a_record_that_a_failover_made_pending_again_is_finished_and_counted_once(cluster):
    """Its markers, on other primaries, had been spent."""
    async with running(RULESET, cluster.url) as engine:
        body = payment(None)
        key = engine._state.keys.record(id_digest(None, body["id"]))
        await die_after_counting(engine, body)
        pending = await engine.link.call("GET", key)
        await engine.score(body)
        await engine.drain()
        await engine.link.call("SET", key, pending, "KEEPTTL")
        assert (await engine.score(body)).features == {"n": 1}
        assert (await engine.score(payment(None))).features == {"n": 2}
