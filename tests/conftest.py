"""What holds for every test, and real servers.

Tests keep apart by namespace on the servers that the session shares, and do them no harm.
"""

import gc
import os
from contextlib import ExitStack
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from support.redis_servers import FLAVOURS, SURVIVES_A_KILL, KvrocksServer, RedisCluster, RedisServer, free_port
from velocheck_loadtest.postgres import Postgres, find_binaries

# Every run tries the same examples. To look for new ones, give `--hypothesis-profile default`.
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")
# The tests start hundreds of processes, and each would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# As in the `velocheck` command, whose code most tests run in this process.
gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption(
        "--store", choices=["valkey", "redis", "kvrocks"], default="valkey", help="for tests that use one server"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "one_server: uses the server that --store chooses")


def pytest_itemcollected(item):
    if "redis_url" in item.fixturenames:
        item.add_marker("one_server")


def pytest_collection_finish():
    """The collector would otherwise walk every module and every test, hundreds of times in a run."""
    gc.collect()
    gc.freeze()


def pytest_runtest_logfinish():
    """What a test's garbage logs when it is collected must not reach the log of a later test."""
    gc.collect(1)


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
            if flavour == "kvrocks":
                return servers.enter_context(KvrocksServer(tmp_path_factory.mktemp(flavour)))
            kind = RedisCluster if shape == "cluster" else RedisServer
            return servers.enter_context(kind(tmp_path_factory.mktemp(f"{flavour}-{shape}"), flavour=flavour))

        yield get


@pytest.fixture(scope="session")
def redis_url(request, shared_redis):
    return shared_redis(request.config.getoption("--store"), "node").url


@pytest.fixture(scope="session")
def in_memory_url(shared_redis):
    """For tests of `MEMORY USAGE`, which on Kvrocks is a guess at whole files."""
    return shared_redis("valkey", "node").url


_STORES = [
    "valkey-node",
    "valkey-cluster",
    *(pytest.param(store, marks=pytest.mark.slow) for store in ("redis-node", "redis-cluster", "kvrocks-node")),
]


@pytest.fixture(scope="session", params=_STORES)
def any_redis_url(request, shared_redis):
    return shared_redis(*request.param.split("-")).url


@pytest.fixture(params=FLAVOURS)
def own_redis(request, tmp_path):
    """A server for one test to harm. It has its data again after a kill."""
    with RedisServer(tmp_path, *SURVIVES_A_KILL, flavour=request.param) as server:
        yield server


def _postgres():
    pytest.importorskip("psycopg", reason="needs the postgres extra")
    if find_binaries() is None:
        pytest.skip("PostgreSQL is not installed")
    return Postgres(free_port())


@pytest.fixture(scope="session")
def shared_postgres():
    with _postgres() as server:
        yield server


@pytest.fixture
def own_postgres():
    with _postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """The URL of an empty archive."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/archive.sqlite"
    return request.getfixturevalue("shared_postgres").new_database()
