"""The other stores, each beside one Redis node."""

import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from redis import Redis, RedisError

from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.closed_loop import compare_rates, measure_rate
from velocheck_loadtest.bench.figures import Outcome, Target, ratios
from velocheck_loadtest.bench.lab import Lab, Store, month_of_payments, preload
from velocheck_loadtest.bench.sides import FRESH_ANSWER, RATE, Side
from velocheck_loadtest.processes import LOOPBACK, RunError, child, free_ports, private_server
from velocheck_state.embedded.binaries import server_binaries

_NODE, _CLUSTER, _KVROCKS = "one Redis node", "three primaries", "Kvrocks"
_SLOTS = 16384
_KVROCKS_CONF = Path(__file__).parents[4] / "docker" / "kvrocks.conf"


def kvrocks(lab: Lab) -> Outcome:
    """Apache Kvrocks against Redis, under the reference rules."""
    if (binary := shutil.which("kvrocks")) is None or not _KVROCKS_CONF.exists():
        raise RunError("this needs a checkout, and kvrocks on PATH")
    folder = lab.scratch()
    return _compare(lab, _KVROCKS, _start(lab, binary, "-c", shutil.copy(_KVROCKS_CONF, folder), "--dir", folder), 0.4)


def cluster(lab: Lab) -> Outcome:
    """A cluster of three primaries against one node, under the reference rules."""
    nodes: list[Store] = []
    for number, bus_port in enumerate(free_ports(3)):
        options = ("--appendonly", "yes", "--save", "", "--auto-aof-rewrite-min-size", "1gb", "--dir", lab.scratch())
        node = _start(lab, next(server_binaries()), *options, "--cluster-enabled", "yes", "--cluster-port", bus_port)
        _cluster(node, "ADDSLOTSRANGE", _SLOTS * number // 3, _SLOTS * (number + 1) // 3 - 1)
        for other in nodes:
            _cluster(other, "MEET", LOOPBACK, node.url.rpartition(":")[2], bus_port)
        nodes.append(node)
    _until(lambda: all(b"cluster_state:ok" in _cluster(node, "INFO") for node in nodes))
    return _compare(lab, _CLUSTER, nodes[0], 0.5)


def _compare(lab: Lab, name: str, store: Store, least: float) -> Outcome:
    events, rounds, sides = lab.sized(50_000, 1_000), lab.sized(15, 1), {}
    for side, each in ((_NODE, lab.store()), (name, store)):
        preload(workloads.REFERENCE, each, month_of_payments(workloads.CARDS, events))
        server = lab.stack.enter_context(private_server(workloads.REFERENCE, redis_url=each.url))
        sides[side] = Side(server, lab.bodies(), FRESH_ANSWER)
        measure_rate(sides[side], 1)  # This warms it up.
    table = compare_rates(sides, rounds, 1)
    target = Target(f"rate, {name} against {_NODE}", ratios(table, RATE, name, _NODE), "x", least, at_least=True)
    return Outcome(f"{rounds} rounds of 1 s, after {events:,} payments over 30 days.", table, [target])


def _start(lab: Lab, *command: object) -> Store:
    [port] = free_ports(1)
    lab.stack.enter_context(child([*command, "--bind", LOOPBACK, "--port", port], stdout=subprocess.DEVNULL))
    redis = lab.stack.enter_context(Redis(LOOPBACK, port, protocol=2))
    _until(redis.ping)
    return Store(f"redis://{LOOPBACK}:{port}", redis)


def _cluster(node: Store, *arguments: object) -> Any:
    return node.redis.execute_command("CLUSTER", *arguments)  # type: ignore[no-untyped-call]


def _until(is_ready: Callable[[], object]) -> None:
    for _ in range(600):
        with suppress(RedisError):
            if is_ready():
                return
        time.sleep(0.05)
    raise RunError("a server did not become ready")
