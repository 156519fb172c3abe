"""History is not trimmed away, what was answered is finished, and storage that fails is loud."""

import asyncio
import logging
import time

import pytest

from support.copies import copy_of_redis
from support.engines import DAY, namespace, payment, rules, running
from support.outages import all_decisions, cut_off, is_remembered, until, until_caught_up, until_forgotten
from support.redis_servers import eventually
from velocheck.engine import Observer, Score
from velocheck.errors import Problem
from velocheck.times import now_ms
from velocheck_state import scripts

COUNT = "{n: {agg: count, by: card_id, window: 30d}}"
REVIEW = "[{id: big, when: amount > 100, action: review}]"


class Alarms(Observer):
    def __init__(self):
        self.refusals, self.losses, self.drops = set(), 0, 0

    def storage_refused(self, code):
        self.refusals.add(code)

    def storage_lost(self):
        self.losses += 1

    def dropped(self, count):
        self.drops += count


async def test_a_worker_that_starts_in_an_outage_trims_nothing_that_another_needs(redis, line):
    name = namespace()
    async with running(rules(COUNT), redis.url, name) as long:
        await long.score_many([payment(day * DAY) for day in range(11)])
        await cut_off(line)
        async with running(rules(COUNT.replace("30d", "5m")), line.url, name, required=False) as short:
            assert (await short.score(payment(11 * DAY))).degraded
            line.heal()
            await until_caught_up(short)
        assert (await long.score(payment(12 * DAY))).features == {"n": 13}


@pytest.mark.parametrize("loss", ["flush", "put back"])
async def test_a_longer_window_is_not_trimmed_while_redis_has_forgotten_who_needs_it(redis, loss):
    name = namespace()
    async with running(rules(COUNT.replace("30d", "5m")), redis.url, name) as short:
        harm = copy_of_redis(redis) if loss == "put back" else lambda: redis.admin("FLUSHALL")
        await asyncio.sleep(0.01)
        async with running(rules(COUNT), redis.url, name):
            await short._rules.refresh()
        harm()
        await short._rules.refresh()
        await short.score_many([payment(0), payment(10 * DAY)])
        async with running(rules(COUNT), redis.url, name) as long:
            assert (await long.score(payment(11 * DAY))).features == {"n": 3}


async def test_a_worker_that_was_out_of_touch_learns_of_a_longer_window_before_it_trims(redis, line):
    name, ahead_ms = namespace(), 0
    five_minutes = rules(COUNT.replace("30d", "5m"))
    async with running(five_minutes, line.url, name, clock=lambda: now_ms() + ahead_ms) as short:
        await cut_off(line)
        async with running(rules(COUNT), redis.url, name) as long:
            await long.score_many([payment(day * DAY) for day in range(11)])
            assert (await short.score(payment(11 * DAY))).degraded
            ahead_ms = 60_000
            line.heal()
            await until_caught_up(short)
            assert (await long.score(payment(12 * DAY))).features == {"n": 13}


@pytest.mark.slow
async def test_another_worker_logs_and_queues_what_a_dead_one_answered(url):
    name, ruleset = namespace(), rules(COUNT, REVIEW)
    bodies = [payment(0, amount) for amount in (1, 500)]
    async with running(ruleset, url, name) as survivor:
        async with running(ruleset, url, name) as doomed:
            run, run_each = doomed.link.run, doomed.link.run_each

            def lose_finals(script, keys, args):
                """A call that replaces a pending record goes nowhere, as if the worker had died on answering."""
                is_final = any(isinstance(part, bytes) and len(part) == 13 and part[0] == 0xAC for part in args)
                return asyncio.ensure_future(asyncio.sleep(0, 0)) if is_final else run(script, keys, args)

            def lose_each_final(script, args, items):
                is_final = script is scripts.FINISH_EACH
                return (
                    asyncio.ensure_future(asyncio.sleep(0, [0] * len(items)))
                    if is_final
                    else run_each(script, args, items)
                )

            doomed.link.run, doomed.link.run_each = lose_finals, lose_each_final
            answers = [await doomed.score(body) for body in bodies]
        assert await all_decisions(survivor) == []
        async with asyncio.timeout(20):
            while len(found := await all_decisions(survivor)) < 2:
                await asyncio.sleep(0.1)
        assert {d.id: (d.decision, d.features) for d in found} == {a.id: (a.decision, a.features) for a in answers}
        assert [waiting.id for waiting in (await survivor.reviews.page()).decisions] == [bodies[1]["id"]]


async def test_the_decision_fact_stays_what_the_caller_was_told_when_another_worker_finishes(redis, line):
    name, ruleset, body = namespace(), rules(COUNT, REVIEW.replace("amount > 100", "n > 0")), payment()
    async with running(ruleset, line.url, name) as away, running(ruleset, redis.url, name) as other:
        line.replies.clear()
        answering = away.score(body)
        await eventually(lambda: is_remembered(other, body["id"]))
        await cut_off(line)
        assert (await answering).decision == "allow"
        line.heal()
        await until_caught_up(away)
        assert (await other.decisions.get(body["id"])).facts["decision"] == "allow"
        assert (await other.score(body)).decision == "review"
        assert (await other.decisions.get(body["id"])).facts["decision"] == "review"


