"""Windows against a scan of every event."""

import random

import pytest

from support.engines import DAY, HOUR, MINUTE, SECOND, keys_of, payment, rules, running
from support.streams import OTHERS, SUITES, check, every_aggregate, ruleset_for, steps_for


async def compare(url, features, seed, count, check_share, **options):
    """Returns how many values were compared, and the most fields that a tree's hash had at the end."""
    rng = random.Random(seed)
    steps = steps_for(rng, features, count, **options)
    async with running(ruleset_for(features), url) as engine:
        results = await engine.run(steps)
        keys = [] if engine.link.sharded else await keys_of(engine)
        nodes = max([await engine.link.call("HLEN", key) for key in keys if key[-14:-12] == b":n"], default=0)
    return check(rng, features, steps, results, check_share), nodes


@pytest.mark.parametrize(("seed", "straight"), [(0, "1"), pytest.param(1, "0", marks=pytest.mark.slow)])
@pytest.mark.parametrize("suite", SUITES)
async def test_windows_agree_with_a_scan_of_every_event(redis_url, monkeypatch, suite, seed, straight):
    monkeypatch.setenv("VELOCHECK_STRAIGHT_CODE", straight)
    compared, _ = await compare(redis_url, SUITES[suite], seed, 1200, check_share=0.03)
    assert compared > 500


@pytest.mark.parametrize("suite", SUITES)
async def test_they_agree_on_every_server_and_on_a_cluster(any_redis_url, suite):
    compared, _ = await compare(any_redis_url, SUITES[suite], 7, 250, check_share=0.1)
    assert compared > 300


@pytest.mark.slow
async def test_they_agree_on_a_key_whose_tree_has_three_levels_and_is_being_trimmed(redis_url):
    aggs = ("count", "sum", "min", "stddev")
    windows = ("sliding", 30 * MINUTE, 0), ("session", 30 * MINUTE, 12 * SECOND), ("last", 30 * MINUTE, 5000)
    features = every_aggregate(*windows, aggs=aggs) + every_aggregate(("sliding", 20 * MINUTE, MINUTE), aggs=aggs[:2])
    compared, nodes = await compare(redis_url, features, 1, 17_000, 0.001, silences=(300, 660, 42, 0.3, 0, 0, 0))
    assert compared > 100 and 15 * 15 < nodes < 15_300 / 47 * 1.1


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
async def test_distinct_agrees_on_a_key_with_thousands_of_events_within_late(redis_url, seed):
    windows = (*OTHERS, ("last", 30 * MINUTE, 2500), ("sliding", 10 * MINUTE, 0), ("sliding", 10 * MINUTE, 5 * MINUTE))
    features = [feature for feature in every_aggregate(*windows, aggs=["distinct"]) if feature.window[0] != "every"]
    for feature in features[seed::2]:
        feature.of = "amount"
    compared, _ = await compare(redis_url, features, seed, 7000, 0.004, silences=(300, 500, 170, 1, 0.05, 0, 0))
    assert compared > 250


async def test_counts_and_sums_alone_agree_on_small_keys(redis_url):
    """Nothing else reads these histories, so straight code counts most events."""
    windows = [("sliding", length, 0) for length in (10 * SECOND, MINUTE, 6 * MINUTE, 30 * MINUTE)]
    features = every_aggregate(
        *windows, aggs=("count", "sum", "avg"), where=("amount == 13", lambda e: e["amount"] == 13)
    )
    features += every_aggregate(*windows, aggs=("count", "sum"), by="device", include_current=False)
    compared, _ = await compare(redis_url, features, 3, 1500, 0.3, silences=(30, 100, 300, 300, 30, 3, 1))
    assert compared > 5000


async def test_a_label_sixty_days_late_lands_at_its_own_time(redis_url):
    ruleset = rules("{frauds: {agg: sum, of: amount, by: merchant_id, where: fraud, window: 90d}}")
    async with running(ruleset, redis_url) as engine:
        old, others = payment(0, 70), [payment(DAY + at * HOUR) for at in range(200)]
        for body in others:
            await engine.feedback({"id": body["id"], "fraud": True, "transaction": body})
        await engine.score(payment(60 * DAY))
        for _ in range(2):
            await engine.feedback({"id": old["id"], "fraud": True, "transaction": old})
        times = [90 * DAY - 1, 90 * DAY]
        assert [(await engine.score(payment(at))).features["frauds"] for at in times] == [270, 200]
