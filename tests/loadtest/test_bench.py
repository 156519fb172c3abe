import itertools
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.scripted_http import DEGRADED, FINE, scripted
from velocheck_loadtest.bench import closed_loop, open_loop, report
from velocheck_loadtest.bench.figures import P50, P99, RATE, WORKER_CPU, interleave
from velocheck_loadtest.bench.peers import textbook
from velocheck_loadtest.bench.scenarios import SCENARIOS
from velocheck_loadtest.bench.sides import FRESH_ANSWER
from velocheck_loadtest.bench.versions import Version
from velocheck_loadtest.processes import RunError
from velocheck_loadtest.wire import Post

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
needs_wrk = pytest.mark.skipif(shutil.which("wrk") is None, reason="wrk is not installed")


def generate(answer, rate, seconds, **options):
    with scripted(answer) as (port, _):
        requests = itertools.repeat(Post("127.0.0.1", "/v1/score")(b'{"id":"t"}'))
        return open_loop.Generator(port, requests, FRESH_ANSWER).run(rate, seconds, **options)


def stall_first(serial):
    if serial == 0:
        time.sleep(0.5)
    return FINE


def test_the_lean_generator_does_not_hide_a_stall():
    run = generate(stall_first, 200, 0.25, connections=1)
    assert run.failures == [None] * 50
    assert open_loop.latencies([run])[P50] >= 350


def test_failing_quickly_does_not_improve_a_percentile():
    faults = {1: (503, {}), 2: DEGRADED, 3: None}
    run = generate(lambda serial: faults.get(serial, FINE), 200, 0.05, connections=2)
    assert sorted(filter(None, run.failures)) == ["HTTP 503", "connection lost", "degraded"]
    assert open_loop.latencies([run])[P99] >= 30_000


@needs_wrk
def test_wrk_sends_new_ids_and_one_degraded_answer_voids_the_rate(tmp_path):
    bodies = tmp_path / "bodies"
    bodies.write_text('"amount":1}\n')
    with scripted(lambda serial: DEGRADED if serial == 0 else FINE) as (port, ids):
        with pytest.raises(RunError, match="void: 1 failures"):
            closed_loop.run_wrk(port, 1, bodies, FRESH_ANSWER)
        assert closed_loop.run_wrk(port, 1, bodies, FRESH_ANSWER).answers > 0
    assert len(set(ids)) == len(ids)


def test_sides_take_turns_in_both_directions():
    turns = itertools.count()
    table = interleave(dict.fromkeys("ab", lambda: {"turn": next(turns)}), 3)
    assert table == {"a": {"turn": [0, 3, 4]}, "b": {"turn": [1, 2, 5]}}


def test_the_textbook_design_leaves_out_the_lower_edge_of_a_window():
    now = 1_767_225_600_000
    members = [textbook.member(now - age, cents, "t") for age, cents in ((300_000, 1), (299_999, 20), (0, -300))]
    features = textbook.windows("card", members, now)
    assert (features["card_count_5m"], features["card_sum_5m"], features["card_count_1h"]) == (2, -2.8, 3)


def test_the_page_has_one_place_for_each_table_and_writing_changes_nothing_else(tmp_path):
    page = Path(shutil.copy(PAGE, tmp_path))
    names = re.findall(r"<!-- bench (\S+) -->", page.read_text())
    assert sorted(names) == sorted(["machine", *SCENARIOS])
    prose = re.split(r"(?s)<!-- bench .*?<!-- end -->", page.read_text())
    for name in names * 2:
        report.write(page, name, f"table of {name}")
    assert re.split(r"<!-- bench (\S+) -->\ntable of \1\n<!-- end -->", page.read_text())[::2] == prose


def test_another_commits_rows_stay_off_the_page_and_are_compared_round_by_round():
    other = Version(" at abc", {}, Path())
    table = {"ours": {RATE: [2000, 1000, 9000], WORKER_CPU: [1, 2, 9]}, "ours at abc": {RATE: [1000, 1000, 3000]}}
    ours, theirs = report.split(table, other)
    assert report.markdown(ours).splitlines()[2:] == ["| ours | 2,000 (1,000 to 9,000) | 2 |"]
    assert report.comparison(ours, theirs, other).splitlines()[2:] == [
        f"| ours | {RATE} | 2,000 | 1,000 | 2 (1 to 3) |"
    ]


@pytest.mark.slow
def test_a_scenario_survives_the_failure_of_another_and_runs_the_code_of_another_commit(tmp_path):
    for folder in ("service", "rules", "state", "loadtest"):
        unwanted = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PAGE.parents[1] / folder, tmp_path / folder, symlinks=True, ignore=unwanted)
    main = tmp_path / "service" / "velocheck" / "__main__.py"
    main.write_text(f"open({str(tmp_path / 'starts')!r}, 'a').write('.')\n{main.read_text()}")
    for step in ("init -q", "add ."):
        subprocess.run(["git", *step.split()], cwd=tmp_path, check=True)
    tree = subprocess.check_output(["git", "write-tree"], cwd=tmp_path, text=True).strip()
    command = [sys.executable, "-m", "velocheck_loadtest.bench", "reference", "memory", "--quick", "--against", tree]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
    assert run.returncode == 1
    assert "beava; install it with" in run.stderr and run.stderr.endswith("Failed: reference\n")
    assert re.search(r"\| reference rules \| in the windows alone, B \| [\d.,]+ \| [\d.,]+ \| [\d.]+ \|", run.stdout)
    assert (tmp_path / "starts").read_text() == "."
