"""Drives flink_job.py: feeds each job through a socket, and reads its results as they are printed."""

import os
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.peers.installed import program, require_loopback
from velocheck_loadtest.bench.sides import cpu_seconds
from velocheck_loadtest.processes import LOOPBACK, RunError, child

_PATIENCE_S = 180


class Event(NamedTuple):
    at_ms: int
    card: str
    cents: int


class Row(NamedTuple):
    """`at_ms` is the event's time or the window's end. `printed_s` is by `time.perf_counter`."""

    card: str
    payments: int
    cents: int
    at_ms: int
    printed_s: float


class Job:
    """`rows` and `cpu_s` are filled in when the job has ended."""

    def __init__(self, source: socket.socket) -> None:
        self._source = source
        self.rows: list[Row] = []
        self.cpu_s = 0.0

    def send(self, events: Iterable[Event]) -> None:
        self._source.sendall("".join(f"{at_ms},{card},{cents}\n" for at_ms, card, cents in events).encode())


class Flink:
    def __init__(self, lab: Lab) -> None:
        python = program(lab.options.peers, "python")
        self._log = lab.scratch() / "log"
        env = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}", "FLINK_LOG_DIR": str(self._log.parent)}
        # Without this, PyFlink listens on every interface for Python workers.
        env["_python_worker_execution_mode"] = "process"
        log = lab.stack.enter_context(self._log.open("wb"))
        command = [python, "-I", Path(__file__).with_name("flink_job.py")]
        self._reader = lab.stack.enter_context(ThreadPoolExecutor(1))
        self._process = lab.stack.enter_context(
            child(command, env, cwd=self._log.parent, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        )

    @contextmanager
    def job(self, query: str, least: int) -> Iterator[Job]:
        """Entered once the job runs, so its planning and start are not counted. Leaving ends the input."""
        assert self._process.stdin
        with socket.create_server((LOOPBACK, 0)) as listener:
            self._process.stdin.write(f"{query} {listener.getsockname()[1]} {least}\n".encode())
            self._process.stdin.flush()
            rows = self._reader.submit(self._read_rows)
            listener.settimeout(0.2)
            deadline = time.monotonic() + _PATIENCE_S
            while not rows.done() and time.monotonic() < deadline:
                try:
                    source, _ = listener.accept()
                except TimeoutError:
                    continue
                break
            else:
                raise self._failure()
        with source:
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            require_loopback(self._process.pid)
            job, before = Job(source), cpu_seconds(self._process.pid)
            yield job
        job.rows = rows.result(_PATIENCE_S)
        job.cpu_s = cpu_seconds(self._process.pid) - before

    def _read_rows(self) -> list[Row]:
        assert self._process.stdout
        rows: list[Row] = []
        for line in self._process.stdout:
            if line.startswith(b"+I["):
                card, *numbers = line.decode().strip()[3:-1].split("|")
                payments, cents, at_ms = map(int, numbers)
                rows.append(Row(card, payments, cents, at_ms, time.perf_counter()))
            elif line == b"done\n":
                return rows
        raise self._failure()

    def _failure(self) -> RunError:
        return RunError(f"the Flink job did not run:\n{self._log.read_text(errors='replace')[:3000]}")
