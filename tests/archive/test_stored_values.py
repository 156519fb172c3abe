"""A backtest that takes the archive's stored values gives what a full replay does."""

import asyncio
import json
import random
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from support.archives import archived_rules, archiving, settled
from support.both_ways import STORED, both_ways
from support.engines import DAY, HOUR, MINUTE, SECOND, START, namespace, payment
from support.quick_rules import quick, switch
from support.service import Service, eventually, velocheck
from support.streams import FIRST_FIELDS, JOINS, OTHERS, PERIODS, SLIDING, amount, every_aggregate
from velocheck.backtest.labels import Labels
from velocheck.backtest.old_system import OldSystem
from velocheck.engine import Feedback, OtherEvent, Score
from velocheck.label_file import LabelFile
from velocheck_rules import format_time

SHIPPED = Path(__file__).parents[2] / "rules"
EXACT = [
    each
    for each in (*SLIDING, *every_aggregate(*OTHERS), *JOINS, *PERIODS)
    if each.window[0] != "every" and each.agg != "first_seen"
]
FEATURES = (
    "".join(f"\n  f{at}: {feature.yaml()}" for at, feature in enumerate(EXACT))
    + """
  n: {agg: count, by: card_id, window: 1m}
  mean: {agg: avg, of: amount, by: card_id, window: 5m}
  tries: {agg: count, from: login, by: card_id, window: 1m}
  declines: {agg: count, by: card_id, where: status == "declined", window: 4s}
  old_frauds: {agg: count, by: [device, card_id], where: fraud and amount > 5, window: 1m, delay: 3s}
  to_payee: {agg: count, by: payee, lookup: card_id, where: fraud or status == "reversed", window: 10m}"""
)
MORE = f"""{FIRST_FIELDS}
lists: {{frozen: {{managed: true}}, watched: {{managed: true}}}}
tables: {{caps: {{managed: true, columns: {{cap: number}}}}}}
"""
RULES = """
  - {id: burst, when: n > LIMIT, action: review, reason: "{n} at {mean}"}
  - {id: frozen, when: card_id in frozen, action: block}
  - {id: capped, when: "amount > caps[device].cap", score: mean / 3}
  - {id: thirteen, when: amount == 13 and n > LIMIT, score: 1, add_to: {list: watched, value: device, for: 20s}}
  - {id: watched, when: device in watched, action: challenge}
  - {id: logins, event: login, when: tries > LIMIT, action: block, add_to: {list: frozen, value: card_id, for: 2s}}
"""
NEW_RULES = """
  - {id: reported, when: to_payee > 0 and third > 1, action: block, rollout: {percent: 50, by: id}}
  - {id: warm, when: mean > 20, action: review, mode: warm-up}
"""


def ruleset(limit=9, more_rules="", more_features="", more=MORE):
    return archived_rules(FEATURES + more_features, RULES.replace("LIMIT", str(limit)) + more_rules, more)


def traffic(rng, count):
    """It has ties, events out of order, retries, and reports that reach the windows beside the next payment."""
    sent = []
    clock = 0
    for number in range(count):
        clock += rng.choices([0, 100, 2 * SECOND, 12 * SECOND, 5 * MINUTE], [30, 40, 25, 4, 1])[0]
        at = clock - rng.choices([0, 100 * rng.randrange(30), SECOND * rng.randrange(600)], [16, 5, 1])[0]
        fields = {
            "id": f"e{number}",
            "card_id": rng.choices(["busy", "quiet", "rare"], [70, 25, 5])[0],
            "device": rng.choice([None, "a", "é", f"d{rng.randrange(4)}"]),
            "ok": rng.choices([None, False, True], [10, 10, 1])[0],
        }
        if rng.random() < 0.2:
            yield OtherEvent("login", payment(at, **fields))
            continue
        lat = rng.choice([None, 7, Decimal("-38.7222524"), Decimal("1.50"), Decimal("1E+2")])
        sent.append(payment(at, amount(rng), lat=lat, payee=rng.choice([None, "busy", "quiet"]), **fields))
        yield Score(sent[-1])
        if rng.random() < 0.03:
            yield Score(rng.choice(sent))
        while rng.random() < 0.35:
            status = rng.choice(["declined", "declined", "approved", "reversed"])
            report = rng.choice([{"fraud": rng.random() < 0.7}, {"status": status}])
            yield Feedback({"id": rng.choice(sent[-4:])["id"], **report})


