"""The least that Python and Redis can do for the reference rules' 20 windows: the floor under velocheck's cost.

It takes payments in order of time only. It runs no rules, remembers no ids or decisions, never drops a row, and
survives no fault. Run it as `python -m velocheck_loadtest.bench.peers.bare PORT REDIS_URL`.
"""

import asyncio
import struct
import sys
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, cast

import httptools
import msgspec
import uvloop

from velocheck_loadtest.processes import LOOPBACK
from velocheck_state.link import Link, Script, connect

_SCRIPT = Script(Path(__file__).with_name("bare.lua").read_text(encoding="utf-8"))
_ROW = struct.Struct("<2d")
_READINGS = struct.Struct("<20d")
_PAYMENTS_A_CALL = 16
"""With several calls under way, Redis and this process work at the same time."""
_WINDOWS = ("5m", "1h", "1d", "7d", "30d")
_FEATURES = ",".join(
    f'"{entity}_{aggregate}_{window}":{shape}'
    for entity in ("card", "merchant")
    for aggregate, shape in (("count", "%d"), ("sum", "%de-2"))
    for window in _WINDOWS
)
_ANSWER = f'{{"id":%b,"features":{{{_FEATURES}}}}}'.encode()
_REPLY = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


class Payment(msgspec.Struct, gc=False):
    id: msgspec.Raw
    card_id: str
    merchant_id: str
    amount: float
    timestamp: datetime | None = None


_read_payment = msgspec.json.Decoder(Payment, strict=False).decode


class Windows:
    """Counts payments, and hands each one's answer to its `reply`. Those of one turn of the loop share a call."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._keys: list[bytes] = []
        self._rows: list[bytes] = []
        self._waiting: list[tuple[msgspec.Raw, Callable[[bytes], object]]] = []

    def count(self, body: bytes, reply: Callable[[bytes], object]) -> None:
        payment = _read_payment(body)
        seconds = payment.timestamp.timestamp() if payment.timestamp else time.time()
        self._keys += (b"card:" + payment.card_id.encode(), b"merchant:" + payment.merchant_id.encode())
        self._rows.append(_ROW.pack(round(seconds * 1000), round(payment.amount * 100)))
        self._waiting.append((payment.id, reply))
        if len(self._waiting) == 1:
            asyncio.get_running_loop().call_soon(self._send)
        elif len(self._waiting) == _PAYMENTS_A_CALL:
            self._send()

    def _send(self) -> None:
        if self._waiting:
            call = self._link.run(_SCRIPT, self._keys, [b"".join(self._rows)])
            call.add_done_callback(partial(_answer, self._waiting))
            self._link.flush()
            self._keys = []
            self._rows = []
            self._waiting = []


def _answer(waiting: Sequence[tuple[msgspec.Raw, Callable[[bytes], object]]], call: asyncio.Future[Any]) -> None:
    for (payment_id, reply), readings in zip(waiting, _READINGS.iter_unpack(call.result()), strict=True):
        reply(_ANSWER % (payment_id, *readings))


class _Http(asyncio.Protocol):
    """A request with a body is a payment, and one without asks whether the program is ready."""

    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._parser = httptools.HttpRequestParser(self)
        self._body = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if self._body:
            self._windows.count(self._body, self._reply)
        else:
            self._reply(b"{}")
        self._body = b""

    def _reply(self, body: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(_REPLY % (len(body), body))


async def _serve(port: int, redis_url: str) -> None:
    windows = Windows(await connect(redis_url, stall_s=None))
    server = await asyncio.get_running_loop().create_server(partial(_Http, windows), LOOPBACK, port)
    await server.serve_forever()


async def count_all(redis_url: str, bodies: Sequence[bytes]) -> list[bytes]:
    """The answers to these payments, without HTTP."""
    link = await connect(redis_url, stall_s=None)
    windows = Windows(link)
    answers: asyncio.Queue[bytes] = asyncio.Queue()
    for body in bodies:
        windows.count(body, answers.put_nowait)
    try:
        return [await answers.get() for _ in bodies]
    finally:
        await link.close()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1]), sys.argv[2]))
