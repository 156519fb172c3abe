"""Each scenario is a function from the lab to a table of docs/performance.md. Its docstring is its line of help."""

from collections.abc import Callable

from velocheck_loadtest.bench.figures import Table
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.scenarios import (
    cluster,
    headline,
    key_size,
    latency,
    memory,
    reference,
    replay,
    rules,
    sizing,
    stores,
    transports,
)

SCENARIOS: dict[str, Callable[[Lab], Table]] = {
    "headline": headline.headline,
    "latency": latency.latency,
    "rules": rules.rules,
    "reference": reference.reference,
    "stores": stores.compare_stores,
    "cluster": cluster.cluster,
    "transports": transports.transports,
    "key-size": key_size.key_size,
    "memory": memory.memory,
    "sizing": sizing.sizing,
    "replay": replay.replay,
}
