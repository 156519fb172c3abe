"""An id is counted once and answered once, whatever became of earlier attempts."""

import asyncio

import pytest

from support.crashes import die_after_counting
from support.engines import SECOND, namespace, payment, rules, running
from support.redis_servers import RedisServer
from velocheck.errors import Problem

COUNTS = "{n: {agg: count, by: card_id, window: 5m}, shop: {agg: sum, of: amount, by: merchant_id, window: 5m}}"
BURST = "[{id: burst, when: n > 1, action: block, reason: '{n} payments'}]"


async def test_simultaneous_payments_on_two_workers_get_each_count_once(any_redis_url):
    name = namespace()
    async with running(rules(COUNTS), any_redis_url, name) as one, running(rules(COUNTS), any_redis_url, name) as two:
        bodies = [payment(at % 7 * 100) for at in range(100)]
        answers = await asyncio.gather(*[engine.score(body) for body in bodies for engine in (one, two)])
    firsts = [answer for answer in answers if not answer.duplicate]
    assert sorted(answer.features["n"] for answer in firsts) == list(range(1, 101))
    assert all(a.features == b.features for a, b in zip(answers[::2], answers[1::2], strict=True))


@pytest.mark.parametrize("entities", [None, 1])
async def test_a_retry_finishes_what_a_dead_worker_left_under_the_rules_it_had(any_redis_url, entities):
    name, body = namespace(), payment(SECOND, 5)
    async with running(rules(COUNTS, BURST), any_redis_url, name) as old:
        await old.score(payment(0, 2))
        await die_after_counting(old, body, entities)
    async with running(rules(COUNTS.replace("n:", "renamed:")), any_redis_url, name) as new:
        answer = await new.score(body)
        assert (answer.duplicate, answer.features, answer.ruleset) == (True, {"n": 2, "shop": 7}, old.ruleset.id)
        assert answer.rules[0].reason == "2 payments"
        assert await new.score(body) == answer
        assert (await new.score(payment(2 * SECOND, 1))).features == {"renamed": 3, "shop": 8}


async def test_reading_a_decision_that_was_left_pending_finishes_it(any_redis_url):
    async with running(rules(COUNTS), any_redis_url) as engine:
        body = payment()
        await die_after_counting(engine, body)
        assert (await engine.decisions.get(body["id"])).features["n"] == 1
        assert [found.id for found in (await engine.decisions.search()).decisions] == [body["id"]]


async def test_other_values_under_the_same_id_are_refused_and_change_nothing(any_redis_url):
    async with running(rules(COUNTS), any_redis_url) as engine:
        body = payment(0, "12.50")
        first = await engine.score(body)
        for change in (
            {"amount": 13},
            {"card_id": "other"},
            {"timestamp": "2026-01-01T00:00:00Z"},
            {"currency": "EUR"},
        ):
            with pytest.raises(Problem, match=f"another {next(iter(change))}") as refused:
                await engine.score(body | change)
            assert refused.value.status == 409
        again = await engine.score(body | {"amount": 12.5, "timestamp": None})
        assert (again.duplicate, again.timestamp) == (True, first.timestamp)
        assert (await engine.score(payment())).features["n"] == 2


async def test_events_and_transactions_have_ids_of_their_own(any_redis_url):
    features = "{logins: {agg: count, from: login, by: card_id, window: 5m}}"
    async with running(rules(features, more="events: {login: {card_id: string}}"), any_redis_url) as engine:
        body = payment()
        assert [(await engine.record("login", body)).duplicate for _ in range(2)] == [False, True]
        assert (await engine.score(body)).features == {"logins": 1}
        with pytest.raises(Problem, match="declared: login"):
            await engine.record("logout", body)


async def test_simultaneous_reports_of_different_facts_both_hold(any_redis_url):
    features = """{n: {agg: count, by: card_id, window: 1h, where: 'fraud and status == "approved"'}}"""
    async with running(rules(features), any_redis_url) as engine:
        ids = [answer.id for answer in await engine.score_many([payment() for _ in range(30)])]
        facts = ({"fraud": True}, {"status": "approved"})
        await asyncio.gather(*[engine.feedback({"id": each} | fact) for each in ids for fact in facts])
        assert (await engine.score(payment())).features["n"] == 30


async def test_a_retry_gets_its_answer_from_rules_that_would_now_refuse_it(redis_url):
    async with running(rules(COUNTS, more="fields: {code: string}"), redis_url) as engine:
        body = payment(code="abc")
        first = await engine.score(body)
        await engine.activate(rules(COUNTS, more="fields: {code: number, ip: string}", required="[card_id, ip]"))
        again, other = await engine.score_many([body, body | {"code": "abd"}])
        assert (again.duplicate, again.ruleset, other.status) == (True, first.ruleset, 422)
        assert await engine.score(body) == again


async def test_the_decision_fact_is_the_answer_that_the_caller_had(tmp_path):
    spent = """{spent: {agg: sum, of: amount, by: card_id, where: 'decision != "block"', window: 1h}}"""
    ruleset = rules(spent, "[{id: cap, when: spent > 100 and amount > 0, action: block}]")
    with RedisServer(tmp_path) as redis:
        async with running(ruleset, redis.url) as engine:
            redis.admin("CONFIG", "SET", "maxmemory", 1)
            body = payment(0, 500)
            provisional = await engine.score(body)
            redis.admin("CONFIG", "SET", "maxmemory", 0)
            await engine.drain(30)
            assert (provisional.degraded, provisional.decision) == (True, "allow")
            assert (await engine.decisions.get(body["id"])).facts["decision"] == "allow"
            assert (await engine.score(payment(1, 0))).features["spent"] == 500
            assert (await engine.score(body)).decision == "block"
            assert (await engine.score(payment(2, 0))).features["spent"] == 0
