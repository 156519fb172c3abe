"""The reference rules' 20 windows, in velocheck and in its peers."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import uvloop

from velocheck.answers import to_json
from velocheck.times import parse_time
from velocheck_loadtest.bench import stores, workloads
from velocheck_loadtest.bench.closed_loop import compare_rates, measure_rate
from velocheck_loadtest.bench.figures import P50, P99, RATE, Measurement, Table, interleave, ratios
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.open_loop import Run, drive, latencies
from velocheck_loadtest.bench.peers import bare, beava, textbook
from velocheck_loadtest.bench.serving import serve
from velocheck_loadtest.bench.sides import Side, batches
from velocheck_loadtest.processes import LOOPBACK, Server, free_ports, http_child

_OURS = "velocheck"
_SYNCED = "velocheck, `--fsync always`"
_BARE = "the bare program"
_LAST_FEATURE = b'"merchant_sum_30d"'
_History = Sequence[Mapping[str, Any]]
_Sender = Callable[[float, float], Run]


def reference(lab: Lab) -> Table:
    """The reference rules on a month of history, beside the bare program, beava and the textbook design."""
    theirs = beava.Beava(lab)
    history = workloads.month_of_payments(lab.sized(200_000, 1_000))
    versions = {_OURS + version.suffix: serve(lab, version) for version in lab.versions}
    for side in versions.values():
        side.fill(history)
    ours = versions[_OURS]
    floor = _bare(lab, history)
    sides: dict[str, Side | Measurement] = {
        **versions,
        _BARE: floor,
        "beava": theirs.measure_rate,
        "the textbook design": partial(_measure_textbook, _textbook(lab, history)),
    }
    table = compare_rates(lab, sides, 13)
    for name in sides.keys() - versions.keys():
        table[name]["velocheck's rate against it"] = ratios(table[_OURS][RATE], table[name][RATE])

    senders: dict[str, _Sender] = {_OURS: partial(drive, ours), _BARE: partial(drive, floor), "beava": theirs.drive}
    turns = {name: partial(_usual_latency, send, lab.sized(1.5, 0.1)) for name, send in senders.items()}
    for name, row in interleave(turns, lab.sized(3, 1)).items():
        table[name] |= row
    for name, share in beava.inexact_shares(lab).items():
        table[name]["wrong counts, %"] = [100 * share]

    # This comes last, so that the versions have had the same turns when they are compared.
    ours.primaries[0].config_set("appendfsync", "always")
    return {_OURS: table[_OURS]} | compare_rates(lab, {_SYNCED: ours}, 5) | table


def _usual_latency(send: _Sender, seconds: float) -> dict[str, float]:
    measured = latencies([send(1000, seconds)])
    return {P50: measured[P50], P99: measured[P99]}


def _bare(lab: Lab, history: _History) -> Side:
    store = stores.embedded(lab)
    for batch in batches(history):
        uvloop.run(bare.count_all(store.url, [to_json(body) for body in batch]))
    [port] = free_ports(1)
    pid = lab.keep(http_child([sys.executable, "-m", bare.__name__, port, store.url], port, "/"))
    return Side(Server(pid, port), lab.regulars, _LAST_FEATURE, store.primaries)


def _textbook(lab: Lab, history: _History) -> Side:
    store = stores.embedded(lab)
    keys: dict[str, dict[bytes, int]] = {}
    for body in history:
        at_ms = parse_time(body["timestamp"])
        entry = textbook.member(at_ms, round(body["amount"] * 100), body["id"])
        for entity in ("card", "merchant"):
            keys.setdefault(f"{entity}:{body[f'{entity}_id']}", {})[entry] = at_ms
    for key, entries in keys.items():
        store.redis.zadd(key, entries)
    [port] = free_ports(1)
    command = [
        *(sys.executable, "-m", "uvicorn", f"{textbook.__name__}:app", "--host", LOOPBACK, "--port", port),
        *("--loop", "uvloop", "--http", "httptools", "--no-access-log", "--no-proxy-headers", "--no-server-header"),
    ]
    pid = lab.keep(http_child(command, port, "/openapi.json", {"TEXTBOOK_REDIS": store.url}))
    return Side(Server(pid, port), lab.regulars, _LAST_FEATURE, store.primaries)


def _measure_textbook(side: Side) -> dict[str, float]:
    measured = measure_rate(side)
    time.sleep(0.2)  # It is still scanning for the requests that wrk left open, which would slow the next side.
    return measured