@pytest.mark.parametrize(("database", "seed"), [("sqlite", 1), ("postgresql", 2)], indirect=["database"])
async def test_edited_and_new_rules_on_old_features_agree_with_a_full_replay(redis_url, database, seed):
    rng = random.Random(seed)
    steps = list(traffic(rng, 200))
    async with archiving(ruleset(), redis_url, database) as engine:
        between = [
            lambda: engine.tables.put("caps", "a", {"cap": 12}),
            lambda: engine.lists.put("frozen", "quiet"),
            lambda: quick(engine, when='device == "d1" and n > 1'),
            lambda: switch(engine, "capped"),
            lambda: engine.lists.delete("frozen", "quiet"),
            lambda: engine.activate(ruleset(5, more_features="\n  unused: {agg: count, by: device, window: 1d}")),
            lambda: engine.activate(ruleset()),
        ]
        size = len(steps) // len(between) + 1
        for at, change in enumerate(between):
            await change()
            await engine.run(steps[at * size :][:size])
            await engine.drain()

    way, edited = await both_ways(database, ruleset(2), against=ruleset())
    assert way.startswith(STORED)
    assert edited.against.count > 0
    assert all(rule.hits for rule in edited.rules)

    wider = ruleset(4, NEW_RULES, "\n  third: mean / 3", MORE.replace("ok: bool}", "ok: bool, new: string}", 1))
    to_ms = next(step for step in steps[-40:] if isinstance(step, Score)).body["timestamp"]
    way, added = await both_ways(database, wider, (None, to_ms), incidents=True)
    assert way.startswith(STORED)
    assert {rule.id for rule in added.rules if 0 < rule.shadow_hits < rule.hits} == {"reported", "warm"}


