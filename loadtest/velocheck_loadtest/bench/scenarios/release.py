"""This checkout beside the first release, or beside another checkout."""

import subprocess
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.closed_loop import measure_rate
from velocheck_loadtest.bench.figures import Outcome, Table, Target, ratios
from velocheck_loadtest.bench.lab import Lab, Store, batches, month_of_payments
from velocheck_loadtest.bench.sides import FRESH_ANSWER, RATE, REDIS_CPU, Side, info, interleave
from velocheck_loadtest.bench.space import forget_decisions, used_memory
from velocheck_loadtest.processes import LOOPBACK, RunError, private_server

FIRST_RELEASE = "a12ad8a"
_THIS, _OTHER = "this release", "release 1"
_LOGGED = "append-only file, B an event"
_ONE_FEATURE = {
    "one long sum": {"agg": "sum", "of": "amount", "by": "merchant_id", "window": "30d"},
    "one exact distinct": {"agg": "distinct", "of": "card_id", "by": "merchant_id", "window": "30d"},
    "one exact distinct, with no value twice": {"agg": "distinct", "of": "id", "by": [], "window": "30d"},
}
_MOST_MEMORY = {"reference rules": 0.55} | dict.fromkeys(_ONE_FEATURE, 0.5)


def release(lab: Lab) -> Outcome:
    """The rate, Redis's CPU and its append-only file, against release 1."""
    return compare(lab, _first_release(lab), _OTHER)


def compare(lab: Lab, checkout: Path, other: str = "the other") -> Outcome:
    """Each side starts from the same payments, as it stores them itself."""
    events, pairs, rounds = lab.sized(200_000, 1_000), lab.sized(5, 1), lab.sized(5, 1)
    checkouts = {_THIS: None, other: checkout}
    states = {
        name: lab.state(f"warm-by-{name}", partial(_fill, workloads.REFERENCE, path, _payments(events)))
        for name, path in checkouts.items()
    }
    table: Table = {_THIS: {}, other: {}}
    # Two processes of one program can differ by a few percent for as long as they live, so several pairs take part.
    for pair in range(pairs):
        with lab.apart():
            names = list(checkouts)[:: -1 if pair % 2 else 1]
            sides = {
                name: partial(_measure, lab.velocheck(state=states[name], checkout=checkouts[name])) for name in names
            }
            interleave(sides, lab.sized(1, 0))  # Caches fill during the first round, so it is not counted.
            for name, row in interleave(sides, rounds).items():
                for measure, values in row.items():
                    table[name].setdefault(measure, []).extend(values)

    def against(measure: str) -> list[float]:
        return ratios(table, measure, _THIS, other)

    return Outcome(
        f"The reference rules after {events:,} payments, on {pairs} pairs of servers for {rounds} rounds of 1 s each.",
        table,
        [
            Target(f"rate, warm state, against {other}", against(RATE), "x", 1.2, at_least=True),
            Target(f"Redis CPU for an event, against {other}", against(REDIS_CPU), "x", 0.7),
            Target(f"append-only-file bytes for an event, against {other}", against(_LOGGED), "x", 0.4),
        ],
    )


def release_memory(lab: Lab) -> Outcome:
    """The memory for a payment once decisions have expired, against release 1."""
    events, checkouts = lab.sized(200_000, 2_000), {_THIS: None, _OTHER: _first_release(lab)}
    table: Table = {}
    for name in _MOST_MEMORY:
        rules = workloads.reference()
        if name in _ONE_FEATURE:
            rules |= {"features": {"f": _ONE_FEATURE[name]}, "rules": [{"id": "r", "when": "f < 0", "score": 1}]}
        for side, checkout in checkouts.items():
            with lab.apart():
                store = lab.store()
                store.redis.config_set("appendonly", "no")  # Its buffers would count.
                _fill(lab.rule_file(rules), checkout, _payments(events), store)
                forget_decisions(store)
                full = used_memory(store)
                store.redis.flushall()
                table.setdefault(name, {})[f"{side}, B a payment"] = [(full - used_memory(store)) / events]
    targets = [
        Target(f"memory for a payment, {name}, against {_OTHER}", [ours / theirs], "x", _MOST_MEMORY[name])
        for name, row in table.items()
        for (ours,), (theirs,) in [row.values()]
    ]
    return Outcome(f"{events:,} payments over 30 days.", table, targets)


def _first_release(lab: Lab) -> Path:
    folder = lab.scratch()
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], capture_output=True, check=False)
    if archive.returncode:
        raise RunError(f"this needs a clone that has the commit {FIRST_RELEASE}: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def _payments(events: int) -> Iterable[Mapping[str, Any]]:
    return month_of_payments(workloads.CARDS, events)


def _measure(side: Side) -> dict[str, float]:
    assert side.redis
    side.redis.config_set("auto-aof-rewrite-percentage", 0)
    size, sent = info(side.redis, "persistence")["aof_current_size"], side.sent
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
