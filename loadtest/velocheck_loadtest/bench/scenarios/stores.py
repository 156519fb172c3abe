"""The other stores, each beside one Redis node."""

from velocheck_loadtest.bench import stores, workloads
from velocheck_loadtest.bench.closed_loop import compare_rates
from velocheck_loadtest.bench.figures import RATE, Table, add_shares
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.serving import serve
from velocheck_loadtest.bench.versions import CURRENT

_NODE = "one node"


def compare_stores(lab: Lab) -> Table:
    """The reference rules on one Redis node, on a cluster of three primaries and on Kvrocks."""
    sides = {_NODE: serve(lab, CURRENT, stores.node(lab))}
    sides |= {f"three primaries{each.suffix}": serve(lab, each, stores.cluster(lab, 3)) for each in lab.versions}
    sides["Kvrocks"] = serve(lab, CURRENT, stores.kvrocks(lab, lab.scratch()))
    sides["Kvrocks"].primaries = ()  # It gives its CPU time only in whole seconds.
    history = workloads.month_of_payments(lab.sized(20_000, 500))
    for side in sides.values():
        side.fill(history)
    table = compare_rates(lab, sides, 9)
    add_shares(table, RATE, _NODE, f"rate against {_NODE}")
    return table
