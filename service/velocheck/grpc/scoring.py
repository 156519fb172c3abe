"""The `velocheck.v1.Scoring` service. Handlers take and give bytes, so nothing is parsed before the key check."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc

from velocheck.access import Access, Right
from velocheck.engine import Engine
from velocheck.errors import Problem, as_problem
from velocheck.grpc.intake import Context, Intake, read_message
from velocheck.grpc.requests import read_event, read_feedback, read_transaction
from velocheck.grpc.responses import status_code, write_answer, write_event_receipt, write_feedback_receipt
from velocheck.grpc.stream import Shared, Stream
from velocheck.grpc.v1 import scoring_pb2 as pb
from velocheck.inputs import MAX_BODY_BYTES, too_large

T = TypeVar("T")
Caller = str | None
"""The name of the key that a call came with."""

SERVICE = pb.DESCRIPTOR.services_by_name["Scoring"].full_name
MAX_STREAMS = 256
_LARGE_MESSAGE_BYTES = 256 << 10


class Scoring:
    def __init__(self, engine: Engine, access: Access) -> None:
        self._engine = engine
        self._access = access
        self._shared = Shared(engine)
        # Streams may be idle, and then use up their turns. They must not hold up single calls.
        self._call_intake, self._stream_intake = Intake(), Intake()
        self._streams: set[Stream] = set()
        self._draining = False

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Score": self._unary(self._score, Right.SCORE),
            "ScoreStream": grpc.stream_stream_rpc_method_handler(self._guarded(self._score_stream, Right.SCORE)),
            "RecordEvent": self._unary(self._record_event, Right.SCORE),
            "SendFeedback": self._unary(self._send_feedback, Right.LABEL),
        }
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    def drain(self) -> None:
        """Ends each stream once it has answered what it has read. A stream would otherwise never end by itself."""
        self._draining = True
        for stream in self._streams:
            stream.drain()

    async def _score(self, data: bytes, _: Caller) -> bytes:
        return write_answer(await self._engine.score(read_transaction(data, self._engine.ruleset)))

    async def _record_event(self, data: bytes, _: Caller) -> bytes:
        return write_event_receipt(await self._engine.record(*read_event(data, self._engine.ruleset)))

    async def _send_feedback(self, data: bytes, by: Caller) -> bytes:
        return write_feedback_receipt(await self._engine.feedback(read_feedback(data, self._engine.ruleset), by))

    async def _score_stream(self, context: Context, _: Caller) -> None:
        if len(self._streams) >= MAX_STREAMS:
            raise Problem(503, f"this worker already has {MAX_STREAMS} streams open")

        may_be_large, admitted_by = True, self._access.named

        async def read() -> bytes | None:
            nonlocal may_be_large, admitted_by
            data = await (self._stream_intake.read(context) if may_be_large else read_message(context))
            may_be_large = len(data or b"") > _LARGE_MESSAGE_BYTES
            if self._access.named is not admitted_by:  # A stream may outlive its key.
                admitted_by = self._access.named
                self._check(context, Right.SCORE)
            return data

        stream = Stream(self._shared, read, context.write)
        if self._draining:
            stream.drain()
        self._streams.add(stream)
        try:
            await stream.run()
        finally:
            self._streams.remove(stream)

    def _unary(
        self, method: Callable[[bytes, Caller], Awaitable[bytes]], right: Right
    ) -> "grpc.RpcMethodHandler[Any, Any]":
        """On the wire this is a unary method. Declared as one, its message would be read before it has its turn."""

        async def read_and_answer(context: Context, by: Caller) -> bytes:
            data = await self._call_intake.read(context) or b""
            if len(data) > MAX_BODY_BYTES:
                del data  # The traceback would keep it alive.
                raise too_large("the message", MAX_BODY_BYTES)
            return await method(data, by)

        return grpc.stream_unary_rpc_method_handler(self._guarded(read_and_answer, right))

    def _check(self, context: Context, right: Right) -> Caller:
        if self._access.open:
            return None
        return self._access.check(dict(context.invocation_metadata() or ()).get("authorization"), right)

    def _guarded(
        self, method: Callable[[Context, Caller], Awaitable[T]], right: Right
    ) -> Callable[[Any, Context], Awaitable[T]]:
        async def handle(_: object, context: Context) -> T:
            try:
                return await method(context, self._check(context, right))
            except grpc.aio.BaseError:  # The client has gone.
                raise
            except Exception as error:
                problem = as_problem(error)
                await context.abort(status_code(problem), problem.detail)

        return handle
