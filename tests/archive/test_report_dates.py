"""A report counts from its date, and a file's row counts once."""

import json
import random
from pathlib import Path

import pytest

from support.archives import archived_rules, archiving, forget, settled
from support.engines import payment, rules, running
from support.service import velocheck
from velocheck.errors import Problem
from velocheck.records.ledger import LEDGER_LENGTH
from velocheck.times import now_ms, parse_time
from velocheck_rules import DAY_MS, format_time, load_sources

FEATURES = "{frauds: {agg: count, by: card_id, where: fraud, window: 90d}}"
FREEZING = f"""
version: 1
settings: {{deadline: 10s, keep_archive: 400d}}
facts: {{disputed: number}}
lists: {{frozen: {{managed: true}}}}
features: {FEATURES}
rules:
  - {{id: freeze, stage: feedback, when: fraud, add_to: {{list: frozen, value: card_id, for: 30d}}}}
  - {{id: frozen-card, when: card_id in frozen, action: block}}
"""
NOW = now_ms()


def load_text(text):
    return load_sources({"rules.yaml": text}, Path())


def ago(days):
    return format_time(NOW - days * DAY_MS)


async def frozen(engine):
    """The days that each entry has left."""
    entries = (await engine.lists.page("frozen")).entries
    return {each.entry: round((parse_time(each.expires) - NOW) / DAY_MS) for each in entries}


async def test_the_latest_date_wins_in_any_order_and_beyond_what_redis_keeps_apart(redis_url):
    rng = random.Random(1)
    days = rng.sample(range(2, 200), 2 * LEDGER_LENGTH)
    async with running(rules(FEATURES), redis_url) as engine:
        await engine.score(payment(id="p"))
        await engine.feedback({"id": "p", "status": "declined", "reported_at": ago(1)})
        for at, day in enumerate(days):
            report = {"id": "p", "status_reason": str(day), "status": "approved", "reported_at": ago(day)}
            facts = (await engine.feedback(report)).facts
            assert (facts["status"], facts["status_reason"]) == ("declined", str(min(days[: at + 1])))
        assert (await engine.feedback({"id": "p", "status": "reversed"})).facts["status"] == "reversed"


async def test_bad_dates_are_refused_and_a_declared_fact_keeps_the_name(redis_url):
    async with running(rules(), redis_url) as engine:
        await engine.score(payment(id="p"))
        for terms, cause in [
            ({"fraud": True, "reported_at": ago(-1)}, "reported_at: is in the future"),
            ({"fraud": True, "reported_at": "2026-02-30"}, "reported_at: is not a date"),
            ({"undo": "r", "reported_at": ago(1)}, "undo: cannot be given with reported_at"),
        ]:
            with pytest.raises(Problem, match=cause):
                await engine.feedback({"id": "p", **terms})
        assert (await engine.decisions.get("p")).label is None
    async with running(load_text(FREEZING.replace("disputed: number", "reported_at: string")), redis_url) as engine:
        await engine.score(payment(id="q"))
        assert (await engine.feedback({"id": "q", "reported_at": "soon"})).facts["reported_at"] == "soon"


async def test_an_addition_lasts_from_the_reports_date_and_is_made_once(redis_url):
    async with running(load_text(FREEZING), redis_url) as engine:
        cards = ["recent", "old", "overridden", "confirmed"]
        await engine.score_many([payment(id=card, card_id=card) for card in cards])
        await engine.feedback({"id": "overridden", "fraud": False})
        for card, days in [("recent", 10), ("old", 31), ("overridden", 1), ("confirmed", 40), ("confirmed", 5)]:
            await engine.feedback({"id": card, "fraud": True, "reported_at": ago(days)})
        assert await frozen(engine) == {"recent": 20, "confirmed": 25}
        await engine.lists.delete("frozen", "recent", None)
        await engine.feedback({"id": "recent", "status": "reversed"})
        await engine.feedback({"id": "recent", "fraud": True, "reported_at": ago(10)})
        assert list(await frozen(engine)) == ["confirmed"]


@pytest.mark.parametrize("is_forgotten", [False, True])
@pytest.mark.parametrize("date", [{}, {"reported_at": ago(1)}])
async def test_a_row_changes_nothing_after_an_undo_and_many_other_reports(redis_url, tmp_path, date, is_forgotten):
    async with archiving(load_text(FREEZING), redis_url, f"sqlite:///{tmp_path}/archive.db") as engine:
        await engine.score(payment(id="p"))
        if is_forgotten:
            await forget(engine, "p")
        first = await engine.feedback({"id": "p", "fraud": True, "disputed": 4, **date}, once=True)
        await engine.feedback({"id": "p", "undo": first.report})
        for at in range(LEDGER_LENGTH + 2):
            await engine.feedback({"id": "p", "status_reason": str(at)})
        again = await engine.feedback({"id": "p", "fraud": True, "disputed": "4.00", **date}, "other", once=True)
        assert (again.report, again.facts["fraud"], again.facts["disputed"]) == (first.report, False, None)
        await settled(engine)
        reports = (await engine.decisions.get("p")).reports
        assert (len(reports), reports[0].reported_at) == (LEDGER_LENGTH + 4, date.get("reported_at"))


async def test_the_id_of_a_row_tells_nothing_of_its_text(redis_url):
    async def ids(*texts):
        async with running(rules(), redis_url) as engine:
            await engine.score(payment(id="p"))
            return [(await engine.feedback({"id": "p", "status_reason": each}, once=True)).report for each in texts]

    first, second, again = await ids("a@example.org", "b@example.org", "a@example.org")
    assert first == again != second
    assert await ids("c@example.org") == [first]


@pytest.mark.slow
async def test_a_replay_applies_a_report_on_its_date_and_an_export_has_it(redis_url, tmp_path):
    database = f"sqlite:///{tmp_path}/archive.db"
    async with archiving(archived_rules(FEATURES), redis_url, database) as engine:
        await engine.score_many([payment(0, id="p"), payment(1)])
        await engine.feedback({"id": "p", "fraud": True, "reported_at": "2020-01-01"})
        await settled(engine)
    (tmp_path / "rules.yaml").write_text(archived_rules(FEATURES).sources["rules.yaml"])
    where = ["--archive", database]
    velocheck("backtest", *where, "--rules", tmp_path / "rules.yaml", "--out", tmp_path / "out.jsonl")
    assert [json.loads(line)["frauds"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == [0, 1]
    velocheck("export", tmp_path / "reports.jsonl", *where, "--what", "reports")
    assert json.loads((tmp_path / "reports.jsonl").read_text())["reported_at"] == "2020-01-01T00:00:00.000Z"


def test_a_rule_test_dates_its_reports(tmp_path):
    (tmp_path / "rules.yaml").write_text(FREEZING)
    (tmp_path / "rules.test.yaml").write_text("""
defaults: {card_id: c, merchant_id: m, amount: 1}
tests:
  - name: dates
    start: 2026-01-01T00:00:00Z
    steps:
      - transaction: {id: p}
      - {at: 20d, feedback: {id: p, fraud: true, reported_at: 5d}}
      - {at: 21d, feedback: {id: p, fraud: false, reported_at: 2026-01-03T00:00:00Z}}
      - {at: 34d, transaction: {}, expect: {decision: block, features: {frauds: 1}}}
      - {at: 36d, transaction: {}, expect: {decision: allow}}
      - {at: 37d, feedback: {id: p, fraud: false}}
      - {at: 38d, feedback: {id: p, fraud: true, reported_at: 36d}}
      - {at: 39d, transaction: {}, expect: {decision: allow, features: {frauds: 0}}}
""")
    done = velocheck("test", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
