"""The direct path: a plain `POST /v1/score` is answered inside the HTTP protocol, with no task and no ASGI call.

Every other request goes on to uvicorn and the FastAPI app, and so does a score request that is unusual in any way:
refused by the gate, chunked, oversized, expecting 100, or sent behind a request that is not answered yet. The app
has the same route, and one suite of tests runs over both.
"""

import asyncio
import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from velocheck.access import Role
from velocheck.answers import Answer, to_json
from velocheck.errors import Problem, as_problem, overloaded
from velocheck.http.backend import attached_to
from velocheck.http.bodies import refuse
from velocheck.inputs import MAX_BODY_BYTES, parse_object

if TYPE_CHECKING:
    from fastapi import FastAPI

MAX_HEAD_BYTES = 64 * 1024
_UNUSUAL = frozenset({b"expect", b"content-encoding"})
_OVERLOADED = overloaded()
_OK = STATUS_LINE[200] + b"content-type: application/json\r\n"


@lru_cache(maxsize=64)
def _refusal(status: int, detail: str, field: str | None) -> tuple[bytes, bytes]:
    """The head and the body. Under overload most requests get the same ones, and must cost little."""
    response = refuse(Problem(status, detail, field))
    fields = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers if header[0] != b"content-length")
    return STATUS_LINE[status] + fields, bytes(response.body)


class _Exchange:
    """Stands in for uvicorn's request cycle, so that its pipelining and shutdown see a direct request in progress."""

    def __init__(self) -> None:
        self.response_complete = True
        self.response_started = False
        self.keep_alive = True
        self.disconnected = False
        self.more_body = False
        self.message_event = asyncio.Event()


class DirectProtocol(HttpToolsProtocol):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        state = attached_to(cast("FastAPI", self.app))
        self._score, self._sheds = state.engine.score, state.engine.sheds
        self._check = state.gate.check
        self._metrics = state.metrics
        self._exchange = _Exchange()
        self.cycle = self._stand_in = cast(RequestResponseCycle, self._exchange)
        self._fields: dict[bytes, bytes] = {}
        self._body: list[bytes] | None = None
        self._bytes_without_progress = 0
        self._active = True
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self) -> None:
        """One slow timer for the connection, in place of a timer set and cancelled for each request."""
        answering = not (self.cycle.response_complete or self.cycle.more_body or self.flow.write_paused)
        if self._active or answering:
            self._active = answering
            self._idle_timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)
        elif self.transport is not None:
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        if self.timeout_keep_alive_task is not None:
            self._unset_keepalive_if_required()
        self._bytes_without_progress += len(data)
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                self._hang_up(Problem(400, "the request is not valid HTTP/1.1"))
                return
        if self._bytes_without_progress > MAX_HEAD_BYTES:
            self._hang_up(Problem(431, f"the URL and headers are larger than the limit of {MAX_HEAD_BYTES >> 10} KiB"))

    def _head_without_upgrade(self) -> bytes:
        """The parser stops before the body of a request that offers HTTP/2, as Java's client does by default."""
        fields = b"".join(b"%b: %b\r\n" % field for field in self._fields.items() if field[0] != b"upgrade")
        return b"%b %b HTTP/1.1\r\n%b\r\n" % (self.parser.get_method(), self.url, fields)

    def on_message_begin(self) -> None:
        self.url = b""
        self._fields = {}
        self._bytes_without_progress = 0

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._bytes_without_progress = 0
        self._active = True
        parser = self.parser
        if parser.should_upgrade():
            if parser.get_method() == b"CONNECT":
                raise httptools.HttpParserError
        elif self._is_plain_score():
            self._body = []
            self.cycle = self._stand_in
            exchange = self._exchange
            exchange.response_complete, exchange.more_body = False, True
            exchange.keep_alive = (
                parser.should_keep_alive() and parser.get_http_version() == "1.1" and self.deadline == math.inf
            )
        else:
            url = self.url
            super().on_message_begin()
            self.url = url
            for name, value in self._fields.items():
                super().on_header(name, value)
            super().on_headers_complete()

    def _is_plain_score(self) -> bool:
        fields = self._fields
        if not (
            self.url == b"/v1/score"
            and self.parser.get_method() == b"POST"
            and self.cycle.response_complete
            and not self.flow.write_paused
            and 0 < int(fields.get(b"content-length", 0)) <= MAX_BODY_BYTES
            and _UNUSUAL.isdisjoint(fields)
        ):
            return False
        try:
            self._check(fields, Role.API)
        except Problem:
            return False
        return True

    def on_body(self, body: bytes) -> None:
        self._bytes_without_progress = 0
        if self._body is None:
            super().on_body(body)
        else:
            self._body.append(body)

    def on_message_complete(self) -> None:
        body, self._body = self._body, None
        if body is not None:
            self._exchange.more_body = False
            if self._sheds():  # Before parsing, since refusals must not use up the time that answers need.
                self._refuse(_OVERLOADED)
                return
            try:
                self._score(parse_object(b"".join(body))).add_done_callback(self._answer)
            except Exception as error:
                self._refuse(as_problem(error))
        elif not self.parser.should_upgrade():
            super().on_message_complete()

    def _answer(self, scored: asyncio.Future[Answer]) -> None:
        try:
            body = to_json(scored.result())
        except (Exception, asyncio.CancelledError) as error:
            self._refuse(as_problem(error))
        else:
            self._send(_OK, body)

    def _refuse(self, problem: Problem) -> None:
        self._metrics.refused(problem.status)
        self._send(*_refusal(problem.status, problem.detail, problem.field))

    def _hang_up(self, problem: Problem) -> None:
        """Answer what cannot be parsed, unless that would be read as the answer to an earlier request."""
        self._exchange.keep_alive = False
        if self.cycle.response_complete or (self.cycle.more_body and not self.pipeline):
            self._refuse(problem)
        self.transport.close()

    def _send(self, head: bytes, body: bytes) -> None:
        exchange, transport = self._exchange, self.transport
        exchange.response_complete = True
        if transport.is_closing():
            return
        if not exchange.keep_alive:
            head += b"connection: close\r\n"
        date = self.server_state.default_headers[0][1]
        transport.write(b"%bdate: %b\r\ncontent-length: %d\r\n\r\n%b" % (head, date, len(body), body))
        if not exchange.keep_alive:
            transport.close()
        elif self.pipeline:
            self.on_response_complete()
