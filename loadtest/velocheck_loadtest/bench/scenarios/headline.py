"""The highest rate that the shipped rules hold, found by the command that a user has."""

import subprocess
import sys

import msgspec

from velocheck_loadtest.bench.figures import P50, P99, P999, RATE, Row, Table, once
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.processes import RunError, child
from velocheck_loadtest.results import Result
from velocheck_loadtest.trials import best


class _Search(msgspec.Struct):
    trials: list[Result]


def headline(lab: Lab) -> Table:
    """`velocheck loadtest --find-max --slo-p999 25ms`, with every other default."""
    options = lab.sized(["--slo-p999", "25ms"], ["--slo-p999", "1s", "--duration", "1s"])
    command = [sys.executable, "-m", "velocheck", "loadtest", "--find-max", "--json", *options]
    # An empty folder has no rules, so the shipped ones run.
    with child(command, cwd=lab.scratch(), stdout=subprocess.PIPE) as process:
        output, _ = process.communicate()
    if process.returncode:
        raise RunError("the load test found no rate that holds")
    trials = msgspec.json.decode(output, type=_Search).trials
    held = [trial for trial in trials if trial.is_sustained]
    highest = best(trials)
    assert highest
    if highest.archive_lag_ms is None:
        raise RunError("void: the server had no archive")
    return {"the highest rate that held": _row(highest), "the first rate that held": _row(held[0])}


def _row(trial: Result) -> Row:
    return once(
        {
            RATE: trial.rate,
            P50: trial.p50_ms,
            P99: trial.p99_ms,
            P999: trial.p999_ms,
            "the archive's lag at the end, ms": trial.archive_lag_ms or 0,
            "the generator, % of a core": 100 * trial.generator.cpu_share,
        }
    )
