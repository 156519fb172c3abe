"""Dry runs and present values, through each way in."""

import json
import time

import grpc
import pytest

from support import grpc_client as wire
from support.service import Service, eventually, fresh, payment
from velocheck import Client, Problem
from velocheck.grpc.v1 import scoring_pb2 as pb
from velocheck_state import Keys, id_digest


@pytest.fixture
def card(service):
    card = fresh("c")
    service.score(card_id=card, amount=5)
    yield card
    features = service.get("/v1/features", card_id=card)["features"]
    assert features == {"count": 1, "spent": 5, "frauds": 0, "failures": 0}


def test_http_takes_the_parameter_or_the_key(service, card):
    body = payment(card_id=card)
    answers = [service.post("/v1/score?dry_run=true", body), service.post("/v1/score", body | {"dry_run": True})]
    answers += [service.post("/v1/score?dry_run=false", body | {"dry_run": True})]
    answers += service.post("/v1/score/batch?dry_run=True", {"transactions": [body, body]})["results"]
    answers += service.post("/v1/score/batch", {"transactions": [body], "dry_run": True})["results"]
    answers += service.post("/v1/score/batch", {"transactions": [body | {"dry_run": True}]})["results"]
    assert [(each["features"]["count"], each["dry_run"], each["duplicate"]) for each in answers] == [
        (2, True, False)
    ] * 7
    login = {"id": fresh(), "card_id": card, "ok": False, "type": "pin"}
    assert service.post("/v1/events/login?dry_run=true", login)["dry_run"] is True


def test_only_a_dry_run_has_the_key(service):
    assert "dry_run" not in service.post("/v1/score?dry_run=false", payment(dry_run=False))
    assert "dry_run" not in service.post("/v1/events/login", {"id": fresh()})


def test_http_refuses_what_is_not_a_boolean(service, card):
    body = payment(card_id=card)
    refusals = [service.http.post(f"/v1/score?dry_run={text}", json=body) for text in ("", "1", "yes", "null")]
    refusals += [
        service.http.post(path, json=body | {"dry_run": "true"}) for path in ("/v1/score", "/v1/score?dry_run=true")
    ]
    refusals += [service.http.post("/v1/score/batch", json={"transactions": [body], "dry_run": "true"})]
    assert [(each.status_code, "dry_run" in each.json()["detail"]) for each in refusals] == [(422, True)] * 7


def test_grpc_takes_the_field_or_the_key(stub, card):
    body = payment(card_id=card)
    bulky = body | {f"unread_{at}": "x" for at in range(300)}
    messages = [wire.transaction(each | {"dry_run": True}) for each in (body, bulky)]
    messages += [pb.Transaction(json=json.dumps(each).encode(), dry_run=True) for each in (body, bulky)]
    messages += [pb.Transaction(json=json.dumps(each | {"dry_run": True}).encode()) for each in (body, bulky)]
    (response,) = stub.ScoreStream(iter([pb.ScoreStreamRequest(transactions=messages)]))
    answers = [*map(stub.Score, messages), *(result.answer for result in response.results)]
    assert [(each.features["count"].number, each.dry_run) for each in answers] == [("2", True)] * 12
    fields = {"card_id": card, "ok": "false", "type": "pin"}
    assert stub.RecordEvent(pb.Event(type="login", id=fresh(), fields=fields, dry_run=True)).dry_run
    with pytest.raises(grpc.RpcError, match="feedback has no dry run"):
        stub.SendFeedback(pb.Feedback(id=body["id"], fraud=True, transaction=messages[0]))


def test_the_client_asks_both_questions(service, card):
    with Client(service.url, timeout=60) as client:
        body = payment(card_id=card)
        answers = [client.score(body, dry_run=True), *client.score_batch([body], dry_run=True)]
        assert [(each.features["count"], each.dry_run) for each in answers] == [(2, True)] * 2
        assert client.record(
            "login", {"id": fresh(), "card_id": card, "ok": False, "type": "pin"}, dry_run=True
        ).dry_run
        assert client.score(payment()).dry_run is False
        present = client.features({"card_id": card, "present": True, "tip": 0.5})
        assert (present.features["count"], "frauds" in present.warming) == (1, True)
        with pytest.raises(Problem, match="card: is not a parameter"):
            client.features({"card": card})
        with pytest.raises(TypeError):
            client.score(body, dry_run=None)


def test_present_values_need_the_right_to_read_decisions(transport_rules, redis_url):
    keys = {"VELOCHECK_API_KEYS": "scorer-key", "VELOCHECK_ADMIN_KEYS": "admin-key"}
    with Service(transport_rules, "--redis", redis_url, "--namespace", fresh(), env=keys) as service:
        asked = [{"authorization": f"Bearer {key}"} for key in ("none", "scorer-key", "admin-key")]
        assert [service.http.get("/v1/features?card_id=c", headers=each).status_code for each in asked] == [
            401,
            403,
            200,
        ]


def test_the_reference_names_them(service):
    document = service.get("/openapi.json")
    assert {"card_id", "tip", "ok"} < {each["name"] for each in document["paths"]["/v1/features"]["get"]["parameters"]}
    (parameter,) = document["paths"]["/v1/score"]["post"]["parameters"]
    assert (parameter["name"], parameter["schema"]["type"]) == ("dry_run", "boolean")
    for name in ("Transaction", "Answer"):
        schema = document["components"]["schemas"][name]
        assert "dry_run" in schema["properties"] and "dry_run" not in schema["required"]


@pytest.mark.slow
def test_the_archive_answers_for_a_forgotten_id_and_takes_no_dry_run(transport_rules, own_redis, tmp_path):
    rules = transport_rules.replace("{deadline: 10s}", "{deadline: 10s, keep_archive: 30d}")
    archive = f"sqlite:///{tmp_path}/archive.sqlite"
    with Service(rules, "--redis", own_redis.url, "--namespace", "asked", "--archive", archive) as service:
        service.post("/v1/score", payment(card_id="c", dry_run=True))
        body = payment(card_id="c", timestamp=int(time.time()) - 2 * 86_400)
        first = service.post("/v1/score", body)
        found = eventually(lambda: service.get("/v1/decisions")["decisions"])
        assert [each["id"] for each in found] == [body["id"]]
        assert own_redis.admin("DEL", Keys("asked").record(id_digest(None, body["id"])))
        assert service.post("/v1/score?dry_run=true", body) == first | {"duplicate": True, "dry_run": True}
