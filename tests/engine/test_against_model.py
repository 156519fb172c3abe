"""Seeded traffic with ties, lateness, silences, retries and feedback, checked against a scan of every event."""

import random
from decimal import Decimal

import pytest

from support.engines import DAY, HOUR, MINUTE, SECOND, START, keys_of, payment, rules, running
from support.model import Feature, Model, agrees
from velocheck.engine import Feedback, Record, Score
from velocheck_state import DECISIONS_OF_CARD

REORDER, LATE = 2 * SECOND, 20 * MINUTE
FIELDS = """
fields: {device: string, payee: string, lat: number, ok: bool}
events: {login: {card_id: string, device: string, ok: bool}}
"""
BLOCK_13 = "[{id: thirteen, when: amount == 13, action: block}]"
OF = {"count": None, "distinct": "device", "first": "device", "last": "lat"}
AGGS = ("count", "sum", "avg", "min", "max", "stddev", "distinct", "first", "last")
SMALL = ("amount < 50", lambda e: Decimal(e["amount"]) < 50)
FRAUD = ("fraud", lambda e: e["fraud"])
STANDING = (
    'status != "declined" and decision != "block"',
    lambda e: e["status"] != "declined" and e["decision"] != "block",
)
NEW_YORK_FALLS_BACK = 1_762_063_200_000 - START


def every_aggregate(*windows, aggs=AGGS, **options):
    return [Feature(agg, window, OF.get(agg, "amount"), **options) for window in windows for agg in aggs]


SLIDING = [
    *every_aggregate(("sliding", 10 * SECOND, 0), ("sliding", 30 * MINUTE, 0), ("sliding", 5 * MINUTE, 10 * MINUTE)),
    *every_aggregate(("sliding", 20 * MINUTE, 0), include_current=False, where=SMALL),
    *every_aggregate(("sliding", 7 * MINUTE, 3 * MINUTE), aggs=("count", "sum", "stddev")),
    *every_aggregate(("sliding", MINUTE, 0), ("sliding", 25 * MINUTE, 0), ("sliding", MINUTE, MINUTE), aggs=AGGS[:3]),
    *every_aggregate(("sliding", 15 * MINUTE, 0), aggs=AGGS[:3], include_current=False),
]
OTHERS = [
    ("tumbling", HOUR, "America/New_York"),
    ("last", 30 * MINUTE, 3),
    ("last", 30 * MINUTE, 150),
    ("every", 10 * MINUTE, 7),
    ("every", 30 * MINUTE, 170),
    ("session", 30 * MINUTE, 12 * SECOND),
    ("session", 30 * MINUTE, 5 * MINUTE),
    ("since", 30 * MINUTE, "ok"),
]
JOINS = [
    *every_aggregate(("sliding", 30 * MINUTE, 0), ("last", HOUR, 5), ("every", HOUR, 3), by="payee", lookup="card_id"),
    *every_aggregate(("sliding", 30 * MINUTE, 0), by="payee", lookup="card_id", include_current=False),
    *every_aggregate(("sliding", 25 * MINUTE, 0), aggs=AGGS[:3], by="payee", lookup="card_id"),
    *every_aggregate(
        ("sliding", 30 * MINUTE, 0),
        ("since", HOUR, "ok"),
        ("every", HOUR, 4),
        aggs=("count", "distinct", "first"),
        source="login",
    ),
]
FACTS = [
    *every_aggregate(("sliding", 30 * MINUTE, 0), where=FRAUD),
    *every_aggregate(("sliding", 30 * MINUTE, 0), ("sliding", 10 * MINUTE, 5 * MINUTE), where=STANDING),
]
SUITES = {
    "sliding": SLIDING,
    "other windows": every_aggregate(*OTHERS),
    "other windows without the current": every_aggregate(*OTHERS, include_current=False, where=SMALL),
    "joins": JOINS,
    "later facts": FACTS,
}


def amount(rng):
    return rng.choice(
        [13, 13, rng.randrange(100), Decimal(rng.randrange(-(10**6), 10**7)) / 10**5, "0.00005", "0.00015"] * 20
        + ["99999999999999.9999", "-99999999999999.9999", "439804651.1104"]
    )


