"""Declared facts, and the rules that run when one changes."""

from decimal import Decimal

import pytest

from support.engines import DAY, payment, rules, running
from velocheck.engine import Feedback, Score
from velocheck.errors import Problem

MORE = "facts: {cvc: string, loss: number, seen: time}\nlists: {frozen: {managed: true}}"
FEATURES = """
  n: {agg: count, by: card_id, window: 1d}
  lost: {agg: count, by: card_id, where: loss > 0.25, window: 1d}
"""
RULES = """
  - {id: frozen, when: card_id in frozen, action: block}
  - id: bad-cvc
    stage: feedback
    when: cvc == "fail" and card_id not in frozen
    action: block
    reason: "payment {n} of {amount}: {cvc}"
    add_to: {list: frozen, value: card_id}
  - {id: trial, stage: feedback, mode: shadow, when: seen > timestamp, action: review}
"""
RULESET = rules(FEATURES, RULES, MORE)


async def is_frozen(engine):
    return bool((await engine.lists.page("frozen")).entries)


@pytest.mark.parametrize("is_known", [True, False])
async def test_a_rule_runs_once_and_a_repeated_report_gets_the_same_receipt(any_redis_url, is_known):
    async with running(RULESET, any_redis_url) as engine:
        body = payment(0, 7, id="a")
        await engine.score_many([body, payment(1), payment(2)] if is_known else [])
        report = {"id": "a", "cvc": "fail", "transaction": body}
        first = await engine.feedback(report)
        assert (first.decision, first.rules[0].reason) == ("block", f"payment {1 if is_known else 'null'} of 7: fail")
        assert await engine.feedback(report) == first and await is_frozen(engine)

        await engine.lists.delete("frozen", "c")
        assert await engine.feedback(report) == first
        other = await engine.feedback({"id": "a", "seen": "2026-04-01T00:00:00+01:00", "transaction": body})
        assert ([hit.id for hit in other.shadow], other.facts["seen"]) == (["trial"], "2026-03-31T23:00:00.000Z")
        assert (await engine.feedback(report)).shadow == [] and not await is_frozen(engine)
        if is_known:
            decision = await engine.decisions.get("a")
            assert (decision.decision, decision.rules, decision.facts["cvc"], decision.facts["loss"]) == (
                "allow",
                [],
                "fail",
                None,
            )


async def test_a_report_that_changes_nothing_runs_no_rule(redis_url):
    async with running(rules(rules="[{id: r, stage: feedback, when: true, action: block}]"), redis_url) as engine:
        assert (await engine.score(payment(id="a"))).rules == []
        assert [(await engine.feedback({"id": "a", "fraud": fraud})).decision for fraud in (False, True)] == [
            "allow",
            "block",
        ]


async def test_the_next_step_of_a_run_sees_the_addition(any_redis_url):
    async with running(RULESET, any_redis_url) as engine:
        body = payment(id="a")
        steps = [Score(body), Feedback({"id": "a", "cvc": "fail", "transaction": body}), Score(payment(DAY))]
        assert [each.decision for each in await engine.run(steps)] == ["allow", "block", "block"]


async def test_a_fact_that_came_before_its_payment_keeps_its_type(redis_url):
    async with running(RULESET, redis_url) as engine:
        body = payment(id="a")
        await engine.feedback({"id": "a", "loss": "0.50", "transaction": body})
        await engine.score(body)
        assert (await engine.score(payment(1))).features == {"n": 2, "lost": 1}
        assert (await engine.decisions.get("a")).facts["loss"] == Decimal("0.5")


async def test_a_fact_is_checked_and_one_whose_type_has_changed_is_null(redis_url):
    async with running(RULESET, redis_url) as engine:
        await engine.score(payment(id="a"))
        for report, cause in (({"loss": "much"}, "loss: expected"), ({"los": 1}, "give cvc, loss, seen, fraud")):
            with pytest.raises(Problem, match=cause):
                await engine.feedback({"id": "a", **report})
        await engine.feedback({"id": "a", "cvc": "pass"})
        retyped = "[{id: r, stage: feedback, when: cvc + 1 is null, action: block}]"
        await engine.activate(rules(rules=retyped, more="facts: {cvc: number}"))
        assert (await engine.feedback({"id": "a", "fraud": True})).decision == "block"
