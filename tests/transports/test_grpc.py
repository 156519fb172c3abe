import json
import queue
import shutil
import subprocess
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from support import grpc_client as wire
from support.service import Service, fresh, payment
from velocheck.grpc.v1 import scoring_pb2 as pb
from velocheck.grpc.v1.scoring_pb2_grpc import ScoringStub

SERVING = health_pb2.HealthCheckResponse.SERVING


def request(*bodies):
    return pb.ScoreStreamRequest(transactions=[wire.transaction(body) for body in bodies])


def counts(response):
    return [int(result.answer.features["count"].number) for result in response.results]


def code_of(call, *args, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*args, **options)
    return caught.value.code().name


def health(connection, name=""):
    return health_pb2_grpc.HealthStub(connection).Check(health_pb2.HealthCheckRequest(service=name), timeout=30).status


def test_a_stream_answers_each_request_in_order(stub):
    card, sizes = fresh(), [1, 0, 1000, 3, *[1] * 300, 40]
    requests = [request(*[payment(card_id=card, timestamp=1772366400) for _ in range(size)]) for size in sizes]
    responses = list(stub.ScoreStream(iter(requests), timeout=120))
    assert [len(response.results) for response in responses] == sizes
    assert [count for response in responses for count in counts(response)] == list(range(1, sum(sizes) + 1))


def test_a_stream_answers_before_the_next_request_comes(stub):
    card, outbox = fresh(), queue.Queue()
    responses = stub.ScoreStream(iter(outbox.get, None), timeout=60)
    for expected in (1, 2, 3):
        outbox.put(request(payment(card_id=card)))
        assert counts(next(responses)) == [expected]
    outbox.put(None)
    assert list(responses) == []


def test_a_bad_transaction_does_not_end_the_stream(stub):
    card = fresh()
    requests = [request(payment(card_id=card), payment(card_id=card, amount="x")), request(payment(card_id=card))]
    first, second = stub.ScoreStream(iter(requests), timeout=60)
    assert (first.results[1].problem.code, first.results[1].problem.field) == (3, "amount")
    assert counts(second) == [2]


def test_a_stream_sees_its_own_list_additions_and_retries(stub):
    card = fresh()
    first = payment(card_id=card, note="stop")
    requests = [request(first, payment(card_id=card)), request(first), request(payment(card_id=card))]
    answers = [result.answer for response in stub.ScoreStream(iter(requests)) for result in response.results]
    assert [[hit.id for hit in answer.rules] for answer in answers] == [["stop"], ["stopped"], ["stop"], ["stopped"]]
    assert [answer.duplicate for answer in answers] == [False, False, True, False]


def test_a_request_past_the_limit_ends_the_stream_after_earlier_answers(stub):
    responses = stub.ScoreStream(iter([request(payment()), request(*[{}] * 1001)]), timeout=60)
    assert counts(next(responses)) == [1]
    assert code_of(next, responses) == "RESOURCE_EXHAUSTED"
    assert code_of(list, stub.ScoreStream(iter([request(payment(note="x" * (4 << 20)))]))) == "RESOURCE_EXHAUSTED"


def field(number, data):
    size = len(data)
    return bytes([number << 3 | 2, size & 0x7F | 0x80, size >> 7]) + data


@pytest.mark.parametrize("bad", [b"\x7b" * 2000 + b"\x7c" * 2000, field(1, b"\xff")], ids=["deep groups", "not UTF-8"])
def test_a_transaction_that_cannot_be_read_spoils_no_other(connection, bad):
    card = fresh()
    first, last = (request(payment(card_id=card)).SerializeToString() for _ in range(2))
    newer_fields = field(9, b"text") + b"\x50\x96\x01" + b"\x59" + bytes(8) + b"\x65" + bytes(4)
    call = connection.stream_stream("/velocheck.v1.Scoring/ScoreStream", None, pb.ScoreStreamResponse.FromString)
    (response,) = call(iter([first + field(1, bad) + newer_fields + last]), timeout=60)
    assert [result.problem.code for result in response.results] == [0, 3, 0]
    assert response.results[2].answer.features["count"].number == "2"


@pytest.mark.parametrize(
    "data", [b"\xff" * 20, b"\x0a\x05a", b"\x0a", b"\x00\x00", b"\x0f", b"\x10\x01" * 5000], ids=range(6)
)
def test_bytes_that_are_no_request_end_the_stream(connection, data):
    call = connection.stream_stream("/velocheck.v1.Scoring/ScoreStream")
    assert code_of(list, call(iter([data]), timeout=60)) == "INVALID_ARGUMENT"


def test_metadata_is_taken_up_to_its_limit_and_refused_past_it(stub):
    def score(size):
        return stub.Score(wire.transaction(payment()), metadata=[("note", "x" * size)], timeout=60)

    assert [score(15_000).decision for _ in range(10)] == ["allow"] * 10
    assert [code_of(score, size) for size in (17_000, 70_000)] == ["RESOURCE_EXHAUSTED"] * 2


