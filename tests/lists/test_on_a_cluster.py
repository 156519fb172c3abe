"""On a cluster a worker's copy answers for the lists. These tests hold it back, so that only the flags can save it."""

import asyncio
import math
import struct
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from support.engines import namespace, payment, rules, running
from support.list_copies import RULESET, copied, decided, not_following, pay
from support.monitor import monitored
from support.redis_servers import FLAVOURS
from velocheck.lists import keeping
from velocheck_state import list_flags, scripts
from velocheck_state.link import slot_of

LONG_MS = 600_000


@pytest.fixture(params=FLAVOURS)
def cluster(request, shared_redis, monkeypatch):
    monkeypatch.setattr(keeping, "POLL_S", 0.02)
    return shared_redis(request.param, "cluster")


@asynccontextmanager
async def two_workers(cluster, ruleset=RULESET):
    name = namespace()
    async with running(ruleset, cluster.url, name) as one, running(ruleset, cluster.url, name) as other:
        yield one, other


async def with_no_flags(cluster, engine):
    """What time does: the copy catches up, and the flags expire."""
    await copied(engine)
    for node in cluster.nodes:
        for key in node.admin("KEYS", engine.prefix + b"changed:*"):
            node.admin("DEL", key)


def of_lists(calls, engine):
    starts = tuple(map(engine._state.keys.managed_list, engine.ruleset.managed))
    return sum(key.startswith(starts) for call in calls for key in call)


async def test_the_copy_answers_and_the_lists_are_not_touched(cluster):
    async with two_workers(cluster) as (one, other):
        await one.lists.put("blocked", "stolen")
        await one.tables.put("limits", "m", {"most": 100})
        await with_no_flags(cluster, other)
        async with not_following(one), not_following(other), monitored(cluster, one.prefix) as calls:
            assert await decided(other, "stolen", "honest") == ["block", "allow"]
            assert (await pay(other, "honest", 101)).decision == "review"
        assert any(calls)
        assert of_lists(calls, one) == 0


async def test_a_missing_value_is_neither_in_a_list_nor_out_of_it(cluster):
    rule = "[{id: stranger, when: not (device_id in known), action: block}]"
    more = "fields: {device_id: string}\nlists: {known: {managed: true}}"
    async with running(rules("{}", rule, more), cluster.url) as engine:
        assert (await engine.score(payment(None))).decision == "allow"
        assert (await engine.score(payment(None, device_id="d"))).decision == "block"


async def test_each_kind_of_change_is_seen_by_the_next_payment_on_another_worker(cluster):
    async with two_workers(cluster) as (one, other):
        await one.lists.put("blocked", "found")
        await one.tables.put("limits", "m", {"most": 500})
        await with_no_flags(cluster, other)
        async with not_following(other):
            assert await decided(other, "stolen", "found", "tester") == ["allow", "block", "allow"]
            await one.lists.put("blocked", "stolen")
            await one.lists.delete("blocked", "found")
            await pay(one, "tester", 13)
            assert await decided(other, "stolen", "found", "tester") == ["block", "allow", "block"]
            await one.lists.revoke("blocked", "tester")
            assert await decided(other, "tester") == ["allow"]
            await one.tables.edit("limits", "m", {"most": 500}, {"most": 100})
            assert (await pay(other, "honest", 101)).decision == "review"


async def test_a_feedback_rule_reads_the_copy_and_sees_a_change_at_once(cluster):
    rule = "[{id: again, stage: feedback, when: fraud and card_id in blocked, action: block}]"
    async with two_workers(cluster, rules("{}", rule, "lists: {blocked: {managed: true}}")) as (one, other):

        async def ruling(card):
            return (await other.feedback({"id": (await pay(other, card)).id, "fraud": True})).decision

        await one.lists.put("blocked", "old")
        await with_no_flags(cluster, other)
        async with not_following(one), not_following(other):
            async with monitored(cluster, one.prefix) as calls:
                assert [await ruling("old"), await ruling("new")] == ["block", "allow"]
            assert of_lists(calls, one) == 0
            await one.lists.put("blocked", "new")
            assert await ruling("new") == "block"


async def test_a_copy_that_is_older_than_a_flag_lasts_is_not_believed(cluster, monkeypatch):
    monkeypatch.setattr(list_flags, "FLAG_MS", 200)
    monkeypatch.setattr(list_flags, "CHANGE_MS", 50)
    async with two_workers(cluster) as (one, other), not_following(other):
        await one.lists.put("blocked", "stolen")
        await asyncio.sleep(0.25)
        assert await decided(other, "stolen") == ["block"]


async def test_a_change_that_is_slow_to_be_made_raises_its_flag_again(cluster, monkeypatch):
    monkeypatch.setattr(list_flags, "CHANGE_MS", 20)
    async with two_workers(cluster) as (one, other), AsyncExitStack() as later:
        flags = one._state.lists._flags
        key = one._state.keys.managed_list("blocked")
        async with flags.changing(b"stolen"):
            await asyncio.sleep(0.2)  # The other's copy is now newer than the flag, and lacks the change.
            await later.enter_async_context(not_following(other))
            value = struct.pack("<ddd", math.inf, math.inf, one.clock())
            await one.link.run(scripts.LIST_CHANGE, [key], ["put", "stolen", value, one.clock(), b"", 0])
        assert await decided(other, "stolen") == ["block"]


async def test_a_value_that_all_payments_share_is_leased(cluster, monkeypatch):
    monkeypatch.setattr(list_flags, "LEASE_MS", LONG_MS)
    async with running(RULESET, cluster.url) as engine:
        async with monitored(cluster, engine.prefix) as calls:
            await decided(engine, *map(str, range(30)))
        assert sum(engine._state.keys.list_flag(b"m") in call for call in calls) in (1, 2)


async def test_a_change_waits_for_a_lease_to_end(cluster, monkeypatch):
    monkeypatch.setattr(list_flags, "LEASE_MS", 400)
    async with two_workers(cluster) as (one, other), not_following(other):
        assert await decided(other, "stolen", "stolen") == ["allow", "allow"]
        await one.lists.put("blocked", "stolen")
        assert await decided(other, "stolen") == ["block"]


async def test_the_list_is_asked_when_a_flag_cannot_be_read(cluster):
    async with two_workers(cluster) as (one, other), not_following(other):
        await one.lists.put("blocked", "stolen")
        primary = cluster.owner(slot_of(one._state.keys.list_flag(b"stolen")))
        primary.admin("ACL", "SETUSER", "default", "-pttl")
        try:
            question = (one._state.keys.managed_list("blocked"), b"stolen")
            found = await other._state.lists.lookups.read([question], may_lease=False)
        finally:
            primary.admin("ACL", "SETUSER", "default", "+@all")
        assert found[question][0]


async def test_whoever_finishes_a_payment_decides_on_the_lists_as_they_were(cluster):
    async with two_workers(cluster) as (one, other):
        body = payment(None, card_id="stolen")
        one._pipeline._writer.add = lambda *_: None  # It is as if the worker died after its answer.
        assert (await one.score(body)).decision == "allow"
        await one.lists.put("blocked", "stolen")
        assert (await other.score(body)).decision == "allow"
