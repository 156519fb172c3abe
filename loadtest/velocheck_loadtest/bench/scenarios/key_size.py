"""Redis time on one merchant's key, from a hundred payments in its window to a million."""

from functools import partial
from itertools import count, islice
from typing import Any

import uvloop

from velocheck.answers import Answer
from velocheck.engine import open_engine
from velocheck.times import Millis
from velocheck_loadtest.bench import stores, workloads
from velocheck_loadtest.bench.figures import Table, interleave
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.peers import textbook
from velocheck_loadtest.bench.sides import batches, info, script_total
from velocheck_loadtest.bench.workloads import MONTH_MS, WINDOWS
from velocheck_loadtest.processes import RunError
from velocheck_rules import load

_START_MS = 1_577_836_800_000  # Starting in 2020 leaves room for years of payments, none of which is in the future.
_KEY = "merchant:m"


def key_size(lab: Lab) -> Table:
    """Redis time for a payment, by the number of payments that its key has in the window."""
    sizes = lab.sized((100, 10_000, 1_000_000), (100, 10_000))
    keys = {f"{size:,} in the window, µs": _LongKey(lab, size) for size in sizes}
    turns = {name: partial(key.measure, lab.sized(200, 20)) for name, key in keys.items()}
    table = interleave(turns, lab.sized(5, 1))
    return {side: {name: table[name][side] for name in keys} for side in ("velocheck", "the textbook design")}


class _LongKey:
    """One merchant with `size` payments spread evenly over 30 days. New ones keep that pace, so the size stays."""

    def __init__(self, lab: Lab, size: int) -> None:
        self._size = size
        self._ruleset = load(lab.rule_file(workloads.counts_and_sums(["merchant"], WINDOWS)))
        self._ours = stores.embedded(lab)
        self._theirs = stores.embedded(lab).redis
        self._payments = map(self._payment, count())
        self._entries = map(self._entry, count())
        uvloop.run(self._backfill())
        for batch in batches(islice(self._entries, size)):
            self._theirs.zadd(_KEY, dict(batch))

    def measure(self, payments: int) -> dict[str, float]:
        return {"velocheck": uvloop.run(self._score(payments)), "the textbook design": self._scan()}

    async def _backfill(self) -> None:
        async with open_engine(self._ruleset, self._ours.url) as engine:
            filling = engine.backfill()
            for batch in batches(islice(self._payments, self._size)):
                await filling.give([(body, {}) for body in batch])

    async def _score(self, payments: int) -> float:
        async with open_engine(self._ruleset, self._ours.url) as engine:
            before = script_total(self._ours.redis, "usec")
            for body in islice(self._payments, payments):
                answer = await engine.score(body)
                self._expect(answer.features["merchant_count_30d"] if isinstance(answer, Answer) else answer)
            return (script_total(self._ours.redis, "usec") - before) / payments

    def _scan(self) -> float:
        entry, at_ms = next(self._entries)
        self._theirs.config_resetstat()
        pipeline = self._theirs.pipeline(transaction=False)
        textbook.add_and_read(pipeline, _KEY, at_ms, entry)
        self._expect(len(pipeline.execute()[-1]))
        commands = info(self._theirs, "commandstats")
        return float(sum(each["usec"] for name, each in commands.items() if "config" not in name))

    def _expect(self, counted: object) -> None:
        if counted != self._size:
            raise RunError(f"void: a window counted {counted} payments where there are {self._size}")

    def _time(self, serial: int) -> int:
        return _START_MS + serial * MONTH_MS // self._size

    def _payment(self, serial: int) -> dict[str, Any]:
        at = Millis(self._time(serial))
        amount = f"{serial * 7919 % 20_000 / 100:.2f}"
        return {"id": f"t{serial}", "timestamp": at, "card_id": "c", "merchant_id": "m", "amount": amount}

    def _entry(self, serial: int) -> tuple[bytes, int]:
        return textbook.member(self._time(serial), 1999, f"t{serial}"), self._time(serial)
