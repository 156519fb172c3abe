"""Clients that ask too much of a server on loopback. Each goes on until it is cancelled, and counts what it gets."""

import asyncio
import itertools
import secrets
import socket
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress

import grpc
import msgspec

from velocheck.grpc.v1 import scoring_pb2 as pb
from velocheck_loadtest.processes import LOOPBACK, Server
from velocheck_loadtest.wire import Post, Replies

ANSWERED, DEGRADED, REFUSED = "answered", "degraded", "refused or cut off"
Tally = Counter[str]

SCORE, BATCH, FEEDBACK = (Post(LOOPBACK, f"/v1/{route}") for route in ("score", "score/batch", "feedback"))
_RUN = secrets.token_hex(4)
_SERIALS = itertools.count()
_RETRY_S = 0.25
_SCORE_STREAM = "/velocheck.v1.Scoring/ScoreStream"


def _fields() -> dict[str, str]:
    serial = next(_SERIALS)
    return {"id": f"{_RUN}-{serial}", "card_id": f"c{serial % 20_000}", "merchant_id": f"m{serial % 2_000}"}


def payment(padding: bytes = b"null") -> bytes:
    """A new, valid payment. `padding` is the JSON of a field that no rule set declares."""
    return b'%b,"amount":1,"padding":%b}' % (msgspec.json.encode(_fields())[:-1], padding)


def batch(count: int, padding: bytes = b"null") -> bytes:
    return BATCH(b'{"transactions":[%b]}' % b",".join(payment(padding) for _ in range(count)))


@asynccontextmanager
async def _connected(server: Server, tally: Tally) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    reader, writer = await asyncio.open_connection(LOOPBACK, server.port)
    # Hundreds of connections would otherwise fill gigabytes of the kernel's buffers.
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 << 10)
    try:
        yield reader, writer
    except ConnectionError:
        tally[REFUSED] += 1
    finally:
        writer.transport.abort()


def _count(replies: Iterable[tuple[int, bytes]], tally: Tally) -> None:
    for status, body in replies:
        if status == 200:
            tally[ANSWERED] += body.count(b'"degraded":') or 1
            tally[DEGRADED] += body.count(b'"degraded":true')
        else:
            tally[REFUSED] += 1


async def one_by_one(server: Server, tally: Tally, requests: Iterable[bytes], pause_s: float = 0) -> None:
    """Waits for each answer before it sends the next request."""
    async with _connected(server, tally) as (reader, writer):
        parser = Replies()
        for request in requests:
            writer.write(request)
            while not (replies := parser.feed(await reader.read(1 << 20))):
                pass
            _count(replies, tally)
            await asyncio.sleep(pause_s if replies[0][0] == 200 else _RETRY_S)


async def pipeline(server: Server, tally: Tally, requests: Callable[[], bytes], *, reads: bool) -> None:
    """Sends without waiting for answers."""
    async with _connected(server, tally) as (reader, writer):

        async def read() -> None:
            parser = Replies()
            with suppress(ConnectionError):
                while reads:
                    _count(parser.feed(await reader.read(1 << 20)), tally)

        reading = asyncio.create_task(read())
        try:
            while not writer.is_closing():
                writer.write(requests())
                await writer.drain()
                await asyncio.sleep(0)
        finally:
            reading.cancel()


async def stall(server: Server, tally: Tally, beginning: bytes) -> None:
    """Sends the beginning of a request, and no more."""
    async with _connected(server, tally) as (reader, writer):
        writer.write(beginning)
        _count(Replies().feed(await reader.read(1 << 16)), tally)


async def streams(server: Server, tally: Tally, count: int, message_bytes: int, *, reads: bool) -> None:
    """gRPC streams of one connection, each of which writes requests of 100 payments as fast as it may."""
    padding = {"padding": "x" * (message_bytes // 100)}

    async def requests() -> AsyncIterator[bytes]:
        while True:
            transactions = [{**_fields(), "amount": "1", "fields": padding} for _ in range(100)]
            yield pb.ScoreStreamRequest(transactions=transactions).SerializeToString()

    async def stream(channel: grpc.aio.Channel) -> None:
        method: grpc.aio.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(_SCORE_STREAM)
        call = method(requests())
        try:
            if reads:
                async for response in call:
                    for result in pb.ScoreStreamResponse.FromString(response).results:
                        tally[ANSWERED if result.HasField("answer") else REFUSED] += 1
                        tally[DEGRADED] += result.answer.degraded
            else:
                await call.code()
                tally[REFUSED] += 1
        except grpc.RpcError:
            tally[REFUSED] += 1
        finally:
            call.cancel()

    options = [("grpc.enable_http_proxy", 0), ("grpc.http2.bdp_probe", int(reads))]
    async with grpc.aio.insecure_channel(f"{LOOPBACK}:{server.grpc_port}", options) as channel:
        await asyncio.gather(*(stream(channel) for _ in range(count)))
