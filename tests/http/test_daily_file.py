"""Many reports at once: the route, the client and `velocheck feedback`."""

import csv
import time
from datetime import date, timedelta
from types import SimpleNamespace

import grpc
import pytest

from support.redis_servers import RedisServer
from support.service import Service, fresh, velocheck
from velocheck.client import Client, Problem, sending
from velocheck.grpc.v1 import scoring_pb2 as pb
from velocheck.grpc.v1.scoring_pb2_grpc import ScoringStub

RULES = """
version: 1
settings: {deadline: 10s, keep_archive: 400d}
facts: {disputed: number}
lists: {frozen: {managed: true}}
rules:
  - {id: freeze, stage: feedback, when: fraud, add_to: {list: frozen, value: card_id}}
"""


@pytest.fixture(scope="module")
def desk():
    with Service(
        RULES, env={"VELOCHECK_API_KEYS": "api", "VELOCHECK_ADMIN_KEYS": "admin"}, key="admin", grpc=True
    ) as service:
        yield service


def send(desk, file, *options, key="api"):
    return velocheck("feedback", file, "--url", desk.url, *options, cwd=file.parent, env={"VELOCHECK_API_KEY": key})


def reports_of(desk, payment_id):
    return desk.get("/v1/explanation", id=payment_id)["decision"]["reports"]


def test_a_batch_is_taken_in_order_and_a_bad_report_spoils_no_other(desk):
    paid = desk.score()["id"]
    reports = [{"id": paid, "disputed": number} for number in range(40)]
    with Client(desk.url, key="api", timeout=60) as client:
        results = client.feedback_batch([{"id": fresh(), "fraud": True}, {"id": paid}, *reports])
    assert [each.status for each in results if isinstance(each, Problem)] == [404, 422]
    assert [each.facts["disputed"] for each in results[2:]] == list(range(40))
    assert [each["facts"]["disputed"] for each in reports_of(desk, paid)] == list(range(40))
    for body, status in [({"reports": [{}] * 1001}, 413), ({"reports": [], "dry_run": True}, 422)]:
        assert desk.http.post("/v1/feedback/batch", json=body).status_code == status


def test_grpc_and_the_client_give_a_date(desk):
    paid = desk.score()["id"]
    with grpc.insecure_channel(f"127.0.0.1:{desk.grpc_port}") as channel:
        report = pb.Feedback(id=paid, fraud=True, reported_at="2026-03-02T10:00:00+01:00")
        ScoringStub(channel).SendFeedback(report, metadata=[("authorization", "Bearer api")])
    with Client(desk.url, key="api", timeout=60) as client:
        assert client.feedback(paid, fraud=False, reported_at=date(2026, 3, 1)).facts["fraud"] is True
    dates = [each["reported_at"] for each in reports_of(desk, paid)]
    assert dates == ["2026-03-02T09:00:00.000Z", "2026-03-01T00:00:00.000Z"]


@pytest.mark.slow
def test_a_row_in_another_days_file_changes_nothing_after_a_verdict(desk, tmp_path):
    card = fresh()
    paid, other = desk.score(card_id=card)["id"], desk.score()["id"]
    (tmp_path / "monday.csv").write_text(f"id,disputed,fraud\n{paid},4.50,yes\n")
    (tmp_path / "tuesday.csv").write_text(f"Fraud;ID;Disputed\n1;{other};1\n1;{paid};4,5\n")
    assert send(desk, tmp_path / "monday.csv").stdout == "Took 1 of 1 rows.\n"
    assert desk.http.delete(f"/v1/lists/frozen/{card}").is_success
    desk.post("/v1/feedback", {"id": paid, "fraud": False})
    assert send(desk, tmp_path / "tuesday.csv").returncode == 0
    assert [desk.get(f"/v1/decisions/{each}")["label"] for each in (paid, other)] == ["fine", "fraud"]
    assert desk.http.get(f"/v1/lists/frozen/{card}").status_code == 404


