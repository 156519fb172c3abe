"""Whether the link's own pipelined connection earns its place beside redis-py's."""

import sys

from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.closed_loop import compare_rates, measure_rate
from velocheck_loadtest.bench.figures import Outcome, Target, ratios
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.sides import FRESH_ANSWER, RATE, Side
from velocheck_loadtest.processes import Server, free_ports, http_child

_OWN, _REDIS_PY = "own connection", "redis-py's connection"


def link(lab: Lab) -> Outcome:
    """The link's own connection to Redis against redis-py's, under the reference rules."""
    sides = {_OWN: _serve(lab, "velocheck"), _REDIS_PY: _serve(lab, "velocheck_loadtest.bench.peers.redis_py")}
    rounds = lab.sized(61, 1)
    table = compare_rates(sides, rounds, 1)
    gain = ratios(table, RATE, _OWN, _REDIS_PY)
    note = f"{rounds} rounds of 1 s. The two workers differ only in what carries their calls to Redis."
    return Outcome(note, table, [Target(f"rate, {_OWN} against {_REDIS_PY}", gain, "x", 1.15, at_least=True)])


def _serve(lab: Lab, module: str) -> Side:
    store, [port] = lab.store(), free_ports(1)
    command = [sys.executable, "-m", module, "serve", "--rules", workloads.REFERENCE, "--port", port]
    env = {"VELOCHECK_REDIS": store.url, "VELOCHECK_GRPC_PORT": "0"}
    pid = lab.stack.enter_context(http_child(command, port, "/readyz", env))
    side = Side(Server(pid, port), lab.bodies(), FRESH_ANSWER, store.redis)
    measure_rate(side, 1)  # This warms it up.
    return side
