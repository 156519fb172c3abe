"""The most that one event can cost Redis, for each kind of window."""

import random
from statistics import median
from typing import Any

import uvloop

from velocheck.engine import open_engine
from velocheck.times import Millis
from velocheck_loadtest.bench.figures import Outcome, Table, Target
from velocheck_loadtest.bench.lab import Lab, exact, score_all
from velocheck_loadtest.bench.scenarios.long_key import script_microseconds
from velocheck_loadtest.processes import RunError
from velocheck_rules import RuleSet, load

_START_MS, _MINUTE_MS = 1_577_836_800_000, 60_000
_AGGREGATES = {"distinct": "card_id", "sum": "amount", "stddev": "amount", "max": "amount", "first": "card_id"}
_WINDOWS: dict[str, dict[str, Any]] = {
    "sliding": {"window": "30m"},
    "sliding, with a delay": {"window": "30m", "delay": "10m"},
    "tumbling": {"window": {"tumbling": "1d"}},
    "last 10,000": {"window": {"last": 10_000, "within": "1d"}},
    "session": {"window": {"session": "30m", "within": "1d"}},
    "since": {"window": {"since": "amount == 0", "within": "1d"}},
    "every 1,000": {"window": {"every": 1000, "within": "1d"}},
}


def late(lab: Lab) -> Outcome:
    """Redis time for a late event on a key of 100,000, all of them within `late`."""
    size, rng, store = lab.sized(100_000, 2_000), random.Random(1), lab.store()
    history = [(_START_MS + n * 59 * _MINUTE_MS // size, f"c{rng.randrange(size // 2)}") for n in range(size)]
    table: Table = {}

    def payment(at_ms: int, card: str) -> dict[str, Any]:
        return {
            "id": rng.randbytes(8).hex(),
            "timestamp": Millis(at_ms),
            "card_id": card,
            "merchant_id": "m",
            "amount": 5,
        }

    async def measure() -> None:
        async with open_engine(_ruleset(lab, *_WINDOWS), store.url, replay=True, remember=False) as engine:
            await score_all(engine, (payment(*event) for event in history))
        for name in reversed(_WINDOWS):  # A block is counted again if other rules have written, so it goes first.
            async with open_engine(_ruleset(lab, name), store.url) as engine:
                await engine.score(payment(*history[-1]))
                for minutes in (1, 10, 30, 50, 58):
                    samples = table.setdefault(name, {}).setdefault(f"{minutes} min late, µs", [])
                    for serial in range(lab.rounds):
                        at_ms, card = history[-1][0] - minutes * _MINUTE_MS + serial, rng.choice(history)[1]
                        await engine.drain()
                        before = script_microseconds(store)
                        counted = exact(await engine.score(payment(at_ms, card))).features["distinct0"]
                        samples.append(script_microseconds(store) - before)
                        history.insert(0, (at_ms, card))
                        if name == "session" and counted != len({c for t, c in history if t <= at_ms + 2000}):
                            raise RunError(f"void: a session counted {counted} cards")

    uvloop.run(measure())
    slowest = max((samples for row in table.values() for samples in row.values()), key=median)
    return Outcome(
        f"{size:,} payments in 59 minutes on one merchant. Each event reads {', '.join(_AGGREGATES)} over one window. "
        f"{lab.rounds} events for each cell.",
        table,
        [Target(f"Redis time, a late event on a key of {size:,}, the worst cell", [t / 1e3 for t in slowest], "ms", 5)],
    )


def _ruleset(lab: Lab, *windows: str) -> RuleSet:
    features = {
        f"{agg}{at}": {"agg": agg, "of": of, "by": "merchant_id", **_WINDOWS[window]}
        for at, window in enumerate(windows)
        for agg, of in _AGGREGATES.items()
    }
    rules = [{"id": "r", "when": "sum0 < 0", "score": 1}]
    return load(lab.rule_file({"version": 1, "settings": {"deadline": "5s"}, "features": features, "rules": rules}))
