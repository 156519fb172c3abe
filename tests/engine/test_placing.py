"""Events that are placed newest first, as a rebuild places them, give the values that counting them live gave."""

import random
import time

import pytest

from support.engines import HOUR, MINUTE, SECOND, payment, rules, running
from support.streams import FIRST_FIELDS, LATE, REORDER, SUITES, ruleset_for, steps_for
from velocheck.engine import Feedback, Score
from velocheck.rulesets.bound import NO_FACTS, Placement, parse_claim
from velocheck_state import id_digest

SKETCHES = """
  n: {agg: count, by: card_id, window: 1d}
  unique: {agg: approx_distinct, of: device, by: card_id, window: 30m}
  uses: {agg: approx_frequency, of: device, by: card_id, window: 30m}
  known: {agg: approx_seen, of: device, by: card_id, window: 30m}
  middle: {agg: approx_percentile, of: amount, p: 50, by: card_id, window: 30m}"""
BLOCK = "{n: {agg: count, by: card_id, window: {every: 7, within: 1h}}}"


def past_events(steps, results):
    """Each event once, in order of arrival: its type, its body and its last facts."""
    events = {}
    for step, result in zip(steps, results, strict=True):
        if isinstance(step, Feedback):
            events[step.body["id"]][2].update({k: v for k, v in step.body.items() if k not in ("id", "transaction")})
        elif isinstance(step, Score):
            events.setdefault(step.body["id"], (None, step.body, {"decision": result.decision}))
        else:
            events[step.body["id"]] = (step.event_type, step.body, {})
    return list(events.values())


def payments(bodies):
    return [(None, body, {}) for body in bodies]


async def arrivals_of(engine, events):
    keys = [engine._state.keys.record(id_digest(kind, body["id"])) for kind, body, _ in events]
    return [record.arrived_us for record in await engine._state.records.get_many(keys)]


async def mend(engine, events, arrivals=None, between_batches=None):
    """Gives how many histories were changed."""
    bound = engine._rules.active
    placements = {
        kind: Placement(bound, kind, bound.stream(kind).histories, mends=True) for kind in {each[0] for each in events}
    }
    long_ago_us = int(time.time() - 3600) * 1_000_000
    newest_first = list(zip(events, arrivals or range(long_ago_us, long_ago_us + len(events)), strict=True))[::-1]
    changed = 0
    for start in range(0, len(events), 16):
        for kind, placement in placements.items():
            batch = [(event, order) for event, order in newest_first[start : start + 16] if event[0] == kind]
            requests = [_request(bound, placement, *event, order) for event, order in batch]
            changed += sum(await engine._state.store.place(placement.plan, requests)) if requests else 0
        if between_batches:
            await between_batches()
    return changed


def _request(bound, placement, event_type, body, facts, order):
    claim = parse_claim(bound.stream(event_type), body)
    request = placement.request(claim, NO_FACTS.updated(facts), order)
    for history, at in placement.plan.value_at.items():
        if history.source.mutable and not request[at]:
            request.take_out(at)
    return request


@pytest.mark.parametrize("kept", [0, pytest.param(0.4, marks=pytest.mark.slow)], ids=["flushed", "restored"])
@pytest.mark.parametrize("suite", [*(name for name in SUITES if name != "earlier answers"), "sketches"])
async def test_placing_newest_first_gives_the_values_of_live_counting(redis_url, suite, kept):
    """Earlier answers need their records, so a rebuild from the archive tests those."""
    features = SUITES.get(suite)
    steps = steps_for(random.Random(11), features, 360, silences=(300, 400, 280, 20, 2, 0.6, 0))
    if features:
        ruleset = ruleset_for(features)
    else:
        ruleset = rules(SKETCHES, more=FIRST_FIELDS, reorder=f"{REORDER}ms", late=f"{LATE}ms")
    past = steps[: len(steps) * 5 // 6]
    seen = {step.body["id"] for step in past}
    later = [step for step in steps[len(past) :] if step.body["id"] not in seen and not isinstance(step, Feedback)]
    async with running(ruleset, redis_url) as live, running(ruleset, redis_url) as mended:
        survivors = past[: int(kept * len(past))]
        held = past_events(survivors, await mended.run(survivors))
        events = past_events(past, await live.run(past))
        arrivals = await arrivals_of(mended, held) + await arrivals_of(live, events[len(held) :])
        assert await mend(mended, events, arrivals) > 0
        assert await mend(mended, events, arrivals) == 0
        compared = 0
        for step, expected, got in zip(later, await live.run(later), await mended.run(later), strict=True):
            if isinstance(step, Score) and "late" not in expected.warnings:
                assert got.features == expected.features, step
                compared += 1
        assert compared > 25


async def test_a_block_is_counted_again_by_arrival_and_not_by_time(redis_url):
    """The payment of 2 is late, so it is the last to arrive, and the first of the second block."""
    total = "{total: {agg: sum, of: amount, by: card_id, window: {every: 2, within: 1h}}}"
    past = [payment(0, 1), payment(2 * MINUTE, 4), payment(MINUTE, 2)]
    async with running(rules(total), redis_url) as engine:
        await mend(engine, payments(past))
        assert (await engine.score(payment(3 * MINUTE, 8))).features == {"total": 10}


async def test_a_block_of_a_very_busy_key_is_counted_from_its_last_silence(redis_url):
    past = [payment(at * SECOND + (at >= 100) * 2 * HOUR) for at in range(2400)]
    async with running(rules(BLOCK), redis_url) as engine:
        await mend(engine, payments(past))
        assert (await engine.score(payment(2400 * SECOND + 2 * HOUR))).features == {"n": 2300 % 7 + 1}


async def test_live_payments_between_the_batches_do_not_move_a_block(any_redis_url):
    """The key has not been silent for 50 hours, and its history is kept for little more than one."""
    past = [payment(at * 10 * MINUTE) for at in range(300)]
    live = []

    async def score():
        live.append(await engine.score(payment(50 * HOUR + len(live) * SECOND)))

    async with running(rules(BLOCK), any_redis_url) as engine:
        await score()
        await mend(engine, payments(past), between_batches=score)
        await score()
        assert live[-1].features == {"n": (300 + len(live) - 1) % 7 + 1} == {"n": 6}


async def test_mending_leaves_alone_a_block_that_lacks_nothing(redis_url):
    past = [payment(at * 10 * MINUTE) for at in range(100)]
    async with running(rules(BLOCK), redis_url) as engine:
        await engine.score_many(past)
        assert await mend(engine, payments(past[-45:])) == 0
        assert (await engine.score(payment(1000 * MINUTE))).features == {"n": 3}


async def test_a_history_that_a_report_filled_does_not_keep_an_event_out_of_a_sketch(redis_url):
    features = """
  frauds: {agg: count, by: card_id, where: fraud, window: 1h}
  uses: {agg: approx_frequency, of: merchant_id, by: card_id, window: 1h}"""
    body = payment()
    async with running(rules(features), redis_url) as engine:
        await engine.feedback({"id": body["id"], "fraud": True, "transaction": body})
        await mend(engine, [(None, body, {"fraud": True})])
        assert (await engine.score(payment(SECOND))).features == {"frauds": 1, "uses": 2}
