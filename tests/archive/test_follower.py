"""The follower copies each item once, stays off the scoring path, and removes what is too old."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from unittest.mock import patch

import pytest

from support.archives import archived_rules, archiving, reading, rows_of, settled
from support.engines import DAY, keys_of, namespace, payment, rules
from support.redis_servers import eventually
from velocheck.archive.schema import Kind
from velocheck.errors import ArchiveAway, Problem
from velocheck.payments import access
from velocheck.server.archiving import following
from velocheck.times import now_ms
from velocheck_state import PartState

RULESET = archived_rules("{n: {agg: count, by: card_id, window: 1h}}", "[{id: all, when: n > 0, action: review}]")


def kinds_in(database):
    return Counter(Kind(row.kind) for row in rows_of(database))


async def test_three_followers_copy_each_payment_and_report_once(any_redis_url, database):
    async with archiving(RULESET, any_redis_url, database) as engine, AsyncExitStack() as others:
        for _ in range(2):
            await others.enter_async_context(following(database, any_redis_url, engine.namespace, RULESET))
        for _ in range(10):
            bodies = [payment() for _ in range(40)]
            await engine.score_many(bodies + bodies[:5])
            for _ in range(2):
                await engine.feedback({"id": bodies[0]["id"], "fraud": True})
            await asyncio.sleep(0.03)
    assert kinds_in(database) == {Kind.DECISION: 400, Kind.REPORT: 10, Kind.CHANGE: 1}


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.slow
async def test_a_database_that_is_away_shows_as_lag_and_degrades_nothing(redis_url, own_postgres, fault):
    database = own_postgres.new_database()
    async with archiving(RULESET, redis_url, database) as engine:
        await engine.score(payment())
        await settled(engine)
        getattr(own_postgres, fault)()
        answers = [await engine.score(payment()) for _ in range(20)]
        assert [answer.features["n"] for answer in answers] == list(range(2, 22))
        assert (await engine.feedback({"id": answers[0].id, "fraud": True})).remembered
        assert [each.facts for each in (await engine.decisions.get(answers[0].id)).reports] == [{"fraud": True}]
        with pytest.raises(Problem, match="the archive") as refusal:
            await engine.decisions.get("unknown")
        assert refusal.value.status == 503 and engine.archive.lag_ms > 1000
        await asyncio.to_thread(own_postgres.start if fault == "kill" else own_postgres.thaw)
    assert kinds_in(database) == {Kind.DECISION: 21, Kind.REPORT: 1, Kind.CHANGE: 1}


async def test_rules_that_keep_no_archive_store_nothing_new(redis_url, tmp_path):
    async with reading(rules(), redis_url, f"sqlite:///{tmp_path}/archive.sqlite", namespace()) as engine:
        answer = await engine.score(payment())
        await engine.feedback({"id": answer.id, "fraud": True})
        assert (await engine.decisions.get(answer.id)).reports is None
        with pytest.raises(Problem, match=r"set settings\.keep_archive"):
            await engine.decisions.audit()
        assert not [key for key in await keys_of(engine) if b"journal" in key]
    assert not list(tmp_path.iterdir())


async def test_the_archive_goes_on_after_redis_is_flushed(own_redis, database):
    async with archiving(RULESET, own_redis.url, database) as engine:
        await engine.score(payment())
        await settled(engine)
        own_redis.admin("FLUSHALL")
        assert (await engine.score(payment())).features == {"n": 1}

        async def has_both():
            return kinds_in(database)[Kind.DECISION] == 2

        await eventually(has_both)


async def test_what_is_older_than_keep_archive_is_not_shown(redis_url, database):
    name = namespace()
    async with archiving(RULESET, redis_url, database, name) as engine:
        await engine.score(payment(id="x"))
        await settled(engine)
    for days, found in ((399, 1), (401, 0)):
        async with reading(
            RULESET, redis_url, database, namespace(), clock=lambda d=days: now_ms() + d * DAY
        ) as engine:
            assert len((await engine.decisions.search(card_id="c")).decisions) == found


async def test_an_old_backlog_is_waited_for_and_then_refused_at_once_until_it_is_copied(redis_url, tmp_path):
    database = f"sqlite:///{tmp_path}/archive.sqlite"
    name = namespace()
    async with following(database, redis_url, name, RULESET):
        pass
    async with reading(RULESET, redis_url, database, name) as engine:
        await engine.score(payment())
        await engine.drain()
        with (
            patch.object(PartState, "lag_ms", property(lambda part: DAY if part.copied < part.count else 0)),
            patch.object(access, "asyncio", wraps=asyncio) as seen,
        ):
            with pytest.raises(ArchiveAway, match="86,400 s behind"):
                await engine.archive.caught_up(patience_s=1)
            assert seen.sleep.called
            seen.sleep.reset_mock()
            with pytest.raises(ArchiveAway):
                await engine.archive.caught_up(patience_s=1)
            assert not seen.sleep.called
            async with following(database, redis_url, name, RULESET):
                await settled(engine)
            await engine.archive.watch(DAY)
            await engine.score(payment())
            await engine.drain()
            seen.sleep.reset_mock()
            with pytest.raises(ArchiveAway):
                await engine.archive.caught_up(patience_s=1)
            assert seen.sleep.called
