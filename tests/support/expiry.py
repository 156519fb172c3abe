"""Finds velocheck's keys that would stay in Redis for ever. Only a list with a permanent entry may."""

import math
import re

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

USER = "expiry-check"
"""The check has a user of its own, since tests take rights away from the default one."""

_LIST = re.compile(rb"(velocheck:\d+:[^:]+:\{list:\w+\})(:due)?")
# A key in a slot that is being moved may give an error, and is judged on the node that it ends on.
_ALL_LASTING = """
local lasting = {}
for _, key in ipairs(redis.call('KEYS', '*')) do
  if redis.pcall('PTTL', key) == -1 then lasting[#lasting + 1] = key end
end
return lasting
"""
"""A shared server gathers the keys of many tests, which are too many to ask about one by one."""


class ExpiryCheck:
    """For one server. Each key is judged once, so that only the test that left it fails."""

    def __init__(self, port):
        self._port = port
        self._judged = set()

    def __call__(self):
        with self._client(0) as client:
            info = client.info("replication", "keyspace")
        if info["role"] != "master":
            return
        faulty = []
        for name, counts in info.items():
            if re.fullmatch(r"db\d+", name) and counts["keys"] > counts["expires"]:
                faulty += self._faulty(int(name[2:]), counts["keys"] - counts["expires"])
        assert not faulty, f"{len(faulty)} keys have no TTL, such as {sorted(faulty)[:5]}"

    def _faulty(self, db, count):
        """Redis counts the keys that lack a TTL, so they are listed only when the known ones do not add up to that."""
        with self._client(db) as client:
            if len(_lasting(client, [key for at, key in self._judged if at == db])) == count:
                return []
            new = [key for key in client.eval_ro(_ALL_LASTING, 0) if (db, key) not in self._judged]
            self._judged.update((db, key) for key in new)
            return [key for key in new if key.startswith(b"velocheck:") and not _is_permanent_list(client, key)]

    def _client(self, db):
        options = {"username": USER, "password": "any", "protocol": 2, "retry": Retry(NoBackoff(), 0)}
        return redis.Redis("127.0.0.1", self._port, db, socket_timeout=60, driver_info=None, **options)


class KvrocksExpiryCheck:
    """Kvrocks has no users, and does not count the keys that lack a TTL. So each new key is asked."""

    def __init__(self, port):
        self._port = port
        self._judged = set()
        self._judged_up_to = None

    def __call__(self):
        with redis.Redis("127.0.0.1", self._port, socket_timeout=60, protocol=2, driver_info=None) as client:
            # Listing the keys reads them all, so it is done only after a write or a restart.
            info = client.info("server") | client.info("replication")
            place = (info["process_id"], info["master_repl_offset"])
            if place == self._judged_up_to:
                return
            self._judged_up_to = place
            new = set(client.keys("velocheck:*")) - self._judged
            self._judged |= new
            faulty = [key for key in _lasting(client, list(new)) if not _is_permanent_list(client, key)]
        assert not faulty, f"{len(faulty)} keys have no TTL, such as {sorted(faulty)[:5]}"


def _lasting(client, keys):
    pipeline = client.pipeline(transaction=False)
    for key in keys:
        pipeline.pttl(key)
    # A key in a slot that is still being moved gives an error here, and is judged on the node that it ends on.
    return [key for key, ttl in zip(keys, pipeline.execute(raise_on_error=False), strict=True) if ttl == -1]


def _is_permanent_list(client, key):
    found = _LIST.fullmatch(key)
    return bool(found and client.zcount(found[1] + b":due", math.inf, math.inf))
