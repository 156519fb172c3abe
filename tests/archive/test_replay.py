"""The archive feeds backtests, backfills and exports."""

import asyncio
import json
import random
from decimal import Decimal

import pytest

from support.archives import archived_rules, archiving, forget, reading, rebuilt
from support.engines import DAY, MINUTE, START, namespace, payment, running
from support.service import velocheck
from support.streams import BLOCK_13, FIELDS, LATE, REORDER, SUITES, check, steps_for
from velocheck.engine import Feedback, Score

RULESET = archived_rules(
    """
  n: {agg: count, by: card_id, window: 3d}
  frauds: {agg: count, by: merchant_id, where: fraud, window: 3d}
  logins: {agg: count, from: login, by: card_id, window: 3d}
""",
    """
  - {id: frozen, when: card_id in frozen, action: block}
  - {id: huge, when: amount > 1000, action: block, add_to: {list: frozen, value: card_id}}
""",
    "lists: {frozen: {managed: true}}\nevents: {login: {card_id: string, at: time}}",
)


def lines_of(path):
    return [json.loads(line, parse_float=Decimal) for line in path.read_text().splitlines()]


@pytest.fixture
async def past(redis_url, database, tmp_path):
    """The live answers to traffic in which labels, logins and list changes come between the payments."""
    (tmp_path / "rules.yaml").write_text(RULESET.sources["rules.yaml"])
    answers = []
    async with archiving(RULESET, redis_url, database) as engine:

        async def pay(day, amount=1, **fields):
            answers.append(await engine.score(payment(day * DAY, amount, **fields)))
            await engine.drain()
            await asyncio.sleep(0.002)  # A change's time is kept to the millisecond.

        await pay(0, id="twice")
        await pay(1, 5000, card_id="thief")
        await engine.record(
            "login", {"id": "l", "card_id": "c", "timestamp": START + DAY, "at": "1970-01-01T00:00:01Z"}
        )
        await pay(1, id="stolen")
        await forget(engine, "twice")
        await pay(2, id="twice")
        await engine.feedback({"id": "stolen", "fraud": True}, "bank")
        await engine.lists.put("frozen", "c")
        await pay(3)
        await engine.lists.delete("frozen", "c")
        await engine.feedback({"id": "stolen", "fraud": False}, "=desk")
        await pay(3)
        await pay(9, card_id="thief")
    return answers


@pytest.mark.parametrize(
    ("period", "first", "last"),
    [
        pytest.param((), 0, 7, marks=pytest.mark.slow),
        (("--from", "2026-03-04", "--to", "2026-03-06"), 3, 6),
        pytest.param(("--from", "2026-03-11"), 6, 7, marks=pytest.mark.slow),
    ],
)
def test_a_backtest_of_the_same_rules_gives_the_live_answers(past, database, tmp_path, period, first, last):
    out, rules = tmp_path / "out.jsonl", tmp_path / "rules.yaml"
    run = velocheck("backtest", "--archive", database, "--rules", rules, "--out", out, "--compare-hop", "1m", *period)
    assert run.returncode == 0, run.stderr
    assert [answer.decision for answer in past] == ["allow", "block", "allow", "allow", "block", "allow", "block"]
    found = [(row["id"], row["decision"], {name: row[name] for name in past[0].features}) for row in lines_of(out)]
    assert found == [(answer.id, answer.decision, answer.features) for answer in past[first:last]]


