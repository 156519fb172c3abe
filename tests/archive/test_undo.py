"""Each report has an id, and undoing one takes back that one and no other, wherever the payment is."""

import json
import random

import pytest

from support.archives import archived_rules, archiving, forget, reading, rebuilt, settled
from support.engines import namespace, payment, rules, running
from support.service import velocheck
from velocheck.errors import Problem
from velocheck.records.ledger import LEDGER_LENGTH

FEATURES = """
  frauds: {agg: count, by: card_id, where: fraud, window: 1d}
  declined: {agg: count, by: card_id, where: status == "declined", window: 1d}
  noted: {agg: count, by: card_id, where: status_reason is not null, window: 1d}
"""
RULESET = archived_rules(FEATURES, "[{id: large, when: amount > 100, action: review}]")
FACTS = [{"fraud": True}, {"fraud": False}, {"status": "declined", "status_reason": "funds"}, {"status": "approved"}]


def facts_of(reports):
    return {name: fact for facts in reports.values() for name, fact in facts.items()}


def features_of(model):
    facts = list(map(facts_of, model.values()))
    return {
        "frauds": sum(each.get("fraud", False) for each in facts),
        "declined": sum(each.get("status") == "declined" for each in facts),
        "noted": sum("status_reason" in each for each in facts),
    }


async def test_labels_windows_the_queue_a_rebuild_and_a_replay_follow_a_model(redis_url, database, tmp_path):
    rng, bodies = random.Random(1), [payment(at, 500) for at in range(6)]
    model = {body["id"]: {} for body in bodies}
    async with archiving(RULESET, redis_url, database) as engine:
        await engine.score_many(bodies[:5])
        await forget(engine, *[body["id"] for body in bodies[:2]])
        live = []
        for step in range(70):
            body = rng.choice(bodies)  # The last has never been scored.
            standing, report = model[body["id"]], {"id": body["id"], "transaction": body}
            if standing and rng.random() < 0.4:
                undone = rng.choice(list(standing))
                receipts = [await engine.feedback(report | {"undo": undone}) for _ in range(2)]
                assert receipts[0] == receipts[1]
                del standing[undone]
            else:
                facts = rng.choice(FACTS)
                standing[(await engine.feedback(report | facts, f"desk-{step}")).report] = facts
            if step == 35:
                await forget(engine, bodies[2]["id"])
            if step % 7 == 0:
                live.append((await engine.score(payment(10))).features)
                assert live[-1] == features_of(model)
        labels = {each: facts_of(model[each]).get("fraud") for each in list(model)[:5]}
        for each, fraud in labels.items():
            assert (await engine.decisions.get(each)).label == {True: "fraud", False: "fine", None: None}[fraud]
        waiting = [each.id for each in (await engine.reviews.page()).decisions]
        assert waiting == [each for each, fraud in labels.items() if fraud is None]
    async with running(RULESET, redis_url) as other:
        await rebuilt(other, database, redis_url)
        assert (await other.score(payment(10))).features == features_of(model)


@pytest.mark.slow
async def test_an_undo_is_replayed_as_it_happened(redis_url, database, tmp_path):
    async with archiving(RULESET, redis_url, database) as engine:
        await engine.score(payment(0, id="p"))
        receipt = await engine.feedback({"id": "p", "status": "declined", "status_reason": "funds"})
        await settled(engine)
        await engine.score(payment(1))
        await settled(engine)
        await engine.feedback({"id": "p", "undo": receipt.report})
        await settled(engine)
        await engine.score(payment(2))
    (tmp_path / "rules.yaml").write_text(RULESET.sources["rules.yaml"])
    flags = ("--archive", database, "--rules", tmp_path / "rules.yaml", "--out", tmp_path / "out.jsonl")
    assert velocheck("backtest", *flags).returncode == 0
    replayed = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(each["declined"], each["noted"]) for each in replayed] == [(0, 0), (1, 1), (0, 0)]


async def test_with_the_archive_behind_an_undo_goes_back_to_the_verdict_before(redis_url, tmp_path):
    async with reading(RULESET, redis_url, f"sqlite:///{tmp_path}/away.sqlite", namespace()) as engine:
        await engine.score(payment(id="p"))
        await engine.feedback({"id": "p", "fraud": True}, "bank")
        mistake = await engine.feedback({"id": "p", "fraud": False}, "desk")
        assert (await engine.feedback({"id": "p", "undo": mistake.report})).facts["fraud"] is True


async def test_a_report_with_an_id_of_its_own_is_applied_once_and_kept_apart_from_its_like(redis_url):
    async with running(rules(FEATURES), redis_url) as engine:
        await engine.score(payment(id="p"))
        own = {"id": "p", "fraud": True, "report": "case-7"}
        assert (await engine.feedback(own)).report == "case-7"
        alike = [(await engine.feedback({"id": "p", "fraud": True})).report for _ in range(2)]
        assert alike[0] == alike[1] != "case-7"
        await engine.feedback({"id": "p", "fraud": False})
        assert (await engine.feedback(own)).facts["fraud"] is False
        assert (await engine.score(payment(1))).features["frauds"] == 0


async def test_redis_keeps_the_effect_of_more_reports_than_it_keeps_apart(redis_url):
    async with running(rules(FEATURES), redis_url) as engine:
        await engine.score(payment(id="p"))
        first = await engine.feedback({"id": "p", "status": "declined"})
        for at in range(2 * LEDGER_LENGTH):
            last = await engine.feedback({"id": "p", "fraud": at % 2 == 0})
        assert len((await engine.decisions.payment("p")).outcome.ledger) == LEDGER_LENGTH
        facts = (await engine.feedback({"id": "p", "undo": last.report})).facts
        assert (facts["fraud"], facts["status"]) == (True, "declined")
        with pytest.raises(Problem, match="last 31 reports"):
            await engine.feedback({"id": "p", "undo": first.report})


async def test_bad_undos_are_refused_and_a_declared_fact_keeps_its_name(redis_url):
    async with running(rules(), redis_url) as engine:
        await engine.score_many([payment(id="p"), payment(id="q")])
        report = (await engine.feedback({"id": "p", "fraud": True, "report": "r"})).report
        for body, status, cause in [
            ({"id": "q", "undo": report}, 404, "undo: is not among"),
            ({"id": "p", "undo": True}, 422, "undo: expected the id of a report"),
            ({"id": "p", "undo": report, "fraud": False}, 422, "undo: cannot be given with"),
            ({"id": "p", "undo": report, "if_label": "fine"}, 409, "if_label"),
            ({"id": "p", "report": report, "fraud": False}, 409, "report: was sent before"),
        ]:
            with pytest.raises(Problem, match=cause) as refusal:
                await engine.feedback(body)
            assert refusal.value.status == status
        undo = (await engine.feedback({"id": "p", "undo": report})).report
        with pytest.raises(Problem, match="names an undo"):
            await engine.feedback({"id": "p", "undo": undo})
        await engine.activate(rules(more="facts: {undo: bool, report: string}"))
        facts = (await engine.feedback({"id": "p", "undo": True, "report": "long"})).facts
        assert (facts["undo"], facts["report"]) == (True, "long")
