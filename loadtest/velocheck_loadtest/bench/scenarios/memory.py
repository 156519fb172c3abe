"""Redis memory: for each event of a long history, and for each remembered transaction."""

from typing import Any

from velocheck.engine import histories
from velocheck_loadtest.bench.figures import Outcome, Target
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.scenarios import long_key
from velocheck_loadtest.bench.space import ENTITIES, KEYS, forget_decisions, scan, used_memory
from velocheck_loadtest.processes import RunError


def memory(lab: Lab) -> Outcome:
    """Bytes for each event on a long key, and for each remembered transaction."""
    size = long_key.longest(lab)
    store, known = long_key.long_key(lab, size), histories(long_key.ruleset(lab))
    targets = []
    for kind, feature in (("count", long_key.UNLABELLED), ("numeric", "merchant_sum_30d")):
        keys = [key for name in known[feature].ids for key in scan(store, ENTITIES + b"*" + name.encode() + b"*")]
        if not keys:
            raise RunError(f"void: found no key of the {kind} history")
        used: list[Any] = [store.redis.memory_usage(key, samples=0) for key in keys]
        targets.append(Target(f"memory for each event, a {kind} history of {size:,}", [sum(used) / size], "B", 40))

    warm = lab.store(lab.warm())
    transactions, full = len(scan(warm, KEYS.records + b"*")), used_memory(warm)
    forget_decisions(warm)
    remembered = (full - used_memory(warm)) / transactions
    targets.append(Target("memory for a remembered transaction", [remembered], "B", 500))
    return Outcome(f"Warm state holds {transactions:,} transactions.", {}, targets)
