"""Reports, trials and backtests of the archive judge the same payments, and agree on them."""

import asyncio
import json

import pytest

from support.archives import archived_rules, archiving, settled
from support.engines import DAY, HOUR, MINUTE, START, payment
from support.service import velocheck
from velocheck.console.trial import try_on_archive
from velocheck.times import Millis, now_ms
from velocheck_rules import format_time

LARGE = "{id: large, when: amount > 100, action: review}"
RULESET = archived_rules("{}", f"[{LARGE}]")


async def pay(engine, days_ago, amount, label_after_ms=None):
    timestamp = now_ms() - days_ago * DAY
    answer = await engine.score(payment(None, amount) | {"timestamp": timestamp})
    if label_after_ms is not None:
        await engine.feedback({"id": answer.id, "fraud": True, "reported_at": Millis(timestamp + label_after_ms)})
    return answer.id


async def history(engine):
    """Chargebacks take 40 days. Of the payments that are so old, the rule hits 4, with 2 of the 3 frauds."""
    for days_ago, amount in [(66, 500), (60, 500), (55, 5)]:
        await pay(engine, days_ago, amount, 40 * DAY)
    for days_ago in (62, 50, 30, 20, 10, 5):
        await pay(engine, days_ago, 500)
    for _ in range(40):
        await pay(engine, 3, 5, HOUR)


async def test_only_payments_old_enough_are_judged_and_all_are_counted(redis_url, database, tmp_path):
    async with archiving(RULESET, redis_url, database) as engine:
        await history(engine)
        report = await engine.decisions.rule_report(None, None)
        young = await engine.decisions.rule_report(now_ms() - 35 * DAY, None)
        trial = await try_on_archive(engine, "amount > 100", None, None)
    (rule,) = report.rules
    assert (report.judged.delay_days, report.judged.labels, report.judged.frauds) == (40, 3, 3)
    assert (rule.hits, rule.frauds, report.frauds, report.missed) == (8, 2, 43, 41)
    assert (rule.judged_hits, rule.precision, rule.recall) == (4, 2 / 4, 2 / 3)
    assert (trial.hits, trial.frauds.judged, trial.figures.precision, trial.figures.recall) == (8, 43, 2 / 4, 2 / 3)
    assert (young.rules[0].hits, young.rules[0].precision, young.rules[0].recall) == (4, None, None)
    assert "No payment here is old enough" in young.judged.text

    text = velocheck("report", "--archive", database).stdout
    assert "50.00%" in text and "66.67%" in text and "come within 40 days" in text
    (tmp_path / "rules.yaml").write_text(f"version: 1\nrules: [{LARGE}]")
    found = json.loads(
        velocheck("backtest", "--archive", database, "--rules", tmp_path / "rules.yaml", "--json").stdout
    )
    (rule,) = found["rules"]
    assert (rule["hits"], found["labels"]["frauds"], found["labels"]["judged"]["delay_days"]) == (8, 43, 40)
    assert (rule["labels"]["precision"], rule["labels"]["recall"]) == (2 / 4, 2 / 3)


async def test_a_rule_has_not_missed_the_frauds_from_before_it_was_written_or_after_its_end(redis_url, database):
    async with archiving(RULESET, redis_url, database) as engine:
        await pay(engine, 65, 5, 40 * DAY)
        small = f"{{id: small, when: amount < 10, action: review, until: '{format_time(now_ms() - 55 * DAY)}'}}"
        await engine.activate(archived_rules("{}", f"[{LARGE}, {small}]"))
        await pay(engine, 60, 5, 40 * DAY)
        await pay(engine, 50, 5, 40 * DAY)
        report = await engine.decisions.rule_report(None, None)
    assert {rule.id: rule.recall for rule in report.rules} == {"large": 0, "small": 1}


async def test_a_label_with_no_date_is_only_as_late_as_the_service_has_had_its_payment(redis_url, database):
    async with archiving(RULESET, redis_url, database) as engine:
        await engine.feedback({"id": await pay(engine, 50, 5), "fraud": True})
        await settled(engine)
        judged = (await engine.decisions.rule_report(None, None)).judged
    assert (judged.basis, judged.delay_days, judged.frauds) == ("assumed", 30, 1)


async def test_a_service_in_shadow_is_compared_with_the_decision_in_a_field(redis_url, database, tmp_path):
    async with archiving(archived_rules("{}", f"[{LARGE}]", "fields: {old: string}"), redis_url, database) as engine:
        await engine.score_many([payment(0, 500, old="OK"), payment(1, 500, old="review"), payment(2, 500)])
    (tmp_path / "rules.yaml").write_text(f"version: 1\nrules: [{LARGE}]")
    flags = ("--archive", database, "--rules", tmp_path / "rules.yaml", "--against-column", "old", "--json")
    against = json.loads(velocheck("backtest", *flags, "--value", "old:ok=allow").stdout)["against"]
    assert against["compared"] == 2
    assert against["changes"] == [{"decision": "review", "other_decision": "allow", "count": 1, "frauds": 0}]


@pytest.mark.slow
async def test_imported_payments_teach_the_delay_and_are_missed_by_no_rule(redis_url, database, tmp_path):
    now = now_ms()
    (tmp_path / "rules.yaml").write_text(RULESET.sources["rules.yaml"])
    rows = "".join(
        f"i{n},{format_time(now - 60 * DAY)},c,m,500,{old}\n" for n, old in enumerate(["allow", "block", ""])
    )
    (tmp_path / "in.csv").write_text("id,timestamp,card_id,merchant_id,amount,decision\n" + rows)
    (tmp_path / "labels.csv").write_text(f"id,reported_at\ni0,{format_time(now - 15 * DAY)}\n")
    common = ("--archive", database, "--rules", "rules.yaml")
    async with archiving(RULESET, redis_url, database) as engine:
        flags = ("--labels", "labels.csv", "--redis", redis_url, "--namespace", engine.namespace)
        done = await asyncio.to_thread(velocheck, "backfill", "in.csv", *common, *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        await pay(engine, 50, 500, HOUR)
        report = await engine.decisions.rule_report(None, None)
        trial = await try_on_archive(engine, "amount > 100", None, None)
    assert (report.judged.delay_days, report.frauds, report.missed, report.rules[0].recall) == (45, 1, 0, 1)
    assert (trial.total, trial.hits, trial.figures.recall) == (1, 1, 1)
    found = json.loads(velocheck("backtest", *common, "--against-column", "decision", "--json", cwd=tmp_path).stdout)
    changes = {change["other_decision"]: change["frauds"] for change in found["against"]["changes"]}
    assert (found["against"]["compared"], changes) == (2, {"allow": 1, "block": 0})


async def test_the_rules_on_other_events_are_set_against_the_number_of_those(redis_url, database):
    rules = f"[{LARGE}, {{id: failed, event: login, when: not ok, action: challenge}}]"
    async with archiving(archived_rules("{}", rules, "events: {login: {ok: bool}}"), redis_url, database) as engine:
        for n, minutes in enumerate([20, 1, 500, 30, 4, 61, 62]):
            await engine.record("login", {"id": f"l{n}", "timestamp": START + minutes * MINUTE, "ok": minutes == 30})
            await engine.score(payment(minutes * MINUTE))
        report = await engine.decisions.rule_report(START + 2 * MINUTE, START + 62 * MINUTE)
    (failed,) = (rule for rule in report.rules if rule.event)
    assert (failed.hits, failed.precision, failed.recall, report.events) == (3, None, None, {"login": 4})