def traffic(rng, count, silences, with_feedback, with_logins):
    clock, sent = NEW_YORK_FALLS_BACK - 40 * MINUTE, []
    for _ in range(count):
        clock += rng.choices([0, 100, 3 * SECOND, 12 * SECOND, 5 * MINUTE, 35 * MINUTE, DAY], silences)[0]
        behind = rng.choices([0, 100 * rng.randrange(30), SECOND * rng.randrange(1201), 2 * HOUR], [160, 24, 15, 1])[0]
        fields = {
            "card_id": rng.choices(["busy", "quiet", "rare"], [90, 9, 1])[0],
            "device": rng.choice([None, "a", "é", f"a long device name {rng.randrange(6)}", f"d{rng.randrange(300)}"]),
            "ok": rng.choices([None, False, True], [100, 100, 1])[0],
        }
        if with_logins and rng.random() < 0.3:
            yield Record("login", payment(clock - behind, **fields))
            continue
        lat = rng.choice([None, 7, Decimal("-38.7222524"), Decimal(rng.random()).quantize(Decimal("1e-20"))])
        sent.append(payment(clock - behind, amount(rng), lat=lat, payee=rng.choice([None, "busy", "quiet"]), **fields))
        yield Score(sent[-1])
        if rng.random() < 0.03:
            yield Score(rng.choice(sent))
        while with_feedback and rng.random() < 0.4:
            about = rng.choice(sent[-rng.choice([3, 400]) :])
            report = rng.choice([{"fraud": rng.random() < 0.7}, {"status": rng.choice(["declined", "approved"])}])
            yield Feedback({"id": about["id"], "transaction": rng.choice([about, about, None]), **report})


async def compare(url, features, seed, count, check_share, silences=(300, 400, 280, 20, 2, 0.6, 0.3)):
    """Returns how many values were compared, and the most fields that a tree's hash had at the end."""
    rng = random.Random(seed)
    declared = "".join(f"\n  f{at}: {feature.yaml()}" for at, feature in enumerate(features))
    ruleset = rules(declared, BLOCK_13, FIELDS, reorder=f"{REORDER}ms", late=f"{LATE}ms")
    steps = list(traffic(rng, count, silences, features is FACTS, features is JOINS))
    async with running(ruleset, url) as engine:
        results = await engine.run(steps)
        keys = [] if engine.link.sharded else await keys_of(engine)
        trees = [key for key in keys if key[-14:-12] == b":n" and not key.endswith(DECISIONS_OF_CARD.id.encode())]
        nodes = max([await engine.link.call("HLEN", key) for key in trees], default=0)

    model, first, newest, compared = Model(REORDER), {}, 0, 0
    for step, result in zip(steps, results, strict=True):
        assert not isinstance(result, Exception), result
        if isinstance(step, Feedback):
            first[step.body["id"]][0].update({k: v for k, v in step.body.items() if k in ("fraud", "status")})
        elif isinstance(step, Record):
            newest = max(newest, model.add(step.body, "login")["t"])
        elif result.id in first:
            assert result.duplicate and result.features == first[result.id][1].features
        else:
            event = model.add(step.body)
            first[result.id], newest = (event, result), max(newest, event["t"])
            assert not result.duplicate and not result.degraded
            if "late" in result.warnings:
                assert event["t"] < newest - LATE
            elif rng.random() < check_share * (1 if event["t"] == newest else 3):
                for at, feature in enumerate(features):
                    got, expected = result.features[f"f{at}"], model.value(feature, event)
                    assert agrees(got, expected), f"{feature.yaml()} at event {event['arrival']}: {got} != {expected}"
                compared += len(features)
            event["decision"] = result.decision
    return compared, nodes


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("suite", SUITES)
async def test_windows_agree_with_a_scan_of_every_event(redis_url, suite, seed):
    compared, _ = await compare(redis_url, SUITES[suite], seed, 1200, check_share=0.03)
    assert compared > 500


@pytest.mark.parametrize("suite", SUITES)
async def test_they_agree_on_every_server_and_on_a_cluster(any_redis_url, suite):
    compared, _ = await compare(any_redis_url, SUITES[suite], 7, 250, check_share=0.1)
    assert compared > 300


async def test_they_agree_on_a_key_whose_tree_has_three_levels_and_is_being_trimmed(redis_url):
    aggs = ("count", "sum", "min", "stddev")
    windows = ("sliding", 30 * MINUTE, 0), ("session", 30 * MINUTE, 12 * SECOND), ("last", 30 * MINUTE, 5000)
    features = every_aggregate(*windows, aggs=aggs) + every_aggregate(("sliding", 20 * MINUTE, MINUTE), aggs=aggs[:2])
    compared, nodes = await compare(redis_url, features, 1, 17_000, 0.001, silences=(300, 660, 42, 0.3, 0, 0, 0))
    assert compared > 100 and 15 * 15 < nodes < 15_300 / 47 * 1.1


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
