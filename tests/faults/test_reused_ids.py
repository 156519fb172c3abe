"""An id that may have been forgotten can belong to two payments, and one payment can outlast its id."""

import asyncio

import pytest

from support.engines import DAY, MINUTE, SECOND, namespace, payment, rules, running
from support.outages import all_decisions, cut_off, forget, until, until_caught_up, until_forgotten
from support.redis_servers import eventually
from velocheck.engine import Feedback, Score
from velocheck.errors import Problem

COUNT = "\n  n: {agg: count, by: card_id, window: 30d}"
SHOP = "\n  shop: {agg: count, by: merchant_id, window: 30d}"
FRAUDS = "\n  frauds: {agg: count, by: card_id, where: fraud, window: 30d}"
SHOP_FRAUDS = "\n  shop_frauds: {agg: count, by: merchant_id, where: fraud, window: 30d}"
STANDING = """\n  standing: {agg: sum, of: amount, by: card_id, where: 'status != "declined"', window: 30d}"""


async def features(engine, at=DAY, **fields):
    answer = await engine.score(payment(at, **fields))
    assert not answer.degraded
    return answer.features


@pytest.mark.parametrize("agg", ["count", "approx_frequency, of: amount"])
async def test_an_outage_longer_than_ids_are_kept_counts_no_answered_payment_twice(redis, line, agg):
    ruleset, name = rules(f"{{n: {{agg: {agg}, by: card_id, window: 1d}}}}", keep_decisions="300ms"), namespace()
    async with running(ruleset, line.url, name) as engine, running(ruleset, redis.url, name) as witness:
        body = payment()
        assert not (await engine.score(body)).degraded
        line.replies.clear()  # The reply to its final record is lost.
        await until_forgotten(witness, body["id"])
        await cut_off(line)
        await until(lambda: engine.queued)
        line.heal()
        await until_caught_up(engine)
        assert await features(witness, 1) == {"n": 2}


@pytest.mark.parametrize("at", [0, None], ids=["timed", "untimed"])
async def test_a_queued_payment_whose_retry_was_counted_and_forgotten_is_not_counted_again(redis, line, at):
    ruleset, name = rules(COUNT + SHOP, keep_decisions="300ms"), namespace()
    async with running(ruleset, line.url, name) as away, running(ruleset, redis.url, name) as other:
        await cut_off(line)
        retried, left = payment(at), payment(at)
        assert all(answer.degraded for answer in await away.score_many([retried, left]))
        await other.score(retried)
        await until_forgotten(other, retried["id"])
        line.heal()
        await until_caught_up(away)
        assert await features(other, at) == {"n": 3, "shop": 3}


async def test_a_queued_payment_does_not_displace_a_forgotten_one_with_its_id_and_timestamp(line):
    async with running(rules(COUNT + SHOP, keep_decisions="1500ms"), line.url) as engine:
        await engine.score(payment(id="7", card_id="A"))
        await until_forgotten(engine, "7")
        await cut_off(line)
        assert (await engine.score(payment(id="7", card_id="B"))).degraded
        line.heal()
        await until_caught_up(engine)
        assert await features(engine, card_id="B") == {"n": 2, "shop": 3}


async def test_two_payments_that_share_an_id_in_a_long_outage_both_count(line):
    async with running(rules(COUNT + SHOP, keep_decisions="200ms"), line.url) as engine:
        await cut_off(line)
        for at, card in enumerate("AB"):
            assert (await engine.score(payment(at, id="7", card_id=card))).degraded
            await asyncio.sleep(0.25)  # The id is free again.
        line.heal()
        await until_caught_up(engine)
        assert await features(engine, card_id="B") == {"n": 2, "shop": 3}


async def test_a_search_or_an_erasure_of_a_card_leaves_the_next_user_of_its_id_alone(url):
    async with running(rules(COUNT), url) as engine:
        first, second = payment(0, id="7", card_id="A"), payment(1, id="7", card_id="B")
        await engine.score(first)
        await forget(engine, first)
        await engine.score(second)
        assert (await engine.decisions.search(card_id="A")).decisions == []
        assert (await engine.erase("card_id", "A")).decisions == 0
        assert (await engine.score(second)).duplicate
        assert await features(engine, card_id="B") == {"n": 2}


async def test_an_id_that_is_used_again_is_listed_once(url):
    async with running(rules(COUNT), url) as engine:

        async def logged_twice():
            return len(await engine._state.log.read(None, 10)) == 2

        first, second = payment(0, 1, id="7"), payment(1, 2, id="7")
        await engine.score(first)
        await eventually(lambda: all_decisions(engine))
        await forget(engine, first)
        await asyncio.sleep(0.6)  # Entries are told apart by time, with half a second's allowance for clocks.
        await engine.score(second)
        await eventually(logged_twice)
        for found in (await all_decisions(engine), (await engine.decisions.search(card_id="c")).decisions):
            assert [decision.transaction["amount"] for decision in found] == [2]


async def test_a_backfilled_row_is_not_taken_for_another_payment_with_its_id(url):
    async with running(rules(COUNT + FRAUDS), url) as engine:
        await engine.score(payment(10 * DAY, id="1001", card_id="B"))
        await engine.decisions.get("1001")
        await engine.backfill().give([(payment(0, id="1001", card_id="A"), {"fraud": True})])
        assert await features(engine, 11 * DAY, card_id="A") == {"n": 2, "frauds": 1}
        assert await features(engine, 11 * DAY, card_id="B") == {"n": 2, "frauds": 0}


