"""Finishes the records that were left pending by a worker that died, or that lost Redis, after counting."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from velocheck.errors import Problem
from velocheck.observer import Observer
from velocheck.outages import FAULTS
from velocheck_state import Record, State

OVERDUE_S = 5
"""A live worker finishes a record within milliseconds, or within seconds if its connection has to be given up."""
_STEP = 64
_MOST_STEPS = 100

log = logging.getLogger(__name__)


class Recovery:
    """`finish` sends a pending record through the pipeline."""

    def __init__(self, state: State, finish: Callable[[Record], Awaitable[object]], observer: Observer) -> None:
        self._state = state
        self._finish = finish
        self._observer = observer
        self._last_complaint = ""

    async def sweep(self, overdue_s: int = OVERDUE_S) -> None:
        recovered = 0
        for _ in range(_MOST_STEPS):
            records = await self._state.pending.overdue(overdue_s, _STEP)
            done = sum(await asyncio.gather(*map(self._recover, records)))
            recovered += done
            if not done:
                break
        if recovered:
            self._observer.recovered(recovered)
            log.warning("Finished %d events that had been left pending", recovered, extra={"recovered": recovered})

    async def _recover(self, record: Record) -> bool:
        """A record that cannot be finished now is overdue again later."""
        try:
            await self._finish(record)
        except FAULTS:
            return False
        except Problem as problem:
            if problem.detail != self._last_complaint:
                self._last_complaint = problem.detail
                log.error("An event that was left pending cannot be finished: %s", problem.detail)
            return False
        except Exception:
            log.exception("An event that was left pending cannot be finished")
            return False
        return True
