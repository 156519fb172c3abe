"""A uniform sample of the last day's decisions."""

import asyncio
import random
from typing import Any

from velocheck_state import scripts
from velocheck_state.constants import ID_CHARS
from velocheck_state.keys import Keys
from velocheck_state.link import Link

SAMPLE_SIZE = 1000
_HOUR_MS = 3_600_000


class Sample:
    """Each decision draws a random number, and each hour keeps the lowest draws. The lowest of a day are uniform."""

    def __init__(self, link: Link, keys: Keys) -> None:
        self._link, self._keys = link, keys
        self._hour, self._to_beat = 0, 1.0

    def offer(self, key: bytes, arrived_ms: int) -> None:
        draw, hour = random.random(), arrived_ms // _HOUR_MS
        if hour != self._hour:
            self._hour, self._to_beat = hour, 1.0
        if draw < self._to_beat:
            arguments = [repr(draw).encode(), key[-ID_CHARS:], b"%d" % SAMPLE_SIZE, b"%d" % (25 * _HOUR_MS)]
            call = self._link.run(scripts.SAMPLE, [self._keys.sample(hour)], arguments)
            call.add_done_callback(lambda done: self._learn(hour, done))

    def _learn(self, hour: int, call: asyncio.Future[Any]) -> None:
        if not call.cancelled() and not call.exception() and hour == self._hour:
            self._to_beat = float(call.result())

    async def draw(self, now_ms: int) -> list[bytes]:
        """Record keys of the last 25 clock hours in random order. Any prefix of them is a uniform sample."""
        now = now_ms // _HOUR_MS
        draws: list[tuple[float, bytes]] = []
        fair_below = 1.0
        for hour in range(now - 24, now + 1):
            limit = ("BYSCORE", "WITHSCORES")
            flat = await self._link.call("ZRANGE", self._keys.sample(hour), 0, repr(fair_below), *limit)
            draws += zip(map(float, flat[1::2]), flat[::2], strict=True)
            if len(flat) == 2 * SAMPLE_SIZE:
                fair_below = float(flat[-1])
        names = dict.fromkeys(name for draw, name in sorted(draws) if draw <= fair_below)
        return [self._keys.records + name for name in names]
