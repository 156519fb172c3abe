"""POST /v1/score gives the same answers on the direct path and through the app."""

import codecs
import json
from decimal import Decimal

import pytest

from support.service import fresh, payment


@pytest.fixture(params=["direct", "app"])
def send(request, service):
    """A chunked body is never taken by the direct path."""

    def send(body, to=service, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return to.http.post("/v1/score", content=data if request.param == "direct" else iter([data]), headers=headers)

    return send


def test_each_kind_of_request_takes_the_path_that_these_tests_mean(send, request):
    first_header = next(iter(send(payment()).headers))
    assert first_header == {"direct": "content-type", "app": "date"}[request.node.callspec.params["send"]]


def test_an_answer_keeps_every_digit(send):
    response = send(payment(amount="99999999999999.9999"))
    assert response.headers["content-type"] == "application/json"
    assert set(response.headers) == {"content-type", "content-length", "date"}
    assert json.loads(response.content, parse_float=Decimal)["features"]["total"] == Decimal("99999999999999.9999")


def test_a_retry_gets_the_first_answer_and_other_values_conflict(send):
    body = payment()
    first = send(body).json()
    assert send(body).json() == {**first, "duplicate": True}
    conflict = send({**body, "amount": 2})
    assert (conflict.status_code, conflict.headers["content-type"]) == (409, "application/problem+json")


def with_amount(amount):
    return b'{"id": "t", "card_id": "c", "merchant_id": "m", "amount": %b}' % amount


BAD_BODIES = {
    "empty": (b"", 400, "empty"),
    "cut short": (b"{", 400, "not JSON"),
    "a list": (b"[]", 422, "object"),
    "NaN": (with_amount(b"NaN"), 400, "not JSON"),
    "not UTF-8": (b'{"id": "\xff"}', 400, "UTF-8"),
    "half a surrogate pair": (b'{"id": "\\ud800"}', 400, "not JSON"),
    "deep lists": (b'{"a":' + b"[" * 30_000 + b"]" * 30_000 + b"}", 400, "nested"),
    "deep objects": (b'{"a":' * 1100 + b"1" + b"}" * 1100, 400, "nested"),
    "many digits": (with_amount(b"9" * 20_000), 422, "range"),
    "a huge number": (with_amount(b"1e999999999"), 422, "amount"),
    "a huge exponent": (with_amount(b"1e" + b"9" * 40), 422, "range"),
    "a bad field": (with_amount(b"true"), 422, "amount"),
    "too large": (b" " * 65_537, 413, "64 KiB"),
}


@pytest.mark.parametrize(("body", "status", "cause"), BAD_BODIES.values(), ids=BAD_BODIES)
def test_a_bad_body_gets_a_problem_that_names_the_cause(send, body, status, cause):
    response = send(body)
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    assert cause in response.json()["detail"]


def test_a_body_of_exactly_the_limit_is_taken(send):
    assert send(json.dumps(payment()).encode().ljust(65_536)).status_code == 200


def test_a_byte_order_mark_is_passed_over(send):
    assert send(codecs.BOM_UTF8 + json.dumps(payment()).encode()).status_code == 200


def test_a_compressed_body_is_refused_as_such(send):
    assert "compressed" in send(b"\x1f\x8b", **{"Content-Encoding": "gzip"}).json()["detail"]


@pytest.mark.parametrize(
    ("authorization", "status"),
    [
        ("Bearer old-api-key", 200),
        ("bearer  new-api-key", 200),
        ("Bearer admin-key", 200),
        ("Bearer old-api-ke", 401),
        ("Bearer", 401),
        ("Basic old-api-key", 401),
        ("old-api-key", 401),
    ],
)
def test_only_a_listed_bearer_key_may_score(send, locked, authorization, status):
    assert send(payment(), to=locked, Authorization=authorization).status_code == status


def test_a_key_is_needed_for_each_request_of_a_connection(send, locked):
    assert send(payment(), to=locked, Authorization="Bearer admin-key").status_code == 200
    refused = send(payment(), to=locked)
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "https://shop.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "shop.example", "Origin": "http://shop.example"}, 403),
        ({"Host": "127.0.0.1.shop.example"}, 403),
        ({"Host": "["}, 403),
    ],
)
def test_with_no_keys_another_site_cannot_score(send, service, headers, status):
    card = fresh()
    assert send(payment(card_id=card), **headers).status_code == status
    assert service.score(card_id=card)["features"]["n"] == (2 if status == 200 else 1)


def test_with_keys_any_host_name_will_do(send, locked):
    assert send(payment(), to=locked, Authorization="Bearer admin-key", Host="fraud.example").status_code == 200
