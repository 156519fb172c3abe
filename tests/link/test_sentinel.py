import pytest

from support.links import increment, linked
from support.redis_servers import FLAVOURS, RedisSentinels, RedisServer, eventually
from velocheck_state.link import Unavailable, Unsuitable, connect


@pytest.fixture(scope="module", params=FLAVOURS)
def servers(request, tmp_path_factory):
    with RedisSentinels(tmp_path_factory.mktemp("sentinels"), request.param) as servers:
        yield servers


async def test_mistaken_urls_are_explained(servers):
    with pytest.raises(Unsuitable, match="primary named 'other'"):
        await connect(servers.url.replace("/main", "/other"))
    with pytest.raises(Unsuitable, match=r"use redis\+sentinel://"):
        await connect(servers.sentinel.url)
    with pytest.raises(Unsuitable, match=r"(?i)unknown command .sentinel"):
        await connect(f"redis+sentinel://127.0.0.1:{servers.primary.port}/main")
    with pytest.raises(Unavailable, match="read-only replica"):
        await connect(servers.replica.url)


async def test_the_link_leaves_a_live_primary_that_the_sentinels_have_replaced(servers):
    async def on_replica():
        return b"tcp_port:%d" % servers.replica.port in await link.call("INFO", "server")

    async with linked(servers.url) as link:
        assert await increment(link) == 1
        servers.replicated()
        servers.sentinel.admin("SENTINEL", "FAILOVER", "main")
        await eventually(on_replica, Unavailable)
        servers.sentinel.kill()
        assert await increment(link) == 2


def sentinel_of(primary, folder, config=""):
    return RedisServer(folder, "--sentinel", config=f"sentinel monitor main 127.0.0.1 {primary.port} 1\n{config}")


async def test_a_sentinel_that_has_missed_a_failover_is_not_believed(tmp_path):
    with (
        RedisServer(tmp_path / "old") as old,
        RedisServer(tmp_path / "new") as new,
        sentinel_of(old, tmp_path / "behind") as behind,
        sentinel_of(new, tmp_path / "ahead", "sentinel config-epoch main 1") as ahead,
    ):
        async with linked(f"redis+sentinel://127.0.0.1:{behind.port},127.0.0.1:{ahead.port}/main") as link:
            await increment(link)
        assert (old.admin("GET", "n"), new.admin("GET", "n")) == (None, b"1")


async def test_sentinels_have_a_login_of_their_own(tmp_path):
    with (
        RedisServer(tmp_path / "primary") as primary,
        sentinel_of(primary, tmp_path / "sentinel", "requirepass other\nuser watcher on >a+b&c +@all") as sentinel,
    ):
        primary.admin("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all")
        url = f"redis+sentinel://app:secret@127.0.0.1:{sentinel.port}/main/3"
        for options in ("", "?sentinel_password=hunter2"):
            with pytest.raises(Unsuitable, match="sentinel_password=") as caught:
                await connect(url + options)
            assert "hunter2" not in str(caught.value)
        async with linked(f"{url}?sentinel_username=watcher&sentinel_password=a+b%26c") as link:
            assert {b"user=app", b"db=3"} <= set((await link.call("CLIENT", "INFO")).split())
