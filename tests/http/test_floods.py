"""However much one client asks, the worker stays small and answers the others."""

import contextlib
import json
import resource
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.memory import Growth
from support.raw_http import Wire, post
from support.service import Service, eventually, fresh, payment

RULES = """
version: 1
settings: {deadline: 30s}
fields: {note: string}
rules:
  - {id: large, when: amount > 500, action: block}
features:
  n: {agg: count, by: card_id, window: 1h}
"""
WORDY_RULES = RULES + "".join(f"  note_{serial}: note\n" for serial in range(100))
TINY_VALUES = [{}] * 20_000


long_answers = pytest.mark.parametrize("service", [WORDY_RULES], ids=["long answers"], indirect=True)


@pytest.fixture(scope="module")
def service(request, redis_url):
    with Service(getattr(request, "param", RULES), "--redis", redis_url, "--namespace", fresh()) as running:
        yield running


@pytest.fixture
def connect(service):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 1024), limits[1]))
    with contextlib.ExitStack() as wires:
        yield lambda: wires.enter_context(contextlib.closing(Wire(service.port)))


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def batch(count, **fields):
    return compact({"transactions": [payment(**fields) for _ in range(count)]})


def others_are_served(service):
    assert service.score()["features"]["n"] == 1
    results = service.post("/v1/score/batch", {"transactions": [payment() for _ in range(1000)]})["results"]
    assert [result["features"]["n"] for result in results] == [1] * 1000


def insist(service, path, body):
    return eventually(lambda: (answer := service.http.post(path, content=body)).status_code != 503 and answer).json()


def offer(wire, data):
    """Sends as much as the kernel takes without waiting, and says how much that was."""
    wire.socket.setblocking(False)
    try:
        return wire.socket.send(data)
    except (BlockingIOError, ConnectionError):
        return 0
    finally:
        wire.socket.settimeout(60)


@pytest.mark.slow
def test_a_long_pipeline_is_read_no_faster_than_it_is_answered(service, connect):
    wire, card, answers = connect(), fresh(), 3000
    requests = b"".join(post(payment(card_id=card)) for _ in range(answers)) + post(payment()) * 300_000

    def send():
        with contextlib.suppress(OSError):
            wire.send(requests)

    sender = threading.Thread(target=send)
    with Growth.of_worker(service, most=40):
        sender.start()
        try:
            assert [wire.read()[1]["features"]["n"] for _ in range(answers)] == list(range(1, answers + 1))
            others_are_served(service)
        finally:
            wire.socket.shutdown(socket.SHUT_RDWR)
            sender.join()


def test_many_connections_that_pipeline_and_never_read_share_one_bound(service, connect):
    body = payment()
    wires, requests = [connect() for _ in range(600)], post(body) * 1500
    with Growth.of_worker(service, most=90):
        assert sum(offer(wire, requests) for wire in wires) > 0
        eventually(lambda: service.http.get(f"/v1/decisions/{body['id']}").is_success)
        # So many requests at once can overload the worker, which then tells every client to try again.
        assert insist(service, "/v1/score", compact(payment()))["features"]["n"] == 1
        results = insist(service, "/v1/score/batch", batch(1000))["results"]
        assert [result["features"]["n"] for result in results] == [1] * 1000


@pytest.mark.parametrize(
    ("count", "padding"), [(1000, "x" * 4050), (1000, TINY_VALUES[:1350]), (69, TINY_VALUES)], ids=range(3)
)
@pytest.mark.slow
def test_eight_full_batches_at_once_are_all_answered_in_order(service, count, padding):
    bodies = [batch(count, card_id=fresh(), padding=padding) for _ in range(8)]
    assert 4_100_000 < len(bodies[0]) <= 4 << 20
    with ThreadPoolExecutor(8) as pool, Growth.of_worker(service, most=100):
        responses = pool.map(lambda body: service.http.post("/v1/score/batch", content=body), bodies)
        others_are_served(service)
        for response in responses:
            assert [result["features"]["n"] for result in response.json()["results"]] == list(range(1, count + 1))


def test_a_batch_of_millions_of_items_is_refused_without_making_them(service):
    with Growth.of_worker(service, most=40):
        refused = service.http.post("/v1/score/batch", content=compact({"transactions": [0] * 2_000_000}))
    assert refused.status_code == 413


