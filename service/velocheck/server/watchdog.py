"""Telling a frozen worker from a busy one."""

import asyncio
import mmap
from contextlib import suppress

import psutil

IDLE_LIMIT_S = 8
"""How long a worker's event loop may stand still while the worker computes nothing: it is stopped or deadlocked."""
BUSY_LIMIT_S = 60
"""How long it may stand still while the worker computes, as it does in one long call that loads a model or a table."""

_BEAT_S = 0.5
_LONGEST_STEP_S = 1.0
_WORK_CPU_S = 0.25  # Idle threads, such as gRPC's, use far less than this within the idle limit.


class Heartbeat:
    """A byte of shared memory that the worker's event loop keeps changing. Make it before the fork.

    Unlike a pipe, it cannot fill up and block the worker when the supervisor is the one that stands still.
    """

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1)

    def keep_beating(self) -> None:
        self._memory[0] = (self._memory[0] + 1) % 256
        asyncio.get_running_loop().call_later(_BEAT_S, self.keep_beating)

    def read(self) -> int:
        return self._memory[0]


class Watchdog:
    """Follows one worker, from the supervisor. Ask it several times a second."""

    def __init__(self, pid: int, heartbeat: Heartbeat, now: float) -> None:
        self._process = psutil.Process(pid)
        self._heartbeat = heartbeat
        self._beat = heartbeat.read()
        self._asked_at = now
        self._cpu_s = 0.0
        self._idle_s = 0.0
        self.silent_s = 0.0

    def finds_frozen(self, now: float) -> bool:
        # A long gap means that the supervisor stood still too, perhaps with the whole machine. It is not held
        # against the worker, which has had no chance to beat.
        step_s = min(now - self._asked_at, _LONGEST_STEP_S)
        self._asked_at = now
        if (beat := self._heartbeat.read()) != self._beat:
            self._beat, self.silent_s, self._idle_s = beat, 0.0, 0.0
            return False
        self.silent_s += step_s
        self._idle_s = 0.0 if self.silent_s > 2 * _BEAT_S and self._has_worked() else self._idle_s + step_s
        return self._idle_s >= IDLE_LIMIT_S or self.silent_s >= BUSY_LIMIT_S

    def _has_worked(self) -> bool:
        """Whether it has used a fair amount of CPU since this was last true."""
        with suppress(psutil.Error):
            times = self._process.cpu_times()
            if times.user + times.system >= self._cpu_s + _WORK_CPU_S:
                self._cpu_s = times.user + times.system
                return True
        return False
