"""Whether the hand-written HTTP path earns its place."""

import sys

from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.closed_loop import compare_rates, measure_rate
from velocheck_loadtest.bench.figures import Outcome, Target, ratios
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.sides import FRESH_ANSWER, RATE, Side
from velocheck_loadtest.processes import Server, free_ports, http_child

_DIRECT, _PLAIN = "direct path", "plain uvicorn and FastAPI"


def direct(lab: Lab) -> Outcome:
    """The direct HTTP path against the same server on plain uvicorn and FastAPI."""
    sides = {_DIRECT: lab.velocheck(warm_up=False), _PLAIN: _plain(lab)}
    for side in sides.values():
        measure_rate(side, 1)  # This warms it up.
    table = compare_rates(sides, lab.turns, 1)
    gain = Target(f"rate, direct path against {_PLAIN}", ratios(table, RATE, _DIRECT, _PLAIN), "x", 1.15, at_least=True)
    return Outcome(f"{lab.turns} rounds of 1 s, with the reference rules.", table, [gain])


def _plain(lab: Lab) -> Side:
    store, [port] = lab.store(), free_ports(1)
    command = [
        *(sys.executable, "-m", "velocheck_loadtest.bench.peers.plain", "serve"),
        *("--rules", workloads.REFERENCE, "--port", port, "--grpc-port", 0, "--redis", store.url),
    ]
    pid = lab.stack.enter_context(http_child(command, port, "/readyz"))
    return Side(Server(pid, port), lab.bodies(), FRESH_ANSWER, store.redis)
