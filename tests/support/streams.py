"""Seeded traffic with ties, lateness, silences, retries and feedback, and its check against a scan of every event."""

from decimal import Decimal

from support.engines import DAY, HOUR, MINUTE, SECOND, START, payment, rules
from support.model import Feature, Model, agrees
from velocheck.engine import Feedback, OtherEvent, Score

REORDER, LATE = 2 * SECOND, 20 * MINUTE
FIRST_FIELDS = """
fields: {device: string, payee: string, lat: number, ok: bool}
events: {login: {card_id: string, device: string, ok: bool}}
"""
FIELDS = FIRST_FIELDS + "facts: {passed: bool, risk: number}"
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
APPROVED = ('status == "approved"', lambda e: e["status"] == "approved")
PASSED = ("passed", lambda e: e.get("passed"))
RISKY = ("risk > 0.5", lambda e: e.get("risk", 0) > Decimal("0.5"))
PERIODS = [
    *every_aggregate(("tumbling", HOUR, "America/New_York"), offset=1),
    *every_aggregate(("tumbling", 10 * MINUTE, "UTC"), offset=1, where=SMALL),
    *every_aggregate(("tumbling", 10 * MINUTE, "UTC"), offset=2),
    *every_aggregate(("tumbling", 10 * MINUTE, "UTC")),
    Feature("first_seen", ("sliding", 30 * MINUTE, 0)),
    Feature("first_seen", ("sliding", 25 * MINUTE, 0), by="device", include_current=False),
    Feature("first_seen", ("sliding", 1000 * DAY, 0), where=SMALL),
]
MORE_FACTS = [
    *every_aggregate(("tumbling", HOUR, "America/New_York"), where=STANDING),
    *every_aggregate(("tumbling", 10 * MINUTE, "UTC"), where=STANDING, offset=1),
    *every_aggregate(("sliding", 30 * MINUTE, 0), aggs=AGGS[:2], where=RISKY),
    *every_aggregate(("since", 30 * MINUTE, PASSED)),
    *every_aggregate(("since", 30 * MINUTE, APPROVED), where=STANDING),
    *every_aggregate(("since", 30 * MINUTE, APPROVED), aggs=AGGS[:2], where=RISKY),
    *every_aggregate(("since", 30 * MINUTE, "ok"), where=FRAUD),
]
DECLINED = '1 if status == "declined" else 0', lambda e: int(e["status"] == "declined")
LAST_3 = ("last", 30 * MINUTE, 3)
CHANGING = ("sliding", 30 * MINUTE, 0), ("sliding", 10 * MINUTE, 5 * MINUTE), ("tumbling", 10 * MINUTE, "UTC"), LAST_3
NUMERIC = ("sum", "avg", "min", "max", "stddev", "distinct", "first", "last")


def of_each(of, *windows, aggs=NUMERIC, **options):
    return [Feature(agg, window, of[0], value=of[1], **options) for window in windows for agg in aggs]


def scored(name):
    return f"scored({name})", lambda e: e["scored"].get(name)