async def test_two_files_that_number_their_rows_alike_both_count(url):
    uses = "\n  uses: {agg: approx_frequency, of: merchant_id, by: merchant_id, window: 1d}"
    async with running(rules(SHOP + uses), url) as engine:
        for at in (0, 1, 1):
            await engine.backfill().give([(payment(at * SECOND, 10 + at, id="1", card_id=f"c{at}"), {})])
        assert await features(engine, MINUTE) == {"shop": 3, "uses": 3}


@pytest.mark.parametrize("seen", ["never", "forgotten", "reported and forgotten"])
async def test_reports_with_the_same_id_keys_and_amount_are_about_one_payment(url, seen):
    async with running(rules(FRAUDS + STANDING), url) as engine:
        body = payment(0, 500)
        if seen != "never":
            await engine.score(body)
            if seen != "forgotten":
                await engine.feedback({"id": body["id"], "fraud": True})
            await forget(engine, body)
        for at in (2 * MINUTE, 0, 5 * DAY):
            sent = payment(at, 500, id=body["id"])
            await engine.feedback({"id": body["id"], "fraud": True, "status": "approved", "transaction": sent})
        assert await features(engine, 6 * DAY, amount=0) == {"frauds": 1, "standing": 500}
        sent = payment(DAY, 500, id=body["id"])
        await engine.feedback({"id": body["id"], "fraud": False, "status": "declined", "transaction": sent})
        assert await features(engine, 6 * DAY, amount=0) == {"frauds": 0, "standing": 0}


@pytest.mark.parametrize("other", [{"card_id": "B"}, {"amount": 2}])
@pytest.mark.parametrize("second_is_remembered", [True, False])
async def test_reports_with_another_key_or_amount_are_about_another_payment(url, other, second_is_remembered):
    async with running(rules(COUNT + SHOP_FRAUDS), url) as engine:
        first, second = payment(0, id="7"), payment(SECOND, id="7") | other
        await engine.score(first)
        await forget(engine, first)
        await engine.score(second)
        if not second_is_remembered:
            await forget(engine, second)
        assert not (await engine.feedback({"id": "7", "fraud": True, "transaction": first})).remembered
        if second_is_remembered:
            assert (await engine.decisions.get("7")).facts["fraud"] is False
        await engine.feedback({"id": "7", "fraud": True, "transaction": second})
        assert (await features(engine))["shop_frauds"] == 2


async def test_a_report_that_overtakes_a_queued_payment_holds(redis, line):
    ruleset, name = rules(STANDING), namespace()
    async with running(ruleset, line.url, name) as away, running(ruleset, redis.url, name) as other:
        await cut_off(line)
        body = payment(0, 500)
        assert (await away.score(body)).degraded
        await other.feedback({"id": body["id"], "status": "declined", "transaction": body})
        line.heal()
        await until_caught_up(away)
        assert await features(other) == {"standing": 1}
        assert (await other.decisions.get(body["id"])).facts["status"] == "declined"


async def test_a_bare_report_is_told_to_wait_while_another_worker_is_out_of_touch(redis, line):
    async def status(engine, payment_id):
        try:
            return bool(await engine.feedback({"id": payment_id, "status": "declined"})) and 200
        except Problem as problem:
            return problem.status

    async def becomes(engine, payment_id, wanted):
        async with asyncio.timeout(15):
            while await status(engine, payment_id) != wanted:
                await asyncio.sleep(0.05)

    ruleset, name, body = rules(STANDING), namespace(), payment(0, 500)
    async with running(ruleset, line.url, name) as away, running(ruleset, redis.url, name) as other:
        assert await status(other, body["id"]) == 404
        await cut_off(line)
        assert (await away.score(body)).degraded
        await becomes(other, body["id"], 503)
        line.heal()
        await becomes(other, body["id"], 200)
        await becomes(other, "never sent", 404)
        assert await features(other) == {"standing": 1}


@pytest.mark.parametrize("reported_at", [0, 3 * MINUTE])
async def test_an_early_report_holds_for_the_next_step_of_the_same_run(url, reported_at):
    latest = "\n  latest: {agg: last, of: amount, by: card_id, where: fraud, window: 30d}"
    async with running(rules(FRAUDS + STANDING + latest), url) as engine:
        body = payment(0, 500)
        sent = payment(reported_at, 500, id=body["id"])
        early = Feedback({"id": body["id"], "status": "declined", "fraud": True, "transaction": sent})
        *_, following = await engine.run([early, Score(body), Score(payment(DAY))])
        assert following.features == {"frauds": 1, "standing": 1, "latest": 500}
        await engine.feedback({"id": body["id"], "fraud": False})
        assert await features(engine) == {"frauds": 0, "standing": 2, "latest": None}


async def test_a_report_that_comes_before_a_backfill_holds(url):
    async with running(rules(COUNT + STANDING), url) as engine:
        body = payment(0, 500)
        await engine.feedback({"id": body["id"], "status": "declined", "transaction": body})
        await engine.backfill().give([(body, {})])
        assert await features(engine) == {"n": 2, "standing": 1}
