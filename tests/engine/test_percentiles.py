"""Percentiles against the sorted values, and the time first seen."""

import math
import random
from decimal import Decimal

from support.engines import DAY, HOUR, SECOND, keys_of, payment, rules, running

PERCENTILES = ("0", "1", "50", "99.9", "100")
FEATURES = "".join(
    f"\n  p{at}: {{agg: approx_percentile, p: {p}, of: amount, by: card_id, window: 8h}}"
    for at, p in enumerate(PERCENTILES)
)
SEEN = "{first: {agg: first_seen, by: card_id, forget_after: 1825d}, n: {agg: count, by: card_id, window: 1h}}"


async def test_a_percentile_is_within_one_percent_of_the_value_at_its_rank(any_redis_url):
    rng = random.Random(1)
    amounts = [rng.choice([0, 1, 1, 1, -1]) * round(Decimal(10 ** rng.uniform(-4, 13.9)), 4) for _ in range(400)]
    async with running(rules(FEATURES), any_redis_url) as engine:
        answers = await engine.score_many([payment(at * 60 * SECOND, amount) for at, amount in enumerate(amounts)])
        for count, answer in enumerate(answers, 1):
            for p, got in zip(PERCENTILES, answer.features.values(), strict=True):
                true = sorted(amounts[:count])[max(1, math.ceil(count * Decimal(p) / 100)) - 1]
                assert abs(got - true) <= abs(true) / 100
        later = await engine.score(payment(16 * HOUR, 0))
        assert set(later.features.values()) == {0}


async def test_an_empty_window_has_no_percentile(redis_url):
    feature = "{p: {agg: approx_percentile, p: 50, of: amount, by: card_id, window: 1h, include_current: false}}"
    async with running(rules(feature), redis_url) as engine:
        first, second = await engine.score_many([payment(0, 200), payment(1, 5)])
        assert first.features == {"p": None} and 198 <= second.features["p"] <= 202


async def test_the_time_first_seen_outlasts_the_rest_of_its_key_and_both_are_erased(redis_url):
    async with running(
        rules(SEEN.replace("}}", "}, p: {agg: approx_percentile, p: 1, of: amount, by: card_id, window: 1h}}")),
        redis_url,
    ) as engine:
        first = await engine.score(payment(-1800 * DAY))
        assert (await engine.score(payment())).features["first"] == first.timestamp
        await engine.drain()
        lives = {key: await engine.link.call("PTTL", key) for key in await keys_of(engine) if b"{" in key}
        assert [key[-5:] for key, ms in lives.items() if ms > 2 * DAY] == [b":seen"]
        assert (await engine.erase("card_id", "c")).histories == 3
        assert [key for key in await keys_of(engine) if key in lives] == []


async def test_a_backfill_reaches_further_back_than_one_silence(redis_url):
    async with running(rules(SEEN.replace("1825d", "10d")), redis_url) as engine:
        await engine.score(payment())
        old = [payment(days * DAY) for days in (-60, -32, -24, -16, -8)]
        for _ in range(2):
            await engine.backfill().give([(body, {}) for body in old])
        assert (await engine.score(payment(1))).features["first"] == "2026-01-29T12:00:00.000Z"
