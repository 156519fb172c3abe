import json
import re
import subprocess
import sys
import time

import pytest
from typer.testing import CliRunner

from support.scripted_http import DEGRADED, FINE, scripted
from support.service import Service, environment, free_port, velocheck
from velocheck.cli import build_app
from velocheck_loadtest.trials import LOCUSTFILE, Plan, run_trial

RULES = """
version: 1
settings: {deadline: 10s}
features:
  seen: {agg: count, by: [], window: 1h}
rules:
  - {id: many, when: seen > 100000, action: block}
"""


@pytest.fixture(scope="module")
def service():
    with Service(RULES, grpc=True, key="secret", env={"VELOCHECK_API_KEYS": "secret"}) as running:
        yield running


@pytest.mark.slow
def test_a_stall_delays_every_request_that_fell_due_during_it_and_exits_1():
    def stall_once(serial):
        if serial == 20:
            time.sleep(1.25)
        return FINE

    with scripted(stall_once) as (port, ids):
        run = velocheck(
            "loadtest", "--url", f"http://127.0.0.1:{port}", "--rate", 300, "--duration", "1500ms", "--json"
        )
    result = json.loads(run.stdout)
    assert (run.returncode, result["slo_held"], result["errors"]) == (1, False, {})
    assert result["requests"] == 450 == len(set(ids)) - 1
    # All that were due in the stall's first second waited over 250 ms, more than the generator has connections.
    assert result["slow"] >= 290
    assert result["p50_ms"] > 250
    assert result["max_ms"] >= 1250


def test_a_run_of_a_search_ends_once_it_has_missed():
    with scripted(lambda _: DEGRADED) as (port, _):
        result = run_trial(Plan(f"http://127.0.0.1:{port}", False, None, 100_000, 250, stop_once_missed=True), 200)
    assert result.slo_held is False
    assert 20 < result.misses == result.requests < 20_000


@pytest.mark.slow
def test_quick_errors_and_degraded_answers_are_misses(tmp_path):
    faults = {
        3: (503, {}),
        4: DEGRADED,
        5: (200, {"duplicate": True, "degraded": False}),
        6: (200, {"hello": "world"}),
        7: None,
    }
    page = tmp_path / "load.html"
    with scripted(lambda serial: faults.get(serial, FINE)) as (port, ids):
        options = ("--rate", 100, "--duration", "200ms", "--slo-p999", "1m", "--report", page, "--json")
        run = velocheck("loadtest", "--url", f"http://127.0.0.1:{port}/<b>", *options)
    result = json.loads(run.stdout)
    assert (run.returncode, result["misses"], result["slow"], result["degraded"]) == (1, 5, 0, 1)
    causes = ["HTTP 503", "duplicate answer", "the reply is not a velocheck answer", "connection closed"]
    assert result["errors"] == dict.fromkeys(causes, 1)
    assert len(ids) == 21
    html = page.read_text()
    assert "SLO missed" in html and html.count("<svg") == 2 and "/&lt;b&gt;" in html


def test_without_a_url_it_loads_a_private_server_whatever_the_environment_says(tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules" / "rules.yaml").write_text(RULES.replace("10s", "10s, keep_archive: 30d"))
    env = {"VELOCHECK_REDIS": f"unix://{tmp_path}/absent.sock", "LOCUST_USERS": "3"}
    run = velocheck("loadtest", "--rate", 1000, "--duration", "1s", "--slo-p999", "1m", cwd=tmp_path, env=env)
    assert run.returncode == 0, run.stderr
    assert re.search(
        r"p50 [\d.,]+ ms +p99 [\d.,]+ ms +p99\.9 [\d.,]+ ms +max [\d.,]+ ms\nrequests +1,000\n", run.stdout
    )
    assert re.search(r"\narchive +[\d.,]+ ms behind at the end", run.stdout)
    assert run.stdout.endswith("SLO held at 1,000 a second (p99.9 within 60,000 ms)\n")
    assert [path.name for path in tmp_path.iterdir()] == ["rules"]


@pytest.mark.slow
def test_grpc_requests_carry_the_key_and_are_all_counted(service):
    before = service.score()["features"]["seen"]
    options = ("--rate", 100, "--duration", "300ms", "--slo-p999", "1m", "--api-key", "secret", "--json")
    run = velocheck("loadtest", "--grpc", "--url", f"http://127.0.0.1:{service.grpc_port}", *options)
    result = json.loads(run.stdout)
    assert (run.returncode, result["slo_held"], result["requests"], result["misses"]) == (1, None, 30, 0)
    assert service.score()["features"]["seen"] == before + 30 + 2


@pytest.mark.slow
def test_a_missing_key_is_named_before_any_load_is_sent(service):
    run = velocheck("loadtest", "--url", service.url)
    assert (run.returncode, run.stdout) == (1, "")
    assert "did not score a first transaction: HTTP 401" in run.stderr
    assert "Traceback" not in run.stderr


def test_the_locustfile_runs_under_plain_locust(service, tmp_path):
    before = service.score()["features"]["seen"]
    command = [sys.executable, "-m", "locust", "-f", LOCUSTFILE, "--headless", "--host", service.url]
    options = ["--rate", "100", "--requests", "30", "--slo-p999", "1m", "--json-file", "stats"]
    env = environment(VELOCHECK_API_KEY="secret")
    run = subprocess.run(
        command + options, env=env, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
    assert (run.returncode, "SLO undecided" in run.stdout) == (1, True), run.stderr
    assert "archive" not in run.stdout, "these rules keep none"
    [stats] = json.loads((tmp_path / "stats.json").read_text())
    assert (stats["num_requests"], stats["num_failures"]) == (30, 0)
    assert service.score()["features"]["seen"] == before + 30 + 2


@pytest.mark.slow
def test_locusts_master_exits_1_when_its_workers_get_slow_answers(tmp_path):
    def slowly(_):
        time.sleep(0.01)
        return FINE

    master = str(free_port())
    command = [sys.executable, "-m", "locust", "-f", LOCUSTFILE, "--headless", "--processes", "1"]
    command += ["--master-bind-host", "127.0.0.1", "--master-bind-port", master, "--master-port", master]
    with scripted(slowly) as (port, _):
        command += ["--host", f"http://127.0.0.1:{port}", "--rate", "20", "--run-time", "2s", "--slo-p999", "1ms"]
        run = subprocess.run(command, env=environment(), cwd=tmp_path, input="", capture_output=True, text=True)
    # On a busy machine the master may have heard of no request, and that is no success either.
    assert re.search(r"SLO (missed|undecided) over all workers", run.stdout), run.stderr
    assert run.returncode == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--url", "127.0.0.1:8000"], "expected an address"),
        (["--url", "http://127.0.0.1:port"], "expected an address"),
        (["--url", "http://me:key@127.0.0.1:1"], "not in the address"),
        (["--url", "http://127.0.0.1:1", "--rules", "rules"], "--rules is for the private server"),
        (["--duration", "60"], "--duration"),
        (["--slo-p999", "0ms"], "--slo-p999"),
        (["--rate", "0"], "--rate"),
        (["--api-key", "a\nb"], "one line"),
        (["--report", "absent/load.html"], "there is no folder"),
        (["--report", "absent/keep.csv"], "must end in .html"),
    ],
)
def test_wrong_usage_exits_2_with_the_cause(arguments, cause):
    run = CliRunner().invoke(build_app(), ["loadtest", *arguments])
    assert run.exit_code == 2
    assert cause in run.stderr