@pytest.mark.parametrize(("path", "status"), [("/v1/score", 422), ("/v1/feedback", 404)])
def test_single_bodies_of_many_tiny_values_do_not_wait_as_objects(service, connect, path, status):
    wires = [connect() for _ in range(100)]
    request = post(compact({"id": fresh(), "fraud": True, "padding": TINY_VALUES}), path=path)
    with Growth.of_worker(service, most=40):
        for wire in wires:
            wire.send(request[:-1])
        for wire in wires:
            wire.send(request[-1:])
        assert {wire.read()[0] for wire in wires} == {status}


@pytest.mark.parametrize("path", ["/v1/score/batch", "/v1/score", "/v1/feedback"])
def test_uploads_that_stop_early_hold_up_nobody_and_may_still_finish(service, connect, path):
    paid = service.score()
    body = (
        {"transactions": []} if "batch" in path else {"id": paid["id"], "fraud": True} if "feed" in path else payment()
    )
    head, blank_line, data = post(body, "Expect: 100-continue", path=path).partition(b"\r\n\r\n")
    wires = [connect() for _ in range(64)]
    for serial, wire in enumerate(wires):
        wire.send(head + blank_line)
        assert wire.read()[0] == 100
        wire.send(data[: serial % 3])
    others_are_served(service)
    wires[0].send(data)
    assert wires[0].read()[0] == 200


def test_uploads_that_stop_late_are_refused_to_make_room(service, connect):
    request = post(batch(1000, padding="x" * 4000), path="/v1/score/batch")
    wires = [connect() for _ in range(40)]
    with Growth.of_worker(service, most=100):
        for wire in wires:
            wire.send(request[:-1])
        assert service.http.post("/v1/score/batch", content=request.partition(b"\r\n\r\n")[2]).status_code == 200
        others_are_served(service)
    assert (wires[0].read()[0], wires[0].headers["retry-after"]) == (503, "1")
    wires[-1].send(request[-1:])
    assert wires[-1].read()[0] == 200


def test_heads_that_never_end_are_refused_to_make_room(service, connect):
    beginning = b"POST /v1/score HTTP/1.1\r\n" + b"".join(b"%x:%x\r\n" % (at, at) for at in range(5000))
    wires = [connect() for _ in range(300)]
    with Growth.of_worker(service, most=70):
        for wire in wires:
            wire.send(beginning)
        others_are_served(service)
        eventually(lambda: select.select([wires[0].socket], [], [], 0)[0], timeout=10)
    assert wires[0].read()[0] == 503


@long_answers
@pytest.mark.slow
def test_a_client_that_reads_nothing_is_served_no_further_until_it_does(service, connect):
    wire, card = connect(), fresh()
    bodies = [payment(card_id=card, note="x" * 1000) for _ in range(300)]
    with ThreadPoolExecutor() as pool, Growth.of_worker(service, most=40):
        sending = pool.submit(wire.send, b"".join(map(post, bodies)))
        eventually(lambda: service.http.get(f"/v1/decisions/{bodies[0]['id']}").is_success)
        for _ in range(len(bodies)):  # Time enough to answer them all, as measured by another client's answers.
            service.score()
        assert service.http.get(f"/v1/decisions/{bodies[-1]['id']}").status_code == 404
        assert [wire.read()[1]["id"] for _ in bodies] == [body["id"] for body in bodies]
        sending.result()


@long_answers
@pytest.mark.slow
def test_a_long_answer_is_sent_as_it_is_made_and_waits_for_its_reader(service, connect):
    note = "x" * 1000
    with Growth.of_worker(service, most=70):
        deaf = [connect() for _ in range(4)]
        for wire in deaf:
            wire.send(post(batch(1000, note=note), path="/v1/score/batch"))
        assert [wire.file.readline().split()[1] for wire in deaf] == [b"200"] * len(deaf)
        response = service.http.post("/v1/score/batch", content=batch(500, card_id=fresh(), note=note))
    assert len(response.content) > 50_000_000
    found = [(result["features"]["n"], result["features"]["note_99"]) for result in response.json()["results"]]
    assert found == [(count, note) for count in range(1, 501)]
