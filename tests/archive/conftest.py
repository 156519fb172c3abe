from contextlib import ExitStack, closing

import pytest

from support.redis_servers import RedisCluster
from velocheck.archive.database import Database


@pytest.fixture
def opened():
    with ExitStack() as stack:
        yield lambda url, writer=True: stack.enter_context(closing(Database(url, writer)))


@pytest.fixture
def prepared(opened):
    def prepare(url):
        writer = opened(url)
        writer.prepare("default")
        return writer

    return prepare


@pytest.fixture
def file(tmp_path):
    return tmp_path / "archive.sqlite"


@pytest.fixture
def postgres_url(shared_postgres):
    return shared_postgres.new_database()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """For the tests of one module to harm."""
    with RedisCluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running
