"""The parent process. It owns the ports, the embedded Redis and the last good rule set, and keeps its children running.

The children are the workers, and the archive's follower once a rule set keeps an archive.

Workers are forked, so a replacement starts in milliseconds, and inherits the last good rule set even while the
files are broken. It also inherits the socket of the one that it replaces, where new connections have waited meanwhile.
"""

import contextlib
import gc
import importlib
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
from velocheck.archive.location import refuse_keep_archive
from velocheck.http.app import build_app
from velocheck.metrics import MetricFiles, MetricsFolder, forget_gauges, names
from velocheck.secret import SecretError, providing_secrets, warn_of_no_secret
from velocheck.server import archiving
from velocheck.server.folder import workers_folder
from velocheck.server.listeners import address, check_free, listen, tls_context
from velocheck.server.reload import POLL_S, Watcher
from velocheck.server.settings import Settings, StartupError
from velocheck.server.watchdog import Heartbeat, Watchdog
from velocheck.server.worker import Shared, Worker
from velocheck.webhook import warn_if_unheard
from velocheck_state.embedded import DataLost, EmbeddedError, EmbeddedRedis, Fsync

STOP_S = 25
"""The longest wait for workers to drain, after any delay: inside the 30 s that Kubernetes allows."""
_RESTART_GAP_S = 1
_LOAD_PATIENCE_S = 0.5
"""How long the workers wait for the embedded store to load, before they start without it."""
_FOLLOWER = -1
"""The follower's slot. The workers have those from 0."""
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM. Call it in the main thread.

    It raises `RuleError`, `ArchiveError` or `StartupError` if it cannot start.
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
    watcher = Watcher(settings.rules, check=refuse_keep_archive if settings.archive_is_undecided else None)
    tls = tls_context(settings.tls) if settings.tls else None
    _allow_many_connections()
    warn_if_unheard(watcher.ruleset)
    with contextlib.ExitStack() as stack:
        check_free(settings.host, settings.port, "--port")
        if settings.grpc_port:
            check_free(settings.host, settings.grpc_port, "--grpc-port")
        try:
            store = EmbeddedRedis(settings.data, Fsync(settings.fsync), _LOAD_PATIENCE_S)
            embedded = None if settings.redis else stack.enter_context(store)
            stack.enter_context(providing_secrets(settings.data if embedded else None))
        except (EmbeddedError, SecretError) as error:
            raise StartupError(str(error)) from None
        if settings.wants_secret:
            warn_of_no_secret()
        url = embedded.url if embedded else str(settings.redis)
        folder = workers_folder(settings.data, settings.namespace) if settings.data else None
        metrics_folder = MetricsFolder()
        stack.callback(metrics_folder.leave)
        shared = Shared(settings, url, build_app(console.router), watcher, metrics_folder, tls, folder)
        return _Supervisor(shared, embedded).run()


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
    def __init__(self, shared: Shared, embedded: EmbeddedRedis | None) -> None:
        self._shared = shared
        self._listeners: list[socket.socket] = []
        self._embedded = embedded
        self._children: dict[int, _Child] = {}
        self._start_at = dict.fromkeys(range(shared.settings.workers), 0.0)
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
                if self._embedded and self._embedded.start_failure:
                    raise StartupError(self._embedded.start_failure)
                self._poll_rules()
                self._poll_keys()
                self._post_metrics()
                self._start_those_due()
                heard = wait([child.pipe for child in self._children.values()], POLL_S)
                for slot in [slot for slot, child in self._children.items() if child.pipe in heard]:
                    self._hear(slot)
                self._kill_the_frozen()
        finally:
            self._stop()
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return self._stopped_cleanly

    def _store_is_loading(self) -> bool:
        return self._embedded is not None and self._embedded.is_loading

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

    def _poll_rules(self) -> None:
        watcher = self._shared.watcher
        before = watcher.ruleset
        watcher.poll()
        if not before.notifying:
            warn_if_unheard(watcher.ruleset)

    def _poll_keys(self) -> None:
        """Each child follows the file too. This copy is the one that a new child starts with."""
        access = self._shared.settings.access
        if access.poll():
            if access.error:
                log.error("The file of keys is broken; the last good keys stay: %s", access.error)
            else:
                log.info("Reloaded the keys", extra={"keys": len(access.named.keys)})

    def _start_those_due(self) -> None:
        """At first the workers wait for the follower, which makes the archive's tables.

        The port opens only then, so that a caller is refused meanwhile, and not kept waiting.
        """
        settings = self._shared.settings
        is_kept = settings.archive and self._shared.watcher.ruleset.settings.keep_archive_ms
        if is_kept and _FOLLOWER not in self._children and _FOLLOWER not in self._start_at:
            importlib.import_module("velocheck.archive.reader")  # Once, for all children.
            self._start(_FOLLOWER)
        if self._serving or _FOLLOWER not in self._children or self._children[_FOLLOWER].ready:
            self._listeners = self._listeners or listen(settings.host, settings.port, settings.workers)
            for slot in [slot for slot, due in self._start_at.items() if due <= time.monotonic()]:
                self._start(slot)

    def _start(self, slot: int) -> None:
        if not self._serving:
            # A child's collector would copy each page that it walks. What the start has made is there to stay.
            gc.freeze()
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
        self._start_at.pop(slot, None)

    def _work(self, slot: int, ours: Connection, theirs: Connection, heartbeat: Heartbeat) -> None:
        """Runs in the child. It keeps no copy of the supervisor's pipe ends, so they close if the supervisor dies."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for pipe in (ours, *(child.pipe for child in self._children.values())):
            pipe.close()
        self._children.clear()
        for other, listener in enumerate(self._listeners):
            if other != slot:
                listener.close()
        if slot == _FOLLOWER:
            archiving.run_follower(self._shared, theirs, heartbeat)
        Worker(
            self._shared,
            _name(slot),
            self._listeners[slot],
            theirs,
            heartbeat,
            first=not self._serving,
            store_is_loading=self._store_is_loading,
            store_has_lost=bool(self._embedded and self._embedded.losses),
        ).run()

    def _hear(self, slot: int) -> None:
        child = self._children[slot]
        try:
            failure = child.pipe.recv()
        except (EOFError, OSError):
            self._replace(slot)
            return
        if failure is None:
            child.ready = True
            if not (self._serving or self._start_at) and all(each.ready for each in self._children.values()):
                self._serving = True
                self._announce()
        elif self._serving:
            log.error("A new %s could not start: %s", _kind(slot), failure)
        else:
            raise StartupError(failure)

    def _kill_the_frozen(self) -> None:
        """A killed worker's connections close, and so does its pipe, which has it replaced like any that died."""
        for slot, child in self._children.items():
            if not child.frozen and child.watchdog.finds_frozen(time.monotonic()):
                details = {"worker": child.process.pid, "silent_s": round(child.watchdog.silent_s)}
                log.error("A %s is frozen; killing it", _kind(slot), extra=details)
                child.frozen = True
                child.process.kill()

    def _replace(self, slot: int) -> None:
        child = self._children.pop(slot)
        child.pipe.close()
        _reap(child.process, 1)
        if self._stopping:
            self._check_stop(slot, child.process)
            return
        if not (self._serving or self._store_is_loading()):
            raise StartupError(f"a {_kind(slot)} ended with status {child.process.exitcode} while starting")
        log.error(
            "A %s died; starting another",
            _kind(slot),
            extra={"worker": child.process.pid, "status": child.process.exitcode},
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
        watcher = self._shared.watcher
        embedded = self._embedded
        for result, count in watcher.reloads.items():
            self._metrics.set(names.RELOADS, count, result)
        self._metrics.set(names.RELOAD_FAILING, watcher.error is not None)
        self._metrics.set(names.KEYS_FAILING, self._shared.settings.access.error is not None)
        self._metrics.set(names.STORAGE_LOSSES, embedded.losses if embedded else 0)
        self._metrics.set(names.DISK_FAILING, embedded is not None and embedded.write_failure is not None)

    def _stop(self) -> None:
        self._stopping = True
        for listener in self._listeners:
            listener.close()
        workers = {slot: child for slot, child in self._children.items() if slot != _FOLLOWER}
        for child in workers.values():
            child.pipe.close()
        deadline = time.monotonic() + self._shared.settings.drain_delay_s + STOP_S
        for slot, child in workers.items():
            _reap(child.process, deadline - time.monotonic())
            self._check_stop(slot, child.process)
        if follower := self._children.get(_FOLLOWER):
            follower.pipe.close()
            _reap(follower.process, archiving.STOP_S + 0.5)

    def _check_stop(self, slot: int, process: BaseProcess) -> None:
        """What the follower has not copied stays in Redis."""
        if process.exitcode != 0 and slot != _FOLLOWER:
            details = {"worker": process.pid, "status": process.exitcode}
            log.error("A worker did not stop cleanly", extra=details)
            self._stopped_cleanly = False


def _name(slot: int) -> str:
    """A worker has the name of the one that it replaces."""
    return archiving.NAME if slot == _FOLLOWER else f"worker-{slot}"


def _kind(slot: int) -> str:
    return archiving.NAME if slot == _FOLLOWER else "worker"


def _reap(process: BaseProcess, patience_s: float) -> None:
    process.join(max(patience_s, 0))
    if process.exitcode is None:
        log.error("A worker did not stop in time, and was killed", extra={"worker": process.pid})
        process.kill()
        process.join()
