"""Counts for the console, over all workers.

About once a second, a worker adds its tallies to one bucket of each span: the 10 seconds, the minute and the half
hour in which they fall. A field is `kind:name`, as in `rule:card-burst`.
"""

import asyncio
import contextlib
import secrets
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any, Literal

from velocheck.metrics.fields import FieldKey
from velocheck.metrics.tally import BIN_EDGES_S, FIRST_BIN, Tally
from velocheck_state.decisions.counters import Batch, Counters, Series
from velocheck_state.link import ReplyError, Unavailable

Span = Literal["10m", "1h", "24h"]
SPANS: dict[Span, Series] = {"10m": Series(10, 60), "1h": Series(60, 60), "24h": Series(1800, 48)}

_FINEST_S = SPANS["10m"].step_s
_MOST_UNSENT = 3600 // _FINEST_S
_LAST_SEND_S = 1.0


class Recorder:
    """Counts made while Redis is away wait, for up to an hour, and are then added where they belong, once."""

    def __init__(self) -> None:
        self._writer = secrets.token_hex(8)
        self._unsent: deque[Batch] = deque(maxlen=_MOST_UNSENT)
        self._newest = 0
        self._tried = 0

    def add(self, tally: Tally) -> None:
        if not (counts := _fields(tally)):
            return
        second = tally.second
        last = self._unsent[-1] if self._unsent else None
        # A batch that was tried may have been added already, so nothing more may join it.
        if last and last.number > self._tried and last.second // _FINEST_S == second // _FINEST_S:
            last.counts.update(counts)
        else:
            self._newest += 1
            self._unsent.append(Batch(self._writer, self._newest, second, counts))

    async def run(self, counters: Counters) -> None:
        """Send once a second until cancelled, and once more then."""
        try:
            while True:
                await asyncio.sleep(1)
                await self.send(counters)
        finally:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.send(counters), _LAST_SEND_S)

    async def send(self, counters: Counters) -> None:
        """Send all that is unsent. What Redis does not take waits for the next call."""
        with contextlib.suppress(Unavailable, ReplyError):
            while self._unsent:
                batch = self._unsent[0]
                self._tried = batch.number
                await counters.add(batch, to=list(SPANS.values()))
                if self._unsent[0] is batch:  # A full queue may have pushed it out meanwhile.
                    self._unsent.popleft()


def field_of(key: FieldKey) -> str:
    """It holds the rule set's id, so that a change to the rules starts these counts again."""
    return ":".join(key)


def _fields(tally: Tally) -> Counter[str]:
    kinds: dict[str, Mapping[Any, int]] = {
        "decision": tally.decisions,
        "rule": tally.live_hits,
        "shadow": tally.shadow_hits,
        "fault": {"degraded": tally.degraded, "shed": tally.shed, "dropped": tally.dropped},
        "latency": {FIRST_BIN + at: count for at, count in tally.latencies(BIN_EDGES_S).items()},
    }
    counts = {f"{kind}:{name}": n for kind, named in kinds.items() for name, n in named.items()}
    return +Counter(counts | {field_of(key): n for key, n in tally.fields.items()})
