"""Quick rules and switches in the archive: its audit trail, its reports, a rebuild, and replays."""

import json
from decimal import Decimal

import pytest

from support.archives import archived_rules, archiving, reading, rebuilt, rows_of, settled
from support.engines import namespace, payment, rules, running
from support.quick_rules import FEATURES, MORE, RULES, fired, quick, running_rules, states, switch
from support.redis_servers import eventually
from support.service import velocheck
from velocheck.archive.schema import list_entries
from velocheck.explain import explain
from velocheck.quick_rules import QuickRule, Switch

RULESET = archived_rules(FEATURES, RULES, MORE + "\nlists: {bins: ['400123']}")


async def test_each_change_is_audited_and_a_hit_keeps_what_it_looked_up(redis_url, database):
    async with archiving(RULESET, redis_url, database) as engine:
        await quick(engine, when="bin in bins")
        await switch(engine)
        answer = await engine.score(payment(None, bin="400123"))
        await settled(engine)
        await engine.quick_rules.withdraw(Switch, "large", "bo")
        await engine.activate(archived_rules(FEATURES, RULES, MORE))

        async def audited():
            entries = (await engine.decisions.audit()).entries
            return len(found := [(each.what, each.by) for each in entries if each.what != "rules"]) == 4 and found

        changes = await eventually(audited)
        assert changes == [("quick_rule", None), ("switch", "bo"), ("switch", "ana"), ("quick_rule", "ana")]
        assert (await explain(engine, answer.id)).lookups == {"bin in bins": True}


async def test_a_rebuild_gives_back_what_was_live_and_what_was_withdrawn(redis_url, database):
    async with archiving(RULESET, redis_url, database) as engine:
        await quick(engine)
        await quick(engine, "mistake", "amount > 0")
        await engine.quick_rules.withdraw(QuickRule, "mistake", "bo")
        await switch(engine)
        await fired(engine)
        before = (await engine.quick_rules.read()).measures
    async with reading(RULESET, redis_url, database, namespace()) as fresh:
        await rebuilt(fresh, database, redis_url)
        assert (await fresh.quick_rules.read()).measures == before
        await running_rules(fresh, "bad-bin")
        assert await fired(fresh) == ["bad-bin"]


async def test_an_archive_that_is_added_later_takes_them_in(redis_url, tmp_path):
    name = namespace()
    database = f"sqlite:///{tmp_path}/archive.sqlite"
    async with running(rules(FEATURES, RULES, MORE), redis_url, name) as engine:
        await quick(engine, note="case 4711")
    async with archiving(RULESET, redis_url, database, name) as engine:

        async def is_archived():
            await settled(engine)
            return any(b"case 4711" in row.note for row in rows_of(database, list_entries))

        await eventually(is_archived)
        assert await states(engine) == {"bad-bin": "live"}


@pytest.fixture
async def past(redis_url, tmp_path):
    """The archive, and the live answers, of payments before, under and after a quick rule and a switch."""
    database = f"sqlite:///{tmp_path}/archive.sqlite"
    answers = []
    async with archiving(RULESET, redis_url, database) as engine:

        async def pay():
            answers.extend([await engine.score(payment(None, amount, bin="400123")) for amount in (1, 2000)])

        await pay()
        await quick(engine, when='n > 3 and bin == "400123"', action="review")
        await switch(engine, mode="shadow")
        await pay()
        await engine.quick_rules.withdraw(Switch, "large", None)
        await pay()
        await engine.quick_rules.withdraw(QuickRule, "bad-bin", None)
        await pay()
    return database, answers


def backtest(database, text, folder, *options):
    (folder / "rules.yaml").write_text(text)
    out = folder / "out.jsonl"
    run = velocheck(
        "backtest", "--archive", database, "--rules", folder / "rules.yaml", "--out", out, "--json", *options
    )
    assert run.returncode == 0, run.stderr
    rows = [json.loads(line, parse_float=Decimal) for line in out.read_text().splitlines()]
    return json.loads(run.stdout), [row["decision"] for row in rows]


def test_a_replay_runs_them_for_as_long_as_they_were_live(past, tmp_path):
    database, answers = past
    text = RULESET.sources["rules.yaml"]
    report, decisions = backtest(database, text, tmp_path, "--compare-hop", "1m")
    assert decisions == [answer.decision for answer in answers]
    assert decisions == ["allow", "block", "allow", "review", "review", "block", "allow", "block"]
    assert [(rule["id"], rule["hits"]) for rule in report["rules"]] == [("large", 4), ("bad-bin", 3)]
    assert report["hopping"]["count"] == 0
    assert "these quick rules run for as long as they were live: bad-bin" in report["notes"]


@pytest.mark.slow
def test_a_replay_tests_a_rule_that_was_mended_and_leaves_out_a_quick_rule_that_does_not_fit(past, tmp_path):
    text = archived_rules(FEATURES, RULES.replace("1000", "1500")).sources["rules.yaml"]
    report, decisions = backtest(past[0], text, tmp_path)
    assert decisions == ["allow", "block"] * 4
    assert "these quick rules do not fit, and are left out: bad-bin" in report["notes"]
