"""Sends one transaction and judges the answer, over HTTP or gRPC. Calls block, so each has its own greenlet."""

import re
import socket
import ssl
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

import msgspec

from velocheck.answers import to_json
from velocheck_loadtest.wire import Post, Replies, answer_failure, get

_IDLE_S = 2.0  # This is well below the time after which servers close an idle connection.
TIMED_OUT = "no answer in time"
_METRICS_TIMEOUT_S = 10.0
_ARCHIVE_LAG = re.compile(rb"^velocheck_archive_lag_seconds (\S+)$", re.MULTILINE)


class Failure(NamedTuple):
    """`cause` is one of a few texts, so that failures can be counted by it."""

    cause: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.cause} {''.join(filter(str.isprintable, self.detail))}".strip()


class Sender(Protocol):
    """`null_features` have had no value in any answer so far. It is None until there has been one."""

    null_features: set[str] | None

    def send(self, payment_id: str, transaction: Mapping[str, Any], timeout_s: float) -> Failure | None: ...

    def send_many(self, transactions: Sequence[Mapping[str, Any]], timeout_s: float) -> Failure | None:
        """Fails if any is refused. A degraded answer is counted later, and so is no failure."""

    def report(self, feedback: Mapping[str, Any], timeout_s: float) -> Failure | None: ...

    def archive_lag_ms(self) -> float | None:
        """None with no archive, or if the server does not say."""


class _Flags(msgspec.Struct, gc=False):
    duplicate: bool
    degraded: bool
    id: str | None = None


class _Features(msgspec.Struct):
    features: dict[str, Any] = {}


class _Item(msgspec.Struct):
    status: int = 200
    detail: str = ""


class _Batch(msgspec.Struct):
    results: list[_Item]


class _Connection(NamedTuple):
    socket: socket.socket
    replies: Replies


_read_flags = msgspec.json.Decoder(_Flags).decode


def judge(duplicate: bool, degraded: bool, has_own_id: bool) -> Failure | None:
    if not has_own_id:
        return Failure("the answer has another id", "(give the server's rules with --rules)")
    cause = answer_failure(duplicate, degraded)
    return Failure(cause) if cause else None


class HttpSender:
    """Keeps connections alive, opens another when all are busy, and never sends a request twice."""

    def __init__(self, url: str, api_key: str | None) -> None:
        parts = urlsplit(url)
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        if self._tls:  # From Python 3.13 this flag is set, and refuses many a private authority.
            self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._address = (parts.hostname, parts.port or (443 if self._tls else 80))
        prefix = parts.path.rstrip("/").removesuffix("/v1/score")
        self._score, self._batch, self._feedback = (
            Post(parts.netloc, f"{prefix}/v1/{route}", api_key) for route in ("score", "score/batch", "feedback")
        )
        self._metrics = get(parts.netloc, f"{prefix}/metrics", api_key)
        self._idle: list[tuple[float, _Connection]] = []
        self.null_features: set[str] | None = None

    def send(self, payment_id: str, transaction: Mapping[str, Any], timeout_s: float) -> Failure | None:
        body = self._post(self._score, transaction, timeout_s)
        if isinstance(body, Failure):
            return body
        try:
            flags = _read_flags(body)
        except msgspec.DecodeError:
            return Failure("the reply is not a velocheck answer")
        if self.null_features is None:
            self.null_features = set(msgspec.json.decode(body, type=_Features).features)
        if self.null_features:  # Parsing every answer whole would slow the generator.
            features = body[body.find(b'"features":') :]
            self.null_features = {name for name in self.null_features if b'"%b":null' % name.encode() in features}
        return judge(flags.duplicate, flags.degraded, flags.id in (None, payment_id))

    def send_many(self, transactions: Sequence[Mapping[str, Any]], timeout_s: float) -> Failure | None:
        body = self._post(self._batch, {"transactions": transactions}, timeout_s)
        if isinstance(body, Failure):
            return body
        items = msgspec.json.decode(body, type=_Batch).results
        return next((Failure(f"HTTP {item.status}", item.detail) for item in items if item.status != 200), None)

    def report(self, feedback: Mapping[str, Any], timeout_s: float) -> Failure | None:
        body = self._post(self._feedback, feedback, timeout_s)
        return body if isinstance(body, Failure) else None

    def archive_lag_ms(self) -> float | None:
        try:
            _, body = self._exchange(self._metrics, time.monotonic() + _METRICS_TIMEOUT_S)
        except OSError:
            return None
        found = _ARCHIVE_LAG.search(body)
        return round(float(found[1]) * 1000) if found else None

    def _post(self, post: Post, content: object, timeout_s: float) -> bytes | Failure:
        try:
            status, body = self._exchange(post(to_json(content)), time.monotonic() + timeout_s)
        except TimeoutError:
            return Failure(TIMED_OUT)
        except OSError as error:
            return Failure(error.strerror or str(error))
        return body if status == 200 else Failure(f"HTTP {status}", body[:300].decode(errors="replace"))

    def _exchange(self, request: bytes, deadline: float) -> tuple[int, bytes]:
        connection = self._connection(deadline)
        try:
            # gevent's `sendall` asks the system for the size of its buffer each time, and is seldom needed.
            if (sent := connection.socket.send(request)) < len(request):
                connection.socket.sendall(request[sent:])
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
