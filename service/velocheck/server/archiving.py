"""Runs the archive's follower for as long as a program that scores does."""

import asyncio
import contextlib
import gc
import os
import signal
from collections.abc import AsyncIterator, Mapping
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

import uvloop

from velocheck.archive.location import ArchiveError
from velocheck.metrics import MetricFiles, names
from velocheck.observer import Observer
from velocheck.server.watchdog import Heartbeat
from velocheck.server.worker import Shared
from velocheck.webhook import Endpoint
from velocheck_rules import RuleSet
from velocheck_state import Keys, State
from velocheck_state.link import Unsuitable, connect

if TYPE_CHECKING:
    from velocheck.follower.follower import Follower

NAME = "follower"
STOP_S = 4
_NICENESS = 5
_YOUNG_OBJECTS = 400_000
"""Batches and the scan's memory are many objects with no cycles, which the collector would walk again and again.

The largest batch makes fewer than this, and frees them itself.
"""


@contextlib.asynccontextmanager
async def following(
    url: str,
    redis_url: str,
    namespace: str,
    ruleset: RuleSet,
    observer: Observer | None = None,
    webhook: Endpoint | None = None,
) -> AsyncIterator["Follower"]:
    """Raises `ArchiveError`. The follower has its own connection, so that no answer waits behind its long replies."""
    from velocheck.follower.follower import Follower

    link = await connect(redis_url, required=False)
    stop = asyncio.Event()
    try:
        follower = Follower(url, State(link, Keys(namespace)), ruleset, observer, webhook=webhook)
        try:
            await follower.prepare()
        except BaseException:
            follower.close()
            raise
        running = asyncio.create_task(follower.run(stop))
        try:
            yield follower
        finally:
            stop.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(running, STOP_S)
    finally:
        await link.close()


def run_follower(shared: Shared, supervisor: Connection, heartbeat: Heartbeat) -> None:
    """The follower's own process. It talks to the `supervisor` as a worker does, and outlives the workers."""
    os.nice(_NICENESS)
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        uvloop.run(_follow(shared, supervisor, heartbeat))
    except (ArchiveError, Unsuitable) as error:
        with contextlib.suppress(OSError):
            supervisor.send(str(error))
    finally:
        shared.metrics_folder.leave()
    os._exit(0)  # A thread may be waiting for a frozen database.


async def _follow(shared: Shared, supervisor: Connection, heartbeat: Heartbeat) -> None:
    settings = shared.settings
    watcher = shared.watcher
    access = settings.access
    metrics = MetricFiles(NAME)
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    loop.add_reader(supervisor.fileno(), stop.set)
    loop.add_signal_handler(signal.SIGHUP, watcher.hurry)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    heartbeat.keep_beating()

    async def use(ruleset: RuleSet) -> None:
        follower.use(ruleset)

    def note_keys() -> None:
        if access.file:
            keys = {key.name: f"{key.role}, added {key.added or 'by hand'}" for key in access.named.keys}
            follower.note_setup("keys", keys, access.named.changed_by)

    class Metrics(Observer):
        def storage_lost(self) -> None:
            metrics.add(names.STORAGE_LOSSES, 1)

        def archive_lost(self, count: int) -> None:
            metrics.add(names.ARCHIVE_LOST, count)

        def posted(self, result: str) -> None:
            metrics.add(names.WEBHOOK_POSTS, 1, result)

        def incidents_open(self, counts: Mapping[str, int]) -> None:
            for kind, count in counts.items():
                metrics.set(names.INCIDENTS_OPEN, count, kind)

    assert settings.archive
    async with following(
        settings.archive, shared.redis_url, settings.namespace, watcher.ruleset, Metrics(), settings.webhook
    ) as follower:
        note_keys()
        tasks = [asyncio.create_task(job) for job in (watcher.follow(use, quietly=True), access.follow(note_keys))]
        with contextlib.suppress(OSError):
            supervisor.send(None)
        await stop.wait()
        loop.remove_reader(supervisor.fileno())
        for task in tasks:
            task.cancel()
