"""What one greedy or broken client can do to a worker, and to its other clients."""

import asyncio
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from velocheck_loadtest.bench import flooding, workloads
from velocheck_loadtest.bench.figures import Outcome, Table, Target
from velocheck_loadtest.bench.flooding import ANSWERED, DEGRADED, FEEDBACK, REFUSED, SCORE, Tally, batch, payment
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.sides import family
from velocheck_loadtest.bench.workloads import Rules
from velocheck_loadtest.processes import Server, private_server

_PEAK, _ASKED, _ANSWERED = "worker's peak, MB", "other client: asked", "other client: answered"
_LIMIT_MB = 300
_PAUSE_S = 0.02
_LAST_ANSWER_S = 5
_TEXT = b'"%b"' % (b"x" * 4080)
_TINY_VALUES = b"[%b0]" % (b"{}," * 1350)

Clients = list[Coroutine[Any, Any, None]]


class Flood(NamedTuple):
    """`features` is how many the rules have, if they are not the reference rules."""

    clients: Callable[[Server, Tally], Clients]
    features: int | None = None


def _pipelines(count: int, *, reads: bool) -> Flood:
    def requests() -> bytes:
        return b"".join(SCORE(payment()) for _ in range(500))

    def clients(server: Server, tally: Tally) -> Clients:
        # Many connections send the same payments, since making new ones would take the generator all its time.
        same = requests() * 4
        make = requests if count == 1 else lambda: same
        return [flooding.pipeline(server, tally, make, reads=reads) for _ in range(count)]

    return Flood(clients)


def _streams(message_bytes: int, *, reads: bool) -> Flood:
    return Flood(lambda server, tally: [flooding.streams(server, tally, 32, message_bytes, reads=reads)])


def _batches(count: int, padding: bytes, features: int | None = None) -> Flood:
    def clients(server: Server, tally: Tally) -> Clients:
        return [flooding.one_by_one(server, tally, iter(lambda: batch(1000, padding), b"")) for _ in range(count)]

    return Flood(clients, features)


def _stalls(count: int, body_bytes: int) -> Flood:
    def clients(server: Server, tally: Tally) -> Clients:
        head, blank_line, body = batch(1000, _TEXT).partition(b"\r\n\r\n")
        beginning = head + blank_line + body[:body_bytes]
        return [flooding.stall(server, tally, beginning) for _ in range(count)]

    return Flood(clients)


def _reports(server: Server, tally: Tally) -> Clients:
    async def score_then_report() -> None:
        paid = payment()
        await flooding.one_by_one(server, Counter(), [SCORE(paid)])
        about = {"id": msgspec.json.decode(paid)["id"]}
        reports = [about | {"fraud": serial % 2 == 0, "status_reason": str(serial)} for serial in range(200)]
        requests = [itertools.repeat(FEEDBACK(msgspec.json.encode(report))) for report in reports]
        await asyncio.gather(*(flooding.one_by_one(server, tally, each) for each in requests))

    return [score_then_report()]


FLOODS = {
    "1 connection pipelines": _pipelines(1, reads=True),
    "1 connection pipelines, and never reads": _pipelines(1, reads=False),
    "500 connections pipeline, and never read": _pipelines(500, reads=False),
    "32 streams of 500 kB messages": _streams(500_000, reads=True),
    "32 streams of 500 kB messages, never read": _streams(500_000, reads=False),
    "32 streams of 4 MB messages": _streams(4_000_000, reads=True),
    "8 batches of 4 MiB": _batches(8, _TEXT),
    "8 batches of 4 MiB of tiny values": _batches(8, _TINY_VALUES),
    "32 batches of 4 MiB": _batches(32, _TEXT),
    "8 batches, 500 features": _batches(8, b"null", features=500),
    "1 batch, 100 features": _batches(1, b"null", features=100),
    "32 uploads stop after their headers": _stalls(32, 0),
    "64 uploads stop after 4 MB": _stalls(64, 4_000_000),
    "200 reports on one id": Flood(_reports),
}


def floods(lab: Lab) -> Outcome:
    """A worker's memory, and another client's answers, while one client asks too much."""
    seconds = lab.sized(3, 0.5)
    table: Table = {}
    for name, flood in FLOODS.items():
        lab.say(name)
        rules = lab.rule_file(_rules(flood.features))
        with private_server(rules, redis_url=lab.store().url, grpc=True) as server, _peak_megabytes(server) as peak:
            row = asyncio.run(_measure(server, flood, seconds))
        table[name] = {_PEAK: peak, **{measure: [value] for measure, value in row.items()}}
    least_answered = min(row[_ANSWERED][0] / row[_ASKED][0] for row in table.values())
    targets = [
        Target("floods: a worker's highest peak", [max(row[_PEAK][0] for row in table.values())], "MB", _LIMIT_MB),
        Target("floods: another client's requests answered, at worst", [100 * least_answered], "%", 100, at_least=True),
    ]
    note = (
        f"Each flood lasts {seconds} s, on a new server with the default deadline. The other client sends a payment "
        f"every {_PAUSE_S * 1000:.0f} ms, and every tenth time as a batch of one. Memory is resident memory."
    )
    return Outcome(note, table, targets)


def _rules(features: int | None) -> Rules:
    if features is None:
        rules = workloads.reference()
    else:
        rules = workloads.counts_and_sums(["card", "merchant"], [f"{hours + 1}h" for hours in range(features // 4)])
    return {name: section for name, section in rules.items() if name != "settings"}


async def _measure(server: Server, flood: Flood, seconds: float) -> dict[str, float]:
    ours: Tally = Counter()
    theirs: Tally = Counter()
    clients = [asyncio.create_task(client) for client in flood.clients(server, theirs)]
    loop = asyncio.get_running_loop()
    ends = loop.time() + seconds

    def requests() -> Iterator[bytes]:
        while loop.time() < ends or not ours[_ASKED]:
            ours[_ASKED] += 1
            yield SCORE(payment()) if ours[_ASKED] % 10 else batch(1)

    other = asyncio.create_task(flooding.one_by_one(server, ours, requests(), _PAUSE_S))
    await asyncio.wait([other], timeout=seconds + _LAST_ANSWER_S)
    for task in (other, *clients):
        task.cancel()
    for ended in await asyncio.gather(other, *clients, return_exceptions=True):
        if isinstance(ended, Exception):
            raise ended
    return {
        _ASKED: ours[_ASKED],
        _ANSWERED: ours[ANSWERED],
        "other client: degraded": ours[DEGRADED],
        **{f"flood: {outcome}": theirs[outcome] for outcome in (ANSWERED, DEGRADED, REFUSED)},
    }


@contextmanager
def _peak_megabytes(server: Server) -> Iterator[list[float]]:
    """A worker that passes five times the limit is killed, so that a fault cannot take the machine down."""
    _, worker = family(server.pid)
    peak, done = [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.005) and peak[0] < 5 * _LIMIT_MB:
            peak[0] = max(peak[0], worker.memory_info().rss / 1e6)
        if peak[0] >= 5 * _LIMIT_MB:
            worker.kill()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
