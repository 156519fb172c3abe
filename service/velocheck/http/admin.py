"""The routes for analysts and admins: decisions, managed lists, rule sets, sketches and erasure."""

import re
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

import velocheck_rules
from velocheck.answers import Decision, DecisionPage, Erasure, HeavyHitter, ListEntry, ListPage, Number
from velocheck.engine import describe
from velocheck.errors import bad_field
from velocheck.http.backend import backend_of
from velocheck.http.bodies import read_object, respond
from velocheck.http.gate import ADMINISTER, ANALYSE, caller
from velocheck.http.parameters import also_reads, parameter_warnings, warned
from velocheck.http.queries import Cursor, InPeriod, Limit, Parameters, Text
from velocheck.http.schemas import returns, takes
from velocheck_rules import parse_duration

router = APIRouter(prefix="/v1", dependencies=[ANALYSE])


class _Search(InPeriod):
    card_id: Text | None = None
    merchant_id: Text | None = None
    decision: Literal["allow", "review", "challenge", "block"] | None = None
    rule: Annotated[Text | None, Field(description="The id of a rule that fired.")] = None
    field: Annotated[Text | None, Field(description="Any declared field. Give its `value` too.")] = None
    value: Text | None = None
    cursor: Cursor = None
    limit: Limit = 50


class _Size(Parameters):
    limit: Limit = 1000


class _Listing(Parameters):
    rule: Annotated[Text | None, Field(description="Only the entries that this rule added.")] = None
    contains: Annotated[Text | None, Field(description="Only the entries that hold this text.")] = None
    cursor: Cursor = None
    limit: Limit = 100


class _Revocation(Parameters):
    rule: Text


class _Lifetime(Parameters):
    duration: Annotated[Text | None, Field(alias="for", description="Such as `1h`. Default: for ever.")] = None


class Sample(msgspec.Struct):
    decisions: list[Decision]


class Top(msgspec.Struct):
    """The most frequent values first. A count may be too high, and is never too low."""

    feature: str
    top: list[HeavyHitter]


class Removal(msgspec.Struct):
    removed: int


class RuleSummary(msgspec.Struct):
    """`names` are the fields and features that `when` names."""

    id: str
    when: str
    action: str | None
    score: Number
    mode: str
    description: str | None
    names: list[str]


class RuleSet(msgspec.Struct):
    """`sources` has the text of each rule file. `fields` and `features` give each name's type."""

    ruleset: str
    sources: dict[str, str]
    fields: dict[str, str]
    features: dict[str, str]
    rules: list[RuleSummary]
    thresholds: dict[str, Number]


class ActiveRuleSet(RuleSet):
    """`warming` says when each new aggregate will have a full window. `reload_error` says why the files are broken."""

    warming: dict[str, str]
    reload_error: str | None


@router.get("/decisions", tags=["Decisions"], responses=returns(DecisionPage, 422))
async def search_decisions(request: Request, search: Annotated[_Search, Query()]) -> Response:
    """Decisions that match every filter, newest first. Follow `cursor` until it is null."""
    (from_ms, to_ms), filters = search.bounds(), search.model_dump(exclude={"start", "end"})
    async with backend_of(request).pages:
        return respond(await backend_of(request).engine.decisions.search(**filters, from_ms=from_ms, to_ms=to_ms))


@router.get("/decisions/{id:text}", tags=["Decisions"], responses=returns(Decision, 404, 422))
async def get_decision(request: Request, id: str) -> Response:
    """The answer as it was given, with the transaction its present facts and its reports."""
    return respond(warned(await backend_of(request).engine.decisions.get(id), parameter_warnings(request)))


@router.get("/sample", tags=["Decisions"], responses=returns(Sample, 422))
async def sample_decisions(request: Request, size: Annotated[_Size, Query()]) -> Response:
    """A uniform sample of the last day's scored transactions."""
    async with backend_of(request).pages:
        return respond(Sample(await backend_of(request).engine.decisions.sample(size.limit)))