@pytest.mark.slow
def test_the_shipped_rules_with_an_edited_threshold_need_no_redis(tmp_path):
    rng = random.Random(3)
    folder = tmp_path / "rules"
    shutil.copytree(SHIPPED, folder, ignore=shutil.ignore_patterns("examples", "velocheck_*"))
    basics = folder / "1-basics.yaml"
    basics.write_text(basics.read_text().replace("settings:\n", "settings:\n  deadline: 30s\n"))
    with Service(folder, "--data", tmp_path / "data", "--workers", 1) as service:
        service.call("PUT", "/v1/lists/blocked_cards/c3")
        for batch in range(12):
            bodies = [
                {
                    "id": f"{batch}-{at}",
                    "timestamp": format_time(START + (batch * 20 + at) * 15 * SECOND + batch // 6 * (DAY - HOUR)),
                    "card_id": f"c{rng.randrange(6)}",
                    "merchant_id": "m",
                    "amount": rng.choice([1, 19.99, 300, 2500]),
                    "currency": rng.choice([None, "EUR", "JPY", "XXX"]),
                    "ip": rng.choice([None, "unknown", f"10.0.0.{rng.randrange(3)}"]),
                    "device_id": f"d{rng.randrange(30)}",
                    "lat": rng.choice([None, 38.72, 51.5]),
                    "lon": -9.14,
                }
                for at in range(20)
            ]
            service.post("/v1/score/batch", {"transactions": bodies})
            reports = [{"id": each["id"], "status": rng.choice(["approved", "declined"])} for each in bodies]
            service.post("/v1/feedback/batch", {"reports": [*reports, {"id": bodies[0]["id"], "fraud": True}]})
        eventually(lambda: len(service.get("/v1/decisions", label="fraud")["decisions"]) == 12)
    basics.write_text(basics.read_text().replace("card_count_5m > 4", "card_count_5m > 2"))

    def run(name, *flags):
        out = tmp_path / name
        done = velocheck("backtest", "--rules", folder, "--data", tmp_path / "data", "--out", out, "--json", *flags)
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        assert f"note: {report['notes'][-1]}\n" in done.stderr
        return report["notes"].pop(), report, out.read_text()

    way, *stored = run("stored.csv")
    other_way, *replayed = run("replayed.csv", "--full-replay")
    assert way.startswith(STORED)
    assert other_way == "replayed in full, since --full-replay asks for that"
    assert stored == replayed
    hits = {rule["id"]: rule["hits"] for rule in stored[0]["rules"]}
    assert all(hits[name] for name in ("card-burst", "repeated-declines", "blocked-card", "impossible-travel"))


async def test_a_report_that_a_payment_overtook_counts_as_in_a_replay(redis_url, tmp_path):
    database = f"sqlite:///{tmp_path}/archive.sqlite"
    rules = archived_rules('{declines: {agg: count, by: card_id, where: status == "declined", window: 1h}}')
    answers = []
    async with archiving(rules, redis_url, database) as engine:
        placer = engine._pipeline.payments.placer
        place = placer.place

        async def place_after_a_payment(*args, **options):
            await asyncio.sleep(0.005)
            answers.append(await engine.score(payment(SECOND)))
            return await place(*args, **options)

        await engine.score(payment(0, id="first"))
        placer.place = place_after_a_payment
        await engine.feedback({"id": "first", "status": "declined"})
        await settled(engine)
    assert answers[0].features == {"declines": 0}
    stricter = archived_rules(
        '{declines: {agg: count, by: card_id, where: status == "declined", window: 1h}}',
        "[{id: declined, when: declines > 0, action: block}]",
    )
    way, report = await both_ways(database, stricter)
    assert way.startswith(STORED)
    assert report.decisions["block"] == 1


async def test_a_restart_a_new_model_a_label_file_and_the_old_system_need_no_replay(redis_url, tmp_path):
    models = pytest.importorskip("support.onnx_models")
    database = f"sqlite:///{tmp_path}/archive.sqlite"
    features = "{spent: {agg: sum, of: amount, by: card_id, window: 1h}}"
    more = "fields: {old: string}\n"
    name = namespace()
    for first in (0, 3):
        async with archiving(archived_rules(features, more=more), redis_url, database, name) as engine:
            await engine.score_many([payment(at, 30, id=f"p{at}", old="allow") for at in range(first, first + 3)])
    models.save_classifier(tmp_path)
    more += "models: {risk: {file: risk.onnx, inputs: [spent, amount * 2]}}"
    (tmp_path / "labels.csv").write_text("id,fraud\np0,1\np5,1\n")
    way, report = await both_ways(
        database,
        archived_rules(features, "[{id: risky, when: risk > 0.5, action: block}]", more, tmp_path),
        (None, None, "old"),
        labels=Labels(LabelFile(tmp_path / "labels.csv"), 0),
        old_system=OldSystem.of("old", [])[0],
    )
    assert way.startswith(STORED)
    assert (report.against.count, report.labels.frauds, report.labels.stopped.frauds) == (3, 2, 1)


async def test_a_period_takes_in_a_simultaneous_payment_just_after_its_end(redis_url, tmp_path):
    database = f"sqlite:///{tmp_path}/archive.sqlite"
    rules = archived_rules("{n: {agg: count, by: card_id, window: 1h}}", "[{id: two, when: n == 2, action: block}]")
    async with archiving(rules, redis_url, database) as engine:
        await engine.score_many([payment(HOUR), payment(HOUR - 1)])
    way, report = await both_ways(database, rules, (None, START + HOUR))
    assert way.startswith(STORED)
    assert (report.transactions, report.decisions["block"]) == (1, 1)