@pytest.mark.parametrize("harm", ["-evalsha -fcall -eval", "-mget", "resetkeys"])
async def test_any_refusal_is_queued_and_its_cause_logged(own_redis, audit, caplog, harm):
    alarms = Alarms()
    async with audit.engine(own_redis.url, observer=alarms) as engine:
        assert not any(await audit.send(engine, 10))
        await eventually(lambda: all_decisions(engine))
        own_redis.admin("ACL", "SETUSER", "default", *harm.split())
        try:
            assert all(await audit.send(engine, 20))
            assert (engine.queued >= 20, alarms.drops) == (True, 0)
            if harm != "-mget":
                with pytest.raises(Problem, match="Redis is unavailable"):
                    await engine.feedback({"id": audit.sent[0].id, "fraud": True})
        finally:
            own_redis.admin("ACL", "SETUSER", "default", "+@all", "allkeys")
        await audit.verify(engine)
    causes = [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]
    assert alarms.refusals and any("permission" in cause or "can't" in cause for cause in causes)


async def test_a_patient_run_waits_out_a_refusal(redis, caplog):
    async with running(rules(COUNT), redis.url) as engine:
        redis.admin("ACL", "SETUSER", "default", "resetkeys")
        async with asyncio.TaskGroup() as tasks:
            run = tasks.create_task(engine.run([Score(payment()) for _ in range(3)], patient=True))
            await until(lambda: "refuses" in caplog.text)
            redis.admin("ACL", "SETUSER", "default", "allkeys")
        assert [answer.features["n"] for answer in run.result()] == [1, 2, 3]


async def test_an_event_that_fails_part_way_counts_once_and_holds_up_no_other(redis):
    shop = COUNT[:-1] + ", shop: {agg: count, by: merchant_id, window: 30d}}"
    async with running(rules(shop), redis.url) as engine:
        await engine.score(payment(0, card_id="other"))
        entities = set(redis.admin("KEYS", engine.prefix + b"{*}"))
        await engine.score(payment(0, card_id="other", merchant_id="broken"))
        (broken,) = set(redis.admin("KEYS", engine.prefix + b"{*}")) - entities
        redis.admin("SET", broken, "not a hash", "EX", 600)
        answers = await engine.score_many([payment(1, merchant_id="broken"), payment(2, card_id="other")])
        assert answers[0].degraded
        await eventually(lambda: is_remembered(engine, answers[1].id))
        await until(lambda: engine.queued == 1)
        redis.admin("DEL", broken)
        await until_caught_up(engine)
        assert (await engine.score(payment(3, merchant_id="broken"))).features == {"n": 2, "shop": 2}


async def test_a_full_redis_is_logged_and_metered(redis, caplog):
    alarms = Alarms()
    async with running(rules(COUNT), redis.url, observer=alarms) as engine:
        redis.admin("CONFIG", "SET", "maxmemory", 1)
        assert (await engine.score(payment())).degraded
        redis.admin("CONFIG", "SET", "maxmemory", 0)
    assert alarms.refusals == {"OOM"} and "OOM" in caplog.text


async def test_a_flush_is_loud_and_scoring_carries_on(redis, caplog):
    alarms, name = Alarms(), namespace()
    async with running(rules(COUNT), redis.url, name, observer=alarms) as engine:
        await engine.score(payment())
        redis.admin("FLUSHALL")
        body = payment()
        assert (await engine.score(body)).features == {"n": 1}
        await until(lambda: redis.admin("KEYS", engine.prefix + b"ruleset-digest:*"))
        assert alarms.losses == 1 and "flushed" in caplog.text
        async with running(rules(COUNT, REVIEW), redis.url, name) as other:
            assert (await other.score(body)).duplicate


async def test_a_redis_that_comes_back_with_older_data_is_loud(redis, caplog):
    alarms = Alarms()
    async with running(rules(COUNT), redis.url, observer=alarms) as engine:
        key = engine.prefix + b"workers"
        earlier = redis.admin("DUMP", key)
        await until(lambda: redis.admin("DUMP", key) != earlier)
        redis.admin("RESTORE", key, 600_000, earlier, "REPLACE")
        await until(lambda: alarms.losses)
    assert "of its latest writes" in caplog.text


@pytest.mark.slow
async def test_a_review_that_is_marked_after_keep_decisions_can_be_read_and_corrected(url):
    async with running(rules(COUNT, REVIEW, keep_decisions="1500ms"), url) as engine:
        review, plain = payment(0, 500), payment()
        await engine.score_many([review, plain])
        await until_forgotten(engine, plain["id"])
        marked = time.monotonic()
        await engine.feedback({"id": review["id"], "fraud": True})
        assert (await engine.feedback({"id": review["id"], "fraud": False})).remembered
        assert (await engine.decisions.get(review["id"])).facts["fraud"] is False
        await until_forgotten(engine, review["id"])
        assert time.monotonic() - marked > 1.4


async def test_a_report_that_loses_a_race_and_dies_undoes_no_other(redis_url):
    features = """
  frauds: {agg: count, by: card_id, where: fraud, window: 1d}
  standing: {agg: count, by: card_id, where: 'status != "declined"', window: 1d}"""
    name, body = namespace(), payment()
    async with running(rules(features), redis_url, name) as slow, running(rules(features), redis_url, name) as other:
        await slow.score(body)
        store = slow._state.store
        place = store.place

        async def overtaken_then_killed(plan, requests):
            await other.feedback({"id": body["id"], "status": "declined"})
            await place(plan, requests)
            raise SystemError

        store.place = overtaken_then_killed
        with pytest.raises(SystemError):
            await slow.feedback({"id": body["id"], "fraud": True})
        assert (await other.score(payment(1))).features["standing"] == 1
