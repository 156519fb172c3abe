"""The highest rate at a fixed number of connections, measured with wrk."""

import secrets
import shutil
import subprocess
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from velocheck_loadtest.bench.figures import RATE, Measurement, Table, interleave
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.sides import Side
from velocheck_loadtest.processes import LOOPBACK, RunError

CONNECTIONS = 32
_SCRIPT = Path(__file__).with_name("wrk.lua")


class Throughput(NamedTuple):
    answers: int
    seconds: float


def run_wrk(
    port: int,
    seconds: int,
    requests: Path,
    expect: bytes,
    *,
    skip: int = 0,
    whole: bool = False,
    connections: int = CONNECTIONS,
) -> Throughput:
    """`requests` and `whole` are explained in wrk.lua. One wrong answer voids the run."""
    if shutil.which("wrk") is None:
        raise RunError("wrk is not on PATH; install it with `apt install wrk` or `brew install wrk`")
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", str(_SCRIPT)]
    arguments = [str(requests), expect.decode(), str(skip), "" if whole else secrets.token_hex(6)]
    command = ["wrk", *options, f"http://{LOOPBACK}:{port}", "--", *arguments]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode or run.stderr:
        raise RunError(f"wrk failed: {run.stderr or run.stdout}")
    counts, _, example = run.stdout.partition("\nsummary ")[2].partition("\n")
    answers, microseconds, failures = map(int, counts.split())
    if failures or not answers:
        raise RunError(f"void: {failures:,} failures in {answers:,} answers. {example[-300:].strip()}")
    return Throughput(answers, microseconds / 1e6)


def measure_rate(side: Side, seconds: int = 1, connections: int = CONNECTIONS) -> dict[str, float]:
    """With an archive, the time runs until the last payment is in it."""
    with side.metered() as cost:
        run = run_wrk(side.server.port, seconds, side.bodies.file, side.expect, skip=side.sent, connections=connections)
        answered = time.perf_counter()
        side.await_archive()
        elapsed = run.seconds + time.perf_counter() - answered
        side.sent += run.answers
    return {RATE: run.answers / elapsed, **cost}


def compare_rates(lab: Lab, sides: Mapping[str, Side | Measurement], rounds: int) -> Table:
    """A `Side` is measured in rounds of one second, since the machine drifts less in a short round."""
    turns = {name: partial(measure_rate, side) if isinstance(side, Side) else side for name, side in sides.items()}
    interleave(turns, lab.sized(1, 0))  # Caches fill during the first round, so it is not counted.
    return interleave(turns, lab.sized(rounds, 1))
