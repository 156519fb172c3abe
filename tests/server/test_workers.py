"""A server of several workers: sharing load, reloading, losing workers and Redis, and stopping."""

import json
import os
import re
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from support.service import Service, eventually, fresh, payment

RULES = """
version: 1
settings: {deadline: 30s}
lists: {frozen: {managed: true}}
features:
  n: {agg: count, by: card_id, window: 1h}
rules:
  - {id: big, when: amount > 100, action: block}
  - {id: odd, when: amount == 7 or card_id in frozen, action: block, mode: shadow}
"""
CLOSE = {"Connection": "close"}


@pytest.fixture(scope="module")
def service():
    with Service(RULES, "--workers", 2, env={"VELOCHECK_ADMIN_KEYS": "secret-key"}, key="secret-key") as running:
        running.http.headers.update(CLOSE)
        yield running


def workers(service):
    parent = psutil.Process(service.process.pid)
    return [child for child in parent.children() if alive(child) and child.cmdline() == parent.cmdline()]


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def metric(service, name):
    text = service.http.get("/metrics", headers=CLOSE).text
    return sum(map(float, re.findall(rf"^velocheck_{re.escape(name)}(?:{{.*}})? (\S+)", text, re.M)))


def metrics_folder(service):
    files = [Path(file.path) for file in psutil.Process(service.process.pid).open_files()]
    (folder,) = {file.parent for file in files if file.suffix == ".db"}
    return folder


def replace_workers(service):
    restarts, doomed = metric(service, "worker_restarts_total"), workers(service)
    for worker in doomed:
        worker.kill()
    eventually(lambda: not any(map(alive, doomed)))
    eventually(lambda: metric(service, "worker_restarts_total") == restarts + len(doomed))
    eventually(lambda: metric(service, "workers") == len(doomed))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux balances a shared port")
def test_connections_are_spread_over_the_workers(service):
    connections = [socket.create_connection(("127.0.0.1", service.port)) for _ in range(200)]

    def shares():
        counts = [len(worker.net_connections("tcp")) - 1 for worker in workers(service)]
        return sum(counts) >= 200 and counts

    assert min(eventually(shares)) > 60
    for connection in connections:
        connection.close()


def test_metrics_cover_every_worker_and_survive_their_replacement(service):
    names = ['decisions_total{decision="block"}', 'rule_hits_total{mode="shadow",rule="odd"}', "duplicates_total"]
    names += ["score_duration_seconds_count", 'http_errors_total{status="422"}']
    before = [metric(service, name) for name in names]

    def counted():
        return [metric(service, name) - start for name, start in zip(names, before, strict=True)] == [20, 1, 1, 22, 1]

    for _ in range(20):
        service.score(amount=101)
    for body in [payment(amount=7)] * 2 + [{}]:
        service.http.post("/v1/score", json=body)
    eventually(counted)
    files = sorted(metrics_folder(service).iterdir())
    replace_workers(service)
    assert counted()
    assert sorted(metrics_folder(service).iterdir()) == files


def test_a_reload_reaches_every_worker_and_fails_no_request(service):
    card = fresh()
    old = service.score(card_id=card)["ruleset"]
    (service.folder / "more.yaml").write_text("version: 1\nfields: {device_id: string}")
    answers = []

    def switched():
        answers.append(service.score(card_id=card))
        return answers[-1]["ruleset"] != old and metric(service, f'ruleset_workers{{ruleset="{old}"}}') == 0

    eventually(switched)
    assert old not in service.http.get("/metrics").text
    assert [answer["features"]["n"] for answer in answers] == list(range(2, len(answers) + 2))
    assert "device_id" in service.get("/openapi.json")["components"]["schemas"]["Transaction"]["properties"]
    assert list(service.get(f"/v1/rules/{old}")["sources"]) == ["rules.yaml"]


def test_a_worker_that_starts_on_broken_files_serves_the_last_good_set(service):
    good = service.get("/v1/rules")["ruleset"]
    (service.folder / "t.csv").write_text("card,cap\n4111111111111111,1\n4111111111111111,2\n")
    table = "tables: {t: {file: t.csv, key: card, columns: {cap: number}}}\n"
    (service.folder / "rules.yaml").write_text(table + RULES.replace("amount > 100", 'card == "4111111111111111"'))
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: metric(service, "reload_failing") == 1 and "files are broken" in service.log)
    replace_workers(service)
    active = service.get("/v1/rules")
    assert active["ruleset"] == service.score()["ruleset"] == good
    assert all("rules.yaml:1:" in said and "t.csv:3:" in said for said in (active["reload_error"], service.log))
    assert "4111111111111111" not in service.log
    (service.folder / "rules.yaml").write_text(RULES)
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: metric(service, "reload_failing") == 0 and not service.get("/v1/rules")["reload_error"])


