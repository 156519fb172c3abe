"""The stores that sides use. Every Redis has the embedded server's settings under `--fsync everysec`."""

import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from redis import Redis, RedisError

from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.processes import LOOPBACK, RunError, child, free_ports
from velocheck_state.embedded import EmbeddedRedis, Fsync
from velocheck_state.embedded.binaries import server_binaries
from velocheck_state.embedded.settings import server_options

_SLOTS = 16384
_KVROCKS_CONF = Path(__file__).parents[3] / "docker" / "kvrocks.conf"


class Store(NamedTuple):
    url: str
    primaries: list[Redis]

    @property
    def redis(self) -> Redis:
        [only] = self.primaries
        return only


def embedded(lab: Lab) -> Store:
    server = lab.keep(EmbeddedRedis(lab.scratch(), Fsync.everysec))
    redis = lab.keep(Redis.from_url(server.url, socket_timeout=60))
    # A rewrite of the append-only file would slow down whichever side is measured next.
    redis.config_set("auto-aof-rewrite-percentage", 0)
    return Store(server.url, [redis])


def node(lab: Lab, *options: object) -> Store:
    """A Redis on a TCP port, as a cluster's primaries and Kvrocks are."""
    folder = lab.scratch()
    settings = [*server_options(str(folder / "socket"), Fsync.everysec), "--auto-aof-rewrite-percentage", 0]
    return _start(lab, next(server_binaries()), *settings, "--dir", folder, *options)


def cluster(lab: Lab, count: int) -> Store:
    nodes: list[Store] = []
    for number in range(count):
        [bus_port] = free_ports(1)
        new = node(lab, "--cluster-enabled", "yes", "--cluster-port", bus_port)
        _cluster(new, "ADDSLOTSRANGE", _SLOTS * number // count, _SLOTS * (number + 1) // count - 1)
        for other in nodes:
            _cluster(other, "MEET", LOOPBACK, new.url.rpartition(":")[2], bus_port)
        nodes.append(new)
    _until(lambda: all(b"cluster_state:ok" in _cluster(each, "INFO") for each in nodes))
    return Store(nodes[0].url, [each.redis for each in nodes])


def kvrocks(lab: Lab, folder: Path) -> Store:
    if (binary := shutil.which("kvrocks")) is None:
        raise RunError("this needs kvrocks on PATH")
    return _start(lab, binary, "-c", shutil.copy(_KVROCKS_CONF, folder), "--dir", folder)


def _start(lab: Lab, *command: object) -> Store:
    [port] = free_ports(1)
    lab.keep(child([*command, "--bind", LOOPBACK, "--port", port], stdout=subprocess.DEVNULL))
    redis = lab.keep(Redis(LOOPBACK, port, protocol=2, socket_timeout=60))
    _until(redis.ping)
    return Store(f"redis://{LOOPBACK}:{port}", [redis])


def _cluster(primary: Store, *arguments: object) -> Any:
    return primary.redis.execute_command("CLUSTER", *arguments)  # type: ignore[no-untyped-call]


def _until(is_ready: Callable[[], object]) -> None:
    for _ in range(600):
        with suppress(RedisError):
            if is_ready():
                return
        time.sleep(0.05)
    raise RunError("a store did not become ready")
