"""How many transactions one worker scores a second."""

import time
from statistics import median

from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.closed_loop import compare_rates, measure_rate
from velocheck_loadtest.bench.figures import Outcome, Table, Target, ratios
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.open_loop import P999, drive, latencies, summarise
from velocheck_loadtest.bench.sides import EMPTY, RATE, VELOCHECK, WORKER_MEMORY, await_rewrite, interleave
from velocheck_loadtest.processes import RunError

_TEXTBOOK = "textbook design"
_WARM = "velocheck, warm state"
_SHARE = "rate against the empty endpoint"


def rate(lab: Lab) -> Outcome:
    """The reference rules against an empty endpoint and the textbook design."""
    empty, ours, warm, textbook = lab.empty(), lab.velocheck(), lab.velocheck(state=lab.warm()), lab.textbook()

    table = interleave(
        {
            EMPTY: lambda: measure_rate(empty, 1),
            VELOCHECK: lambda: measure_rate(ours, 1),
            _WARM: lambda: measure_rate(warm, 1),
            _TEXTBOOK: lambda: measure_rate(textbook, 1),
        },
        lab.turns,
    )
    targets = [
        Target(f"rate, {rules}, against the {peer}", ratios(table, RATE, side, peer), "x", limit, at_least=True)
        for rules, side, peer, limit in (
            ("reference rules", VELOCHECK, EMPTY, 1),
            ("reference rules", VELOCHECK, _TEXTBOOK, 5),
            ("reference rules on warm state", _WARM, EMPTY, 1),
        )
    ]
    note = f"{_rounds(lab)} velocheck and the textbook design both start empty and keep what they are sent."
    return Outcome(note, table, targets)


def shipped(lab: Lab) -> Outcome:
    """The shipped rules, with every optional field sent."""
    table = compare_rates({EMPTY: lab.empty(cards=None), "shipped rules": lab.shipped()}, lab.turns, 1)
    share = ratios(table, RATE, "shipped rules", EMPTY)
    return Outcome(_rounds(lab), table, [Target(f"rate, shipped rules, against the {EMPTY}", share, "x", 0.5, True)])


def rules(lab: Lab) -> Outcome:
    """500 rules against 10, over the same features."""
    sides = {f"{count} rules": lab.velocheck(lab.rule_file(workloads.with_rule_count(count))) for count in (10, 500)}
    table = compare_rates(sides, lab.turns, 1)
    share = ratios(table, RATE, "500 rules", "10 rules")
    return Outcome(_rounds(lab), table, [Target("rate, 500 rules against 10", share, "x", 0.5, at_least=True)])


def cards(lab: Lab) -> Outcome:
    """Ten times the cards."""
    fewer = lab.sized(10_000, 100)
    sides = {f"{n:,} cards": lab.velocheck(state=lab.warm(n, 2 * n), cards=n) for n in (fewer, 10 * fewer)}
    table = compare_rates(sides, lab.turns, 1)
    share = ratios(table, RATE, *reversed(sides))
    note = f"{_rounds(lab)} Each side starts with two payments for each card, on average."
    return Outcome(note, table, [Target("rate, ten times the cards", share, "x", 0.8, at_least=True)])


def soak(lab: Lab) -> Outcome:
    """Thirty minutes of steady load: the rate and the worker's memory, early against late."""
    third, stretch_s = lab.sized(3, 1), lab.sized(200, 3)
    empty, ours = lab.empty(), lab.velocheck(state=lab.warm())
    stretches, voided = [], []

    def probe() -> dict[str, float]:
        """One void measurement should not cost the half hour, so it is repeated and reported."""
        assert ours.redis
        await_rewrite(ours.redis)
        try:
            return measure_rate(ours, lab.seconds)
        except RunError as error:
            lab.say(str(error))
            voided.append(error)
            if len(voided) > third:
                raise
            return probe()

    for serial in range(3 * third):
        ends = time.monotonic() + stretch_s
        yardstick, measured = measure_rate(empty, lab.seconds), probe()
        steady = summarise([drive(ours, 1000, max(ends - time.monotonic(), 0.5))])
        share = {_SHARE: measured[RATE] / yardstick[RATE], WORKER_MEMORY: ours.worker_megabytes()}
        stretches.append({RATE: measured[RATE], **share, **latencies(steady)})
        lab.say(f"stretch {serial + 1}: {measured[RATE]:,.0f} a second, {share[WORKER_MEMORY]:.1f} MB")
    table: Table = {
        f"{name} third": {measure: [row[measure] for row in stretches[start:][:third]] for measure in stretches[0]}
        for name, start in (("first", 0), ("second", third), ("last", 2 * third))
    }

    def change(measure: str) -> list[float]:
        return [median(table["last third"][measure]) / median(table["first third"][measure])]

    targets = [
        Target("soak: rate, last third against first", change(_SHARE), "x", 0.8, at_least=True),
        Target("soak: worker memory, last third against first", change(WORKER_MEMORY), "x", 1.05),
        Target("soak: p99.9, last third against first", change(P999), "x", 2),
    ]
    note = (
        f"{3 * third} stretches of {stretch_s} s on warm state. Each measures the rate for {lab.seconds} s beside the "
        "empty endpoint, which cancels the machine's drift, and then holds 1,000 a second."
    )
    if voided:
        note += f" Rate measurements that were void, and repeated: {len(voided)}."
    return Outcome(note, table, targets)


def _rounds(lab: Lab) -> str:
    return f"{lab.turns} rounds of 1 s."
