"""Backfill beside live traffic, feedback and rule changes."""

import asyncio
import random

import pytest

from support.engines import DAY, HOUR, MINUTE, START, keys_of, payment, rules, running
from velocheck.times import Millis, now_ms
from velocheck_state import Agreement, Standing

DEVICE = "fields: {device: string}"
WARM_UP = "[{id: any, when: n > 0, action: block, mode: warm-up}]"
COUNT = "\n  n: {agg: count, by: card_id, window: 30d}"
FRAUDS = "\n  frauds: {agg: count, by: card_id, where: fraud, window: 30d}"
STANDING = """\n  standing: {agg: count, by: card_id, where: 'status != "declined"', window: 30d}"""


def counting(window, **options):
    return rules(f"{{n: {{agg: count, by: card_id, window: {window}}}}}", **options)


def ago(ms, amount=1, **fields):
    return payment(now_ms() - START - ms, amount, **fields)


async def fill(engine, bodies, **facts):
    await engine.drain(5)
    filling = engine.backfill()
    await filling.give([(body, facts) for body in bodies])
    return await filling.finish(int(bodies[0]["timestamp"]), bodies[-1]["timestamp"])


async def forget_ids(engine):
    await engine.drain(5)
    await engine.link.call("DEL", *[key for key in await keys_of(engine) if b":d:" in key])


async def features_now(engine, **fields):
    return (await engine.score(ago(0, **fields))).features


async def test_a_backfill_ends_the_warm_up(redis_url):
    async with running(counting("1h", rules=WARM_UP), redis_url) as engine:
        assert list(engine.warming()) == ["n"] and (await engine.score(payment(None))).decision == "allow"
        assert await fill(engine, [ago(HOUR), ago(MINUTE)]) == ([], [])
        assert engine.warming() == {} and (await engine.score(payment(None))).decision == "block"


