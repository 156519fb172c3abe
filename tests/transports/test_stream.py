import asyncio
import itertools

import pytest

from support import grpc_client as wire
from support.service import fresh, payment
from velocheck.engine import open_engine
from velocheck.grpc.stream import MAX_IN_FLIGHT, Shared, Stream
from velocheck.grpc.v1 import scoring_pb2 as pb
from velocheck_rules import load_sources


@pytest.mark.parametrize("size", [0, 1, 16])
async def test_a_stream_is_read_only_so_far_ahead_of_its_client(transport_rules, redis_url, tmp_path, size):
    """The client takes no response until the stream is full, and reads are compared with writes all the way."""
    ahead, written, full = [], 0, asyncio.Event()
    serials, weight = itertools.count(1), max(size, 1)
    requests = 3 * MAX_IN_FLIGHT // weight

    async def read():
        if (serial := next(serials)) > requests:
            return None
        ahead.append((serial - written) * weight)
        if ahead[-1] >= MAX_IN_FLIGHT:
            full.set()
        return pb.ScoreStreamRequest(transactions=[wire.transaction(payment())] * size).SerializeToString()

    async def write(_):
        nonlocal written
        await full.wait()
        written += 1

    async with open_engine(load_sources({"r.yaml": transport_rules}, tmp_path), redis_url, namespace=fresh()) as engine:
        shared = Shared(engine)
        await Stream(shared, read, write).run()
    assert (max(ahead), written) == (MAX_IN_FLIGHT, requests)
    assert (shared.request_bytes, shared.response_bytes) == (0, 0)