REASON = "status_reason", lambda e: e.get("status_reason")
FACTS_IN_OF = [
    *of_each(("risk", lambda e: e.get("risk")), *CHANGING, ("since", 30 * MINUTE, PASSED)),
    *of_each(DECLINED, *CHANGING, ("last", 30 * MINUTE, 100), ("session", 30 * MINUTE, 12 * SECOND)),
    *of_each(DECLINED, LAST_3, CHANGING[0], aggs=["sum"], include_current=False, where=SMALL),
    *of_each(DECLINED, LAST_3, CHANGING[0], aggs=["sum"], by="payee", lookup="card_id"),
    *of_each(REASON, *CHANGING, aggs=("distinct", "first", "last")),
    *every_aggregate(LAST_3, ("session", 30 * MINUTE, 12 * SECOND), where=STANDING),
]
FIRED = ('fired("thirteen")', lambda e: e["fired"].get("thirteen"))
ONE_MORE = "coalesce(scored(f3), 0) + 1", lambda e: (e["scored"].get("f3") or 0) + 1
ANSWERS = [
    Feature("count", CHANGING[0], where=FRAUD),
    Feature("last", CHANGING[0], "device", include_current=False),
    Feature("max", CHANGING[0], "scored(f4)", by="device", value=scored("f4")[1]),
    *of_each(ONE_MORE, LAST_3, aggs=["max"]),
    *of_each(scored("f0"), *CHANGING, ("since", 30 * MINUTE, FIRED), ("session", 30 * MINUTE, 12 * SECOND)),
    *of_each(scored("f1"), CHANGING[0], LAST_3, aggs=("distinct", "first", "last")),
    *of_each(scored("f2"), CHANGING[0], aggs=("sum", "max"), where=STANDING),
    *every_aggregate(CHANGING[0], LAST_3, where=FIRED),
    *every_aggregate(CHANGING[0], aggs=AGGS[:2], where=("scored(f0) > 2", lambda e: e["scored"].get("f0", 0) > 2)),
]
CHANGED_VALUES = {"facts in of": FACTS_IN_OF, "earlier answers": ANSWERS}
# Release 1 can run these.
FIRST_SUITES = {
    "sliding": SLIDING,
    "other windows": every_aggregate(*OTHERS),
    "other windows without the current": every_aggregate(*OTHERS, include_current=False, where=SMALL),
    "joins": JOINS,
    "later facts": FACTS,
}
SUITES = FIRST_SUITES | {"earlier periods and first seen": PERIODS, "facts in periods and markers": MORE_FACTS}
SUITES |= CHANGED_VALUES


def amount(rng):
    return rng.choice(
        [13, 13, rng.randrange(100), Decimal(rng.randrange(-(10**6), 10**7)) / 10**5, "0.00005", "0.00015"] * 20
        + ["99999999999999.9999", "-99999999999999.9999", "439804651.1104"]
    )


def traffic(rng, count, silences, with_feedback, with_logins, amount=amount):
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
            yield OtherEvent("login", payment(clock - behind, **fields))
            continue
        lat = rng.choice([None, 7, Decimal("-38.7222524"), Decimal(rng.random()).quantize(Decimal("1e-20"))])
        sent.append(payment(clock - behind, amount(rng), lat=lat, payee=rng.choice([None, "busy", "quiet"]), **fields))
        yield Score(sent[-1])
        if rng.random() < 0.03:
            yield Score(rng.choice(sent))
        while with_feedback and rng.random() < 0.4:
            about = rng.choice(sent[-rng.choice([3, 400]) :])
            report = rng.choice([{"fraud": rng.random() < 0.7}, {"status": rng.choice(["declined", "approved"])}])
            if with_feedback is MORE_FACTS and rng.random() < 0.4:
                report = rng.choice([{"passed": rng.random() < 0.2}, {"risk": Decimal(rng.randrange(100)) / 100}])
            if with_feedback is FACTS_IN_OF and rng.random() < 0.6:
                report = rng.choice(
                    [
                        {"risk": rng.choice([0, 7, Decimal(rng.randrange(-500, 500)) / 100])},
                        {"status_reason": rng.choice(["no", f"a long reason for a decline {rng.randrange(4)}"])},
                        {"passed": rng.random() < 0.1},
                    ]
                )
            yield Feedback({"id": about["id"], "transaction": rng.choice([about, about, None]), **report})


def ruleset_for(features):
    declared = "".join(f"\n  f{at}: {feature.yaml()}" for at, feature in enumerate(features))
    fields = FIELDS if features in (MORE_FACTS, FACTS_IN_OF) else FIRST_FIELDS
    return rules(declared, BLOCK_13, fields, reorder=f"{REORDER}ms", late=f"{LATE}ms")


def steps_for(rng, features, count, silences=(300, 400, 280, 20, 2, 0.6, 0.3), amount=amount):
    reads_facts = features in (FACTS, MORE_FACTS, *CHANGED_VALUES.values())
    return list(traffic(rng, count, silences, features if reads_facts else None, features is JOINS, amount))


def check(rng, features, steps, results, check_share):
    """Returns how many values were compared."""
    model, first, newest, compared = Model(REORDER), {}, 0, 0
    for step, result in zip(steps, results, strict=True):
        assert not isinstance(result, Exception), result
        if isinstance(step, Feedback):
            first[step.body["id"]][0].update({k: v for k, v in step.body.items() if k not in ("id", "transaction")})
        elif isinstance(step, OtherEvent):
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
            event["scored"] = result.features
            event["fired"] = {"thirteen": event["amount"] == 13}
    return compared
