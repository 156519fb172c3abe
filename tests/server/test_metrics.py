"""What a worker's counts become in Prometheus's text."""

import asyncio
import math
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from velocheck.answers import Answer
from velocheck.metrics import MetricFiles, Metrics, MetricsFolder, counting
from velocheck.metrics.tally import BIN_EDGES_S, FIRST_BIN, HISTOGRAM_EDGES_S

ANSWER = Answer("t", "", "allow", 0, [], [], {}, [], False, False, "r")
KILLED = "import os; from velocheck.metrics import *; print(MetricsFolder().path, flush=True); os.kill(os.getpid(), 9)"


@pytest.fixture
def folder(monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", os.devnull)  # This has the variable put back afterwards.
    folder = MetricsFolder()
    MetricFiles("supervisor").start_counters()
    yield folder
    folder.leave()


def scrape(metrics):
    samples = [each for family in text_string_to_metric_families(metrics.render().decode()) for each in family.samples]
    return {(each.name.removeprefix("velocheck_"), *each.labels.values()): each.value for each in samples}


def test_trouble_with_storage_is_counted_under_a_bounded_set_of_labels(folder):
    metrics = Metrics(MetricFiles("worker-0"), also=lambda _: None)
    for code in ("OOM", "OOM", "NOPERM", *(f"ODD{number}" for number in range(50))):
        metrics.storage_refused(code)
    metrics.storage_lost()
    metrics.recovered(7)
    assert {name: value for name, value in scrape(metrics).items() if value} == {
        ("storage_refusals_total", "OOM"): 2,
        ("storage_refusals_total", "NOPERM"): 1,
        ("storage_refusals_total", "other"): 50,
        ("storage_losses_total",): 1,
        ("recovered_total",): 7,
    }


def test_one_count_of_an_answer_gives_both_histograms_exactly(folder):
    tallies, chance = [], random.Random(1)
    metrics = Metrics(MetricFiles("worker-0"), also=tallies.append)
    times = [10 ** chance.uniform(-5, 2) for _ in range(5000)] + list(HISTOGRAM_EDGES_S)
    for seconds in times:
        metrics.answered(ANSWER, seconds)
    scrape(metrics)
    shown = scrape(metrics)
    for edge in HISTOGRAM_EDGES_S:
        assert shown["score_duration_seconds_bucket", str(edge)] == sum(seconds <= edge for seconds in times)
    assert shown["score_duration_seconds_count",] == shown["decisions_total", "allow"] == len(times)
    assert shown["score_duration_seconds_sum",] == pytest.approx(sum(times))
    bins = sum((tally.latencies(BIN_EDGES_S) for tally in tallies), Counter())
    assert bins == Counter(math.ceil(8 * math.log2(seconds / 0.25)) - FIRST_BIN for seconds in times)


def test_the_folder_of_a_killed_server_is_removed_and_that_of_a_living_one_is_not(folder):
    killed = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, text=True)
    left_behind = Path(killed.stdout.strip())
    assert (killed.returncode, left_behind.parent) == (-signal.SIGKILL, folder.path.parent)
    MetricsFolder().leave()
    assert (left_behind.exists(), folder.path.exists()) == (False, True)


async def test_answers_are_counted_under_the_second_in_which_they_were_given(folder, monkeypatch):
    clock = SimpleNamespace(now=59.25)
    monkeypatch.setattr(counting, "time", SimpleNamespace(time=lambda: clock.now))
    tallies = []
    metrics = Metrics(MetricFiles("worker-0"), also=tallies.append)

    async def answer_four_a_second(seconds):
        for _ in range(round(4 * seconds)):
            metrics.answered(ANSWER, 0.001)
            clock.now += 0.25
        if clock.now > 61:
            raise asyncio.CancelledError

    monkeypatch.setattr(counting, "asyncio", SimpleNamespace(sleep=answer_four_a_second))
    with pytest.raises(asyncio.CancelledError):
        await metrics.run(None)
    assert [(each.second, each.decisions["allow"]) for each in tallies[1:]] == [(59, 3), (60, 4)]
