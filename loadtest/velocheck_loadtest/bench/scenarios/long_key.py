"""Redis time on one merchant's key, from a hundred events in its window to a million."""

import itertools
from collections.abc import Awaitable, Iterator
from statistics import median
from typing import Any

import uvloop

from velocheck.engine import open_engine
from velocheck.times import Millis
from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.figures import Outcome, Table, Target, ratios
from velocheck_loadtest.bench.lab import Lab, Store, batches, exact, score_all
from velocheck_loadtest.bench.peers import textbook
from velocheck_loadtest.bench.sides import VELOCHECK, info
from velocheck_loadtest.bench.workloads import MONTH_MS, WINDOWS
from velocheck_loadtest.processes import RunError
from velocheck_rules import DAY_MS, RuleSet, load, parse_duration

_HISTORIES = 2
"""Each event is in a history of amounts, and in a count of the payments not labelled as fraud."""

_START_MS = 1_577_836_800_000  # Starting in 2020 leaves room for years of events, none of which is in the future.
_END_MS = _START_MS + MONTH_MS
_HOUR_MS = 3_600_000
_OURS, _THEIRS = "velocheck, Redis µs an event", "textbook design, Redis µs an event"
UNLABELLED = "merchant_unlabelled_30d"
_serial = itertools.count()


def longest(lab: Lab) -> int:
    return lab.sized(1_000_000, 10_000)


def long_key(lab: Lab, size: int) -> Store:
    """A Redis of its own, with one merchant whose `size` payments are spread evenly over 30 days."""

    async def build(store: Store) -> None:
        async with open_engine(ruleset(lab), store.url) as engine:
            filling = engine.backfill()
            for batch in batches(_history(size)):
                for written in await filling.give([(body, {}) for body in batch]):
                    if written != _HISTORIES:
                        raise RunError(f"void: expected {_HISTORIES} histories to be written, got {written!r}")

    return lab.store(lab.state(f"key-of-{size}-events", lambda store: uvloop.run(build(store))))


