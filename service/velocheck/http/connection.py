"""One HTTP connection, and the bounds on what it may hold.

Uvicorn parses whatever arrives and queues every request in it. This protocol gives the parser one request, and the
next only when that one is answered and the client has taken the answer. Meanwhile the rest waits as bytes and the
socket is not read. What a connection holds is counted in a `Room` that all of a worker's connections share.
"""

import asyncio
from functools import lru_cache
from operator import attrgetter
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

import httptools
from starlette.types import Message, Receive, Scope, Send
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from velocheck.errors import Problem, overloaded
from velocheck.http.backend import attached_to
from velocheck.http.bodies import refuse
from velocheck.inputs import MAX_BODY_BYTES

if TYPE_CHECKING:
    from fastapi import FastAPI

MAX_CONNECTIONS = 8192
MAX_HEAD_BYTES = 64 * 1024
_UNCOUNTED_UNSENT_BYTES = 2048
_BURST_BYTES = 16 * 1024
"""This much at once is likely to be a pipeline, so even its first request waits in line."""
_LINGER_S = 2
_BLANK_LINE = b"\r\n\r\n"
_PROBES = (b"/healthz", b"/readyz")

# What Python and the libraries add to the bytes on the wire, at most.
_TASK_BYTES = 16 * 1024
_HEADER_BYTES = 256
_PARSED_URL_BYTES_PER_BYTE = 64
_TLS_BUFFER_BYTES = 512 * 1024


@lru_cache(maxsize=64)
def _refusal(status: int, detail: str, field: str | None) -> tuple[bytes, bytes]:
    """The head and the body. Under overload most requests get the same ones, and must cost little."""
    response = refuse(Problem(status, detail, field))
    fields = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers if header[0] != b"content-length")
    return STATUS_LINE[status] + fields, bytes(response.body)


class _Exchange:
    """Stands in for uvicorn's request cycle whenever the app has no request, since shutdown looks at the cycle."""

    def __init__(self) -> None:
        self.response_complete = True
        self.response_started = False
        self.keep_alive = True
        self.disconnected = False
        self.message_event = asyncio.Event()