def test_logs_are_json_and_hold_no_card_or_key(service):
    card = fresh("card")
    service.score(card_id=card)
    service.call("PUT", f"/v1/lists/frozen/{card}")
    service.get("/v1/decisions", card_id=card)
    service.http.get(f"/{card}", headers={"Authorization": f"Bearer {card}"})
    assert "Serving HTTP" in service.log
    assert all({"time", "level", "message"} <= json.loads(line).keys() for line in service.log.splitlines())
    said = service.log + service.http.get("/metrics").text
    assert card not in said and "secret-key" not in said


@pytest.mark.slow
def test_a_worker_is_replaced_and_ready_while_redis_is_frozen():
    with Service(RULES.replace("30s", "200ms")) as service:
        service.http.headers.update(CLOSE)
        family = psutil.Process(service.process.pid).children(recursive=True)
        (redis,) = [process for process in family if process.name().endswith("-server")]
        redis.suspend()
        try:
            replace_workers(service)
            assert service.score(card_id="c")["degraded"]
            assert service.get("/readyz") == {"status": "ok"}
            eventually(lambda: metric(service, "redis_up") == 0 and metric(service, "degraded_total") == 1)
        finally:
            redis.resume()
        eventually(lambda: metric(service, "redis_up") == 1 and metric(service, "catch_up_queue") == 0)
        assert len(service.get("/v1/decisions", card_id="c")["decisions"]) == 1


@pytest.mark.slow
def test_a_frozen_worker_is_replaced_and_its_callers_do_not_hang(service):
    restarts = metric(service, "worker_restarts_total")
    connections = [socket.create_connection(("127.0.0.1", service.port), timeout=20) for _ in range(30)]

    def answers(connection):
        try:
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            reply = b""
            while not reply.endswith(b"}") and (more := connection.recv(4096)):
                reply += more
        except ConnectionError:
            return False
        return reply.startswith(b"HTTP/1.1 200")

    assert all(map(answers, connections))
    frozen, other = sorted(workers(service), key=lambda worker: -len(worker.net_connections("tcp")))
    frozen.suspend()
    try:
        newcomers = [socket.create_connection(("127.0.0.1", service.port), timeout=20) for _ in range(30)]
        assert all(map(answers, newcomers))
        eventually(lambda: not alive(frozen), timeout=20)
    finally:
        if alive(frozen):
            frozen.resume()
    assert not all(map(answers, connections))
    assert alive(other) and metric(service, "worker_restarts_total") == restarts + 1
    (said,) = [json.loads(line) for line in service.log.splitlines() if "frozen;" in line]
    assert (said["level"], said["worker"]) == ("error", frozen.pid)
    for connection in connections + newcomers:
        connection.close()


@pytest.mark.parametrize("how", ["SIGTERM", "Ctrl-C"])
@pytest.mark.slow
def test_stopping_answers_all_that_it_counted(how):
    with Service(RULES, "--workers", 2) as service:
        card, answered, folder = fresh(), [], metrics_folder(service)

        def pay_until_told_to_close():
            with httpx.Client(base_url=service.url, timeout=60, trust_env=False, verify=False) as client:
                while True:
                    response = client.post("/v1/score", json=payment(card_id=card))
                    answered.append((id(client), response.json()["degraded"]))
                    if response.headers.get("connection") == "close":
                        return

        with ThreadPoolExecutor(4) as pool:
            clients = [pool.submit(pay_until_told_to_close) for _ in range(4)]
            eventually(lambda: len(set(answered)) >= 4)
            service.process.terminate() if how == "SIGTERM" else os.killpg(service.process.pid, signal.SIGINT)
        assert [client.exception() for client in clients] == [None] * 4
        assert not any(degraded for _, degraded in answered)
        assert service.process.wait(60) == 0
        assert '"message": "Stopped"' in service.log and '"level": "error"' not in service.log
        assert not folder.exists()
        assert service.start().score(card_id=card)["features"]["n"] == len(answered) + 1
        eventually(lambda: service.get("/v1/stats")["decisions"]["allow"] == len(answered) + 1)


@pytest.mark.slow
def test_nothing_outlives_a_killed_parent():
    with Service(RULES, "--workers", 2, grpc=True) as service:
        family = psutil.Process(service.process.pid).children(recursive=True)
        assert len(family) >= 3
        folder = metrics_folder(service)
        service.process.kill()
        eventually(lambda: not any(map(alive, family)))
        assert not folder.exists()
