"""However fast gRPC clients write, the worker stays small and answers the others."""

import asyncio
import itertools

import grpc
import pytest

from support import grpc_client as wire
from support.memory import Growth
from support.service import Service, fresh, payment
from velocheck.grpc.v1 import scoring_pb2 as pb
from velocheck.grpc.v1.scoring_pb2_grpc import ScoringStub


@pytest.fixture(scope="module")
def service(request, transport_rules, redis_url):
    notes = "".join(f"  note_{serial}: note\n" for serial in range(getattr(request, "param", 0)))
    rules = transport_rules.replace("features:\n", f"features:\n{notes}")
    with Service(rules, "--redis", redis_url, "--namespace", fresh(), grpc=True) as running:
        yield running


@pytest.fixture
async def stub(service):
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    async with grpc.aio.insecure_channel(f"127.0.0.1:{service.grpc_port}", options) as channel:
        yield ScoringStub(channel)


def request(count, card, **fields):
    """Cheap to make, so that the client is faster than the server."""
    ids = (fresh() for _ in range(count))
    each = {"card_id": card, "merchant_id": "m", "amount": "1", "fields": fields}
    return pb.ScoreStreamRequest(transactions=[{"id": id, **each} for id in ids])


def counts(response):
    return [int(result.answer.features["count"].number) for result in response.results]


async def others_are_served(service, stub):
    assert (await stub.Score(wire.transaction(payment()))).decision == "allow"
    assert [counts(response) async for response in stub.ScoreStream(iter([request(2, fresh())]))] == [[1, 2]]
    assert (await asyncio.to_thread(service.score))["decision"] == "allow"


@pytest.mark.slow
async def test_streams_that_write_faster_than_they_are_answered_are_held_back(service, stub):
    async def flood():
        card = fresh()
        first = [request(100, card, padding="x" * 5000) for _ in range(3)]
        call = stub.ScoreStream(itertools.chain(first, itertools.repeat(first[0])))
        return call, [count for _ in first for count in counts(await call.read())]

    with Growth.of_worker(service, most=120):
        calls, answered = zip(*await asyncio.gather(*(flood() for _ in range(32))), strict=True)
        await others_are_served(service, stub)
        for call in calls:
            call.cancel()
    assert answered == (list(range(1, 301)),) * 32


@pytest.mark.slow
async def test_full_requests_past_the_shared_bound_end_their_streams_and_the_rest_are_answered(service, stub):
    async def send(message):
        try:
            return [counts(response) async for response in stub.ScoreStream(iter([message]))]
        except grpc.RpcError as error:
            return error.code().name

    messages = [request(1000, fresh(), padding="x" * 4050) for _ in range(40)]
    whole = [list(range(1, 1001))]
    with Growth.of_worker(service, most=200):
        assert await asyncio.gather(*map(send, messages[:8])) == [whole] * 8
        outcomes = await asyncio.gather(*map(send, messages[8:]))
    assert whole in outcomes and all(outcome in (whole, "UNAVAILABLE") for outcome in outcomes)
    await others_are_served(service, stub)


async def test_requests_of_many_tiny_values_do_not_wait_as_objects(service, stub):
    tiny = {f"{serial:x}": "ab" for serial in range(5000)}
    with Growth.of_worker(service, most=60):
        calls = [stub.ScoreStream(iter([request(60, fresh(), present="true", **tiny)])) for _ in range(3)]
        for call in calls:
            response = await call.read()
            assert counts(response) == list(range(1, 61))
            assert response.results[-1].answer.features["was_present"].flag


@pytest.mark.parametrize("service", [100], ids=["long answers"], indirect=True)
@pytest.mark.slow
async def test_a_response_that_would_be_huge_ends_its_stream_and_says_why(service, stub):
    requests = [request(count, fresh(), note="x" * 1000) for count in (100, 1000)]
    with Growth.of_worker(service, most=120):
        call = stub.ScoreStream(iter(requests))
        assert counts(await call.read()) == list(range(1, 101))
        with pytest.raises(grpc.RpcError) as ended:
            await call.read()
    assert (ended.value.code().name, "send fewer" in ended.value.details()) == ("RESOURCE_EXHAUSTED", True)
    await others_are_served(service, stub)
