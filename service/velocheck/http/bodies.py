"""Reading JSON requests within their limits, and writing JSON responses."""

from collections.abc import AsyncIterator

from fastapi import Request, Response

from velocheck.answers import to_json
from velocheck.errors import Problem
from velocheck.inputs import MAX_BODY_BYTES, Body, parse_object, too_large

PROBLEM_JSON = "application/problem+json"
_PROBLEM_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


async def read_chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large("the body", limit)
    if request.headers.get("content-encoding", "identity") != "identity":
        raise Problem(400, "the body is compressed: send plain JSON, with no Content-Encoding")
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise too_large("the body", limit)
        yield chunk


async def read_bytes(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in read_chunks(request, limit):
        body += chunk
    return bytes(body)


async def read_object(request: Request) -> Body:
    """The request's JSON object, with fractions as `Decimal`. Raises a 400, 413 or 422 `Problem`."""
    return parse_object(await read_bytes(request, MAX_BODY_BYTES))


def respond(value: object) -> Response:
    """A 200 response. A `Decimal` is written as a number, with every digit."""
    return Response(to_json(value), media_type="application/json")


def refuse(problem: Problem) -> Response:
    return Response(to_json(problem.document()), problem.status, _PROBLEM_HEADERS.get(problem.status), PROBLEM_JSON)