class _Flow(FlowControl):
    """Uvicorn resumes reading whenever the app asks for a body, even if later requests are waiting already."""

    def __init__(self, transport: asyncio.Transport) -> None:
        super().__init__(transport)
        self.blocked = False

    def block(self) -> None:
        self.blocked = True
        self.pause_reading()

    def unblock(self) -> None:
        self.blocked = False
        self.resume_reading()

    def resume_reading(self) -> None:
        if not self.blocked:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    """A request is `_receiving` from its first byte to its last, and `_answering` from the end of its head."""

    # Uvicorn's attributes alone fill what Python keeps inline in an object. These would be slower in its dictionary.
    __slots__ = (
        "_active", "_answering", "_app_bytes", "_backend", "_body_bytes", "_body_left", "_bytes_without_body",
        "_closed", "_counted", "_evicted", "_exchange", "_fastapi", "_fields", "_head_bytes", "_in_head",
        "_last_request", "_receiving", "_stand_in", "_timer", "_unread", "_unsent_bytes", "flow", "parser",
        "server_state", "transport", "url",
    )  # fmt: skip

    flow: _Flow
    _timer: asyncio.TimerHandle

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._fastapi = cast("FastAPI", self.app)
        self._backend = attached_to(self._fastapi)
        self.app = self._run_app
        self._exchange = _Exchange()
        self.cycle = self._stand_in = cast(RequestResponseCycle, self._exchange)
        self.url = b""
        self._fields: dict[bytes, bytes] = {}
        self._unread = b""
        self._receiving = self._answering = self._closed = self._counted = self._evicted = False
        self._in_head = True
        self._head_bytes = self._body_bytes = self._body_left = self._app_bytes = self._unsent_bytes = 0
        self._bytes_without_body = 0
        self._last_request = monotonic()
        self._active = True
        self._close_if_idle()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) >= MAX_CONNECTIONS:
            quietest = min(cast(set[Connection], self.connections), key=attrgetter("_last_request"))
            self.connections.discard(quietest)
            quietest.transport.abort()
        super().connection_made(transport)
        self.flow = _Flow(transport)
        # The transport keeps all of an answer until its last byte has gone, so writing resumes only then.
        transport.set_write_buffer_limits(high=_UNCOUNTED_UNSENT_BYTES, low=0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self.app = self._fastapi
        self._stop_parsing()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._closed:
            return
        may_begin = len(data) < _BURST_BYTES
        if self._unread:
            data = self._unread + data
        if self._receiving or (may_begin and not (self._answering or self._unsent_bytes)):
            data = self._parse_one_request(data)
        self._unread = data
        if data or self._receiving or self._counted or self._app_bytes:
            self._regulate()

    def _parse_one_request(self, data: bytes) -> bytes:
        """Gives back what is left. A request ends after its `Content-Length`, or else at some blank line."""
        self._receiving = True
        at, size = 0, len(data)
        try:
            while self._receiving and at < size:
                if self._body_left:
                    end = at + self._body_left
                    self._body_left = end - size if end > size else 0
                else:
                    end = data.find(_BLANK_LINE, at) + 4
                    if end < 4:
                        end = _start_of_unfinished_blank_line(data)
                        if end <= at:
                            break
                    self._bytes_without_body += end - at
                    if self._in_head and self._bytes_without_body > MAX_HEAD_BYTES:
                        raise _head_too_large()
                try:
                    self.parser.feed_data(data[at:end])
                except httptools.HttpParserUpgrade:
                    self.parser.feed_data(self._head_without_upgrade())
                if self._bytes_without_body > MAX_HEAD_BYTES:  # Chunk extensions and trailers count too.
                    raise _head_too_large()
                at = end
        except httptools.HttpParserError:
            self._hang_up(Problem(400, "the request is not valid HTTP/1.1"))
        except Problem as problem:
            self._hang_up(problem)
        return b"" if self._closed else data[at:]

    def _head_without_upgrade(self) -> bytes:
        """The parser stops before the body of a request that offers HTTP/2, as Java's client does by default."""
        fields = b"".join(b"%b: %b\r\n" % field for field in self._fields.items() if field[0] != b"upgrade")
        url, self.url, self._fields = self.url, b"", {}
        return b"%b %b HTTP/1.1\r\n%b\r\n" % (self.parser.get_method(), url, fields)

    def _regulate(self) -> None:
        """Reads from the socket only while no later request waits."""
        if self._closed or self.transport.is_closing():
            self._closed, self._unread = True, b""
        elif self._receiving or not (self._unread or self._answering):
            if self.flow.blocked:
                self.flow.unblock()
        elif self._unread:
            self.flow.block()
            if not (self._answering or self._unsent_bytes):
                self._backend.pipelines.join(self._begin_next)
        self._count()

    def _begin_next(self) -> None:
        self.data_received(b"")

    def _count(self) -> None:
        """Tells the room what this connection holds."""
        if self._evicted:
            return
        room = self._backend.connections
        # One answer may be larger than the room, and a client that reads it should get it.
        size = len(self._unread) + min(self._unsent_bytes, room.limit // 2)
        waits_on_client = bool(size) or self._receiving
        if size and self.scheme == "https":
            size += _TLS_BUFFER_BYTES
        if self._receiving:
            head_bytes = self._bytes_without_body + (0 if self._in_head else self._head_bytes)
            size += head_bytes + _HEADER_BYTES * len(self._fields)
        if self._app_bytes:
            size += self._app_bytes + len(self.cycle.body)
        if self._receiving or self._app_bytes:
            # More than this is a batch, which counts its own body.
            size += min(self._body_bytes, MAX_BODY_BYTES)
        self._counted = size > 0
        if size:
            room.hold(self, size, waits_on_client=waits_on_client)
        else:
            room.release(self)

    def evict(self) -> None:
        self._evicted = True
        if self._receiving and not self._unsent_bytes:
            self._backend.metrics.shed()
            self._hang_up(Problem(503, "too many requests are arriving at once, and this one is large or slow"))
        else:
            self.transport.abort()
            self._stop_parsing()

    def on_message_begin(self) -> None:
        if not self._receiving:
            raise httptools.HttpParserError("a request ended where none can end")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields[name.lower()] = value

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            if self.parser.get_method() == b"CONNECT":
                raise httptools.HttpParserError("this is not a proxy")
            return
        self._head_bytes = self._bytes_without_body
        self._bytes_without_body = self._body_bytes = 0
        self._body_left = int(self._fields.get(b"content-length", 0))
        self._in_head = False
        self._answering = self._active = True
        self._last_request = monotonic()
        self._begin_request()

    def _begin_request(self) -> None:
        url, room = self.url, self._backend.connections
        if room.used > room.limit and url not in _PROBES:
            self._backend.metrics.shed()
            self._hang_up(overloaded())
            return
        super().on_message_begin()
        self.url = url
        for name, value in self._fields.items():
            super().on_header(name, value)
        super().on_headers_complete()
        parsed_head = _HEADER_BYTES * len(self._fields) + _PARSED_URL_BYTES_PER_BYTE * len(url)
        self._app_bytes = _TASK_BYTES + self._head_bytes + parsed_head

    def on_body(self, body: bytes) -> None:
        self._bytes_without_body = 0
        self._body_bytes += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._in_head:  # Otherwise it offered an upgrade, and is about to be parsed again.
            super().on_message_complete()
            self._end_of_request()

    def _end_of_request(self) -> None:
        self._receiving, self._in_head = False, True
        self._bytes_without_body = 0
        self.url, self._fields = b"", {}

    async def _run_app(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A request counts until the app has done with it, even if its client has left."""

        async def receive_and_count() -> Message:
            message = await receive()
            self._count()
            return message

        cycle = self.cycle
        try:
            await self._fastapi(scope, receive_and_count, send)
            if cycle.response_started and not cycle.response_complete:  # The app gave up on a slow reader.
                cycle.disconnected = True
                self.transport.abort()
        finally:
            self.cycle = self._stand_in
            del self.scope, self.headers
            self._answering, self._app_bytes = False, 0
            self._regulate()

    def on_response_complete(self) -> None:
        """The rest of a body that was refused early is read and thrown away."""
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unsent_bytes = max(self.transport.get_write_buffer_size(), 1)
        self.loop.call_soon(self._count)  # An eviction must not close the transport in the middle of its write.

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unsent_bytes, self._active = 0, True
        self._regulate()

    def _refuse(self, problem: Problem) -> None:
        self._backend.metrics.refused(problem.status)
        self._send(*_refusal(problem.status, problem.detail, problem.field))

    def _send(self, head: bytes, body: bytes) -> None:
        """Answers a request that the app has not been given."""
        exchange, transport = self._exchange, self.transport
        exchange.response_complete, self._answering = True, False
        if self._closed or transport.is_closing():
            return
        if exchange.keep_alive:
            date = self.server_state.default_headers[0][1]
            transport.write(b"%bdate: %b\r\ncontent-length: %d\r\n\r\n%b" % (head, date, len(body), body))
        else:
            self._write_last(head, body)
            transport.close()

    def _write_last(self, head: bytes, body: bytes) -> None:
        date = self.server_state.default_headers[0][1]
        fields = b"connection: close\r\ndate: %b\r\ncontent-length: %d\r\n" % (date, len(body))
        self.transport.write(b"%b%b\r\n%b" % (head, fields, body))
        self._stop_parsing()

    def _hang_up(self, problem: Problem) -> None:
        """Refuses the request that is arriving, unless it has had an answer, and ends the connection."""
        transport, cycle = self.transport, self.cycle
        unanswered = self._in_head or (self._answering and not cycle.response_started)
        if self._app_bytes:
            cycle.disconnected, cycle.waiting_for_100_continue = True, False
            cycle.message_event.set()
        if unanswered and not transport.is_closing():
            self._backend.metrics.refused(problem.status)
            self._write_last(*_refusal(problem.status, problem.detail, problem.field))
        self._stop_parsing()
        if transport.is_closing() or not transport.can_write_eof():
            transport.close()
            return
        # Closing while the client still sends would reset the connection, and could take the answer with it.
        transport.write_eof()
        self.flow.unblock()
        self._timer.cancel()
        self._timer = self.loop.call_later(_LINGER_S, transport.abort)

    def _stop_parsing(self) -> None:
        self._closed, self._unread, self._unsent_bytes = True, b"", 0
        self._end_of_request()
        self._count()

    def _close_if_idle(self) -> None:
        """One slow timer for the connection, in place of a timer set and cancelled for each request."""
        working = self._answering and not (self._receiving or self._unsent_bytes)
        if self._active or working:
            self._active = working
            self._timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)
        elif self._receiving and self._answering:
            self._hang_up(Problem(408, f"the body did not arrive within {self.timeout_keep_alive} seconds"))
        elif self.transport is not None:
            self.transport.abort()


def _start_of_unfinished_blank_line(data: bytes) -> int:
    """The bytes from here on wait for the next read, so that a blank line is found even if it arrives in parts."""
    return len(data) - next((length for length in (3, 2, 1) if data.endswith(_BLANK_LINE[:length])), 0)


def _head_too_large() -> Problem:
    return Problem(431, f"the URL and headers are larger than the limit of {MAX_HEAD_BYTES >> 10} KiB")
