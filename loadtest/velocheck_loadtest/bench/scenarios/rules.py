"""The rate of whole rule sets."""

from functools import partial

from velocheck.simulator import Simulator
from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.closed_loop import compare_rates, measure_rate
from velocheck_loadtest.bench.figures import Table, interleave
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.serving import postgresql, serve, serve_shipped, sqlite
from velocheck_loadtest.bench.versions import CURRENT
from velocheck_loadtest.bench.workloads import Bodies


def rules(lab: Lab) -> Table:
    """The rate of the shipped rules with each archive and with none, and that of a processor's rules."""
    return _with_archives(lab) | _with_none(lab)


def _with_archives(lab: Lab) -> Table:
    """Rounds are long, since the wait for the follower's last batch counts in each."""
    with lab.apart():
        archives = {f"shipped, SQLite{version.suffix}": (version, sqlite(lab)) for version in lab.versions}
        archives["shipped, PostgreSQL"] = (CURRENT, postgresql(lab))
        sides = {name: serve_shipped(lab, version, archive) for name, (version, archive) in archives.items()}
        for side in sides.values():
            measure_rate(side)  # This warms it up.
        turns = {name: partial(measure_rate, side, lab.sized(4, 1)) for name, side in sides.items()}
        table = interleave(turns, lab.sized(5, 1))
        for name, (_, archive) in archives.items():
            table[name]["archive, B"] = [archive.size() / sides[name].sent]
        return table


def _with_none(lab: Lab) -> Table:
    simulator = Simulator(seed=1, cards=workloads.CARDS, rate=200)
    bodies = Bodies(simulator, lab.sized(50_000, 2_000), lab.scratch() / "bodies", workloads.enriched)
    sides = {f"shipped, no archive{each.suffix}": serve_shipped(lab, each, None) for each in lab.versions}
    for version in lab.versions:
        sides[f"processor's, no archive{version.suffix}"] = serve(
            lab, version, rules=workloads.PROCESSOR, bodies=bodies
        )
    return compare_rates(lab, sides, 7)
