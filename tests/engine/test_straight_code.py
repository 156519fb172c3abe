"""A plan's straight code against the general code, and both against a scan of every event."""

import random
from collections import Counter
from decimal import Decimal
from itertools import accumulate

import pytest

from support.engines import HOUR, MINUTE, SECOND, payment, rules, running
from support.streams import AGGS, FRAUD, SMALL, STANDING, check, every_aggregate, ruleset_for, traffic
from velocheck.engine.scoring.event import Event
from velocheck_state.windows.reply import IN_TAIL

SLIDING = [("sliding", length, 0) for length in (10 * SECOND, MINUTE, 6 * MINUTE, 30 * MINUTE)]
OTHERS = [("tumbling", 10 * MINUTE, "UTC"), ("last", 30 * MINUTE, 3), ("since", 30 * MINUTE, "ok")]
TOTALS = [
    *every_aggregate(*SLIDING, aggs=AGGS[:3]),
    *every_aggregate(*SLIDING[1:], aggs=AGGS[:3], include_current=False, where=SMALL),
    *every_aggregate(SLIDING[0], aggs=AGGS[3:6]),
    *every_aggregate(*SLIDING, aggs=AGGS[:2], by="device"),
]
EVERY_KIND = [
    *every_aggregate(SLIDING[1], SLIDING[3], *OTHERS),
    *every_aggregate(SLIDING[2], *OTHERS, include_current=False, where=SMALL),
    *every_aggregate(SLIDING[2], ("session", 30 * MINUTE, 12 * SECOND), aggs=AGGS[:2], by="device"),
    *every_aggregate(SLIDING[3], ("last", HOUR, 5), by="payee", lookup="card_id", include_current=False),
]
REPORTED = [
    *every_aggregate(SLIDING[1], SLIDING[3], where=FRAUD),
    *every_aggregate(SLIDING[1], SLIDING[3], aggs=AGGS[:3], where=STANDING),
]
BUSY = (300, 400, 280, 20, 2, 0.6, 0.3)
QUIET = (100, 50, 100, 200, 100, 3, 1)


def usual_amount(rng):
    """A rare huge one makes a head wide, which the general code has until that head has gone."""
    amounts = [13, rng.randrange(100), Decimal(rng.randrange(-(10**4), 10**6)) / 100, "0.0001", "9999999999999"]
    return rng.choices(amounts, [100, 200, 200, 10, 1])[0]


@pytest.fixture
def visits(monkeypatch):
    """Counts the visits to the card whose first history was read by each kind of code."""
    counts = Counter()
    decide = Event.decide

    def counting(event, record):
        counts["straight" if record.readings[1][1] == IN_TAIL else "general"] += 1
        return decide(event, record)

    monkeypatch.setattr(Event, "decide", counting)
    return counts


@pytest.mark.parametrize(
    ("features", "silences", "least"),
    [(TOTALS, BUSY, 400), (TOTALS, QUIET, 400), (EVERY_KIND, QUIET, 400), (REPORTED, QUIET, 20)],
    ids=["totals of trees", "totals of heads", "every kind", "reported"],
)
async def test_straight_code_gives_what_the_general_code_does(
    redis_url, monkeypatch, visits, features, silences, least
):
    """A history that a report has taken an event out of is left to the general code, so that case has few."""
    rng = random.Random(5)
    steps = list(traffic(rng, 1000, silences, features is REPORTED, False, usual_amount))
    answers = {}
    for wanted in ("1", "0"):
        monkeypatch.setenv("VELOCHECK_STRAIGHT_CODE", wanted)
        visits.clear()
        async with running(ruleset_for(features), redis_url) as engine:
            results = await engine.run(steps)
        assert visits["straight"] > least if wanted == "1" else not visits["straight"]
        assert visits["general"] > 50
        answers[wanted] = [(each.features, each.warnings) for each in results if hasattr(each, "features")]
        assert check(rng, features, steps, results, 0.05) > 500
    assert answers["1"] == answers["0"]


async def test_sums_too_large_for_lua_stay_exact(redis_url):
    """Large amounts go into the tree, whose total passes 2^53. Small ones then make the head narrow again."""
    ruleset = rules("{total: {agg: sum, of: amount, by: card_id, window: 1d}}")
    amounts = [Decimal("99999999999.9999")] * 40 + [Decimal("0.0001")] * 100
    async with running(ruleset, redis_url) as engine:
        answers = [await engine.score(payment(at, amount)) for at, amount in enumerate(amounts)]
    assert [answer.features["total"] for answer in answers] == list(accumulate(amounts))


async def test_hundreds_of_histories_are_within_the_limits_of_lua(any_redis_url):
    features = ", ".join(f"f{n}: {{agg: sum, of: amount + {n}, by: card_id, window: 1d}}" for n in range(300))
    async with running(rules(f"{{{features}}}"), any_redis_url) as engine:
        answers = [await engine.score(payment(at, 1)) for at in range(4)]
    assert answers[-1].features == {f"f{n}": 4 * (1 + n) for n in range(300)}


async def test_straight_code_comes_back_after_redis_has_lost_it(own_redis, visits):
    async with running(rules("{n: {agg: count, by: card_id, window: 1h}}"), own_redis.url) as engine:
        for at in range(20):
            await engine.score(payment(at))
        await engine.link.call("FUNCTION", "FLUSH")
        visits.clear()
        counts = [(await engine.score(payment(at))).features["n"] for at in range(20, 60)]
    assert counts == list(range(21, 61))
    assert visits["general"] > 0 and visits["straight"] >= 20
