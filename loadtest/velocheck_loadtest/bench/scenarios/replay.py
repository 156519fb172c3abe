"""Backtests and backfills, each timed from its command's start to its exit."""

import subprocess
import sys
import time
from functools import partial

import msgspec

from velocheck.answers import to_json
from velocheck.simulator import Simulator
from velocheck_loadtest.bench import stores, workloads
from velocheck_loadtest.bench.figures import RATE, Table, interleave
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.serving import serve_shipped, sqlite
from velocheck_loadtest.bench.versions import CURRENT, Version
from velocheck_loadtest.processes import RunError, child


class _Summary(msgspec.Struct):
    transactions: int
    notes: list[str] = []


def replay(lab: Lab) -> Table:
    """A backtest of the archive after a threshold is edited, a backtest of a file, and a backfill."""
    count = lab.sized(100_000, 1_000)
    history = workloads.until_now(Simulator(seed=1, rate=1), count * 1000)
    file = lab.scratch() / "payments.jsonl"
    file.write_bytes(b"\n".join(map(to_json, history)))
    turns = {}
    for version in lab.versions:
        archive = sqlite(lab)
        with lab.apart():
            serve_shipped(lab, version, archive).fill(history)
        edited = lab.shipped_rules(version)
        workloads.edit_basics(edited, "card_count_5m > 4", "card_count_5m > 3")
        options = ["--rules", edited, "--archive", archive.url]
        name = f"backtest of the archive, with a threshold edited{version.suffix}"
        turns[name] = partial(_backtest, lab, version, options, len(history))
    rules = lab.shipped_rules(CURRENT)
    turns["backtest of a file"] = partial(_backtest, lab, CURRENT, [file, "--rules", rules], len(history))
    turns["backfill, into the windows and SQLite"] = partial(_backfill, lab, [file, "--rules", rules], len(history))
    return interleave(turns, 1)


def _backtest(lab: Lab, version: Version, options: list[object], count: int) -> dict[str, float]:
    seconds, output, _ = _timed(lab, version, ["backtest", *options, "--json"])
    summary = msgspec.json.decode(output, type=_Summary)
    if summary.transactions != count:
        raise RunError(f"void: the backtest reported {summary.transactions:,} of {count:,} payments")
    if version == CURRENT and (replayed := [note for note in summary.notes if note.startswith("replayed in full")]):
        raise RunError(f"void: the backtest {replayed[0]}")
    return {RATE: count / seconds}


def _backfill(lab: Lab, options: list[object], count: int) -> dict[str, float]:
    places = ["--redis", stores.embedded(lab).url, "--archive", sqlite(lab).url]
    seconds, output, messages = _timed(lab, CURRENT, ["backfill", *options, *places])
    if f"Rows archived: {count:,}." not in output + messages:
        raise RunError(f"void: the backfill did not take every row: {output}{messages}")
    return {RATE: count / seconds}


def _timed(lab: Lab, version: Version, arguments: list[object]) -> tuple[float, str, str]:
    command = [sys.executable, "-m", "velocheck", *arguments]
    start = time.perf_counter()
    with child(command, version.env, cwd=lab.scratch(), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        output, messages = process.communicate()
    if process.returncode:
        raise RunError(f"velocheck {arguments[0]} failed: {messages.decode(errors='replace')[-2000:]}")
    return time.perf_counter() - start, output.decode(), messages.decode()
