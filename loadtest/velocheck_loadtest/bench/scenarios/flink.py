"""Apache Flink: a card's count and sum over five minutes, exactly and in hopping windows."""

import itertools
import time
import zlib
from collections import Counter, defaultdict
from functools import partial

from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.closed_loop import measure_rate
from velocheck_loadtest.bench.figures import Outcome
from velocheck_loadtest.bench.lab import Lab, preload
from velocheck_loadtest.bench.open_loop import P50, P99, Run, drive, summarise
from velocheck_loadtest.bench.peers.flink import Event, Flink
from velocheck_loadtest.bench.sides import REDIS_CPU, SERVER_CPU, VELOCHECK, interleave
from velocheck_loadtest.processes import RunError
from velocheck_loadtest.traffic import payments

_CPU = "CPU, µs an event"
_MISSED = "bursts missed"
_START_MS = 1_767_225_600_000  # The events start on a whole minute.
_WINDOW_MS = 300_000
_BURST = 5
_LIVE_RATE = 100
_QUERIES = {"Flink, OVER RANGE": "exact", "Flink, hops of 1 minute": "hop-60", "Flink, hops of 1 second": "hop-1"}
_STEPS_MS = {"exact": 0, "hop-60": 60_000, "hop-1": 1000}
_ONE_CARD_IN = {"exact": 1, "hop-60": 1, "hop-1": 500}
"""Hops of a second are too slow for all the traffic, so they get every event of a share of the cards."""


def flink(lab: Lab) -> Outcome:
    """CPU for each event, latency from event to result, and missed bursts, against Apache Flink."""
    rounds, cards = lab.sized(3, 1), lab.sized(100_000, 10_000)
    items = itertools.islice(payments(workloads.shoppers(cards, _LIVE_RATE), _START_MS), lab.sized(300_000, 10_000))
    events = [Event(item.at_ms, item.body["card_id"], round(item.body["amount"] * 100)) for item in items]
    rules = lab.rule_file(workloads.counts_and_sums(["card"], ["5m"]))
    cluster, ours = Flink(lab), lab.velocheck(rules, cards=cards)

    def cpu_theirs(query: str) -> dict[str, float]:
        sample = [event for event in events if zlib.crc32(event.card.encode()) % _ONE_CARD_IN[query] == 0]
        with cluster.job(query, _BURST) as job:
            job.send(sample)
        return {_CPU: job.cpu_s / len(sample) * 1e6}

    def cpu_ours() -> dict[str, float]:
        cost = measure_rate(ours, lab.seconds)
        return {_CPU: cost[SERVER_CPU] + cost[REDIS_CPU]}

    bursts = _bursts(events, limit=lab.sized(1_000, 10))
    bursting = {event.card for event in bursts}
    missed = {VELOCHECK: len(bursting - _caught_by_velocheck(lab, bursts))}
    for name, query in _QUERIES.items():  # These runs also warm up the JVM.
        with cluster.job(query, _BURST) as job:
            job.send(bursts)
        missed[name] = len(bursting - {row.card for row in job.rows})

    theirs = {name: partial(cpu_theirs, query) for name, query in _QUERIES.items()}
    table = interleave({VELOCHECK: cpu_ours, **theirs}, rounds)
    seconds = lab.sized(5, 1)
    runs = {VELOCHECK: drive(ours, _LIVE_RATE, seconds)}
    for name, query in _QUERIES.items():
        runs[name] = _live(cluster, query, events, lab.sized(max(seconds, _STEPS_MS[query] // 1000), seconds))
    for name, run in runs.items():
        result = summarise([run])
        table[name] |= {P50: [result.p50_ms], P99: [result.p99_ms], f"{_MISSED}, of {len(bursting)}": [missed[name]]}
    note = (
        f"CPU: {rounds} rounds of {len(events):,} events (hops of 1 second: one card in {_ONE_CARD_IN['hop-1']}); "
        f"velocheck's is worker and Redis together, HTTP included. Latency: at {_LIVE_RATE} a second."
    )
    return Outcome(note, table)


def _bursts(events: list[Event], limit: int) -> list[Event]:
    """All the events of the first cards that pay five times in five minutes, up to about `limit` events."""
    times: defaultdict[str, list[int]] = defaultdict(list)
    totals = Counter(event.card for event in events)
    chosen: set[str] = set()
    for at_ms, card, _ in events:
        times[card].append(at_ms)
        if (
            limit > 0
            and card not in chosen
            and len(times[card]) >= _BURST
            and times[card][-_BURST] > at_ms - _WINDOW_MS
        ):
            chosen.add(card)
            limit -= totals[card]
    if not chosen:
        raise RunError("void: the traffic holds no burst")
    return [event for event in events if event.card in chosen]


def _caught_by_velocheck(lab: Lab, events: list[Event]) -> set[str]:
    bodies = [
        {"id": str(serial), "timestamp": at_ms, "card_id": card, "merchant_id": "m", "amount": cents / 100}
        for serial, (at_ms, card, cents) in enumerate(events)
    ]
    decisions = preload(lab.rule_file(workloads.counts_and_sums(["card"], ["5m"])), lab.store(), bodies)
    return {event.card for event, decision in zip(events, decisions, strict=True) if decision == "block"}


def _live(cluster: Flink, query: str, events: list[Event], seconds: int) -> Run:
    """Sends in real time, ending on a whole minute, and times each event to the first result that holds it."""
    first_ms, gap_ms = _START_MS + 60_000 - seconds * 1000, 1000 // _LIVE_RATE
    lead_in, timed, lead_out = _LIVE_RATE, seconds * _LIVE_RATE, _LIVE_RATE // 4
    events = events[: lead_in + timed + lead_out]
    live = [event._replace(at_ms=first_ms + (serial - lead_in) * gap_ms) for serial, event in enumerate(events)]
    sent_s = []
    with cluster.job(query, least=1) as job:
        start = time.perf_counter()
        for serial, event in enumerate(live):
            time.sleep(max(start + serial / _LIVE_RATE - time.perf_counter(), 0))
            sent_s.append(time.perf_counter())
            job.send([event])
    printed: defaultdict[str, dict[int, float]] = defaultdict(dict)
    for row in job.rows:
        printed[row.card][row.at_ms] = row.printed_s
    run, step_ms = Run(sending_s=seconds), _STEPS_MS[query]
    for event, since in itertools.islice(zip(live, sent_s, strict=True), lead_in, lead_in + timed):
        result_ms = (event.at_ms // step_ms + 1) * step_ms if step_ms else event.at_ms
        run.add(since - start, printed[event.card][result_ms] - since, None)
    return run
