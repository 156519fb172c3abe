"""The routes that were made for the console. An id goes in the query: a browser would resolve `..` in a path."""

import contextlib
import time
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response

from velocheck.answers import DecisionPage, Timeline
from velocheck.console.assets import asset
from velocheck.console.overview import Stats, missing_shares, read_stats
from velocheck.console.trial import MAX_CONDITION_CHARACTERS, Trial, try_condition
from velocheck.engine import REVIEW_CAP, Engine
from velocheck.engine.outages import FAULTS
from velocheck.errors import Problem
from velocheck.explain import Explanation, explain
from velocheck.http import ANALYSE, MONITOR, backend_of, read_object, respond, returns
from velocheck.stats import Span

router = APIRouter(tags=["Console"])

_Id = Annotated[str, Query(alias="id", min_length=1, max_length=1024, description="The transaction's id.")]
_CONDITION = {
    "type": "object",
    "required": ["when"],
    "properties": {"when": {"type": "string", "minLength": 1, "maxLength": MAX_CONDITION_CHARACTERS}},
    "examples": [{"when": "amount > 500"}],
}


class RankedFeature(msgspec.Struct):
    """A feature that `GET /v1/top/{feature}` can rank."""

    feature: str
    of: str
    by: list[str]


class Status(msgspec.Struct):
    """`warming` counts features, and `queued` transactions. `open_reviews` is null while Redis is away.

    `archive_lag_ms` is the age of the oldest thing that the archive has yet to copy. It is null with no archive.
    `missing` is the share of the last 30 to 60 minutes' transactions, over all workers, that lacked each field.
    """

    ruleset: str
    reload_error: str | None
    warming: int
    degraded: bool
    queued: int
    open_reviews: int | None
    review_cap: int
    managed_lists: list[str]
    heavy_hitters: list[RankedFeature]
    archive_lag_ms: int | None
    managed_tables: list[str]
    missing: dict[str, float]


def _engine(request: Request) -> Engine:
    return backend_of(request).engine


@router.get("/", include_in_schema=False)
async def page(request: Request) -> Response:
    return asset(request, "index.html")


@router.get("/console/{name}", include_in_schema=False)
async def static_file(request: Request, name: str) -> Response:
    return asset(request, name)


@router.get("/v1/status", dependencies=[MONITOR], responses=returns(Status))
async def get_status(request: Request) -> Response:
    """The state of the worker that answers. It is small enough to poll, and answers while Redis is down."""
    engine = _engine(request)
    open_reviews, missing = None, {}
    with contextlib.suppress(Problem, *FAULTS):
        open_reviews = await engine.decisions.open_reviews()
        missing = await missing_shares(engine, int(time.time()))
    ruleset = engine.ruleset
    status = Status(
        ruleset=ruleset.id,
        reload_error=backend_of(request).reload_error(),
        warming=len(engine.warming()),
        degraded=engine.degraded or open_reviews is None,
        queued=engine.queued,
        open_reviews=open_reviews,
        review_cap=REVIEW_CAP,
        managed_lists=sorted(ruleset.managed_lists),
        heavy_hitters=[
            RankedFeature(aggregate.name, aggregate.of.text, [part.text for part in aggregate.by])
            for aggregate in ruleset.aggregates
            if aggregate.agg == "approx_frequency" and aggregate.of
        ],
        archive_lag_ms=engine.archive.lag_ms,
        managed_tables=sorted(ruleset.managed_tables),
        missing=missing,
    )
    return respond(status)


@router.get("/v1/stats", dependencies=[ANALYSE], responses=returns(Stats, 422))
async def get_stats(request: Request, span: Span = "10m") -> Response:
    """Decisions, rule hits and latency over all workers, in buckets that end now. A retry is no new decision."""
    return respond(await read_stats(_engine(request), span, int(time.time())))


@router.get("/v1/reviews", dependencies=[ANALYSE], responses=returns(DecisionPage, 422))
async def list_reviews(
    request: Request,
    cursor: Annotated[str | None, Query(max_length=200, description="From the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> Response:
    """Open `review` decisions, oldest first. Feedback that gives `fraud`, true or false, resolves one."""
    async with backend_of(request).pages:
        return respond(await _engine(request).decisions.reviews(cursor, limit))


@router.get("/v1/explanation", dependencies=[ANALYSE], responses=returns(Explanation, 404, 422))
async def get_explanation(request: Request, transaction_id: _Id) -> Response:
    """A decision with the condition of each rule that fired, and the values that it read."""
    return respond(await explain(_engine(request), transaction_id))


@router.get("/v1/timeline", dependencies=[ANALYSE], responses=returns(Timeline, 404, 422))
async def get_timeline(
    request: Request,
    transaction_id: _Id,
    feature: Annotated[str, Query(max_length=1024, description="An exact aggregate of the active rule set.")],
    limit: Annotated[int, Query(ge=1, le=500)] = 100,
) -> Response:
    """The newest events that a feature's window around one transaction holds now. A count's have no value."""
    return respond(await _engine(request).timeline(transaction_id, feature, limit))


@router.post(
    "/v1/sample/try",
    dependencies=[ANALYSE],
    responses=returns(Trial, 400, 413, 422),
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": _CONDITION}}}},
)
async def try_on_sample(request: Request) -> Response:
    """How much of the sample a condition would hit. It may read fields and features, and changes nothing."""
    body = await read_object(request)
    async with backend_of(request).pages:
        return respond(await try_condition(_engine(request), body.get("when")))
