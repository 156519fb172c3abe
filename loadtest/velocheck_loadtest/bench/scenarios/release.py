"""This checkout beside release 2, or beside another checkout."""

import subprocess
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import uvloop

from velocheck.answers import to_json
from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.closed_loop import measure_rate
from velocheck_loadtest.bench.figures import Outcome, Table, Target, ratios
from velocheck_loadtest.bench.lab import Lab, Store, batches, month_of_payments
from velocheck_loadtest.bench.peers import bare
from velocheck_loadtest.bench.sides import FRESH_ANSWER, RATE, Side, info, interleave
from velocheck_loadtest.processes import LOOPBACK, RunError, Server, free_ports, http_child, private_server

RELEASE_2 = "837cd90"
_THIS = "this release"
_LOGGED = "append-only file, B an event"


def release(lab: Lab) -> Outcome:
    """The rate, Redis's CPU and its append-only file, against release 2."""
    return compare(lab, unpack(lab, RELEASE_2), "release 2")


def compare(lab: Lab, checkout: Path, other: str = "the other") -> Outcome:
    """Each side starts from the same payments, as it stores them itself."""
    events = lab.sized(200_000, 1_000)
    pairs = lab.sized(5, 1)
    rounds = lab.sized(5, 1)
    checkouts = {_THIS: None, other: checkout}
    states = {
        name: lab.state(f"warm-by-{name}", partial(_fill, workloads.REFERENCE, path, _payments(events)))
        for name, path in checkouts.items()
    }
    table: Table = {_THIS: {}, other: {}, "bare program": {}}
    # Two processes of one program can differ by a few percent for as long as they live, so several pairs take part.
    for pair in range(pairs):
        with lab.apart():
            names = list(checkouts)[:: -1 if pair % 2 else 1]
            sides = {
                name: partial(_measure, lab.velocheck(state=states[name], checkout=checkouts[name])) for name in names
            }
            sides["bare program"] = partial(_measure, _bare(lab, events))
            interleave(sides, lab.sized(1, 0))  # Caches fill during the first round, so it is not counted.
            for name, row in interleave(sides, rounds).items():
                for measure, values in row.items():
                    table[name].setdefault(measure, []).extend(values)

    rate = ratios(table, RATE, _THIS, other)
    return Outcome(
        f"The reference rules after {events:,} payments, on {pairs} pairs of servers for {rounds} rounds of 1 s each.",
        table,
        [Target(f"rate, warm state, against {other}", rate, "x", 0.95, at_least=True)],
    )


def unpack(lab: Lab, commit: str) -> Path:
    folder = lab.scratch()
    archive = subprocess.run(["git", "archive", commit], capture_output=True, check=False)
    if archive.returncode:
        raise RunError(f"this needs a clone that has the commit {commit}: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def _bare(lab: Lab, events: int) -> Side:
    store = lab.store()
    for batch in batches(_payments(events)):
        uvloop.run(bare.count_all(store.url, [to_json(body) for body in batch]))
    [port] = free_ports(1)
    pid = lab.stack.enter_context(http_child([sys.executable, "-m", bare.__name__, port, store.url], port, "/"))
    return Side(Server(pid, port), lab.bodies(), b'"merchant_sum_30d"', store.redis)


def _payments(events: int) -> Iterable[Mapping[str, Any]]:
    return month_of_payments(workloads.CARDS, events)


def _measure(side: Side) -> dict[str, float]:
    assert side.redis
    side.redis.config_set("auto-aof-rewrite-percentage", 0)
    size = info(side.redis, "persistence")["aof_current_size"]
    sent = side.sent
    measured = measure_rate(side, 1)
    return measured | {_LOGGED: (info(side.redis, "persistence")["aof_current_size"] - size) / (side.sent - sent)}


def _fill(rules: Path, checkout: Path | None, payments: Iterable[Mapping[str, Any]], store: Store) -> None:
    with (
        private_server(rules, redis_url=store.url, checkout=checkout) as server,
        httpx.Client(base_url=f"http://{LOOPBACK}:{server.port}", timeout=60, trust_env=False) as client,
    ):
        for batch in batches(payments):
            reply = client.post("/v1/score/batch", json={"transactions": batch})
            if reply.content.count(FRESH_ANSWER) != len(batch):
                raise RunError(f"void: expected first, exact answers, got {reply.text[:300]}")
