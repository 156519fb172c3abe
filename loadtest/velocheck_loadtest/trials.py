"""Runs the locustfile at one rate, or at many in search of the highest that holds the SLO."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from velocheck.answers import to_json
from velocheck_loadtest.processes import RunError, child
from velocheck_loadtest.results import Result
from velocheck_loadtest.traffic import Traffic

LOCUSTFILE = Path(__file__).with_name("locustfile.py")
HIGHEST_RATE = 1_000_000
_MOST_TRIALS = 14
_PRECISION = 1.1
_TRUST_PATHS = ("SSL_CERT_FILE", "SSL_CERT_DIR", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")


@dataclass(frozen=True)
class Plan:
    url: str
    grpc: bool
    api_key: str | None
    duration_ms: int
    slo_p999_ms: int
    traffic: Traffic = field(default_factory=Traffic)
    feedback: float = 0
    stop_once_missed: bool = False


def run_trial(plan: Plan, rate: int) -> Result:
    """Locust runs in a child process, since importing it lets gevent patch the standard library.

    It runs in an empty folder, where it finds no settings file.
    """
    with tempfile.TemporaryDirectory(prefix="velocheck-") as folder:
        result = Path(folder, "result.json")
        traffic = Path(folder, "traffic.json")
        traffic.write_bytes(to_json(plan.traffic))
        command = [
            *(sys.executable, "-m", "locust", "-f", LOCUSTFILE, "--headless", "--only-summary", "--skip-log-setup"),
            *("--host", plan.url, "--rate", rate, "--requests", max(1, round(rate * plan.duration_ms / 1000))),
            *("--slo-p999", f"{plan.slo_p999_ms}ms", "--result-file", result, *(["--grpc"] if plan.grpc else [])),
            *("--traffic", traffic, "--feedback", plan.feedback, *["--stop-once-missed"] * plan.stop_once_missed),
        ]
        env = {name: str(Path(os.environ[name]).absolute()) for name in _TRUST_PATHS if os.environ.get(name)}
        env["VELOCHECK_API_KEY"] = plan.api_key or ""
        with child(command, env, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as locust:
            _, messages = locust.communicate()
        if not result.exists():
            raise RunError(messages.decode(errors="replace").strip() or "Locust ended without a result")
        return msgspec.json.decode(result.read_bytes(), type=Result)


def search(trial: Callable[[int], Result], rate: int) -> list[Result]:
    """Doubles or halves `rate` until one rate holds and another misses, then bisects to within a tenth.

    A miss ends the doubling only if it happens twice, since one stall of the machine would otherwise halve the result.
    """
    results: list[Result] = []
    held = 0
    missed = None
    while len(results) < _MOST_TRIALS:
        results.append(result := trial(rate))
        # A run that was too short to say is no reason to go lower.
        if result.slo_held is not False and not result.archive_fell_behind:
            held = rate
        elif missed is None and [each.rate for each in results].count(rate) == 1:
            continue
        else:
            missed = rate
        rate = min(2 * held, HIGHEST_RATE) if missed is None else (held + missed) // 2
        if rate == held or (missed is not None and missed <= held * _PRECISION):
            break
    return results


def best(results: list[Result]) -> Result | None:
    return max((result for result in results if result.is_sustained), key=lambda result: result.rate, default=None)
