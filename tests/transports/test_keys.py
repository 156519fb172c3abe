"""Named keys: their roles on both transports, and a file that changes under a running server."""

import queue

import grpc
import pytest

from support import grpc_client
from support.service import Service, eventually, payment, velocheck
from velocheck.grpc.v1 import scoring_pb2 as pb
from velocheck.grpc.v1.scoring_pb2_grpc import ScoringStub
from velocheck.key_file import editing

RULES = """
version: 1
settings: {deadline: 10s, keep_archive: 30d}
lists: {frozen: {managed: true}}
rules: [{id: frozen, when: card_id in frozen, action: block}]
"""
ROLES = ("scorer", "monitor", "analyst", "admin")


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "keys.yaml"


@pytest.fixture
def keys(file):
    with editing(file) as named:
        return {role: named.add(f"the-{role}", role) for role in ROLES}


def test_each_route_admits_just_its_roles(file, keys):
    allowed = {
        "scorer admin": ("/v1/score", "/v1/score/batch", "/v1/events/{type}"),
        "scorer analyst admin": ("/v1/feedback", "/v1/feedback/batch", "/v1/feedback/facts"),
        "monitor analyst admin": ("/metrics", "/v1/status", "/v1/losses"),
        "admin": ("/v1/erase", "/v1/audit"),
        "nobody scorer monitor analyst admin": ("/healthz", "/readyz"),
    }
    with Service(RULES, "--keys", file) as service:
        paths = service.get("/openapi.json")["paths"]
        for path, method in ((each, method) for each in paths for method in paths[each]):
            url = path.replace("{", "").replace("}", "")
            statuses = {
                role: service.http.request(method, url, json={}, headers=bearer(keys.get(role))).status_code
                for role in ("nobody", *ROLES)
            }
            admitted = " ".join(role for role, status in statuses.items() if status not in (401, 403))
            assert admitted == next((roles for roles, some in allowed.items() if path in some), "analyst admin"), path
        assert len(paths) > 20


@pytest.mark.slow
def test_a_running_server_follows_the_file_on_both_transports(file, keys):
    def status(key):
        return service.http.post("/v1/score", json=payment(), headers=bearer(key)).status_code

    with Service(RULES, "--keys", file, grpc=True, key="old", env={"VELOCHECK_ADMIN_KEYS": "old"}) as service:
        stub, answer = ScoringStub(grpc_client.channel(service)), service.score()
        with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
            stub.Score(grpc_client.transaction(payment()), metadata=[*bearer(keys["analyst"]).items()])
        stub.SendFeedback(pb.Feedback(id=answer["id"], fraud=True), metadata=[*bearer(keys["analyst"]).items()])
        assert service.get(f"/v1/decisions/{answer['id']}")["reports"][0]["by"] == "the-analyst"

        requests = queue.Queue()
        stream = stub.ScoreStream(iter(requests.get, None), metadata=[*bearer(keys["scorer"]).items()])
        requests.put(pb.ScoreStreamRequest(transactions=[grpc_client.transaction(payment())]))
        assert next(stream).results[0].answer.decision == "allow" and status(keys["scorer"]) == 200
        assert velocheck("key", "remove", "the-scorer", "--keys", file).returncode == 0
        eventually(lambda: status(keys["scorer"]) == 401)
        requests.put(pb.ScoreStreamRequest(transactions=[grpc_client.transaction(payment())]))
        requests.put(None)
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            next(stream)
        change = eventually(lambda: service.get("/v1/audit", what="keys")["entries"][:-1])[0]
        assert change["by"] and change["before"].keys() - change["after"].keys() == {"the-scorer"}

        file.write_text("keys: [")
        eventually(lambda: "velocheck_keys_failing 1.0" in service.http.get("/metrics").text)
        assert status(keys["admin"]) == 200 and "the last good keys stay" in service.log
        file.write_text("")
        eventually(lambda: status(keys["admin"]) == 401)
        assert status("old") == 200


@pytest.mark.slow
def test_an_empty_file_admits_nobody_and_a_broken_one_stops_the_start(file):
    file.write_text("")
    with Service(RULES, "--keys", file) as service:
        assert service.http.post("/v1/score", json=payment()).status_code == 401
    file.write_text("keys: [{name: a, role: king, sha256: x}]")
    for command in (("serve",), ("key", "add", "b", "--role", "admin")):
        run = velocheck(*command, "--keys", file, cwd=file.parent)
        assert run.returncode == 1 and "is not a file of keys" in run.stderr


def test_the_command_stores_only_a_digest(file):
    key = velocheck("key", "add", "007", "--role", "analyst", "--keys", file).stdout.strip()
    assert len(key) > 40 and key not in file.read_text() and file.stat().st_mode & 0o077 == 0
    assert velocheck("key", "list", "--keys", file).stdout.startswith("007  analyst  20")
    assert "already has a key" in velocheck("key", "add", "007", "--role", "admin", "--keys", file).stderr
    assert velocheck("key", "add", "a\nb", "--role", "admin", "--keys", file).returncode == 2
    assert "no key named" in velocheck("key", "remove", "other", "--keys", file).stderr
