"""How much room a store takes."""

import time
from collections.abc import Iterable
from pathlib import Path

from velocheck_loadtest.bench.sides import batches, info
from velocheck_loadtest.bench.stores import Store
from velocheck_state import Keys

PREFIX = Keys("default").prefix
_PAGE = 4096


def scan(store: Store, pattern: bytes) -> set[bytes]:
    return set(store.redis.scan_iter(pattern, count=10_000))


def delete(store: Store, keys: Iterable[bytes]) -> None:
    for batch in batches(keys):
        store.redis.delete(*batch)


def used_memory(store: Store) -> int:
    """Redis frees values and shrinks its tables of keys in the background, so this waits for the figure to settle."""
    readings: list[int] = []
    while len(readings) < 4 or len(set(readings[-4:])) > 1:
        time.sleep(0.3)
        readings.append(int(info(store.redis, "memory")["used_memory"]) // _PAGE)
    return readings[-1] * _PAGE


def used_disk(store: Store, folder: Path) -> int:
    """The size of Kvrocks's tables after a full compaction."""
    store.redis.execute_command("COMPACT")  # type: ignore[no-untyped-call]
    while True:
        time.sleep(0.5)
        if info(store.redis, "rocksdb")["is_compacting"] == "no":
            return sum(table.stat().st_size for table in folder.rglob("*.sst"))
