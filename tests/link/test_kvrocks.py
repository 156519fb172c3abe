"""Apache Kvrocks is recognised, its scripts are atomic across a crash, and an unsafe one is refused."""

import asyncio
import logging
import resource

import pytest
import redis

from support.engines import payment, rules, running
from support.links import increment, increment_once_back, linked
from support.outages import until, until_caught_up
from support.redis_servers import KvrocksServer
from velocheck_state.link import ReplyError, Script, Unavailable, Unsuitable, connect

COUNT = "{n: {agg: count, by: card_id, window: 1h}}"


@pytest.fixture
def kvrocks(tmp_path):
    with KvrocksServer(tmp_path) as server:
        yield server


async def test_its_defaults_are_accepted_in_silence(tmp_path, caplog):
    with KvrocksServer(tmp_path, defaults=True) as server:
        async with running(rules(COUNT), server.url) as engine:
            assert [answer.features["n"] for answer in await engine.score_many([payment(), payment()])] == [1, 2]
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize(
    ("options", "path", "cause"),
    [
        (["--lua-strict-key-accessing", "yes"], "", "set lua-strict-key-accessing to no"),
        (["--rocksdb.write_options.disable_wal", "yes"], "", "no write-ahead log"),
        ([], "/3", "ignores the database number"),
    ],
)
async def test_a_server_that_could_give_wrong_values_is_refused_with_the_cause(tmp_path, options, path, cause):
    with KvrocksServer(tmp_path, *options) as server, pytest.raises(Unsuitable, match=cause):
        await connect(server.url + path)


@pytest.mark.parametrize("strict", ["no", "yes"])
async def test_a_namespaces_token_cannot_read_the_settings_so_they_are_tried(tmp_path, caplog, strict):
    with KvrocksServer(tmp_path, "--requirepass", "admin", "--lua-strict-key-accessing", strict) as server:
        with redis.Redis("127.0.0.1", server.port, password="admin", protocol=2) as admin:
            admin.execute_command("NAMESPACE", "ADD", "tenant", "token")
        url = server.url.replace("//", "//:token@")
        if strict == "yes":
            with pytest.raises(Unsuitable, match="set lua-strict-key-accessing to no"):
                await connect(url)
        else:
            async with running(rules(COUNT), url) as engine:
                assert (await engine.score(payment())).features == {"n": 1}
    assert "hides its settings" in caplog.text


async def test_a_kill_in_the_middle_of_a_script_leaves_none_of_its_writes(kvrocks):
    endless = Script("""#!lua
        for n = 1, 100 do redis.call('SET', 'k' .. n, n) end
        redis.log(redis.LOG_WARNING, 'written')
        while true do end""")
    async with linked(kvrocks.url) as link:
        assert await increment(link) == 1
        call = link.run(endless, [], [])
        await until(lambda: "written" in (kvrocks.folder / "redis.log").read_text())
        kvrocks.kill()
        with pytest.raises(Unavailable):
            await call
        kvrocks.start()
        assert await increment_once_back(link) == 2
        assert await link.call("KEYS", "k*") == []


async def test_replies_keep_their_calls_among_commands_errors_and_flushes(kvrocks):
    failing = Script("#!lua\nreturn redis.call('HGET', KEYS[1], 'field')")
    async with linked(kvrocks.url) as link:
        for first in (1, 3):
            calls = [increment(link), link.run(failing, [b"n"], []), link.call("ECHO", "x"), increment(link)]
            one, error, echo, two = await asyncio.gather(*calls, return_exceptions=True)
            assert (one, echo, two) == (first, b"x", first + 1)
            assert isinstance(error, ReplyError) and "WRONGTYPE" in str(error)
            kvrocks.admin("SCRIPT", "FLUSH")


async def test_scoring_uses_functions_and_outlasts_their_flush(kvrocks):
    async with running(rules(COUNT), kvrocks.url) as engine:
        for first in (1, 11):
            counts = [(await engine.score(payment())).features["n"] for _ in range(10)]
            assert counts == list(range(first, first + 10))
            assert b"velocheck_count" in repr(kvrocks.admin("FUNCTION", "LIST")).encode()
            kvrocks.admin("FUNCTION", "FLUSH")


async def test_a_transaction_that_cannot_be_written_is_not_taken_for_counted(tmp_path, caplog):
    with KvrocksServer(tmp_path) as server:
        async with running(rules(COUNT), server.url) as engine:
            assert (await engine.score(payment())).features == {"n": 1}
            await engine.drain()
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
            assert all([(await engine.score(payment())).degraded for _ in range(3)])
            assert "refuses to store" in caplog.text
            server.kill()
            server.start()
            await until_caught_up(engine)
            assert (await engine.score(payment())).features == {"n": 5}


async def test_a_report_on_a_payment_that_was_never_sent_is_stored(kvrocks):
    """Kvrocks gives nil for the start of a key that is not there, where Redis gives an empty string."""
    frauds = rules("{n: {agg: count, by: card_id, where: fraud, window: 1h}}")
    async with running(frauds, kvrocks.url) as engine, asyncio.timeout(30):
        await engine.feedback({"id": "early", "fraud": True, "transaction": payment(id="early")})
        assert (await engine.score(payment(1))).features == {"n": 1}
