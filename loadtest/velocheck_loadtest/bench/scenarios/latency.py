"""What the archive adds to the slowest answers."""

from functools import partial

from velocheck_loadtest.bench.figures import P999, Table, add_shares, interleave, once
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.open_loop import Run, drive, latencies
from velocheck_loadtest.bench.serving import postgresql, serve_shipped, sqlite
from velocheck_loadtest.bench.versions import CURRENT

_RATE = 1000
_NONE = "no archive"


def latency(lab: Lab) -> Table:
    """The shipped rules at 1,000 a second, with each archive and with none."""
    sides = {_NONE: serve_shipped(lab, CURRENT, None)}
    sides |= {f"SQLite{version.suffix}": serve_shipped(lab, version, sqlite(lab)) for version in lab.versions}
    sides["PostgreSQL"] = serve_shipped(lab, CURRENT, postgresql(lab))
    runs: dict[str, list[Run]] = {name: [] for name in sides}

    def take_turn(name: str) -> dict[str, float]:
        with sides[name].metered() as cost:
            runs[name].append(drive(sides[name], _RATE, lab.sized(6, 0.5)))
            sides[name].await_archive()  # Its follower must be idle when the next side begins.
        return cost

    for side in sides.values():
        drive(side, _RATE, lab.sized(1, 0.1))  # This warms it up.
        side.await_archive()
    costs = interleave({name: partial(take_turn, name) for name in sides}, lab.sized(4, 1))
    table = {name: once(latencies(runs[name])) for name in sides}
    add_shares(table, P999, _NONE, f"p99.9 against {_NONE}")
    table[_NONE][f"p99.9 against {_NONE}"] = [1]
    return {name: row | costs[name] for name, row in table.items()}
