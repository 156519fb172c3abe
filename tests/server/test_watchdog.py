"""Which workers are taken for frozen. The processes are real, and the supervisor's clock is a virtual one."""

import asyncio
import multiprocessing
import signal
from itertools import count

import psutil
import pytest

from support.service import eventually
from velocheck.server.watchdog import BUSY_LIMIT_S, IDLE_LIMIT_S, Heartbeat, Watchdog


def beat(heartbeat):
    async def forever():
        heartbeat.keep_beating()
        await asyncio.Event().wait()

    asyncio.run(forever())


def compute(_):
    for _ in count():
        pass


def block(_):
    signal.pause()


@pytest.fixture
def worker(request):
    heartbeat = Heartbeat()
    process = multiprocessing.get_context("fork").Process(target=request.param, args=[heartbeat])
    process.start()
    yield psutil.Process(process.pid), heartbeat, Watchdog(process.pid, heartbeat, 0)
    process.kill()
    process.join()


@pytest.mark.parametrize("worker", [block], indirect=True)
def test_a_blocked_worker_is_frozen_at_the_idle_limit(worker):
    *_, watchdog = worker
    assert next(now for now in count(1) if watchdog.finds_frozen(now)) == IDLE_LIMIT_S


@pytest.mark.parametrize("worker", [block], indirect=True)
def test_time_in_which_the_supervisor_stood_still_too_does_not_count(worker):
    *_, watchdog = worker
    assert not watchdog.finds_frozen(3600)
    assert next(now for now in count(3601) if watchdog.finds_frozen(now)) == 3599 + IDLE_LIMIT_S


@pytest.mark.parametrize("worker", [compute], indirect=True)
def test_a_computing_worker_is_spared_until_the_busy_limit(worker):
    process, _, watchdog = worker
    for now in count(1):
        if now % (IDLE_LIMIT_S - 1) == 0:
            enough = sum(process.cpu_times()[:2]) + 0.3
            eventually(lambda enough=enough: sum(process.cpu_times()[:2]) > enough)
        if watchdog.finds_frozen(now):
            break
    assert now == BUSY_LIMIT_S


@pytest.mark.parametrize("worker", [beat], indirect=True)
def test_a_beat_clears_all_earlier_silence(worker):
    process, heartbeat, watchdog = worker
    clock = count(1)
    for _ in range(3):
        seen = heartbeat.read()
        process.resume()
        eventually(lambda seen=seen: heartbeat.read() != seen)
        process.suspend()
        assert not any(watchdog.finds_frozen(next(clock)) for _ in range(IDLE_LIMIT_S - 1))
    assert any(watchdog.finds_frozen(next(clock)) for _ in range(IDLE_LIMIT_S))
