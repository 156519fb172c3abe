"""The routes that an API key may call: scoring, events and feedback."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from time import perf_counter
from typing import Any, TypeVar

import msgspec
from fastapi import APIRouter, Request, Response

from velocheck.answers import Answer, EventReceipt, FeedbackReceipt, to_json
from velocheck.errors import Problem
from velocheck.http.backend import backend_of
from velocheck.http.bodies import read_bytes, read_object, respond
from velocheck.http.gate import API
from velocheck.http.schemas import reference, returns, takes
from velocheck.inputs import MAX_BATCH_BYTES, MAX_BATCH_ITEMS, MAX_BODY_BYTES, parse, parse_object, too_large

MAX_OPEN_BATCHES = 32
_TURN_S = 0.0005

T = TypeVar("T")
router = APIRouter(prefix="/v1", dependencies=[API], tags=["Scoring"])


class _Batch(msgspec.Struct):
    transactions: list[msgspec.Raw]


_split_batch = msgspec.json.Decoder(_Batch).decode


@router.post("/score", responses=returns(Answer, 400, 409, 413, 422), openapi_extra=takes("Transaction"))
async def score(request: Request) -> Response:
    """Count a transaction and decide on it. Sending the same `id` again is safe: it gets the first answer."""
    return respond(await backend_of(request).engine.score(await read_object(request)))


@router.post("/score/batch", responses=returns(reference("BatchResults"), 400, 413, 422), openapi_extra=takes("Batch"))
async def score_batch(request: Request) -> Response:
    """Score transactions in order. A bad one gets a problem object in its place, and spoils no other."""
    state = backend_of(request)
    if state.open_batches >= MAX_OPEN_BATCHES:
        state.metrics.shed()
        raise Problem(503, f"this worker already has {MAX_OPEN_BATCHES} batches in progress")
    state.open_batches += 1
    try:
        items = await _read_batch(request)
        scored = iter(await state.engine.score_many([item for item in items if not isinstance(item, Problem)]))
        results = [item if isinstance(item, Problem) else next(scored) for item in items]
        parts = [to_json(r.document() if isinstance(r, Problem) else r) async for r in _in_turns(results)]
    finally:
        state.open_batches -= 1
    return Response(b'{"results":[%b]}' % b",".join(parts), media_type="application/json")


async def _read_batch(request: Request) -> list[dict[str, Any] | Problem]:
    batch: _Batch = parse(await read_bytes(request, MAX_BATCH_BYTES), _split_batch)
    if len(batch.transactions) > MAX_BATCH_ITEMS:
        count = len(batch.transactions)
        raise Problem(413, f"transactions: {count:,} is more than the limit of {MAX_BATCH_ITEMS:,}", "transactions")
    return [_parse_item(raw) async for raw in _in_turns(batch.transactions)]


def _parse_item(raw: msgspec.Raw) -> dict[str, Any] | Problem:
    if len(raw) > MAX_BODY_BYTES:
        return too_large("the transaction", MAX_BODY_BYTES)
    try:
        return parse_object(bytes(raw))
    except Problem as problem:
        return problem


async def _in_turns(items: Sequence[T]) -> AsyncIterator[T]:
    """Lets other requests run between stretches of a long list."""
    began = perf_counter()
    for item in items:
        yield item
        if perf_counter() - began > _TURN_S:
            await asyncio.sleep(0)
            began = perf_counter()


@router.post(
    "/events/{type:segment}", responses=returns(EventReceipt, 400, 404, 409, 413, 422), openapi_extra=takes("Event")
)
async def record_event(request: Request, type: str) -> Response:
    """Record an event of a type declared under `events:`, once for each `id`."""
    return respond(await backend_of(request).engine.record(type, await read_object(request)))


@router.post("/feedback", responses=returns(FeedbackReceipt, 400, 404, 409, 413, 422), openapi_extra=takes("Feedback"))
async def send_feedback(request: Request) -> Response:
    """Report what became of a transaction. Safe to repeat; the last report of each fact wins."""
    return respond(await backend_of(request).engine.feedback(await read_object(request)))
