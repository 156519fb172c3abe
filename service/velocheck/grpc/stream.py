"""One scoring stream. Reading, scoring and writing overlap, and each waits when the next has too much to do."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, nullcontext
from typing import NamedTuple

from velocheck.bulk import Bulk, Item, answer_bytes, read_or_refuse
from velocheck.engine import Engine
from velocheck.errors import Problem
from velocheck.grpc.requests import split_stream_request, transaction_reader
from velocheck.grpc.responses import write_result
from velocheck.inputs import MAX_BODY_BYTES, PARSED_BYTES_PER_BYTE

# A stream stops reading while this many transactions, or bytes of them, are read and not yet answered.
MAX_IN_FLIGHT = 256
MAX_IN_FLIGHT_BYTES = 1 << 20
# All the streams of a worker share these. A message within `MAX_BODY_BYTES` is let through even when they are full.
REQUESTS_BYTES = 40 << 20
RESPONSES_BYTES = 32 << 20
MAX_RESPONSE_BYTES = 24 << 20
_READ_AHEAD_BYTES = 8 << 20
_LARGE_RESPONSE_BYTES = 8 << 20
_ITEM_BYTES = 48
_PARSED_AT_ONCE_BYTES = 32 << 10


class _Request(NamedTuple):
    items: Sequence[Item]
    memory: int


class Shared:
    """What the streams of one worker hold together: requests not yet scored, and responses not yet written."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.bulk = Bulk(engine)
        self.request_bytes = self.response_bytes = 0
        # Large responses are made one at a time, or several could fill the budget before any was whole.
        self.large_response = asyncio.Lock()


class Stream:
    """`read` gives the next request, or None once the client has sent its last."""

    def __init__(
        self, shared: Shared, read: Callable[[], Awaitable[bytes | None]], write: Callable[[bytes], Awaitable[None]]
    ) -> None:
        self._shared = shared
        self._write = write
        self._sizes: deque[tuple[int, int]] = deque()  # Of each request in flight: transactions, bytes.
        self._in_flight = self._in_flight_bytes = 0
        self._request_bytes = self._response_bytes = 0
        self._room = asyncio.Event()
        self._requests: asyncio.Queue[_Request | None] = asyncio.Queue()
        self._responses: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._reader = asyncio.create_task(self._read_all(read))
        self._reader.add_done_callback(lambda _: self._requests.put_nowait(None))

    async def run(self) -> None:
        """Answers all that was read. Then raises the `Problem` that ended the reading, if one did."""
        scorer = asyncio.create_task(self._score_all())
        scorer.add_done_callback(lambda _: self._responses.put_nowait(None))
        try:
            while await self._write_next():
                self._room.set()
            scorer.result()
            if self._reader.cancelled():
                raise Problem(503, "the server is shutting down: send what is unanswered on a new stream")
            self._reader.result()
        finally:
            self._reader.cancel()
            scorer.cancel()
            self._count(requests=-self._request_bytes, responses=-self._response_bytes)
            for queue in (self._requests, self._responses):
                while not queue.empty():  # A traceback may keep the stream alive until the next collection.
                    queue.get_nowait()

    def drain(self) -> None:
        self._reader.cancel()

    def _count(self, *, requests: int = 0, responses: int = 0) -> None:
        self._request_bytes += requests
        self._shared.request_bytes += requests
        self._response_bytes += responses
        self._shared.response_bytes += responses

    async def _read_all(self, read: Callable[[], Awaitable[bytes | None]]) -> None:
        while (data := await read()) is not None:
            if len(data) > MAX_BODY_BYTES and self._shared.request_bytes + len(data) > REQUESTS_BYTES:
                del data
                raise _crowded("requests", REQUESTS_BYTES)
            self._admit(data)
            del data
            while self._in_flight and not self._may_read_ahead():
                self._room.clear()
                await self._room.wait()

    def _admit(self, data: bytes) -> None:
        items = split_stream_request(data)
        if len(data) <= _PARSED_AT_ONCE_BYTES and self._shared.request_bytes < _READ_AHEAD_BYTES:
            # This is done while Redis works on the request before, which makes a stream of small requests faster.
            read = transaction_reader(self._shared.engine.ruleset)
            request = _Request([read_or_refuse(read, item) for item in items], PARSED_BYTES_PER_BYTE * len(data))
        else:
            request = _Request(items, len(data) + _ITEM_BYTES * len(items))
        weight = max(len(items), 1)
        self._sizes.append((weight, len(data)))
        self._in_flight += weight
        self._in_flight_bytes += len(data)
        self._count(requests=request.memory)
        self._requests.put_nowait(request)

    def _may_read_ahead(self) -> bool:
        return (
            self._in_flight < MAX_IN_FLIGHT
            and self._in_flight_bytes < MAX_IN_FLIGHT_BYTES
            and max(self._shared.request_bytes, self._shared.response_bytes) < _READ_AHEAD_BYTES
        )

    async def _score_all(self) -> None:
        while await self._score_waiting():
            pass

    async def _score_waiting(self) -> bool:
        """Scores all the requests that wait as one list. False once the last has been scored."""
        waiting = [await self._requests.get()]
        waiting += [self._requests.get_nowait() for _ in range(self._requests.qsize())]
        requests = [request for request in waiting if request is not None]
        lengths = deque(len(request.items) for request in requests)
        items = [item for request in requests for item in request.items]
        large = max(lengths, default=0) * answer_bytes(self._shared.engine.ruleset) > _LARGE_RESPONSE_BYTES
        made: list[bytes] = []
        self._queue_whole_responses(made, lengths)
        async with self._shared.large_response if large else nullcontext(), aclosing(self._score(items)) as scored:
            async for results in scored:
                self._count(responses=sum(map(len, results)))
                made += results
                self._check_room(made[: lengths[0]])
                self._queue_whole_responses(made, lengths)
        self._count(requests=-sum(request.memory for request in requests))
        return waiting[-1] is not None

    async def _score(self, items: list[Item]) -> AsyncGenerator[list[bytes], None]:
        read = transaction_reader(self._shared.engine.ruleset)
        try:
            async with aclosing(self._shared.bulk.score(items, read, write_result)) as scored:
                async for results in scored:
                    yield results
        except Problem as overload:
            yield [write_result(overload)] * len(items)

    def _check_room(self, next_response: list[bytes]) -> None:
        if sum(map(len, next_response)) > MAX_RESPONSE_BYTES:
            raise Problem(413, f"a response would be over {MAX_RESPONSE_BYTES >> 20} MiB: send fewer in each request")
        if self._response_bytes > MAX_BODY_BYTES and self._shared.response_bytes > RESPONSES_BYTES:
            raise _crowded("responses", RESPONSES_BYTES)

    def _queue_whole_responses(self, made: list[bytes], lengths: deque[int]) -> None:
        while lengths and len(made) >= lengths[0]:
            length = lengths.popleft()
            self._responses.put_nowait(b"".join(made[:length]))
            del made[:length]

    async def _write_next(self) -> bool:
        if (response := await self._responses.get()) is None:
            return False
        await self._write(response)
        self._count(responses=-len(response))
        weight, size = self._sizes.popleft()
        self._in_flight -= weight
        self._in_flight_bytes -= size
        return True


def _crowded(what: str, limit: int) -> Problem:
    return Problem(503, f"this worker holds {limit >> 20} MiB of {what}: send what is unanswered on a new stream")
