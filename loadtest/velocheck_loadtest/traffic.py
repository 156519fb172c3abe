"""The transactions that load tests and benchmarks send, all from the simulator."""

import secrets
import time
from collections.abc import Iterator
from typing import Any

from velocheck.simulator import Item, Simulator


def payments(simulator: Simulator, start_ms: int) -> Iterator[Item]:
    return (item for item in simulator.stream(start_ms) if item.kind == "transaction")


def untimed(simulator: Simulator) -> Iterator[dict[str, Any]]:
    """Endless bodies with no timestamp, so that each is scored at its time of arrival."""
    for item in payments(simulator, now_ms()):
        yield {name: value for name, value in item.body.items() if name != "timestamp"}


def new_shoppers(rate: float) -> Iterator[dict[str, Any]]:
    """Traffic that repeats neither the ids nor the order of an earlier run against the same server."""
    return untimed(Simulator(seed=secrets.randbits(32), rate=rate, prefix=f"load-{secrets.token_hex(6)}-"))


def now_ms() -> int:
    return time.time_ns() // 1_000_000
