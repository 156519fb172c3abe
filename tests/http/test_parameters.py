"""No route passes over an unknown query parameter in silence."""

import re

from support.service import fresh, payment

WARNING = "unknown parameter: dry_run"


def test_a_payment_with_an_unknown_parameter_is_counted_and_warned(service):
    body = payment()
    answer = service.post("/v1/score?dry_run=true", body)
    assert (answer["warnings"], answer["features"]["n"]) == ([WARNING], 1)
    assert service.post("/v1/score", body) == answer | {"warnings": [], "duplicate": True}
    assert service.get(f"/v1/decisions/{body['id']}")["warnings"] == []
    assert service.get(f"/v1/decisions/{body['id']}", dry_run="")["warnings"] == [WARNING]


def test_each_answer_of_a_batch_is_warned(service):
    results = service.post("/v1/score/batch?dry_run", {"transactions": [payment(), {}, payment()]})["results"]
    assert [result.get("warnings") for result in results] == [[WARNING], None, [WARNING]]


def test_every_route_refuses_an_unknown_parameter_or_warns_of_it(service):
    paid = service.score(device_id="d")
    card = service.get(f"/v1/decisions/{paid['id']}")["transaction"]["card_id"]
    names = {"id": paid["id"], "type": "login", "name": "frozen", "entry": fresh(), "feature": "device_uses"}
    names |= {"ruleset": paid["ruleset"], "key": fresh()}
    queries = {
        "/v1/top/{feature}": {"merchant_id": "m", "limit": 1},
        "/v1/lists/{name}": {"rule": "is-frozen"},
        "/v1/explanation": {"id": paid["id"]},
        "/v1/timeline": {"id": paid["id"], "feature": "n"},
        "/v1/reviews": {"limit": 1},
        "/v1/viewers": {"id": paid["id"], "tab": "one"},
        "/v1/stats": {"span": "10m"},
        "/v1/decisions": {"card_id": card},
        "/v1/sample": {"limit": 1},
    }
    bodies = {
        "/v1/score": payment(),
        "/v1/score/batch": {"transactions": []},
        "/v1/events/{type}": {"id": fresh()},
        "/v1/feedback": {"id": paid["id"], "fraud": False},
        "/v1/erase": {"field": "card_id", "value": fresh()},
        "/v1/sample/try": {"when": "amount > 1"},
        "/v1/listings": {"values": [card]},
        "/v1/list-file": ["c1"],
        "/v1/lists/{name}": {"entries": [fresh()]},
        "/v1/tables/{name}/{key}": {"most": 1},
    }
    routes = [(method, path) for path, methods in service.get("/openapi.json")["paths"].items() for method in methods]
    need_an_archive = ("/v1/reports/rules", "/v1/audit", "/v1/jumps", "/v1/trial")
    routes = [route for route in routes if route[1] not in need_an_archive]
    refusing = set()
    for method, template in [*routes, ("get", "/"), ("get", "/docs"), ("get", "/openapi.json")]:
        path = re.sub(r"{(\w+)}", lambda match: names[match[1]], template.replace("tables/{name}", "tables/limits"))
        query = {} if method == "post" or (method, path) == ("get", "/v1/viewers") else queries.get(template, {})
        usual = service.http.request(method, path, params=query, json=bodies.get(template))
        assert (usual.status_code, usual.headers.get("velocheck-warning")) == (200, None), template
        odd = service.http.request(method, path, params=query | {"dry_run": 1}, json=bodies.get(template))
        if odd.status_code == 422:
            assert odd.json()["field"] == "dry_run"
            refusing.add(f"{method} {template}")
        else:
            assert (odd.status_code, odd.headers.get("velocheck-warning")) == (200, WARNING), template
            if odd.headers["content-type"] == "application/json":
                assert odd.json().keys() == usual.json().keys()
    lists = {"get /v1/lists/{name}", "delete /v1/lists/{name}", "put /v1/lists/{name}/{entry}"}
    lists |= {"post /v1/lists/{name}", "get /v1/tables/{name}"}
    console = {"get /v1/summary", "put /v1/viewers", "delete /v1/viewers"}
    assert refusing == {"get /v1/decisions", "get /v1/sample", *lists, *console}


def test_a_field_that_is_no_part_of_a_sketchs_key_is_warned_of(service):
    response = service.http.get("/v1/top/device_uses?merchant_id=m&card_id=c")
    assert response.headers["velocheck-warning"] == "unknown parameter: card_id"


def test_warnings_are_few_and_short_whatever_the_names(service):
    names = ["a\r\nb: é", "x" * 5000, *map(str, range(100))]
    warnings = service.http.get("/v1/reviews", params=dict.fromkeys(names, "")).headers["velocheck-warning"].split(", ")
    shown = [warning.removeprefix("unknown parameter: ") for warning in warnings]
    assert shown == ["a%0D%0Ab%3A%20%C3%A9", "x" * 64, "0", "1", "2"]
