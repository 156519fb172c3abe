"""The processor example through HTTP, gRPC and the client."""

import json
from pathlib import Path

import grpc
import pytest

from support.grpc_client import answer, channel
from support.service import Service, eventually, fresh
from velocheck.client import Client
from velocheck.grpc.v1 import scoring_pb2 as pb
from velocheck.grpc.v1.scoring_pb2_grpc import ScoringStub

EXAMPLE = Path(__file__).parents[2] / "rules/examples/processor"


@pytest.fixture(scope="module")
def processor(redis_url):
    files = {file.name: file.read_text() for file in EXAMPLE.glob("*.csv")}
    rules = (EXAMPLE / "rules.yaml").read_text() + "settings: {deadline: 10s}\n"
    with Service(rules, "--redis", redis_url, "--namespace", fresh(), files=files, grpc=True) as running:
        yield running


def payload(**changes):
    body = json.loads((EXAMPLE / "payment.json").read_text())
    return (
        body
        | {"id": fresh(), "card": {"fingerprint": fresh()}, "merchant": {"id": fresh()}, "shipping": None}
        | changes
    )


@pytest.mark.parametrize("padding", [0, 300])
def test_grpc_carries_the_json_or_the_fields_by_name(processor, padding):
    body = payload(customer={"ip": "203.0.113.9"}, padding=[1] * padding)
    fields = {"ip": "203.0.113.9", "items": '[{"category": "book", "quantity": 1}]'} | {
        f"x{n}": "" for n in range(padding)
    }
    names = {"id": body["id"], "card_id": body["card"]["fingerprint"], "merchant_id": body["merchant"]["id"]}
    with channel(processor) as connection:
        stub, whole = ScoringStub(connection), pb.Transaction(json=json.dumps(body).encode())
        flat = pb.Transaction(**names, amount="25.99", currency="EUR", fields=fields)
        first = answer(stub.Score(whole))
        assert first["rules"][0]["tags"] == ["compliance"]
        assert answer(stub.Score(flat)) == first | {"duplicate": True}
        assert processor.post("/v1/score", body)["duplicate"]
        for sent in (whole, flat):
            receipt = stub.SendFeedback(
                pb.Feedback(id=body["id"], facts={"cvc_check": "fail", "sca_ok": "true"}, transaction=sent)
            )
            assert (receipt.remembered, receipt.decision, receipt.rules[0].id, receipt.facts["sca_ok"].flag) == (
                True,
                "block",
                "cvc",
                True,
            )
        with pytest.raises(grpc.RpcError, match="json: is the whole body"):
            stub.Score(pb.Transaction(id="a", json=b"{}"))


def test_the_client_sends_payloads_and_declared_facts(processor):
    with Client(processor.url, timeout=30) as client:
        scored = client.score(payload(items=[{"quantity": float("nan")}], customer={"ip": "203.0.113.9"}))
        receipt = client.feedback(scored.id, facts={"cvc_check": "fail"})
    assert (scored.rules[0].tags, receipt.decision, receipt.rules[0].id) == (["compliance"], "block", "cvc")


def test_a_merchants_threshold_and_a_basket_are_explained_and_can_be_tried(processor):
    body = payload(card={"fingerprint": fresh(), "masked_number": "400500"})
    path = f"/v1/tables/merchants/{body['merchant']['id']}"
    assert processor.call("PUT", path, {"block_at": 20}) == processor.get(path)
    processor.post("/v1/score", body)
    explained = processor.get("/v1/explanation", id=body["id"])
    assert "reaches the threshold of coalesce(merchants" in explained["summary"]
    assert {each["name"]: each["definition"] for each in explained["features"]}[
        "card_1d"
    ] == "count by card_id, window 1d"
    assert eventually(
        lambda: processor.post("/v1/sample/try", {"when": 'any(i.category == "book" for i in items)'})["hits"]
    )
    assert processor.call("DELETE", path) == {"removed": 1}


def test_ten_thousand_entries_go_in_one_request(processor):
    entries = [f"payer-{number}@example.org" for number in range(10_000)]
    assert processor.post("/v1/lists/blocked_emails", {"entries": entries, "note": "case 17"}) == {"added": 10_000}
    assert processor.get(f"/v1/lists/blocked_emails/{entries[-1]}")["note"] == "case 17"
    assert processor.post("/v1/score", payload(customer={"email": entries[5].upper()}))["decision"] == "block"
    assert processor.http.post("/v1/lists/vip", json={"entries": ["a"], "fro": "1h"}).status_code == 422


def test_a_field_that_never_comes_shows_in_the_status_and_the_metrics(processor):
    processor.post("/v1/score", payload())
    missing = eventually(lambda: processor.get("/v1/status")["missing"])
    assert (missing["street"], missing["card_id"]) == (1, 0)
    assert 'velocheck_field_values_total{field="street",state="missing"}' in processor.http.get("/metrics").text


def test_the_api_reference_has_the_payloads_shape(processor):
    schemas = processor.get("/openapi.json")["components"]["schemas"]
    (example,) = schemas["Transaction"]["examples"]
    assert processor.post("/v1/score", example)["id"] == example["id"]
    assert "fingerprint" in schemas["Transaction"]["properties"]["card"]["required"]
    assert "sca_ok" in schemas["Feedback"]["properties"]
