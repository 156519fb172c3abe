"""Requests at a fixed rate, from one thread that sleeps to the microsecond and never collects garbage.

Locust's timers are a millisecond coarse, which is more than the latencies to be compared here.
"""

import gc
import select
import selectors
import socket
import threading
import time
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from velocheck_loadtest.bench.figures import P50, P99, P999
from velocheck_loadtest.bench.sides import Side
from velocheck_loadtest.processes import LOOPBACK, RunError
from velocheck_loadtest.results import DEGRADED, percentiles_ms
from velocheck_loadtest.wire import Post, Replies

_PATIENCE_S = 30.0
_SENDS_BETWEEN_READS = 64


@dataclass
class Run:
    """One entry in each for every request."""

    latency_s: "array[float]" = field(default_factory=lambda: array("d"))
    failures: list[str | None] = field(default_factory=list)


class _Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection((LOOPBACK, port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = Replies()
        self.awaited = 0
        self.since = 0.0
        self.failure: str | None = None


class Generator:
    """`requests` are whole HTTP requests, or `replies` of them written together, whose last answer holds `expect`."""

    def __init__(self, port: int, requests: Iterator[bytes], expect: bytes, replies: int = 1) -> None:
        self._port = port
        self._requests = requests
        self._expect = expect
        self._replies = replies
        self._idle: deque[_Connection] = deque()
        self.enough = threading.Event()
        """Another thread may set this, to end a run early."""

    def run(self, rate: float, seconds: float, *, connections: int = 64) -> Run:
        """A request that finds every connection busy waits, and its latency counts from when it was due."""
        self._run = Run()
        with selectors.DefaultSelector() as self._selector:
            gc.disable()
            try:
                for _ in range(connections):
                    self._open()
                time.sleep(0.1 + connections / 2000)  # The server needs time to accept the connections.
                self._drive(rate, max(1, round(rate * seconds)))
            finally:
                gc.enable()
                self._idle.clear()
                for key in self._selector.get_map().values():
                    key.data.socket.close()
        return self._run

    def _drive(self, rate: float, total: int) -> None:
        idle = self._idle
        clock = time.perf_counter
        start = heard = clock()
        sent = 0
        while len(self._run.failures) < total:
            if self.enough.is_set():
                total = sent
            for _ in range(_SENDS_BETWEEN_READS):
                due = start + sent / rate
                if sent == total or due > clock() or not idle:
                    break
                sent += 1
                self._send(idle.popleft(), due)
            wait_s = start + sent / rate - clock() if idle and sent < total else 0.1
            if wait_s > 0:
                # The selector would round its own wait up to a millisecond, so `select` waits on it instead.
                select.select([self._selector], [], [], wait_s)
            for key, _ in self._selector.select(0):
                self._receive(key.data)
                heard = clock()
            if clock() - heard > _PATIENCE_S:
                raise RunError(f"void: the server was silent for {_PATIENCE_S:.0f} s")

    def _open(self) -> None:
        connection = _Connection(self._port)
        self._selector.register(connection.socket, selectors.EVENT_READ, connection)
        self._idle.append(connection)

    def _send(self, connection: _Connection, since: float) -> None:
        connection.since = since
        connection.awaited = self._replies
        connection.failure = None
        try:
            connection.socket.sendall(next(self._requests))
        except OSError:
            self._replace(connection)

    def _receive(self, connection: _Connection) -> None:
        try:
            replies = connection.replies.feed(connection.socket.recv(65536))
        except OSError:
            self._replace(connection)
            return
        for status, body in replies:
            connection.awaited -= 1
            if status != 200:
                connection.failure = f"HTTP {status}"
            elif not connection.awaited and self._expect not in body:
                connection.failure = DEGRADED if b'"degraded":true' in body else "unexpected answer"
            if not connection.awaited:
                self._finish(connection, connection.failure)
                self._idle.append(connection)
        if not connection.replies.keep_alive:
            self._replace(connection)

    def _replace(self, connection: _Connection) -> None:
        if connection.awaited:
            self._finish(connection, "connection lost")
        else:
            self._idle.remove(connection)
        self._selector.unregister(connection.socket)
        connection.socket.close()
        self._open()

    def _finish(self, connection: _Connection, failure: str | None) -> None:
        self._run.latency_s.append(time.perf_counter() - connection.since)
        self._run.failures.append(failure)


def drive(side: Side, rate: float, seconds: float) -> Run:
    post = Post(f"{LOOPBACK}:{side.server.port}", "/v1/score")
    run = Generator(side.server.port, map(post, side.bodies.stream(side.sent)), side.expect).run(rate, seconds)
    side.sent += len(run.failures)
    return run


def latencies(runs: Sequence[Run]) -> dict[str, float]:
    """Over all their requests. A failure counts as the longest wait allowed, so that it cannot improve a percentile."""
    seconds = (
        _PATIENCE_S if failure else latency_s
        for run in runs
        for latency_s, failure in zip(run.latency_s, run.failures, strict=True)
    )
    return dict(zip((P50, P99, P999), percentiles_ms(seconds, (50, 99, 99.9)), strict=True))
