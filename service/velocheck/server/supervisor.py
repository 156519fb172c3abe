"""The parent process. It owns the ports, the embedded Redis and the last good rule set, and keeps workers running.

Workers are forked, so a replacement starts in milliseconds, and inherits the last good rule set even while the
files are broken. It also inherits the socket of the one that it replaces, where new connections have waited meanwhile.
"""

import contextlib
import logging
import multiprocessing
import os
import resource
import signal
import socket
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from velocheck import console
from velocheck.http.app import build_app
from velocheck.metrics import MetricFiles, MetricsFolder, forget_gauges, names
from velocheck.server.listeners import address, check_free, listen, tls_context
from velocheck.server.reload import POLL_S, Watcher
from velocheck.server.settings import Settings, StartupError
from velocheck.server.watchdog import Heartbeat, Watchdog
from velocheck.server.worker import Shared, Worker
from velocheck_state.embedded import DataLost, EmbeddedError, EmbeddedRedis

STOP_S = 25
"""The longest wait for workers to drain: inside the 30 s that Kubernetes allows."""
_RESTART_GAP_S = 1
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM. Call it in the main thread. Raises `RuleError` or `StartupError`.

    If stopping loses anything that was answered, it logs why and raises `SystemExit` with status 1.
    """
    try:
        stopped_cleanly = _serve(settings)
    except DataLost as error:
        log.error("%s", error)
        stopped_cleanly = False
    if not stopped_cleanly:
        sys.exit(1)
    log.info("Stopped")


def _serve(settings: Settings) -> bool:
    if not settings.stop_on_hangup:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    watcher = Watcher(settings.rules)
    tls = tls_context(settings.tls) if settings.tls else None
    _allow_many_connections()
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(each) for each in listen(settings.host, settings.port, settings.workers)]
        if settings.grpc_port:
            check_free(settings.host, settings.grpc_port, "--grpc-port")
        try:
            embedded = None if settings.redis else stack.enter_context(EmbeddedRedis(settings.data))
        except EmbeddedError as error:
            raise StartupError(str(error)) from None
        url = embedded.url if embedded else str(settings.redis)
        metrics_folder = MetricsFolder()
        stack.callback(metrics_folder.leave)
        shared = Shared(settings, url, build_app(console.router), watcher, metrics_folder, tls)
        return _Supervisor(shared, listeners, embedded).run()


def _allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@dataclass
class _Child:
    process: BaseProcess
    pipe: Connection
    started_at: float
    watchdog: Watchdog
    ready: bool = False
    frozen: bool = False


class _Supervisor:
    def __init__(self, shared: Shared, listeners: list[socket.socket], embedded: EmbeddedRedis | None) -> None:
        self._shared = shared
        self._listeners = listeners
        self._embedded = embedded
        self._children: dict[int, _Child] = {}
        self._start_at = dict.fromkeys(range(len(listeners)), 0.0)
        self._serving = False
        self._stopping = False
        self._stopped_cleanly = True
        self._metrics = MetricFiles("supervisor")
        self._metrics.start_counters()

    def run(self) -> bool:
        """Keep the workers running until a signal comes. Returns whether all of them then stopped cleanly."""
        handlers = {number: signal.signal(number, self._on_signal) for number in _SIGNALS}
        try:
            while not self._stopping:
                self._shared.watcher.poll()
                self._post_metrics()
                for slot in [slot for slot, due in self._start_at.items() if due <= time.monotonic()]:
                    self._start(slot)
                heard = wait([child.pipe for child in self._children.values()], POLL_S)
                for slot in [slot for slot, child in self._children.items() if child.pipe in heard]:
                    self._hear(slot)
                self._kill_the_frozen()
        finally:
            self._stop()
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return self._stopped_cleanly

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGHUP and not self._shared.settings.stop_on_hangup:
            self._shared.watcher.hurry()
            for child in self._children.values():
                if child.process.pid and child.process.exitcode is None:
                    os.kill(child.process.pid, number)
            return
        if self._stopping and number == signal.SIGINT:
            for child in self._children.values():
                child.process.kill()
        self._stopping = True

    def _start(self, slot: int) -> None:
        ours, theirs = multiprocessing.Pipe()
        heartbeat = Heartbeat()
        process = multiprocessing.get_context("fork").Process(target=self._work, args=(slot, ours, theirs, heartbeat))
        # The child inherits this mask, so that signals wait until it has handlers of its own.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            process.start()
            assert process.pid is not None
            now = time.monotonic()
            self._children[slot] = _Child(process, ours, now, Watchdog(process.pid, heartbeat, now))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()
        del self._start_at[slot]

    def _work(self, slot: int, ours: Connection, theirs: Connection, heartbeat: Heartbeat) -> None:
        """Runs in the child. It keeps no copy of the supervisor's pipe ends, so they close if the supervisor dies."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for pipe in (ours, *(child.pipe for child in self._children.values())):
            pipe.close()
        self._children.clear()
        for listener in set(self._listeners) - {self._listeners[slot]}:
            listener.close()
        Worker(self._shared, _name(slot), self._listeners[slot], theirs, heartbeat, first=not self._serving).run()

    def _hear(self, slot: int) -> None:
        child = self._children[slot]
        try:
            failure = child.pipe.recv()
        except (EOFError, OSError):
            self._replace(slot)
            return
        if failure is None:
            child.ready = True
            if not self._serving and all(each.ready for each in self._children.values()):
                self._serving = True
                self._announce()
        elif self._serving:
            log.error("A new worker could not start: %s", failure)
        else:
            raise StartupError(failure)

    def _kill_the_frozen(self) -> None:
        """A killed worker's connections close, and so does its pipe, which has it replaced like any that died."""
        for child in self._children.values():
            if not child.frozen and child.watchdog.finds_frozen(time.monotonic()):
                details = {"worker": child.process.pid, "silent_s": round(child.watchdog.silent_s)}
                log.error("A worker is frozen; killing it", extra=details)
                child.frozen = True
                child.process.kill()

    def _replace(self, slot: int) -> None:
        child = self._children.pop(slot)
        child.pipe.close()
        _reap(child.process, 1)
        if self._stopping:
            self._check_stop(child.process)
            return
        if not self._serving:
            raise StartupError(f"a worker ended with status {child.process.exitcode} while starting")
        log.error(
            "A worker died; starting another", extra={"worker": child.process.pid, "status": child.process.exitcode}
        )
        forget_gauges(_name(slot))
        self._metrics.add(names.WORKER_RESTARTS, 1)
        self._start_at[slot] = child.started_at + _RESTART_GAP_S

    def _announce(self) -> None:
        settings = self._shared.settings
        url = f"{'https' if settings.tls else 'http'}://{address(settings.host, settings.port)}"
        grpc = f" and gRPC on {address(settings.host, settings.grpc_port)}" if settings.grpc_port else ""
        details = {"ruleset": self._shared.watcher.ruleset.id, "workers": settings.workers}
        log.info("Serving HTTP on %s%s", url, grpc, extra=details)

    def _post_metrics(self) -> None:
        watcher, embedded = self._shared.watcher, self._embedded
        for result, count in watcher.reloads.items():
            self._metrics.set(names.RELOADS, count, result)
        self._metrics.set(names.RELOAD_FAILING, watcher.error is not None)
        self._metrics.set(names.STORAGE_LOSSES, embedded.losses if embedded else 0)
        self._metrics.set(names.DISK_FAILING, embedded is not None and embedded.write_failure is not None)

    def _stop(self) -> None:
        self._stopping = True
        for listener in self._listeners:
            listener.close()
        for child in self._children.values():
            child.pipe.close()
        deadline = time.monotonic() + STOP_S
        for child in self._children.values():
            _reap(child.process, deadline - time.monotonic())
            self._check_stop(child.process)

    def _check_stop(self, process: BaseProcess) -> None:
        if process.exitcode != 0:
            details = {"worker": process.pid, "status": process.exitcode}
            log.error("A worker did not stop cleanly, so any events that it had queued are lost", extra=details)
            self._stopped_cleanly = False


def _name(slot: int) -> str:
    """A worker has the name of the one that it replaces."""
    return f"worker-{slot}"


def _reap(process: BaseProcess, patience_s: float) -> None:
    process.join(max(patience_s, 0))
    if process.exitcode is None:
        log.error("A worker did not stop in time, and was killed", extra={"worker": process.pid})
        process.kill()
        process.join()
