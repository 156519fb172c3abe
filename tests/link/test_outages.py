import asyncio
import re

import pytest

from support.links import increment, increment_once_back, linked
from support.redis_servers import eventually
from velocheck_loadtest.chaos.proxy import Proxy
from velocheck_state.link import Function, ReplyError, Script, Unavailable, connection

_COUNT = "function(keys) return keys[1] and redis.call('INCR', keys[1]) end"
RESIDENT = Script(
    "#!lua\nreturn redis.call('INCR', KEYS[1])",
    Function("count", f"#!lua name=count\nredis.register_function('count', {_COUNT})"),
)


async def test_calls_fail_at_once_while_redis_is_down_and_work_when_it_is_back(own_redis):
    async with linked(own_redis.url) as link:
        assert await increment(link) == 1
        own_redis.kill()
        with pytest.raises(Unavailable):
            await increment(link)
        assert isinstance(increment(link).exception(), Unavailable)
        own_redis.start()
        assert await increment_once_back(link) == 2


async def test_a_link_that_is_not_required_starts_without_redis(own_redis):
    own_redis.kill()
    async with linked(own_redis.url, required=False) as link:
        assert isinstance(increment(link).exception(), Unavailable)
        own_redis.start()
        assert await increment_once_back(link) == 1


async def test_a_silent_server_is_given_up(own_redis):
    async with linked(own_redis.url, stall_s=0.3) as link:
        own_redis.freeze()
        with pytest.raises(Unavailable, match=r"no reply for 0\.3 s"):
            await link.call("ECHO", "old")
        own_redis.thaw()
        assert await eventually(lambda: link.call("ECHO", "new"), Unavailable) == b"new"


async def test_a_call_whose_reply_is_lost_is_not_sent_again(own_redis):
    async with Proxy(own_redis.port) as proxy, linked(f"redis://127.0.0.1:{proxy.port}") as link:
        proxy.replies.clear()
        lost = increment(link)
        await eventually(lambda: asyncio.to_thread(own_redis.admin, "GET", "n"))
        await proxy.cut()
        with pytest.raises(Unavailable):
            await lost
        proxy.heal()
        assert await increment_once_back(link) == 2


@pytest.mark.parametrize("may_load_scripts", [True, False])
async def test_calls_keep_their_order_across_a_flushed_script_cache(own_redis, may_load_scripts):
    if not may_load_scripts:
        own_redis.admin("ACL", "SETUSER", "default", "-script|load")
    async with linked(own_redis.url) as link:
        calls = []
        for turn in range(200):
            if turn == 100:
                await calls[-1]
                own_redis.admin("SCRIPT", "FLUSH")
            calls += [increment(link) for _ in range(10)]
            await asyncio.sleep(0)
        assert await asyncio.gather(*calls) == list(range(1, 2001))


@pytest.mark.parametrize(
    ("harm", "cure", "cause"),
    [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "OOM"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "NOREPLICAS"),
        ("REPLICAOF 127.0.0.1 {port}", "REPLICAOF NO ONE", "READONLY"),
    ],
)
async def test_a_server_that_refuses_writes_is_unavailable_until_it_takes_them(own_redis, harm, cure, cause):
    async with linked(own_redis.url) as link:
        own_redis.admin(*harm.format(port=own_redis.port).split())
        with pytest.raises(Unavailable, match=cause) as caught:
            await increment(link)
        assert caught.value.code == cause
        own_redis.admin(*cure.split())
        assert await increment_once_back(link) == 1


async def test_a_server_that_cannot_save_says_so(own_redis):
    async with linked(own_redis.url) as link:
        (own_redis.folder / "dump.rdb").mkdir()
        own_redis.admin("CONFIG", "SET", "save", "3600 1")
        own_redis.admin("BGSAVE")
        await eventually(lambda: asyncio.to_thread(lambda: b"bgsave_status:err" in own_redis.admin("INFO")))
        with pytest.raises(Unavailable) as caught:
            await increment(link)
        assert caught.value.code == "MISCONF"


def function_calls(server):
    found = re.search(rb"cmdstat_fcall:calls=(\d+).*failed_calls=(\d+)", server.admin("INFO", "commandstats"))
    return int(found[1]) - int(found[2]) if found else 0


async def count_until_a_function_runs(link, server):
    """Every call must work and count once, whether it runs as a script or as a function."""
    server.admin("CONFIG", "RESETSTAT")

    async def counted_by_a_function():
        before = int(server.admin("GET", "n") or 0)
        counts = await asyncio.gather(*(link.run(RESIDENT, [b"n"], []) for _ in range(5)))
        assert counts == list(range(before + 1, before + 6))
        return function_calls(server) >= 5

    await eventually(counted_by_a_function)


@pytest.mark.parametrize("flushes", ["FLUSHALL", "FUNCTION FLUSH", "FLUSHALL,FUNCTION FLUSH,SCRIPT FLUSH"])
async def test_calls_carry_on_after_a_flush(own_redis, flushes):
    async with linked(own_redis.url) as link:
        await count_until_a_function_runs(link, own_redis)
        for flush in flushes.split(","):
            own_redis.admin(*flush.split())
        await count_until_a_function_runs(link, own_redis)


@pytest.mark.parametrize("in_use", [True, False], ids=["in use", "never loaded"])
@pytest.mark.parametrize("taken", ["-@scripting", "-@all", "resetkeys"])
async def test_calls_work_again_when_rights_come_back(own_redis, monkeypatch, taken, in_use):
    monkeypatch.setattr(connection, "OFFER_AGAIN_S", 0.05)
    own_redis.admin("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all")
    async with linked(own_redis.url.replace("//", "//app:secret@")) as link:
        if in_use:
            await count_until_a_function_runs(link, own_redis)
        own_redis.admin("ACL", "SETUSER", "app", taken)
        for _ in range(3):
            with pytest.raises(ReplyError, match="NOPERM"):
                await link.run(RESIDENT, [b"n"], [])
        own_redis.admin("ACL", "SETUSER", "app", "~*", "+@all")
        await count_until_a_function_runs(link, own_redis)


async def test_calls_work_again_when_a_deleted_user_comes_back(own_redis):
    own_redis.admin("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all")
    async with linked(own_redis.url.replace("//", "//app:secret@")) as link:
        own_redis.admin("ACL", "DELUSER", "app")
        with pytest.raises(Unavailable):
            await increment(link)
        await eventually(lambda: asyncio.to_thread(own_redis.admin, "ACL", "LOG"))  # It has tried to log in again.
        own_redis.admin("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all")
        assert await increment_once_back(link) == 1


async def test_scripts_take_over_when_functions_come_to_be_forbidden(own_redis):
    async with linked(own_redis.url) as link:
        await count_until_a_function_runs(link, own_redis)
        own_redis.admin("ACL", "SETUSER", "default", "-fcall")
        assert await asyncio.gather(*(link.run(RESIDENT, [b"m"], []) for _ in range(5))) == [1, 2, 3, 4, 5]