@pytest.mark.parametrize("remembered", [True, False])
async def test_after_a_backfill_new_features_are_as_if_they_had_always_been_there(any_redis_url, remembered):
    old = "\n  n: {agg: count, by: card_id, window: 1d}"
    new = """
  small: {agg: sum, of: amount, by: card_id, where: amount < 50, window: 1d}
  devices: {agg: distinct, of: device, by: card_id, window: 2h}
  opening: {agg: first, of: device, by: card_id, window: 3h}
  block: {agg: sum, of: amount, by: card_id, window: {every: 7, within: 1h}}
  unique: {agg: approx_distinct, of: device, by: card_id, window: 8h}
  uses: {agg: approx_frequency, of: device, by: card_id, window: 8h}"""
    rng = random.Random(3)
    bodies = [
        payment(at // 2 * 2 * MINUTE, rng.randrange(100), device=f"device {rng.randrange(40)}") for at in range(200)
    ]
    async with running(rules(old + new, more=DEVICE), any_redis_url) as always:
        expected = (await always.score_many(bodies))[180:]
    async with running(rules(old, more=DEVICE), any_redis_url) as engine:
        await engine.score_many(bodies[0 if remembered else 150 : 150])
        await engine.activate(rules(old + new, more=DEVICE))
        await engine.score_many(bodies[150:180])
        await engine.drain(5)
        for _ in range(2):
            written = await engine.backfill().give([(body, {}) for body in bodies[:180]])
        assert not any(written)
        assert [a.features for a in await engine.score_many(bodies[180:])] == [a.features for a in expected]


async def test_a_backfill_leaves_out_what_came_after_the_history_began(redis_url):
    async with running(counting("1h"), redis_url) as engine:
        later = now_ms() - START + MINUTE
        assert await engine.backfill().give([(payment(later - 2 * MINUTE), {}), (payment(later), {})]) == [1, 0]


async def test_warm_up_goes_on_where_no_row_belongs_or_the_file_ends_too_soon(redis_url):
    ruleset = rules(COUNT + "\n  seen: {agg: count, by: device, window: 30d}", more=DEVICE)
    async with running(ruleset, redis_url) as engine:
        assert await fill(engine, [ago(40 * DAY), ago(DAY)]) == (["seen"], ["n"])
        assert list(engine.warming()) == ["n", "seen"]
        assert await fill(engine, [ago(DAY + MINUTE), ago(MINUTE)]) == (["seen"], [])
        assert await fill(engine, [ago(40 * DAY), ago(DAY)]) == (["seen"], [])
        assert list(engine.warming()) == ["seen"]


@pytest.mark.parametrize("size", [1, 200])
async def test_an_event_that_is_backfilled_and_then_arrives_counts_once(any_redis_url, size):
    others = """
  before: {agg: count, by: card_id, window: 30d, include_current: false}
  devices: {agg: distinct, of: device, by: card_id, window: 30d, include_current: false}"""
    async with running(rules(COUNT + STANDING + others, more=DEVICE), any_redis_url) as engine:
        bodies = [ago((size - at) * 10_000, device=f"d{at}") for at in range(size)]
        await fill(engine, bodies)
        assert (await engine.score(bodies[0])).features == {"n": 1, "standing": 1, "before": 0, "devices": 0}
        await engine.feedback({"id": bodies[0]["id"], "status": "declined"})
        assert await features_now(engine) == {"n": size + 1, "standing": size, "before": size, "devices": size}


async def test_feedback_that_overtakes_its_transaction_does_not_count_it_twice(redis_url):
    async with running(rules(STANDING), redis_url) as engine:
        body = ago(0)
        await engine.feedback({"id": body["id"], "status": "approved", "transaction": body})
        assert (await engine.score(body)).features == {"standing": 1}


async def test_a_backfilled_marker_leaves_its_own_event_out(redis_url):
    since = "\n  since: {agg: sum, of: amount, by: card_id, window: {since: amount > 100, within: 30d}}"
    past = [ago(3 * DAY), ago(2 * DAY, 500), ago(DAY)]
    async with running(rules(COUNT), redis_url) as engine:
        await engine.score_many(past)
        await forget_ids(engine)
        await engine.activate(rules(COUNT + since))
        await fill(engine, past)
        assert await features_now(engine) == {"n": 4, "since": 2}


async def test_a_block_keeps_its_place_when_another_feature_is_backfilled(redis_url):
    block = "\n  block: {agg: count, by: card_id, where: amount > 0, window: {every: 10, within: 1h}}"
    past = [ago(at * 10 * MINUTE) for at in range(37, 0, -1)]
    async with running(rules(block), redis_url) as engine:
        await engine.score_many(past)
        await forget_ids(engine)
        await engine.activate(rules(block + COUNT))
        await fill(engine, past[-5:])
        assert await features_now(engine) == {"block": 6, "n": 6}  # The 8th of its block, of which 6 are within 1h.


@pytest.mark.parametrize("remembered", [True, False])
async def test_a_window_that_has_grown_is_refilled(redis_url, remembered):
    past = [ago(hours * HOUR) for hours in range(20, 0, -1)]
    async with running(rules((COUNT + STANDING).replace("30d", "1h")), redis_url) as engine:
        await engine.score_many(past)
        if not remembered:
            await forget_ids(engine)
        await engine.activate(rules(COUNT + STANDING))
        await fill(engine, past)
        assert await features_now(engine) == {"n": 21, "standing": 21}


async def test_what_a_grown_window_still_holds_is_only_kept_longer(redis_url):
    spent = """{spent: {agg: sum, of: amount, by: card_id, where: 'decision != "block"', window: %s}}"""
    large = "[{id: large, when: amount > 900, action: block}]"
    async with running(rules(spent % "7d", large), redis_url) as engine:
        live = [ago(0, 1000), ago(0, 10)]
        await engine.score_many(live)
        await forget_ids(engine)
        await asyncio.sleep(0.002)
        await engine.activate(rules(spent % "30d", large))
        await fill(engine, [live[0], live[1] | {"id": "its id in another system"}])
        (entity,) = [key for key in await keys_of(engine) if key.endswith(b"}")]
        assert await engine.link.call("PTTL", entity) > 30 * DAY
        assert await features_now(engine) == {"spent": 11}


async def test_rows_need_ids_only_where_a_grown_window_may_have_dropped_some(redis_url):
    async with running(counting("30d"), redis_url) as engine:
        bound, now = engine._rules.active, now_ms()
        grown = Standing(now - 10 * DAY, now, 30 * DAY, now, short_ms=DAY)
        bound.follow(Agreement(dict.fromkeys(bound.standing, grown)))
        spans = [(30, 11), (30, 9), (5, 0), (0.5, 0)]
        needed = [engine.backfill().needing_ids(now - first * DAY, now - last * DAY) for first, last in spans]
        assert needed == [[], ["n"], ["n"], []]


async def test_an_event_is_recognised_though_the_senders_clock_differs(redis_url):
    async with running(rules(COUNT + STANDING), redis_url) as engine:
        body = ago(HOUR)
        await engine.score(body)
        await forget_ids(engine)
        theirs = body | {"timestamp": Millis(body["timestamp"] - 5)}
        await fill(engine, [theirs])
        await engine.feedback({"id": body["id"], "status": "declined", "transaction": theirs})
        assert await features_now(engine) == {"n": 2, "standing": 1}


@pytest.mark.parametrize(("earlier", "frauds"), [({"status": "approved"}, 1), ({"fraud": False}, 0)])
async def test_a_files_label_counts_as_feedback_unless_the_service_has_had_its_own(redis_url, earlier, frauds):
    async with running(rules(COUNT), redis_url) as engine:
        body = ago(HOUR)
        await engine.score(body)
        await engine.feedback({"id": body["id"], **earlier})
        await engine.activate(rules(COUNT + FRAUDS))
        await fill(engine, [body], fraud=True)
        assert (await features_now(engine))["frauds"] == frauds
        await engine.feedback({"id": body["id"], "status": "reversed"})
        assert (await features_now(engine))["frauds"] == frauds


async def test_feedback_takes_a_field_declared_since_from_its_transaction_or_leaves_the_feature(redis_url):
    feature = """\n  f: {agg: count, by: card_id, where: 'status != "declined" and device == "d"', window: 30d}"""
    async with running(rules(COUNT), redis_url) as engine:
        body = ago(HOUR, device="d")
        await engine.score(body)
        await engine.activate(rules(COUNT + feature, more=DEVICE))
        await fill(engine, [body])
        seen = []
        for report in ({"status": "approved"}, {"transaction": body}, {"status": "declined", "transaction": body}):
            await engine.feedback({"id": body["id"], "fraud": False, **report})
            seen.append((await features_now(engine))["f"])
        assert seen == [1, 1, 0]