@pytest.mark.parametrize("method", ["Score", "RecordEvent", "SendFeedback"])
@pytest.mark.parametrize("data", [b"\xff\xff\xff", b"\x0a\x02\xff\xfe", b""])
def test_bytes_that_are_no_message_are_an_invalid_argument(connection, method, data):
    assert code_of(connection.unary_unary(f"/velocheck.v1.Scoring/{method}"), data) == "INVALID_ARGUMENT"


def test_a_client_that_hangs_up_leaves_no_error_in_the_log(stub, service):
    responses = stub.ScoreStream(request(payment()) for _ in range(10_000))
    next(responses)
    responses.cancel()
    assert stub.Score(wire.transaction(payment())).decision == "allow"
    assert '"error"' not in service.log


def test_health_and_reflection_know_the_service(connection):
    assert [health(connection), health(connection, "velocheck.v1.Scoring")] == [SERVING, SERVING]
    reflected = ProtoReflectionDescriptorDatabase(connection)
    assert "velocheck.v1.Scoring" in reflected.get_services()
    assert reflected.FindFileContainingSymbol("velocheck.v1.Scoring").package == "velocheck.v1"


def test_keys_guard_scoring_and_shutdown_drains_a_stream(transport_rules, redis_url):
    keys = {"VELOCHECK_API_KEYS": "api-key", "VELOCHECK_ADMIN_KEYS": "admin-key"}
    flags = ("--redis", redis_url, "--namespace", fresh(), "--workers", 2)
    with Service(transport_rules, *flags, env=keys, grpc=True) as service, wire.channel(service) as connection:
        stub = ScoringStub(connection)
        for metadata in ([], [("authorization", "Bearer wrong")]):
            assert code_of(stub.Score, wire.transaction(payment()), metadata=metadata) == "UNAUTHENTICATED"
            assert code_of(stub.RecordEvent, pb.Event(), metadata=metadata) == "UNAUTHENTICATED"
            assert code_of(stub.SendFeedback, pb.Feedback(), metadata=metadata) == "UNAUTHENTICATED"
            assert code_of(list, stub.ScoreStream(iter([]), metadata=metadata)) == "UNAUTHENTICATED"
        assert health(connection) == SERVING
        assert stub.Score(wire.transaction(payment()), metadata=[("authorization", "Bearer admin-key")]).id

        outbox, card = queue.Queue(), fresh()
        responses = stub.ScoreStream(iter(outbox.get, None), metadata=[("authorization", "Bearer api-key")])
        outbox.put(request(payment(card_id=card)))
        answered = counts(next(responses))
        for _ in range(20):
            outbox.put(request(*[payment(card_id=card) for _ in range(100)]))
        answered += counts(next(responses))
        service.process.terminate()
        with pytest.raises(grpc.RpcError) as ended:
            for response in responses:
                answered += counts(response)
        outbox.put(None)
        assert ended.value.code().name == "UNAVAILABLE"
        assert "shutting down" in ended.value.details()
        assert service.process.wait(60) == 0
    with Service(transport_rules, *flags[:4]) as again:
        assert again.score(card_id=card)["features"]["count"] == len(answered) + 1


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_can_demand_a_client_certificate(transport_rules, redis_url, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    flags = ("--redis", redis_url, "--namespace", fresh(), "--tls-cert", cert, "--tls-key", key)
    with Service(transport_rules, *flags, "--tls-client-ca", cert, grpc=True) as service:

        def score(*identity):
            credentials = grpc.ssl_channel_credentials(cert.read_bytes(), *identity)
            address, options = f"127.0.0.1:{service.grpc_port}", [("grpc.enable_http_proxy", 0)]
            with grpc.secure_channel(address, credentials, options) as connection:
                return ScoringStub(connection).Score(wire.transaction(payment()), timeout=30)

        assert score(key.read_bytes(), cert.read_bytes()).decision == "allow"
        assert code_of(score) == "UNAVAILABLE"
        with wire.channel(service) as plaintext:
            assert code_of(health, plaintext) == "UNAVAILABLE"


@pytest.mark.slow
def test_a_response_past_a_clients_default_limit_arrives_with_the_documented_option():
    features = {f"a_long_name_for_the_count_of_payments_in_{n}_minutes": f"amount + {n}" for n in range(90)}
    manual = (Path(__file__).parents[2] / "docs" / "grpc.md").read_text()
    option = ("grpc.max_receive_message_length", 24 << 20)
    assert '("grpc.max_receive_message_length", 24 << 20)' in manual
    with Service(
        json.dumps({"features": features, "rules": [{"id": "r", "when": "amount > 9", "score": 1}]}), grpc=True
    ) as service:
        requests = [request(*[payment() for _ in range(1000)])]
        with wire.channel(service) as plain:
            assert code_of(list, ScoringStub(plain).ScoreStream(iter(requests), timeout=120)) == "RESOURCE_EXHAUSTED"
        with wire.channel(service, option) as roomy:
            (response,) = ScoringStub(roomy).ScoreStream(iter(requests), timeout=120)
    assert response.ByteSize() > 4 << 20
