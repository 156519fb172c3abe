"""Redis memory for a payment."""

from velocheck_loadtest.bench import stores, workloads
from velocheck_loadtest.bench.figures import Table, once
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.serving import serve
from velocheck_loadtest.bench.sides import family
from velocheck_loadtest.bench.space import PREFIX, delete, scan, used_memory

_PAYMENTS_A_CARD = 10


def memory(lab: Lab) -> Table:
    """The bytes for a payment under the reference rules, while its decision is kept and afterwards."""
    count = lab.sized(100_000, 2_000)
    history = workloads.month_of_payments(count, count // _PAYMENTS_A_CARD)
    table: Table = {}
    for version in lab.versions:
        with lab.apart():
            store = stores.embedded(lab)
            store.redis.config_set("appendonly", "no")  # Its buffers would count.
            with lab.apart():
                side = serve(lab, version, store)
                idle = max(process.memory_info().rss for process in family(side.server.pid))
                side.fill(history)
            whole = used_memory(store)
            histories = {key for key in scan(store, PREFIX + b"{*") if not key.endswith(b":decisions")}
            delete(store, scan(store, b"*") - histories)
            windows = used_memory(store)
            store.redis.flushall()
            empty = used_memory(store)
        table[f"reference rules{version.suffix}"] = once(
            {
                "while its decision is kept, B": (whole - empty) / len(history),
                "in the windows alone, B": (windows - empty) / len(history),
                "an idle worker, MB": idle / 1e6,
            }
        )
    return table
