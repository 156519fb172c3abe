import pytest

from support.audit import Audit
from support.redis_servers import SURVIVES_A_KILL, RedisServer
from velocheck_loadtest.chaos.proxy import Proxy


@pytest.fixture
def audit():
    return Audit()


@pytest.fixture
def redis(tmp_path):
    """One server to harm, for a test whose outcome does not depend on the flavour."""
    with RedisServer(tmp_path, *SURVIVES_A_KILL) as server:
        yield server


@pytest.fixture
async def line(redis):
    """A way to that server which can be cut."""
    async with Proxy(redis.port) as proxy:
        proxy.url = f"redis://127.0.0.1:{proxy.port}"
        yield proxy


@pytest.fixture(params=["node", "cluster"])
def url(request, redis_url, shared_redis):
    return redis_url if request.param == "node" else shared_redis("valkey", "cluster").url
