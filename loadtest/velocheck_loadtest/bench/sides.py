"""The servers that a benchmark sets side by side, and what each has cost so far."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psutil
from redis import Redis

from velocheck_loadtest.bench.figures import Table
from velocheck_loadtest.bench.workloads import Bodies
from velocheck_loadtest.processes import Server

FRESH_ANSWER = b'"duplicate":false,"degraded":false'
VELOCHECK, EMPTY = "velocheck", "empty endpoint"
WORKER_MEMORY = "worker memory, MB"
RATE = "events a second"
SERVER_CPU = "server CPU, µs an event"
REDIS_CPU = "Redis CPU, µs an event"


@dataclass
class Side:
    """Every answer must have status 200 and hold `expect`. `sent` is how far into `bodies` this side has come."""

    server: Server
    bodies: Bodies
    expect: bytes
    redis: Redis | None = None
    sent: int = field(default=0, init=False)

    def cpu_seconds(self) -> dict[str, float]:
        used = {SERVER_CPU: cpu_seconds(self.server.pid)}
        if self.redis:
            cpu = info(self.redis, "cpu")
            used[REDIS_CPU] = cpu["used_cpu_sys"] + cpu["used_cpu_user"]
        return used

    @contextmanager
    def metered(self) -> Iterator[dict[str, float]]:
        """After the block, holds the CPU time for each event that the block added to `sent`."""
        cost: dict[str, float] = {}
        before, sent = self.cpu_seconds(), self.sent
        yield cost
        for measure, after in self.cpu_seconds().items():
            cost[measure] = (after - before[measure]) / (self.sent - sent) * 1e6
        if self.redis:
            # A rewrite of the append-only file would slow down the side that is measured next.
            await_rewrite(self.redis)

    def worker_megabytes(self) -> float:
        _, worker = family(self.server.pid)
        return float(worker.memory_info().rss / 1e6)


def family(pid: int) -> list[Any]:
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    total = 0.0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def info(redis: Redis, section: str) -> Any:
    return redis.info(section)


def await_rewrite(redis: Redis) -> None:
    while (state := info(redis, "persistence"))["aof_rewrite_in_progress"] or state["aof_rewrite_scheduled"]:
        time.sleep(0.05)


def interleave(sides: Mapping[str, Callable[[], Mapping[str, float]]], rounds: int) -> Table:
    """Measures each side once a round. Every other round goes backwards, so that no side is always first."""
    table: Table = {name: {} for name in sides}
    for serial in range(rounds):
        for name in list(sides)[:: -1 if serial % 2 else 1]:
            for measure, value in sides[name]().items():
                table[name].setdefault(measure, []).append(value)
    return table
