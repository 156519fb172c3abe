"""Each sketch beside the exact answer, over a window that spans all its slices."""

import random
from collections import Counter

import pytest

from support.engines import HOUR, MINUTE, START, keys_of, payment, rules, running
from velocheck.times import now_ms

DEVICE = "fields: {device: string}"
EIGHTH = HOUR // 8


def sketch(agg, options=""):
    return rules(f"{{x: {{agg: {agg}, of: device, by: merchant_id, window: 1h{options}}}}}", more=DEVICE)


async def values(engine, events):
    answers = await engine.score_many([payment(at, device=device) for at, device in events])
    return [answer.features["x"] for answer in answers]


def between(events, at, length):
    return [device for t, device in events[: at + 1] if t > events[at][0] - length]


async def test_hyperloglog_lies_between_the_window_and_an_eighth_more(redis_url):
    rng = random.Random(1)
    events = [(at * 1500, f"d{rng.randrange(5000)}") for at in range(5000)]
    async with running(sketch("approx_distinct"), redis_url, replay=True) as engine:
        got = await values(engine, events)
    for at in range(0, len(events), 50):
        inside, with_overhang = (len(set(between(events, at, length))) for length in (HOUR, HOUR + EIGHTH))
        assert inside * 0.975 <= got[at] <= with_overhang * 1.025


async def test_count_min_is_never_low_and_seldom_beyond_its_error(redis_url):
    rng = random.Random(2)
    events = [(at * 2000, f"d{int(rng.paretovariate(0.3))}") for at in range(3000)]
    async with running(sketch("approx_frequency", ", error: 0.02, confidence: 0.95"), redis_url) as engine:
        got = await values(engine, events)
        top = await engine.top("x", {"merchant_id": "m"}, 3)
    too_high = inexact = 0
    for at in range(0, len(events), 5):
        device, inside, with_overhang = events[at][1], between(events, at, HOUR), between(events, at, HOUR + EIGHTH)
        assert got[at] >= inside.count(device)
        inexact += got[at] > with_overhang.count(device)
        too_high += got[at] > with_overhang.count(device) + 0.02 * len(inside)
    assert inexact > 0 and too_high <= 0.05 * len(events) / 5
    assert [hitter.value for hitter in top] == [device for device, _ in Counter(inside).most_common(3)]


async def test_a_full_bloom_filter_never_says_a_false_no_and_keeps_its_error(redis_url):
    events = [(at * 3600, f"d{at}") for at in range(4000)]
    async with running(sketch("approx_seen", ", capacity: 1000, error: 0.02"), redis_url, replay=True) as engine:
        false_yes = sum((await values(engine, events))[1000:])
        assert all(await values(engine, [(events[-1][0], device) for _, device in events[-1000:]]))
    assert 0 < false_yes <= 0.02 * 3000


async def test_a_bloom_filter_grows_to_fifty_times_its_capacity(redis_url):
    events = [(at * 500, f"d{at}") for at in range(5000)]
    async with running(sketch("approx_seen", ", capacity: 100"), redis_url, replay=True) as engine:
        new = await values(engine, events)
        again = await values(engine, [(events[-1][0], device) for _, device in events[::5]])
    assert None not in new and sum(new[1000:]) <= 0.01 * 4000
    assert again == [True] * 1000


@pytest.mark.slow
async def test_a_bloom_filter_is_null_past_its_bound_until_the_window_has_moved_on(any_redis_url):
    events = [(at, f"d{at}") for at in range(3500)]
    async with running(sketch("approx_seen", ", capacity: 10"), any_redis_url, replay=True) as engine:
        flood = await values(engine, events)
        later = await values(engine, [(HOUR + 2 * EIGHTH, "a"), (HOUR + 2 * EIGHTH, "a")])
    assert flood.count(True) <= 0.01 * len(flood)
    assert set(flood[-100:]) == {None}
    assert later == [False, True]


async def test_a_bloom_filter_that_release_2_overfilled_says_no_false_yes(redis_url):
    async with running(sketch("approx_seen", ", capacity: 10"), redis_url) as engine:
        await values(engine, [(0, "a")])
        (key,) = [key for key in await keys_of(engine) if b"}:b" in key]
        name, cell = await engine.link.call("HGETALL", key)
        await engine.link.call("HSET", key, name, cell[:6] + b"\xff" * 32)
        assert await values(engine, [(1, "b")]) == [None]


@pytest.mark.parametrize(
    ("agg", "expected"),
    [
        ("approx_distinct", [1, 2, 1, 2, 2, 1]),
        ("approx_frequency", [1, 1, 2, 3, None, 1]),
        ("approx_seen", [False, False, True, True, None, False]),
    ],
)
async def test_a_sketch_takes_late_events_missing_values_and_silence(any_redis_url, agg, expected):
    events = [
        (0, "a"),
        (40 * MINUTE, "b"),
        (10 * MINUTE, "a"),
        (41 * MINUTE, "a"),
        (42 * MINUTE, None),
        (3 * HOUR, "a"),
    ]
    async with running(sketch(agg), any_redis_url) as engine:
        assert await values(engine, events) == expected


@pytest.mark.parametrize("agg", ["approx_distinct", "approx_frequency", "approx_seen"])
async def test_a_small_key_takes_little_memory_and_old_slices_go(in_memory_url, agg):
    async with running(sketch(agg), in_memory_url, replay=True) as engine:
        await values(engine, [(at * 20 * MINUTE, f"d{at % 3}") for at in range(200)])
        sizes = [await engine.link.call("MEMORY", "USAGE", key) for key in await keys_of(engine) if b"{" in key]
    assert sum(sizes) < 4000


@pytest.mark.parametrize(("agg", "expected"), [("approx_distinct", 1), ("approx_frequency", 2), ("approx_seen", True)])
async def test_an_event_ahead_of_the_clock_does_not_blind_a_short_sketch(redis_url, agg, expected):
    ruleset = rules(f"{{x: {{agg: {agg}, of: device, by: merchant_id, window: 1m}}}}", more=DEVICE)
    async with running(ruleset, redis_url) as engine:
        now = now_ms() - START
        assert (await values(engine, [(now + 4 * MINUTE, "ahead"), (now, "a"), (now, "a")]))[-1] == expected
