"""The transactions that load tests and benchmarks send."""

import math
import secrets
from collections.abc import Callable, Iterator
from itertools import count, cycle, islice, takewhile
from typing import Any

import msgspec

from velocheck.simulator import Item, Simulator
from velocheck.times import now_ms
from velocheck_loadtest.payloads import Payloads

Body = dict[str, Any]
_WARM_PAYMENTS_A_CARD = 10


def payments(simulator: Simulator, start_ms: int) -> Iterator[Item]:
    return (item for item in simulator.stream(start_ms) if item.kind == "transaction")


def untimed(simulator: Simulator) -> Iterator[dict[str, Any]]:
    """Endless bodies with no timestamp, so that each is scored at its time of arrival."""
    for item in payments(simulator, now_ms()):
        yield {name: value for name, value in item.body.items() if name != "timestamp"}


class Traffic(msgspec.Struct):
    """What one load test sends: the `payloads`, or else simulated shoppers.

    With a warm store, the run has the keys of the `warm` payments that filled it. Otherwise its keys are new.
    """

    payloads: Payloads | None = None
    warm: int = 0
    seed: int = msgspec.field(default_factory=lambda: secrets.randbits(24))

    def history(self, length_ms: int) -> Iterator[Body]:
        """The `warm` payments, spread over so long a time up to now."""
        start_ms, gap_ms = now_ms() - length_ms, length_ms / self.warm
        if self.payloads:
            return (
                body for _, body in islice(self._own(self.payloads, lambda n: start_ms + int(n * gap_ms)), self.warm)
            )
        stream = payments(self._simulator(1000 / gap_ms), start_ms)
        return (item.body for item in takewhile(lambda item: item.at_ms < start_ms + length_ms, stream))

    def run(self, rate: float) -> Iterator[tuple[str, Body]]:
        """Endless bodies, each with its id, which no earlier run has had."""
        if self.payloads:
            return self._own(self.payloads, lambda _: now_ms(), step=-1)
        return ((body["id"], body) for body in untimed(self._simulator(rate)))

    def _simulator(self, rate: float) -> Simulator:
        if not self.warm:
            return Simulator(seed=secrets.randbits(32), rate=rate, prefix=_prefix())
        return Simulator(seed=self.seed, cards=max(self.warm // _WARM_PAYMENTS_A_CARD, 1), rate=rate, prefix=_prefix())

    def _own(self, payloads: Payloads, time_of: Callable[[int], int], step: int = 1) -> Iterator[tuple[str, Body]]:
        """A population is renamed, so real cards and addresses are not counted, unless they are busy.

        A run takes the warm populations with a `step` of -1, since the last to be sent have the fullest windows.
        """
        populations: Iterator[int] = count(1 + secrets.randbits(24) * 1000)
        if self.warm:
            populations = cycle(
                range(self.seed + 1, self.seed + 1 + math.ceil(self.warm / len(payloads.bodies)))[::step]
            )
        prefix = _prefix()
        for serial, (at, population) in enumerate(payloads.places(populations)):
            yield f"{prefix}{serial}", payloads.body(at, population, f"{prefix}{serial}", time_of(serial))


def _prefix() -> str:
    return f"load-{secrets.token_hex(6)}-"