@router.get("/top/{feature:segment}", tags=["Decisions"], responses=returns(Top, 404, 422))
async def top_values(request: Request, feature: str, limit: Limit = 20) -> Response:
    """The heavy hitters of an `approx_frequency` feature. Give its key as parameters, as in `?merchant_id=m1`."""
    engine = backend_of(request).engine
    also_reads(request, _key_fields(engine.ruleset, feature))
    key = {name: value for name, value in request.query_params.items() if name != "limit"}
    return respond(Top(feature, await engine.top(feature, key, limit)))


def _key_fields(ruleset: velocheck_rules.RuleSet, feature: str) -> set[str]:
    """The fields that the feature's key is made from."""
    parts = [part for aggregate in ruleset.aggregates if aggregate.name == feature for part in aggregate.lookup]
    return {name for part in parts for name in re.findall(r"\w+", part.text)} & set(ruleset.transaction.names)


@router.post(
    "/erase",
    dependencies=[ADMINISTER],
    tags=["Decisions"],
    responses=returns(Erasure, 400, 413, 422),
    openapi_extra=takes("Erase"),
)
async def erase(request: Request) -> Response:
    """Forget one value of one field, and say what could not be reached."""
    body = await read_object(request)
    field, value = body.get("field"), body.get("value")
    if not isinstance(field, str):
        raise bad_field("field", "expected the name of a field, such as card_id")
    return respond(await backend_of(request).engine.erase(field, value, caller(request)))


@router.get("/lists/{name:segment}", tags=["Lists"], responses=returns(ListPage, 404, 422))
async def list_entries(request: Request, name: str, listing: Annotated[_Listing, Query()]) -> Response:
    """A page of a managed list. Follow `cursor` until it is null."""
    async with backend_of(request).pages:
        return respond(await backend_of(request).engine.lists.page(name, **listing.model_dump()))


@router.delete("/lists/{name:segment}", tags=["Lists"], responses=returns(Removal, 404, 422))
async def revoke_entries(request: Request, name: str, revocation: Annotated[_Revocation, Query()]) -> Response:
    """Take back every entry that one rule added."""
    return respond(Removal(await backend_of(request).engine.lists.revoke(name, revocation.rule, caller(request))))


@router.put("/lists/{name:segment}/{entry:text}", tags=["Lists"], responses=returns(ListEntry, 404, 422))
async def put_entry(request: Request, name: str, entry: str, lifetime: Annotated[_Lifetime, Query()]) -> Response:
    """Add an entry, or set its expiry anew."""
    try:
        for_ms = None if lifetime.duration is None else parse_duration(lifetime.duration)
    except ValueError as error:
        raise bad_field("for", str(error)) from None
    return respond(await backend_of(request).engine.lists.put(name, entry, for_ms, caller(request)))


@router.get("/lists/{name:segment}/{entry:text}", tags=["Lists"], responses=returns(ListEntry, 404, 422))
async def get_entry(request: Request, name: str, entry: str) -> Response:
    """One entry, with when it expires and the rule that added it."""
    return respond(await backend_of(request).engine.lists.get(name, entry))


@router.delete("/lists/{name:segment}/{entry:text}", tags=["Lists"], responses=returns(Removal, 404, 422))
async def delete_entry(request: Request, name: str, entry: str) -> Response:
    """Remove an entry. `removed` is 0 if it was not there."""
    return respond(Removal(int(await backend_of(request).engine.lists.delete(name, entry, caller(request)))))


@router.get("/rules", tags=["Rules"], responses=returns(ActiveRuleSet))
async def get_active_rules(request: Request) -> Response:
    """The rule set that is deciding now."""
    backend = backend_of(request)
    engine = backend.engine
    return respond({**describe(engine.ruleset), "warming": engine.warming(), "reload_error": backend.reload_error()})


@router.get("/rules/{ruleset:segment}", tags=["Rules"], responses=returns(RuleSet, 404, 422))
async def get_rules(request: Request, ruleset: str) -> Response:
    """The rule set behind an answer's `ruleset`."""
    return respond(await backend_of(request).engine.stored_ruleset(ruleset))
