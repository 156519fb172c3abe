"""What a payment costs a cluster, and how evenly its primaries share that."""

from functools import partial
from statistics import mean

from velocheck_loadtest.bench import stores
from velocheck_loadtest.bench.closed_loop import CONNECTIONS, measure_rate
from velocheck_loadtest.bench.figures import Table, interleave
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.serving import postgresql, serve_shipped
from velocheck_loadtest.bench.sides import Side, info, redis_cpu_seconds, script_total

_PRIMARIES = 6


def cluster(lab: Lab) -> Table:
    """The shipped rules on six primaries, with the archive on PostgreSQL."""
    sides = [serve_shipped(lab, each, postgresql(lab), stores.cluster(lab, _PRIMARIES)) for each in lab.versions]
    seconds = lab.sized(3, 1)
    turns = {}
    for version, side in zip(lab.versions, sides, strict=True):
        measure_rate(side)  # This warms it up.
        turns[f"{CONNECTIONS} in flight{version.suffix}"] = partial(_measure, side, seconds, CONNECTIONS)
    turns["1 in flight"] = partial(_measure, sides[0], seconds, 1)
    return interleave(turns, lab.sized(3, 1))


def _measure(side: Side, seconds: int, connections: int) -> dict[str, float]:
    sent = side.sent
    totals = _totals(side)
    cpu_seconds = [redis_cpu_seconds(primary) for primary in side.primaries]
    measured = measure_rate(side, seconds, connections)
    payments = side.sent - sent
    each_us = [
        (redis_cpu_seconds(primary) - before) / payments * 1e6
        for primary, before in zip(side.primaries, cpu_seconds, strict=True)
    ]
    return {
        **measured,
        "idlest primary, µs": min(each_us),
        "busiest primary, µs": max(each_us),
        "busiest against the mean": max(each_us) / mean(each_us),
        **{measure: (total - totals[measure]) / payments for measure, total in _totals(side).items()},
    }


def _totals(side: Side) -> dict[str, float]:
    states = [info(primary, "default") for primary in side.primaries]
    return {
        "script calls": sum(script_total(primary, "calls") for primary in side.primaries),
        "network, B": sum(state["total_net_input_bytes"] + state["total_net_output_bytes"] for state in states),
        "append-only file, B": sum(state["aof_current_size"] for state in states),
        "memory, B": sum(state["used_memory"] - state["mem_not_counted_for_evict"] for state in states),
    }
