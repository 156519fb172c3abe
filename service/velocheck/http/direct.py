"""The direct path: a plain `POST /v1/score` is answered inside the HTTP protocol, with no task and no ASGI call.

Every other request goes on to the FastAPI app, and so does a score request that is unusual in any way: refused by the
gate, chunked, oversized, expecting 100, or with a query. The app has the same route, and one suite of tests runs over
both. The `direct` benchmark measures what this path gains.
"""

import asyncio
import math
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from velocheck.access import Role
from velocheck.answers import Answer, to_json
from velocheck.errors import Problem, as_problem, overloaded
from velocheck.http.connection import Connection
from velocheck.inputs import MAX_BODY_BYTES, parse_object

_UNUSUAL = frozenset({b"expect", b"content-encoding"})
_OVERLOADED = overloaded()
_API = Role.API
_OK = STATUS_LINE[200] + b"content-type: application/json\r\n"


class DirectProtocol(Connection):
    __slots__ = ("_body", "_check", "_score", "_sheds")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        engine = self._backend.engine
        self._score, self._sheds, self._check = engine.score, engine.sheds, self._backend.gate.check
        self._body: bytes | None = None

    def _begin_request(self) -> None:
        parser, fields = self.parser, self._fields
        if not (
            self.url == b"/v1/score"
            and parser.get_method() == b"POST"
            and 0 < self._body_left <= MAX_BODY_BYTES
            and _UNUSUAL.isdisjoint(fields)
        ):
            super()._begin_request()
            return
        try:
            self._check(fields, _API)
        except Problem:
            super()._begin_request()
            return
        self._body = b""
        exchange = self._exchange
        exchange.response_complete = False
        exchange.keep_alive = (
            parser.should_keep_alive() and parser.get_http_version() == "1.1" and self.deadline == math.inf
        )

    def on_body(self, body: bytes) -> None:
        if self._body is None:
            super().on_body(body)
        else:
            self._body += body
            self._body_bytes += len(body)

    def on_message_complete(self) -> None:
        body = self._body
        if body is None:
            super().on_message_complete()
            return
        self._body = None
        self._end_of_request()
        if self._sheds():  # Before parsing, since refusals must not use up the time that answers need.
            self._refuse(_OVERLOADED)
            return
        try:
            self._score(parse_object(body)).add_done_callback(self._answer)
        except Exception as error:
            self._refuse(as_problem(error))

    def _answer(self, scored: asyncio.Future[Answer]) -> None:
        try:
            body = to_json(scored.result())
        except (Exception, asyncio.CancelledError) as error:
            self._refuse(as_problem(error))
        else:
            self._send(_OK, body)
        if self.flow.blocked:
            self._regulate()

    def _stop_parsing(self) -> None:
        self._body = None
        super()._stop_parsing()
