"""Counts and sums on keys with a tree, where cursors stand in for the events. Every answer is checked."""

import random
import struct
from bisect import bisect_right, insort
from decimal import Decimal

import pytest

from support.engines import HOUR, MINUTE, SECOND, keys_of, namespace, payment, rules, running
from velocheck.engine import Feedback, Score

SPANS = [(3, 0), (40, 0), (400, 0), (1500, 0), (30, 200), (600, 20)]
"""Each window's length and delay, in seconds."""
AMOUNTS = [Decimal(text) for text in ("0.0001", "7", "-3.5", "439804651.1103", "-99999999999999.9999", "9e13")]


def summing(spans, where=""):
    features = [
        f"{agg}_{length}_{delay}: {{agg: {agg}, {of} by: card_id, {where} window: {length}s, delay: {delay}s}}"
        for length, delay in spans
        for agg, of in (("count", ""), ("sum", "of: amount,"))
    ]
    return rules("{" + ", ".join(features).replace(", delay: 0s", "") + "}", reorder="0s", late="20m")


def expected(events, t, spans):
    """`events` are sorted (time, amount)."""
    values = {}
    for length, delay in spans:
        end = t - delay * SECOND
        start, stop = (bisect_right(events, edge, key=lambda e: e[0]) for edge in (end - length * SECOND, end))
        values[f"count_{length}_{delay}"] = stop - start
        values[f"sum_{length}_{delay}"] = sum(amount for _, amount in events[start:stop])
    return values


def traffic(rng, count):
    clock = 0
    for _ in range(count):
        clock += rng.choices([0, 1, 3, 60, 900], [400, 500, 100, 3, 0.3])[0] * SECOND
        behind = rng.choices([0, rng.randrange(1200), sum(rng.choice(SPANS[:3])) + rng.randrange(-1, 2)], [8, 1, 1])[0]
        yield clock - behind * SECOND, rng.choice(AMOUNTS)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
async def test_totals_are_exact_through_late_events_labels_and_trimming(redis_url, seed):
    rng, steps, events, wanted, standing = random.Random(seed), [], [], [], []
    for t, amount in traffic(rng, 4000):
        steps.append(Score(payment(t, amount)))
        insort(events, (t, amount))
        wanted.append(expected(events, t, SPANS))
        standing.append((steps[-1].body["id"], (t, amount)))
        if rng.random() < 0.02:
            labelled, event = standing.pop(-rng.randint(1, min(len(standing), 2000)))
            steps.append(Feedback({"id": labelled, "fraud": True}))
            events.remove(event)
    async with running(summing(SPANS, "where: not fraud,"), redis_url) as engine:
        results = await engine.run(steps)
    answers = [result for step, result in zip(steps, results, strict=True) if isinstance(step, Score)]
    for at, (answer, values) in enumerate(zip(answers, wanted, strict=True)):
        assert answer.features == values, at


async def test_two_rule_sets_that_take_turns_on_a_key_both_read_exact_totals(any_redis_url):
    rng, name, events, sets = random.Random(3), namespace(), [], (SPANS, [(100, 0), (1500, 0)])
    async with (
        running(summing(sets[0]), any_redis_url, name) as one,
        running(summing(sets[1]), any_redis_url, name) as other,
    ):
        for t, amount in traffic(rng, 700):
            engine, spans = rng.choice([(one, sets[0]), (other, sets[1])])
            insort(events, (t, amount))
            assert (await engine.score(payment(t, amount))).features == expected(events, t, spans)


@pytest.mark.parametrize("late", [99, 100, 140, 160, 199, 200, 201])
async def test_a_late_event_lands_in_or_beside_the_gap_that_a_cursor_spans(redis_url, late):
    spans, events = [(250, 0)], []
    async with running(summing(spans), redis_url) as engine:
        for t in [*range(101), *range(200, 401), late, 400, 420, 450]:
            insort(events, (t * SECOND, t))
            assert (await engine.score(payment(t * SECOND, t))).features == expected(events, t * SECOND, spans)


async def test_a_cursor_whose_leaf_another_rule_set_has_trimmed_is_sought_again(redis_url):
    name = namespace()
    async with (
        running(summing([(1500, 0)]), redis_url, name) as one,
        running(summing([(1400, 0)]), redis_url, name) as other,
    ):
        await one.score_many([payment(at * 10 * SECOND) for at in range(160)])
        await other.score(payment(3300 * SECOND))  # Trims the first leaf, which ends at 460 s.
        await one.score(payment(2400 * SECOND))
        assert (await one.score(payment(2400 * SECOND))).features["count_1500_0"] == len(range(91, 160)) + 2


async def test_a_cursor_that_stands_still_keeps_its_sum_within_what_lua_holds_exactly(redis_url):
    """Without the carry, it would take 100,000 events for a sum to go wrong."""
    async with running(summing([(3600, 0)]), redis_url, replay=True) as engine:
        times = [0, *[30 * MINUTE] * 100, *[HOUR] * 500]
        await engine.score_many([payment(at, Decimal(2**42 // 47) / 10_000) for at in times])
        (tree,) = [key for key in await keys_of(engine) if b"}:" in key]
        (name,) = [field for field in await engine.link.call("HKEYS", tree) if field.startswith(b"c")]
        *_, count, low, high = struct.unpack("<7d", await engine.link.call("HGET", tree, name))
    assert count > 500 and low < 2**42 and low + high * 2**42 == count * (2**42 // 47)


@pytest.mark.slow
async def test_many_histories_of_one_key_all_get_their_turn_to_be_trimmed(redis_url):
    features = [f"f{n}: {{agg: sum, of: amount + {n}, by: card_id, window: 200s}}" for n in range(70)]
    async with running(rules("{" + ", ".join(features) + "}", late="2s"), redis_url, replay=True) as engine:
        await engine.score_many([payment(at * SECOND) for at in range(1200)])
        nodes = [await engine.link.call("HLEN", key) for key in await keys_of(engine) if b"}:" in key]
    assert len(nodes) == 70 and max(nodes) <= 200 // 47 + 4
