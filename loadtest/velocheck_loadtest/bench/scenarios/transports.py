"""The ways in, and the hand-written paths beside the libraries that they stand in for."""

import secrets
import threading
import time
from collections.abc import Iterator
from functools import partial

import grpc

from velocheck.grpc.v1.scoring_pb2 import ScoreStreamRequest, ScoreStreamResponse
from velocheck_loadtest.bench.closed_loop import CONNECTIONS, compare_rates
from velocheck_loadtest.bench.figures import RATE, Measurement, Table, add_shares
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.serving import serve
from velocheck_loadtest.bench.sides import Side
from velocheck_loadtest.grpc_sender import CHANNEL_OPTIONS, to_message
from velocheck_loadtest.processes import LOOPBACK, RunError


def transports(lab: Lab) -> Table:
    """HTTP beside a gRPC stream, and beside itself on FastAPI's route or on redis-py's connection."""
    side = serve(lab, grpc=True)
    pool = [to_message(transaction).SerializeToString() for transaction in side.bodies.transactions]
    sides: dict[str, Side | Measurement] = {
        "HTTP": serve(lab),
        "HTTP, with redis-py's connection": serve(lab, module="velocheck_loadtest.bench.peers.redis_py"),
        "HTTP, through FastAPI": serve(lab, module="velocheck_loadtest.bench.peers.plain"),
        "gRPC stream, 1 in a message": partial(_stream, side, pool, size=1, in_flight=CONNECTIONS),
        "gRPC stream, 250 in a message": partial(_stream, side, pool, size=250, in_flight=4),
    }
    table = compare_rates(lab, sides, 7)
    add_shares(table, RATE, "HTTP", "rate against HTTP")
    return table


def _stream(side: Side, pool: list[bytes], size: int, in_flight: int) -> dict[str, float]:
    room = threading.Semaphore(in_flight)
    run = secrets.token_hex(6)

    def requests(serial: int, until: float) -> Iterator[ScoreStreamRequest]:
        while room.acquire(timeout=30) and time.perf_counter() < until:
            request = ScoreStreamRequest()
            for _ in range(size):
                serial += 1
                request.transactions.add(id=f"{run}-{serial}").MergeFromString(pool[serial % len(pool)])
            yield request

    with grpc.insecure_channel(f"{LOOPBACK}:{side.server.grpc_port}", CHANNEL_OPTIONS) as channel:
        grpc.channel_ready_future(channel).result(30)
        score = channel.stream_stream(
            "/velocheck.v1.Scoring/ScoreStream", ScoreStreamRequest.SerializeToString, ScoreStreamResponse.FromString
        )
        with side.metered() as cost:
            start = time.perf_counter()
            answers = 0
            for response in score(requests(side.sent, start + 1), timeout=60):
                room.release()
                for result in response.results:
                    if not result.HasField("answer") or result.answer.degraded or result.answer.duplicate:
                        raise RunError(f"void: expected a first, exact answer, got {result}")
                answers += len(response.results)
            elapsed = time.perf_counter() - start
            side.sent += answers
    return {RATE: answers / elapsed, **cost}
