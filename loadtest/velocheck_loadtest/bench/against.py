"""The reference rate of this checkout beside that of another, such as the last release."""

from pathlib import Path

import httpx

from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.closed_loop import compare_rates
from velocheck_loadtest.bench.figures import Outcome, Table, Target, ratios, spread
from velocheck_loadtest.bench.lab import Lab, Store, batches, month_of_payments
from velocheck_loadtest.bench.sides import FRESH_ANSWER, RATE, REDIS_CPU, SERVER_CPU
from velocheck_loadtest.processes import LOOPBACK, RunError, private_server

_THIS, _OTHER = "this checkout", "the other"


def compare(lab: Lab, checkout: Path) -> Outcome:
    """Both sides start from one history. The other checkout writes it, since newer code reads older state."""
    events, pairs, rounds = lab.sized(100_000, 1_000), lab.sized(6, 1), lab.sized(8, 1)
    state = lab.state("warm-by-the-other", lambda store: _fill(store, checkout, events))
    table: Table = {_THIS: {}, _OTHER: {}}
    # Two processes of one program can differ by a few percent for as long as they live, so several pairs take part.
    for pair in range(pairs):
        checkouts = [(_THIS, None), (_OTHER, checkout)][:: -1 if pair % 2 else 1]
        sides = {name: lab.velocheck(state=state, checkout=path) for name, path in checkouts}
        compare_rates(sides, lab.sized(1, 0), 1)  # Caches fill during the first round, so it is not counted.
        for name, row in compare_rates(sides, rounds, 1).items():
            for measure, values in row.items():
                table[name].setdefault(measure, []).extend(values)
        lab.stack.close()
    server, redis = (spread(ratios(table, measure, _THIS, _OTHER), "x") for measure in (SERVER_CPU, REDIS_CPU))
    note = (
        f"The reference rules after {events:,} payments, on {pairs} pairs of servers for {rounds} rounds of 1 s each. "
        f"The other is {checkout}.\n"
        f"CPU for an event, against the other: server {server}, Redis {redis}."
    )
    rate = Target("rate, against the other", ratios(table, RATE, _THIS, _OTHER), "x", 0.95, at_least=True)
    return Outcome(note, table, [rate])


def _fill(store: Store, checkout: Path, events: int) -> None:
    with (
        private_server(workloads.REFERENCE, redis_url=store.url, checkout=checkout) as server,
        httpx.Client(base_url=f"http://{LOOPBACK}:{server.port}", timeout=60, trust_env=False) as client,
    ):
        for batch in batches(month_of_payments(workloads.CARDS, events)):
            reply = client.post("/v1/score/batch", json={"transactions": batch})
            if reply.content.count(FRESH_ANSWER) != len(batch):
                raise RunError(f"void: expected first, exact answers, got {reply.text[:300]}")
