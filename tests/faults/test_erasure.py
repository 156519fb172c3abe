"""Nothing that was received before an erasure brings the erased key back."""

import asyncio

import pytest

from support.engines import DAY, keys_of, namespace, payment, rules, running
from support.outages import all_decisions, cut_off, forget, is_remembered, until_caught_up
from velocheck.errors import Problem
from velocheck_state.link import Unavailable

FEATURES = """
  n: {agg: count, by: card_id, window: 30d}
  shop: {agg: count, by: merchant_id, window: 30d}
  spent: {agg: sum, of: amount, by: device, where: 'status != "declined"', window: 30d}"""
REVIEW = "[{id: big, when: amount > 100 and n > 0, action: review, reason: '{card_id}'}]"
RULES = rules(FEATURES, REVIEW, "fields: {device: string}")


async def features(engine):
    return (await engine.score(payment(DAY, device="d"))).features


@pytest.mark.parametrize("remembered", [True, False])
async def test_feedback_does_not_bring_an_erased_device_back(url, remembered):
    async with running(RULES, url) as engine:
        before, after = payment(0, 500, device="d"), payment(1, 20, device="d")
        await engine.score(before)
        await engine.erase("device", "d")
        await engine.score(after)
        if not remembered:
            await forget(engine, before, after)
        for body, status in ((before, "approved"), (after, "declined"), (after, "approved")):
            await engine.feedback({"id": body["id"], "status": status, "transaction": body})
        assert (await features(engine))["spent"] == 21


async def test_a_backfill_does_not_bring_an_erased_device_back(url):
    async with running(RULES, url) as engine:
        await engine.erase("device", "d")
        await engine.backfill().give([(payment(0, 500, device="d"), {})])
        assert await features(engine) == {"n": 2, "shop": 2, "spent": 1}


async def test_a_retry_of_an_erased_cards_payment_counts_nowhere(url):
    async with running(RULES, url) as engine:
        body = payment(0, 500)
        await engine.score(body)
        assert (await engine.erase("card_id", "c")).decisions == 1
        again = await engine.score(body)
        assert await features(engine) == {"n": 1, "shop": 2, "spent": 1}
        assert (again.duplicate, again.decision, again.warnings) == (True, "review", ["erased"])
        assert (again.rules[0].reason, set(again.features.values())) == (None, {None})
        assert not await is_remembered(engine, body["id"]) and await engine.reviews.count() == 0
        with pytest.raises(Problem, match="other values"):
            await engine.score(body | {"card_id": "another"})


@pytest.mark.parametrize(("field", "value", "n", "spent"), [("card_id", "c", 1, 501), ("device", "d", 2, 1)])
async def test_a_payment_that_waited_in_a_queue_does_not_bring_an_erased_key_back(redis, line, field, value, n, spent):
    name, body = namespace(), payment(0, 500, device="d")
    async with running(RULES, line.url, name) as away, running(RULES, redis.url, name) as other:
        await cut_off(line)
        assert (await away.score(body)).degraded
        await other.erase(field, value)
        line.heal()
        await until_caught_up(away)
        assert [found.id for found in await all_decisions(other)] == ([] if field == "card_id" else [body["id"]])
        await other.feedback({"id": body["id"], "status": "approved", "transaction": body})
        assert await features(other) == {"n": n, "shop": 2, "spent": spent}


@pytest.mark.parametrize(("field", "value", "n", "spent"), [("card_id", "c", 1, 501), ("device", "d", 2, 1)])
async def test_nor_does_a_clusters_claim_that_arrives_after_the_erasure(
    shared_redis, monkeypatch, field, value, n, spent
):
    async with running(RULES, shared_redis("valkey", "cluster").url) as engine:
        store = engine._state.store
        count = store._count

        async def lost(plan, events):
            monkeypatch.undo()
            return [Unavailable("the connection was given up")]

        async def delayed(plan, requests):
            await engine.erase(field, value)
            await asyncio.sleep(0.01)
            monkeypatch.setattr(store, "_visit", lost)
            return await count(plan, requests)

        monkeypatch.setattr(store, "_count", delayed)
        assert (await engine.score(payment(0, 500, device="d"))).degraded
        await until_caught_up(engine)
        assert await features(engine) == {"n": n, "shop": 2, "spent": spent}


async def test_an_erasure_reaches_a_review_that_has_outlived_its_cards_index(redis_url):
    async with running(RULES, redis_url) as engine:
        waiting, marked = payment(0, 500), payment(0, 500)
        await engine.score_many([waiting, marked])
        await engine.feedback({"id": marked["id"], "fraud": False})
        await engine.link.call("DEL", *[key for key in await keys_of(engine) if key.startswith(engine.prefix + b"{")])
        assert (await engine.erase("card_id", "c")).decisions == 2
        assert [await is_remembered(engine, body["id"]) for body in (waiting, marked)] == [False, False]


@pytest.mark.parametrize(("field", "value", "n", "spent"), [("card_id", "c", 1, 502), ("device", "d", 2, 2)])
async def test_a_call_that_arrives_after_its_degraded_answer_does_not_either(redis, line, field, value, n, spent):
    hasty, name = rules(FEATURES, REVIEW, "fields: {device: string}", deadline="200ms"), namespace()
    body = payment(0, 500, device="d")
    async with running(hasty, line.url, name) as slow, running(RULES, redis.url, name) as other:
        line.requests.clear()
        assert (await slow.score(body)).degraded
        await other.erase(field, value)
        line.heal()
        await slow.drain(30)
        await other.feedback({"id": body["id"], "status": "approved", "transaction": body})
        assert await is_remembered(other, body["id"]) == (field != "card_id")
        await other.score(payment(1, card_id="another", device="d"))
        assert await features(other) == {"n": n, "shop": 3, "spent": spent}
