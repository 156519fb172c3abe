"""The room that the shipped rules take on both stores, beside what `velocheck check --rate` estimates."""

from bisect import bisect_left
from itertools import takewhile

import uvloop

from velocheck.engine import Feedback, Score, histories, open_engine
from velocheck.rulesets.sizing import estimate, key_names, total
from velocheck.simulator import Item, Simulator
from velocheck.times import now_ms
from velocheck_loadtest.bench import stores
from velocheck_loadtest.bench.figures import Table, once
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.sides import batches
from velocheck_loadtest.bench.space import PREFIX, delete, scan, used_disk, used_memory
from velocheck_loadtest.bench.stores import Store
from velocheck_loadtest.processes import RunError
from velocheck_rules import RuleSet, load, packaged_rules

_STEPS_A_RUN = 50
_CLOCK_SLACK_MS = 5000


def sizing(lab: Lab) -> Table:
    """The bytes for a payment under the shipped rules, on Redis and on Kvrocks, beside their estimate."""
    count = lab.sized(40_000, 1_000)
    ruleset = load(packaged_rules())
    span_ms = max(history.keep_ms for history in histories(ruleset).values())
    simulator = Simulator(seed=1, cards=count // 10, merchants=count // 400, rate=count * 1000 / span_ms)
    end_ms = now_ms()
    traffic = takewhile(lambda item: item.at_ms < end_ms, simulator.stream(end_ms - span_ms))
    items = [item for item in traffic if not item.event_type]
    bodies = [item.body for item in items if item.kind == "transaction"]
    keys: dict[str, float] = {
        name: len({tuple(map(body.get, name.split(","))) for body in bodies}) for name in key_names(ruleset)
    }
    memory_estimate, disk_estimate = total(list(estimate(ruleset, simulator.rate, keys).values()))

    folder = lab.scratch()
    kvrocks = stores.kvrocks(lab, folder)
    _live_through(kvrocks, ruleset, items)
    disk = used_disk(kvrocks, folder)

    redis = stores.embedded(lab)
    redis.redis.config_set("appendonly", "no")  # Its buffers would count.
    _live_through(redis, ruleset, items)
    full = used_memory(redis)
    redis.redis.flushall()
    memory = full - used_memory(redis)
    return {
        "Redis's memory": once({"measured, B": memory / count, "estimated, B": memory_estimate / count}),
        "Kvrocks's disk": once({"measured, B": disk / count, "estimated, B": disk_estimate / count}),
    }


def _live_through(store: Store, ruleset: RuleSet, items: list[Item]) -> None:
    """Leaves the store as it would be if the traffic had taken its own time."""
    sent_by: list[tuple[int, int]] = []

    async def send() -> None:
        async with open_engine(ruleset, store.url) as engine:
            for at in range(0, len(items), _STEPS_A_RUN):
                some = items[at : at + _STEPS_A_RUN]
                steps = [Score(item.body) if item.kind == "transaction" else Feedback(item.body) for item in some]
                results = await engine.run(steps, patient=True)
                if problems := [result for result in results if isinstance(result, Exception)]:
                    raise RunError(f"void: {problems[0]}")
                sent_by.append((now_ms(), items[at].at_ms))

    uvloop.run(send())
    _expire(store, ruleset, sent_by)


def _expire(store: Store, ruleset: RuleSet, sent_by: list[tuple[int, int]]) -> None:
    """Deletes what would have expired. `sent_by` pairs the clock with event time.

    A key expires one of a few known lengths of time after its last write, so its expiry says when that was.
    """
    keeps = {history.keep_ms for history in histories(ruleset).values()} | {ruleset.settings.keep_decisions_ms}
    ttls = sorted({ttl for keep in keeps for ttl in (keep, keep + keep // 64, keep + max(60_000, keep // 64))})
    started, _ = sent_by[0]
    ended, last_ms = sent_by[-1]
    expired = []
    for keys in batches(scan(store, PREFIX + b"[d{]*")):
        pipeline = store.redis.pipeline(transaction=False)
        for key in keys:
            pipeline.pexpiretime(key)  # type: ignore[arg-type]
        for key, expires in zip(keys, pipeline.execute(), strict=True):
            for ttl in (ttl for ttl in ttls if started - _CLOCK_SLACK_MS <= expires - ttl <= ended + _CLOCK_SLACK_MS):
                _, written_ms = sent_by[min(bisect_left(sent_by, (expires - ttl, 0)), len(sent_by) - 1)]
                expired += [key] * (written_ms + ttl < last_ms)
                break
    delete(store, expired)
    kept_from = next(clock for clock, at_ms in sent_by[::-1] if at_ms < last_ms - ruleset.settings.keep_decisions_ms)
    for log in scan(store, PREFIX + b"log*"):
        store.redis.xtrim(log, minid=kept_from, approximate=False)