def test_reports_events_and_old_decisions_are_exported_once(past, database, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet", reason="needs the parquet extra")
    for what, name in [
        ("reports", "r.jsonl"),
        ("reports", "r.jsonl"),
        ("reports", "r.parquet"),
        ("events", "e.parquet"),
        ("archived", "d.jsonl"),
    ]:
        assert velocheck("export", tmp_path / name, "--what", what, "--archive", database).returncode == 0
    reports = [(row["id"], row["by"], row["facts"]) for row in lines_of(tmp_path / "r.jsonl")]
    assert reports == [("stolen", "bank", {"fraud": True}), ("stolen", "=desk", {"fraud": False})]
    assert parquet.read_table(tmp_path / "r.parquet")["fraud"].to_pylist() == [True, False]
    (event,) = parquet.read_table(tmp_path / "e.parquet").to_pylist()
    assert (event["type"], json.loads(event["fields"])["at"]) == ("login", "1970-01-01T00:00:01.000Z")
    assert [row["features"] for row in lines_of(tmp_path / "d.jsonl")] == [answer.features for answer in past]
    refusal = velocheck("export", tmp_path / "r.jsonl", "--what", "events", "--archive", database)
    assert refusal.returncode == 1 and "--what reports" in refusal.stderr


@pytest.mark.parametrize("suite", ["sliding", "joins", "later facts", "facts in of", "earlier answers"])
@pytest.mark.slow
async def test_a_store_rebuilt_in_mid_stream_agrees_with_a_scan_of_every_event(
    redis_url, any_redis_url, tmp_path, suite
):
    rng, database = random.Random(3), f"sqlite:///{tmp_path}/archive.sqlite"
    features = [feature for feature in SUITES[suite] if feature.window[0] != "every"]  # A block is counted anew.
    declared = "".join(f"\n  f{at}: {feature.yaml()}" for at, feature in enumerate(features))
    ruleset = archived_rules(declared, BLOCK_13, FIELDS, reorder=f"{REORDER}ms", late=f"{LATE}ms")
    steps = steps_for(rng, SUITES[suite], 250, silences=(300, 400, 280, 20, 2, 0, 0))
    before, known = steps[: len(steps) * 2 // 3], {step.body["id"] for step in steps[: len(steps) * 2 // 3]}
    after = [step for step in steps[len(before) :] if isinstance(step, Feedback) or step.body["id"] not in known]
    async with archiving(ruleset, redis_url, database, name := namespace()) as engine:
        results = await engine.run(before)
        await engine.drain()
        await engine.archive.caught_up(patience_s=60)
        await engine.link.call("DEL", *await engine.link.call("KEYS", engine.prefix + b"*"))
    async with reading(ruleset, any_redis_url, database, name) as engine:
        assert (await rebuilt(engine, database, any_redis_url)).added > 100
        assert (await rebuilt(engine, database, any_redis_url)).added == 0
    async with archiving(ruleset, any_redis_url, database, name) as engine:
        results += await engine.run(after)
    assert sum(isinstance(step, Score) for step in after) > 30
    assert check(rng, features, before + after, results, 0.3) > 300


async def test_a_backfill_fills_a_new_feature_beside_the_live_ones(redis_url, database, tmp_path):
    counting = "n: {agg: count, by: card_id, window: 1d}"
    newer = archived_rules(f"{{{counting}, lost: {{agg: sum, of: amount, by: merchant_id, where: fraud, window: 1d}}}}")
    (tmp_path / "rules.yaml").write_text(newer.sources["rules.yaml"])
    async with archiving(archived_rules(f"{{{counting}}}"), redis_url, database, name := namespace()) as engine:
        await engine.score_many([payment(at * MINUTE, 10 + at, id=f"p{at}") for at in range(3)])
        for each in ("p0", "p2"):
            await engine.feedback({"id": each, "fraud": True})
        await forget(engine, "p0", "p1")
    async with running(newer, redis_url, name) as engine:
        flags = ("--archive", database, "--rules", tmp_path / "rules.yaml", "--redis", redis_url, "--namespace", name)
        assert "Events added: 2." in (await asyncio.to_thread(velocheck, "backfill", *flags)).stdout
        assert (await engine.score(payment(5 * MINUTE))).features == {"n": 4, "lost": 22}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("backtest", "there is no archive in .velocheck: give a FILE, or --archive"),
        ("backfill --archive mysql://db", "--archive takes sqlite:///FILE, postgresql://"),
        ("report --archive sqlite:///none.db", "there is no file"),
        ("report --archive sqlite:///rows.csv", "file is not a database"),
        ("report --from March", "or a date such as"),
        ("report --from 2026-03-02 --to 2026-03-01", "is before --from"),
        ("backtest rows.csv --data elsewhere", "is for the archive"),
        ("backtest --label-delay 1d", "is for a FILE"),
        ("export out.jsonl --archive sqlite:///none.db", "there is no file"),
    ],
)
@pytest.mark.slow
def test_a_command_that_cannot_use_the_archive_says_why(tmp_path, arguments, cause):
    (tmp_path / "rows.csv").write_text("id,timestamp\n" * 20)
    run = velocheck(*arguments.split(), cwd=tmp_path)
    assert run.returncode in (1, 2) and cause in run.stderr and "Traceback" not in run.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]
