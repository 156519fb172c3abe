"""The check that runs after every test can fail, and lets only a permanent list through."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.redis_servers import KvrocksServer, RedisCluster, RedisServer
from support.service import Service

RULES = """
version: 1
lists: {frozen: {managed: true}}
rules: [{id: frozen, when: card_id in frozen, action: block}]
"""

CARELESS = """
def test_careless(shared_redis):
    shared_redis("valkey", "node").admin("SET", "velocheck:1:n:forgotten", 1)

def test_careful(shared_redis):
    shared_redis("valkey", "node").admin("SET", "velocheck:1:n:brief", 1, "EX", 60)
"""


def test_only_the_test_that_leaves_a_lasting_key_fails(tmp_path):
    tests = Path(__file__).parents[1]
    (tmp_path / "conftest.py").write_text((tests / "conftest.py").read_text())
    (tmp_path / "test_keys.py").write_text(CARELESS)
    command = [sys.executable, "-m", "pytest", "-p", "no:locust", "-p", "no:valkey", "-o", f"pythonpath={tests}"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert "ERROR test_keys.py::test_careless" in output
    assert "1 keys have no TTL, such as [b'velocheck:1:n:forgotten']" in output
    assert "2 passed, 1 error" in output


def test_a_lasting_key_on_any_node_of_a_cluster_is_found(tmp_path):
    """The keys are on one node, in two slots."""
    with pytest.raises(AssertionError, match="2 keys have no TTL"), RedisCluster(tmp_path) as cluster:
        for key in ("velocheck:1:n:{a}", "velocheck:1:n:{d}"):
            cluster.owner(cluster.nodes[0].admin("CLUSTER", "KEYSLOT", key)).admin("SET", key, 1)


def test_a_lasting_key_on_kvrocks_is_found_after_a_check_that_found_none(tmp_path):
    with KvrocksServer(tmp_path) as server:
        server.check_expiry()
        server.admin("SET", "velocheck:1:n:forgotten", 1)
        with pytest.raises(AssertionError, match="1 keys have no TTL"):
            server.check_expiry()


@pytest.mark.slow
def test_a_list_may_last_only_if_it_has_a_permanent_entry(tmp_path):
    with RedisServer(tmp_path) as server, Service(RULES, "--redis", server.url) as service:
        service.call("PUT", "/v1/lists/frozen/brief?for=1h")
        keys = server.admin("KEYS", "*{list:*")
        for key in keys:
            server.admin("PERSIST", key)
        with pytest.raises(AssertionError, match="keys have no TTL"):
            server.check_expiry()
        with Service(RULES, "--redis", server.url, "--namespace", "other") as other:
            other.call("PUT", "/v1/lists/frozen/permanent")
        of_list = [
            key
            for key in server.admin("KEYS", "*:other:{list:*")
            if not key.endswith((b":stamp", b":feed", b":version"))
        ]
        assert {server.admin("PTTL", key) for key in of_list} == {-1}
        server.check_expiry()
