"""A login's decision through each way in and out of a running server."""

import json

import pytest

from support.grpc_client import channel
from support.service import Service, eventually, velocheck
from velocheck import Client
from velocheck.grpc.v1 import scoring_pb2 as pb
from velocheck.grpc.v1.scoring_pb2_grpc import ScoringStub

RULES = """
version: 1
settings: {deadline: 10s, keep_archive: 1d}
events: {login: {user: string}, visit: {user: string}}
features:
  tries: {agg: count, from: login, by: user, window: 1h}
rules:
  - {id: guessing, event: login, when: tries > 1, action: challenge, score: 2.5}
"""
TESTS = """
tests:
  - name: the second try is challenged
    steps:
      - {event: {login: {user: u}}, expect: {decision: allow, features: {tries: 1}}}
      - {event: {%s: {user: u}}, expect: {decision: %s}}
"""


@pytest.fixture(scope="module")
def served():
    with Service(RULES, grpc=True) as service:
        yield service


def test_every_way_in_gives_the_decision_and_every_way_out_has_it(served):
    assert served.post("/v1/events/visit", {"id": "a"}).keys() == {"id", "timestamp", "duplicate", "degraded"}
    first = served.post("/v1/events/login", {"id": "a", "user": "u"})
    assert (first["event"], first["decision"], first["score"], first["rules"]) == ("login", "allow", 0, [])
    with channel(served) as opened:
        second = ScoringStub(opened).RecordEvent(pb.Event(type="login", id="b", fields={"user": "u"}))
    assert (second.decision, second.score, second.rules[0].id) == ("challenge", "2.5", "guessing")
    with Client(served.url, timeout=30) as client:
        again = client.record("login", {"id": "b", "user": "u"})
        assert (again.decision, again.rules[0].id, again.duplicate) == ("challenge", "guessing", True)
        assert client.record("visit", {"id": "b"}).decision is None

    assert served.get("/v1/decisions/b", event="login")["transaction"]["user"] == "u"
    assert [served.http.get(f"/v1/decisions/b{query}").status_code for query in ("", "?event=visit")] == [404, 404]
    assert [each["id"] for each in served.get("/v1/decisions", event="login", rule="guessing")["decisions"]] == ["b"]
    explained = velocheck("explain", "b", "--event", "login", "--url", served.url).stdout
    assert "with values  2 > 1" in explained and "Window of tries: 2 events" in explained

    counted = 'velocheck_event_decisions_total{decision="challenge",event="login"} 1.0'
    eventually(lambda: counted in served.http.get("/metrics").text)
    assert 'velocheck_decisions_total{decision="challenge"} 0.0' in served.http.get("/metrics").text

    velocheck("export", "events.jsonl", "--what", "events", cwd=served.home, check=True)
    rows = map(json.loads, (served.home / "events.jsonl").read_text().splitlines())
    assert [row.get("decision") for row in rows] == [None, "allow", "challenge", None]


@pytest.mark.parametrize(
    ("step", "status", "said"),
    [
        (("login", "challenge"), 0, ""),
        (("login", "allow"), 1, "decision: expected allow, got challenge"),
        (("visit", "allow"), 1, "no rule has 'event: visit'"),
    ],
)
@pytest.mark.slow
def test_a_rule_test_can_expect_a_logins_decision(tmp_path, step, status, said):
    (tmp_path / "rules.yaml").write_text(RULES)
    (tmp_path / "rules.test.yaml").write_text(TESTS % step)
    result = velocheck("test", tmp_path)
    assert result.returncode == status and said in result.stdout + result.stderr
