"""Redis memory: for each event of a long history, and for each remembered transaction."""

from typing import Any

from velocheck.engine import histories
from velocheck_loadtest.bench.figures import Outcome, Target
from velocheck_loadtest.bench.lab import Lab, Store, batches
from velocheck_loadtest.bench.scenarios import long_key
from velocheck_loadtest.bench.sides import info
from velocheck_loadtest.processes import RunError
from velocheck_state import DECISIONS_OF_CARD, Keys

_KEYS = Keys("default")
_ENTITIES = _KEYS.prefix + b"{*"


def memory(lab: Lab) -> Outcome:
    """Bytes for each event on a long key, and for each remembered transaction."""
    size = long_key.longest(lab)
    store, known = long_key.long_key(lab, size), histories(long_key.ruleset(lab))
    targets = []
    for kind, feature in (("count", long_key.UNLABELLED), ("numeric", "merchant_sum_30d")):
        keys = [key for name in known[feature].ids for key in _scan(store, _ENTITIES + name.encode() + b"*")]
        if not keys:
            raise RunError(f"void: found no key of the {kind} history")
        used: list[Any] = [store.redis.memory_usage(key, samples=0) for key in keys]
        targets.append(Target(f"memory for each event, a {kind} history of {size:,}", [sum(used) / size], "B", 40))

    empty, warm = _used(lab.store()), lab.store(lab.warm())
    transactions, with_histories = len(_scan(warm, _KEYS.records + b"*")), _used(warm)
    index, entities = DECISIONS_OF_CARD.id.encode(), _scan(warm, _ENTITIES)
    for key in entities:
        if key.endswith(b"}"):
            warm.redis.hdel(key, index)
        elif key.endswith(index):
            warm.redis.delete(key)
    card_indexes = with_histories - _used(warm)
    for batch in batches(entities):
        warm.redis.delete(*batch)
    remembered = _used(warm) + card_indexes
    targets.append(Target("memory for a remembered transaction", [(remembered - empty) / transactions], "B", 500))
    return Outcome(
        f"Warm state holds {transactions:,} transactions.",
        {
            "warm state": {
                "card and merchant histories, B a transaction": [(with_histories - remembered) / transactions]
            }
        },
        targets,
    )


def _scan(store: Store, pattern: bytes) -> set[bytes]:
    return set(store.redis.scan_iter(pattern, count=10_000))


def _used(store: Store) -> int:
    return int(info(store.redis, "memory")["used_memory"])
