"""The `velocheck.v1.Scoring` service. Handlers take and give bytes, so nothing is parsed before the key check."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc

from velocheck.access import Access, Role
from velocheck.engine import Engine
from velocheck.errors import as_problem
from velocheck.grpc.requests import read_event, read_feedback, read_transaction
from velocheck.grpc.responses import status_code, write_answer, write_event_receipt, write_feedback_receipt
from velocheck.grpc.stream import Stream
from velocheck.grpc.v1 import scoring_pb2 as pb

T = TypeVar("T")
Context = grpc.aio.ServicerContext[bytes, bytes]

SERVICE = pb.DESCRIPTOR.services_by_name["Scoring"].full_name


class Scoring:
    def __init__(self, engine: Engine, access: Access) -> None:
        self._engine = engine
        self._access = access
        self._streams: set[Stream] = set()
        self._draining = False

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Score": grpc.unary_unary_rpc_method_handler(self._guarded(self._score)),
            "ScoreStream": grpc.stream_stream_rpc_method_handler(self._guarded(self._score_stream)),
            "RecordEvent": grpc.unary_unary_rpc_method_handler(self._guarded(self._record_event)),
            "SendFeedback": grpc.unary_unary_rpc_method_handler(self._guarded(self._send_feedback)),
        }
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    def drain(self) -> None:
        """Ends each stream once it has answered what it has read. A stream would otherwise never end by itself."""
        self._draining = True
        for stream in self._streams:
            stream.drain()

    async def _score(self, data: bytes, _: Context) -> bytes:
        return write_answer(await self._engine.score(read_transaction(data, self._engine.ruleset)))

    async def _record_event(self, data: bytes, _: Context) -> bytes:
        return write_event_receipt(await self._engine.record(*read_event(data, self._engine.ruleset)))

    async def _send_feedback(self, data: bytes, _: Context) -> bytes:
        return write_feedback_receipt(await self._engine.feedback(read_feedback(data, self._engine.ruleset)))

    async def _score_stream(self, _: object, context: Context) -> None:
        async def read() -> bytes | None:
            data = await context.read()
            return data if isinstance(data, bytes) else None

        stream = Stream(self._engine, read, context.write)
        if self._draining:
            stream.drain()
        self._streams.add(stream)
        try:
            await stream.run()
        finally:
            self._streams.remove(stream)

    def _guarded(self, method: Callable[[Any, Context], Awaitable[T]]) -> Callable[[Any, Context], Awaitable[T]]:
        async def handle(request: Any, context: Context) -> T:
            try:
                if not self._access.open:
                    self._access.check(dict(context.invocation_metadata() or ()).get("authorization"), Role.API)
                return await method(request, context)
            except grpc.aio.BaseError:  # the client has gone
                raise
            except Exception as error:
                problem = as_problem(error)
                await context.abort(status_code(problem), problem.detail)

        return handle
