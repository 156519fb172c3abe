"""The servers that a benchmark sets side by side, and what each has cost so far."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

import httpx
import psutil
from redis import Redis

from velocheck.answers import to_json
from velocheck_loadtest.bench.figures import DATABASE_CPU, FOLLOWER_CPU, REDIS_CPU, WORKER_CPU
from velocheck_loadtest.bench.workloads import Bodies
from velocheck_loadtest.processes import LOOPBACK, RunError, Server

T = TypeVar("T")
FRESH_ANSWER = b'"duplicate":false,"degraded":false'
_BATCH = 1000
_ARCHIVE_PATIENCE_S = 120


@dataclass
class Side:
    """Every answer must have status 200 and hold `expect`. `sent` is how far into `bodies` this side has come."""

    server: Server
    bodies: Bodies
    expect: bytes
    primaries: Sequence[Redis] = ()
    has_archive: bool = False
    database_pid: int | None = None
    sent: int = field(default=0, init=False)

    def cpu_seconds(self) -> Mapping[str, float]:
        used = {WORKER_CPU: 0.0}
        if self.primaries:
            used[REDIS_CPU] = sum(map(redis_cpu_seconds, self.primaries))
        for process in family(self.server.pid):
            # The follower is the child that does not hold the server's port.
            is_follower = self.has_archive and process.pid != self.server.pid and not self._serves(process)
            measure = FOLLOWER_CPU if is_follower else WORKER_CPU
            used[measure] = used.get(measure, 0) + _cpu_seconds(process)
        if self.database_pid:
            used[DATABASE_CPU] = sum(map(_cpu_seconds, family(self.database_pid)))
        return used

    @contextmanager
    def metered(self) -> Iterator[dict[str, float]]:
        """After the block, holds the µs of CPU for each payment that the block added to `sent`."""
        cost: dict[str, float] = {}
        before = Counter(self.cpu_seconds())
        sent = self.sent
        yield cost
        for measure, after in self.cpu_seconds().items():
            cost[measure] = (after - before[measure]) / (self.sent - sent) * 1e6

    def fill(self, payments: Iterable[Mapping[str, Any]]) -> None:
        """Scores payments that have their own ids and times."""
        with self._client() as client:
            for batch in batches(payments):
                reply = client.post("score/batch", content=to_json({"transactions": batch}))
                if reply.content.count(FRESH_ANSWER) != len(batch):
                    raise RunError(f"void: expected first, exact answers, got {reply.text[:300]}")
        self.await_archive()

    def await_archive(self) -> None:
        """A search is answered only once the archive has every earlier payment, and is refused while that is far."""
        if not self.has_archive:
            return
        give_up = time.monotonic() + _ARCHIVE_PATIENCE_S
        with self._client() as client:
            while (reply := client.get("decisions", params={"limit": 1})).status_code != 200:
                if reply.status_code != 503 or time.monotonic() > give_up:
                    raise RunError(f"void: the archive did not catch up: {reply.text[:300]}")
                time.sleep(0.1)

    def _serves(self, process: psutil.Process) -> bool:
        return any(each.laddr.port == self.server.port for each in process.net_connections("tcp"))

    def _client(self) -> httpx.Client:
        url = f"http://{LOOPBACK}:{self.server.port}/v1"
        # Loading the certificate authorities, which HTTP does not need, would be timed with the archive.
        return httpx.Client(
            base_url=url, headers={"Content-Type": "application/json"}, timeout=60, trust_env=False, verify=False
        )


def family(pid: int) -> list[psutil.Process]:
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def _cpu_seconds(process: psutil.Process) -> float:
    """This includes its children that have ended, so that a family's total never falls."""
    with suppress(psutil.NoSuchProcess):
        return float(sum(process.cpu_times()[:4]))
    return 0.0


def redis_cpu_seconds(redis: Redis) -> float:
    cpu = info(redis, "cpu")
    return float(cpu["used_cpu_sys"] + cpu["used_cpu_user"])


def info(redis: Redis, section: str) -> Any:
    return redis.info(section)


def script_total(redis: Redis, statistic: str) -> float:
    """The `calls` or the `usec` of all scripts so far."""
    commands = info(redis, "commandstats")
    return float(sum(commands.get(f"cmdstat_{name}", {}).get(statistic, 0) for name in ("eval", "evalsha", "fcall")))


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, _BATCH)):
        yield batch