def key_size(lab: Lab) -> Outcome:
    """Redis time for each event, with 1,000,000 events on the key against 1,000."""
    sizes = [size for size in (100, 1_000, 10_000, 100_000, 1_000_000) if size <= longest(lab)]
    stores = {size: long_key(lab, size) for size in sizes}
    table: Table = {f"{size:,} events": {_OURS: [], _THEIRS: _textbook_cost(lab, size)} for size in sizes}
    events = lab.sized(400, 50)

    async def measure(size: int, first: int) -> float:
        """Events keep the key's pace, so as many leave the window as enter it."""
        async with open_engine(ruleset(lab), stores[size].url) as engine:
            before = script_microseconds(stores[size])
            for serial in range(first, first + events):
                answer = exact(await engine.score(_payment(_START_MS + serial * MONTH_MS // size)))
                _expect(answer.features["merchant_count_30d"], size)
            return (script_microseconds(stores[size]) - before) / events

    for serial in range(lab.rounds):
        for size in sizes:
            table[f"{size:,} events"][_OURS].append(uvloop.run(measure(size, size + serial * events)))
    times = ratios(table, _OURS, f"{sizes[-1]:,} events", "1,000 events")
    return Outcome(
        f"{lab.rounds} rounds of {events} events, sent one at a time; count and sum over five windows.",
        table,
        [Target(f"Redis time, {sizes[-1]:,} events on a key against 1,000", times, "x", 2)],
        {
            name: [(size, median(table[f"{size:,} events"][measure])) for size in sizes]
            for name, measure in ((VELOCHECK, _OURS), ("textbook design", _THEIRS))
        },
    )


def worst_cases(lab: Lab) -> Outcome:
    """Redis time on the longest key for a late event, a label, and a burst that expires at once."""
    size, burst, rounds = longest(lab), lab.sized(10_000, 500), lab.sized(3, 1)
    late: list[float] = []
    labels: list[float] = []
    expiries: dict[str, list[float]] = {}

    async def measure(store: Store) -> None:
        async def timed(call: Awaitable[Any], samples: list[float]) -> Any:
            """`call` must not have started yet."""
            before = script_microseconds(store)
            result = await call
            samples.append(script_microseconds(store) - before)
            return result

        async with open_engine(ruleset(lab), store.url) as engine:

            async def score(at_ms: int) -> Any:
                return exact(await engine.score(_payment(at_ms))).features

            await score(_END_MS)
            for serial in range(20):
                await timed(score(_END_MS - _HOUR_MS + 1 + serial), late)
                await score(_END_MS)
                old = _payment(_START_MS + (serial + 1) * DAY_MS)
                exact(await engine.score(old))
                await timed(engine.feedback({"id": old["id"], "fraud": True}), labels)
            features = await score(_END_MS)
            _expect(features["merchant_count_30d"] - features[UNLABELLED], 20)

            await score_all(engine, (_payment(_END_MS + serial * 1000 // burst) for serial in range(burst)))
            for length in WINDOWS:
                at_ms = _END_MS + 1000 + parse_duration(length)
                features = await timed(score(at_ms), expiries.setdefault(f"leaves the {length} window", []))
                _expect(features[f"merchant_count_{length}"], WINDOWS.index(length) + 1)
            await timed(score(at_ms + 2 * _HOUR_MS), expiries.setdefault("is no longer kept", []))

    for _ in range(rounds):
        uvloop.run(measure(long_key(lab, size)))
    worst = max(expiries, key=lambda moment: median(expiries[moment]))
    cases = {"an event an hour late": late, "a label": labels, "a burst expiring at once": expiries.pop(worst)}
    return Outcome(
        f"{rounds} copies of the key. On each: 20 late events, 20 labels on payments 10 to 29 days old, then a burst "
        f"of {burst:,} in a second, and one event just after each moment below. The slowest moment is the one held "
        f"against the target: when the burst {worst}.",
        {f"the burst {moment}": {"Redis time, µs": samples} for moment, samples in expiries.items()},
        [Target(f"Redis time, {case}, {size:,} events on the key", cost, "µs", 1000) for case, cost in cases.items()],
    )


def ruleset(lab: Lab) -> RuleSet:
    rules = workloads.counts_and_sums(["merchant"], WINDOWS)
    rules["features"][UNLABELLED] = {"agg": "count", "by": "merchant_id", "window": "30d", "where": "not fraud"}
    return load(lab.rule_file(rules))


def _payment(at_ms: int) -> dict[str, Any]:
    serial = next(_serial)
    amount = f"{serial * 7919 % 20_000 / 100:.2f}"
    return {"id": f"t{serial}", "timestamp": Millis(at_ms), "card_id": "c", "merchant_id": "m", "amount": amount}


def _history(size: int) -> Iterator[dict[str, Any]]:
    return (_payment(_START_MS + serial * MONTH_MS // size) for serial in range(size))


def _expect(count: object, expected: int) -> None:
    if count != expected:
        raise RunError(f"void: a window counted {count} events where there are {expected}")


def _microseconds(store: Store, commands: tuple[str, ...]) -> float:
    stats = info(store.redis, "commandstats")
    return float(sum(stats.get(f"cmdstat_{command}", {}).get("usec", 0) for command in commands))


def script_microseconds(store: Store) -> float:
    return _microseconds(store, ("eval", "evalsha", "fcall"))


def _textbook_cost(lab: Lab, size: int) -> list[float]:
    store, commands = lab.store(), ("zadd", "zremrangebyscore", "pexpire", "zrange")
    entries = (
        (at_ms := _START_MS + n * MONTH_MS // size, textbook.member(at_ms, 1999, f"t{n}")) for n in itertools.count()
    )
    for batch in batches(itertools.islice(entries, size)):
        store.redis.zadd("merchant:m", {entry: at_ms for at_ms, entry in batch})
    samples = []
    for at_ms, entry in itertools.islice(entries, lab.rounds):
        before, pipeline = _microseconds(store, commands), store.redis.pipeline(transaction=False)
        textbook.add_and_read(pipeline, "merchant:m", at_ms, entry)
        _expect(len(pipeline.execute()[-1]), size)
        samples.append(_microseconds(store, commands) - before)
    return samples
