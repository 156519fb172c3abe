"""Sends one transaction and judges the answer, over HTTP or gRPC. Calls block, so each has its own greenlet."""

import socket
import ssl
import time
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

import msgspec

from velocheck_loadtest.wire import Post, Replies, answer_failure

_IDLE_S = 2.0  # This is well below the time after which servers close an idle connection.
TIMED_OUT = "no answer in time"


class Failure(NamedTuple):
    """`cause` is one of a few texts, so that failures can be counted by it."""

    cause: str
    detail: str = ""


class Sender(Protocol):
    def send(self, transaction: Mapping[str, Any], timeout_s: float) -> Failure | None: ...


class _Flags(msgspec.Struct, gc=False):
    duplicate: bool
    degraded: bool


class _Connection(NamedTuple):
    socket: socket.socket
    replies: Replies


_read_flags = msgspec.json.Decoder(_Flags).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


def judge(duplicate: bool, degraded: bool) -> Failure | None:
    cause = answer_failure(duplicate, degraded)
    return Failure(cause) if cause else None


class HttpSender:
    """Keeps connections alive, opens another when all are busy, and never sends a request twice."""

    def __init__(self, url: str, api_key: str | None) -> None:
        parts = urlsplit(url)
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._address = (parts.hostname, parts.port or (443 if self._tls else 80))
        self._post = Post(parts.netloc, parts.path.rstrip("/").removesuffix("/v1/score") + "/v1/score", api_key)
        self._idle: list[tuple[float, _Connection]] = []

    def send(self, transaction: Mapping[str, Any], timeout_s: float) -> Failure | None:
        try:
            status, body = self._exchange(self._post(_encode(transaction)), time.monotonic() + timeout_s)
        except TimeoutError:
            return Failure(TIMED_OUT)
        except OSError as error:
            return Failure(error.strerror or str(error))
        if status != 200:
            return Failure(f"HTTP {status}", body[:300].decode(errors="replace"))
        try:
            flags = _read_flags(body)
        except msgspec.DecodeError:
            return Failure("the reply is not a velocheck answer")
        return judge(flags.duplicate, flags.degraded)

    def _exchange(self, request: bytes, deadline: float) -> tuple[int, bytes]:
        connection = self._connection(deadline)
        try:
            connection.socket.sendall(request)
            replies: list[tuple[int, bytes]] = []
            while not replies:
                connection.socket.settimeout(_left(deadline))
                replies = connection.replies.feed(connection.socket.recv(65536))
        except BaseException:
            connection.socket.close()
            raise
        if connection.replies.keep_alive:
            self._idle.append((time.monotonic(), connection))
        else:
            connection.socket.close()
        return replies[0]

    def _connection(self, deadline: float) -> _Connection:
        while self._idle:
            since, connection = self._idle.pop()
            if time.monotonic() - since < _IDLE_S:
                return connection
            connection.socket.close()
        opened = socket.create_connection(self._address, _left(deadline))
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            opened = self._tls.wrap_socket(opened, server_hostname=self._address[0])
        return _Connection(opened, Replies())


def _left(deadline: float) -> float:
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise TimeoutError
    return seconds
