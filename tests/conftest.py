"""What holds for every test, and real Redis servers.

Tests keep apart by namespace on the servers that the session shares, and do them no harm.
"""

from contextlib import ExitStack
from functools import cache

import pytest
from hypothesis import settings

from support.redis_servers import FLAVOURS, RedisCluster, RedisServer

# Every run tries the same examples. To look for new ones, give `--hypothesis-profile default`.
settings.register_profile("seeded", derandomize=True, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def every_key_expires():
    """Fails a test that leaves one of velocheck's keys without a TTL, on any server or cluster that is running."""
    yield
    for server in list(RedisServer.in_use):
        server.check_expiry()


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    """Gives the server or cluster of a flavour, which is started when first asked for."""
    with ExitStack() as servers:

        @cache
        def get(flavour, shape):
            kind = RedisCluster if shape == "cluster" else RedisServer
            return servers.enter_context(kind(tmp_path_factory.mktemp(f"{flavour}-{shape}"), flavour=flavour))

        yield get


@pytest.fixture(scope="session")
def redis_url(shared_redis):
    return shared_redis("valkey", "node").url


@pytest.fixture(scope="session", params=[f"{name}-{shape}" for name in FLAVOURS for shape in ("node", "cluster")])
def any_redis_url(request, shared_redis):
    return shared_redis(*request.param.split("-")).url


@pytest.fixture(params=FLAVOURS)
def own_redis(request, tmp_path):
    """A server for one test to harm. It has its data again after a kill."""
    with RedisServer(tmp_path, "--appendonly", "yes", flavour=request.param) as server:
        yield server