@pytest.mark.slow
def test_refused_rows_are_safe_in_a_spreadsheet_and_can_be_sent_again(desk, tmp_path):
    paid, late = desk.score()["id"], f"=1+{fresh()}'"
    rows = [f"{paid},25/03/2026,a", f"{late},03/04/2026,@SUM(é)", f"{paid},01/01/2999,c", ",26/03/2026,d"]
    rows += [f"{paid},27/03/2026,e,f", f"{paid},28/03/2026"]
    (tmp_path / "day.csv").write_text("\n".join(rows), encoding="cp1252")
    options = ["--header", "id,Received,Note", "--map", "reported_at=Received", "--all-fraud", "--encoding", "cp1252"]
    done = send(desk, tmp_path / "day.csv", *options)
    assert done.returncode == 1
    assert "Took 1 of 6 rows.\nRefused 5: 1 matched no payment, 4 had a fault." in done.stdout
    refused = tmp_path / "day.refused.csv"
    written = list(csv.reader(refused.read_text("utf-8-sig").splitlines()))
    assert written[1] == ["line 2: no payment has this id", f"'{late}'", "2026-04-03T00:00:00.000Z", "'@SUM(é)"]
    assert [row[0] for row in written[2:4]] == [
        "line 3: reported_at: is in the future",
        "line 4: id: has no value, and needs one",
    ]
    desk.score(id=late)
    assert "Took 1 of 5 rows." in send(desk, refused, *options, "--refused", refused).stdout
    assert [each["reported_at"] for each in reports_of(desk, late)] == ["2026-04-03T00:00:00.000Z"]
    assert [row[1:] for row in csv.reader(refused.read_text("utf-8-sig").splitlines())] == [
        row[1:] for row in (written[0], *written[2:])
    ]


@pytest.mark.slow
def test_nothing_is_sent_if_the_key_the_file_or_the_place_for_refusals_is_wrong(desk, tmp_path):
    paid = desk.score()["id"]
    file = tmp_path / "day.csv"
    file.write_text(f"id,Outcome\n{paid},won\n")
    assert "set VELOCHECK_API_KEY" in send(desk, file, "--all-fraud", key="wrong").stderr
    assert "--all-fraud" in send(desk, file).stderr
    assert "is there already" in send(desk, file, "--all-fraud", "--refused", file).stderr
    assert reports_of(desk, paid) == []


@pytest.mark.slow
def test_rows_that_meet_an_outage_are_sent_again_in_order(tmp_path, monkeypatch):
    with RedisServer(tmp_path) as redis, Service(RULES, "--redis", redis.url, "--archive", "none") as service:
        paid = service.score()["id"]
        rows = [{"id": paid, "disputed": number} for number in range(40)]
        redis.freeze()

        def pause(seconds):
            redis.thaw()
            time.sleep(seconds)

        monkeypatch.setattr(sending, "time", SimpleNamespace(sleep=pause, monotonic=time.monotonic))
        with Client(service.url, timeout=120) as client:
            assert {each.status for each in sending.Sender(client, 0).send(rows)} == {503}
            receipts = sending.Sender(client, 120).send(rows)
        assert [each.facts["disputed"] for each in receipts] == list(range(40))


@pytest.mark.parametrize("day", ["", date.today() - timedelta(days=5)], ids=["undated", "dated"])
@pytest.mark.slow
def test_a_row_that_a_backfill_loaded_changes_nothing(tmp_path, redis_url, day):
    paid = date.today() - timedelta(days=9)
    (tmp_path / "payments.csv").write_text(f"id,timestamp,card_id,merchant_id,amount\np,{paid}T12:00:00Z,c,m,10\n")
    (tmp_path / "labels.csv").write_text(f"id,reported_at,fraud,disputed,status_reason\np,{day},1,4.50,stolen\n")
    stores = ["--redis", redis_url, "--namespace", fresh(), "--archive", f"sqlite:///{tmp_path}/archive.db"]
    with Service(RULES, *stores) as service:
        files = [tmp_path / "payments.csv", "--labels", tmp_path / "labels.csv", "--rules", service.folder]
        done = velocheck("backfill", *files, *stores)
        assert done.returncode == 0, done.stderr
        assert service.http.get("/v1/lists/frozen/c").is_success
        service.post("/v1/feedback", {"id": "p", "undo": reports_of(service, "p")[0]["report"]})
        assert send(service, tmp_path / "labels.csv").stdout == "Took 1 of 1 rows.\n"
        assert (len(reports_of(service, "p")), service.get("/v1/decisions/p")["label"]) == (2, None)
