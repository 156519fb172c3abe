"""The direct path: a plain `POST /v1/score` is answered inside the HTTP protocol, with no task and no ASGI call.

Every other request goes on to the FastAPI app, and so does a score request that is unusual in any way: refused by the
gate, chunked, oversized, expecting 100, or with a query. The app has the same route, and one suite of tests runs over
both. The `transports` benchmark measures what this path gains.

A client sends the same head again and again, but for its `Content-Length`. So a head that the parser has found plain is
remembered, and a later request that arrives whole with those very bytes is not parsed again.
"""

import asyncio
import math
from time import monotonic
from typing import Any, NamedTuple

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from velocheck.access import Right
from velocheck.answers import Answer, to_json
from velocheck.errors import Problem, as_problem, overloaded
from velocheck.http.connection import Connection
from velocheck.inputs import MAX_BODY_BYTES, parse_object

_UNUSUAL = frozenset({b"expect", b"content-encoding"})
_OVERLOADED = overloaded()
_SCORE = Right.SCORE
_OK = STATUS_LINE[200] + b"content-type: application/json\r\n"
_MOST_HEADS, _LONGEST_HEAD = 256, 512


class _PlainHead(NamedTuple):
    content_length: int
    fields: dict[bytes, bytes]


_plain_heads: dict[bytes, _PlainHead] = {}


class DirectProtocol(Connection):
    __slots__ = ("_body", "_check", "_head", "_score", "_sheds")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        engine = self._backend.engine
        self._score, self._sheds, self._check = engine.score, engine.sheds, self._backend.gate.check
        self._body: bytes | None = None
        self._head = b""

    def data_received(self, data: bytes) -> None:
        holds_nothing = not (self._unread or self._counted or self._unsent_bytes or self._app_bytes or self._closed)
        if holds_nothing and not (self._receiving or self._answering) and self.deadline == math.inf:
            head, _, body = data.partition(b"\r\n\r\n")
            known = _plain_heads.get(head)
            if known and len(body) == known.content_length and self._may_score(known.fields):
                self._answering = self._active = self._exchange.keep_alive = True
                self._exchange.response_complete, self._last_request = False, monotonic()
                self._begin_scoring(body)
                return
            self._head = head if len(head) <= _LONGEST_HEAD else b""
        super().data_received(data)
        self._head = b""

    def _may_score(self, fields: dict[bytes, bytes]) -> bool:
        try:
            self._check(fields, _SCORE)
        except Problem:
            return False
        return True

    def _begin_request(self) -> None:
        parser, fields = self.parser, self._fields
        if not (
            self.url == b"/v1/score"
            and parser.get_method() == b"POST"
            and 0 < self._body_left <= MAX_BODY_BYTES
            and _UNUSUAL.isdisjoint(fields)
            and self._may_score(fields)
        ):
            super()._begin_request()
            return
        self._body = b""
        exchange = self._exchange
        exchange.response_complete = False
        exchange.keep_alive = (
            parser.should_keep_alive() and parser.get_http_version() == "1.1" and self.deadline == math.inf
        )
        if exchange.keep_alive and self._head_bytes == len(self._head) + 4:
            if len(_plain_heads) == _MOST_HEADS:
                _plain_heads.clear()
            _plain_heads[self._head] = _PlainHead(self._body_left, fields)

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
        self._begin_scoring(body)

    def _begin_scoring(self, body: bytes) -> None:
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
