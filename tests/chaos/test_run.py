"""The short form of the chaos run: every kind of fault once."""

import os
import shutil
import subprocess
import sys

import pytest

from velocheck_loadtest.chaos.faults import ARCHIVE_FAULTS, FAULTS
from velocheck_loadtest.postgres import find_binaries

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(600)]

MUST_HAPPEN = [
    "answers marked duplicate",
    "degraded answers",
    "erasures",
    "failed requests",
    "ids used again",
    "open reviews",
    "payments left degraded",
    "reports accepted",
    "sent through Kafka",
]


def chaos(faults, *options):
    pytest.importorskip("confluent_kafka", reason="needs the kafka extra")
    size = ["--transactions", "2300", "--faults", str(len(faults)), "--longest-fault", "0.5"]
    command = [sys.executable, "-m", "velocheck_loadtest.chaos", *size, *options]
    # Ids are kept for only seconds here, which leaves no time for tracing a dozen processes that end by being killed.
    untraced = {name: value for name, value in os.environ.items() if not name.startswith("COVERAGE_")}
    return subprocess.run(command, capture_output=True, text=True, timeout=580, env=untraced)


def test_every_kind_of_fault_leaves_every_promise_kept():
    figures = check(chaos(FAULTS | ARCHIVE_FAULTS, "--archive", "postgresql" if find_binaries() else "sqlite"))
    assert min(figures["payments archived"], figures["rebuilt values compared"]) > 2000
    assert figures["reports archived"] > 100


def test_the_promises_are_kept_on_a_cluster():
    check(chaos(FAULTS, "--cluster", "--archive", "none"))


@pytest.mark.skipif(not shutil.which("kvrocks"), reason="Apache Kvrocks is not installed")
def test_the_promises_are_kept_on_kvrocks_too():
    check(chaos(FAULTS, "--kvrocks", "--archive", "none"))


def check(run):
    assert run.returncode == 0, run.stdout + run.stderr
    figures = {line[:26].strip(): int(line[26:].replace(",", "")) for line in run.stdout.splitlines()}
    assert figures["violations"] == 0
    assert min(figures["answers checked"], figures["rows exported"]) > 2000
    assert [name for name in MUST_HAPPEN if not figures.get(name)] == []
    return figures
