"""Turns request messages into the bodies that the engine takes, the same as HTTP's."""

from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from velocheck.errors import Problem, bad_field
from velocheck.grpc.v1 import scoring_pb2 as pb
from velocheck.inputs import MAX_BATCH_ITEMS, MAX_BODY_BYTES, too_large
from velocheck_rules import RuleSet, Schema

M = TypeVar("M", bound=Message)
Body = dict[str, Any]

_TRUTH = {"true": True, "false": False}


def read_transaction(data: bytes, ruleset: RuleSet) -> Body:
    return _flatten(_fields(_parse_one(pb.Transaction, data)), _bools(ruleset.transaction))


def read_event(data: bytes, ruleset: RuleSet) -> tuple[str, Body]:
    given = _fields(_parse_one(pb.Event, data))
    event_type = given.pop("type", None)
    if event_type is None:
        raise bad_field("type", "is required")
    return event_type, _flatten(given, _bools(ruleset.events.get(event_type)))


def read_feedback(data: bytes, ruleset: RuleSet) -> Body:
    body = _fields(_parse_one(pb.Feedback, data))
    if "transaction" in body:
        body["transaction"] = _flatten(_fields(body["transaction"]), _bools(ruleset.transaction))
    return body


def read_stream_request(data: bytes, ruleset: RuleSet) -> list[Body | Problem]:
    transactions = _parse(pb.ScoreStreamRequest, data).transactions
    if len(transactions) > MAX_BATCH_ITEMS:
        raise Problem(413, f"transactions: a request may hold {MAX_BATCH_ITEMS:,}, not {len(transactions):,}")
    bools = _bools(ruleset.transaction)
    all_fit = len(data) <= MAX_BODY_BYTES
    return [
        _flatten(_fields(each), bools)
        if all_fit or each.ByteSize() <= MAX_BODY_BYTES
        else too_large("the transaction", MAX_BODY_BYTES)
        for each in transactions
    ]


def _parse_one(kind: type[M], data: bytes) -> M:
    if len(data) > MAX_BODY_BYTES:
        raise too_large("the message", MAX_BODY_BYTES)
    return _parse(kind, data)


def _parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise Problem(400, f"the message is not a velocheck.v1.{kind.__name__} with UTF-8 text") from None


def _fields(message: Message) -> Body:
    """Only those that are set, so that an absent one is never taken for 0 or false."""
    return {field.name: value for field, value in message.ListFields()}


def _bools(schema: Schema | None) -> list[str]:
    return [name for name, kind in zip(schema.names, schema.types, strict=True) if kind == "bool"] if schema else []


def _flatten(given: Body, bools: list[str]) -> Body:
    """The engine reads numbers and times from text by itself, but not bools."""
    declared = given.pop("fields", None)
    if declared is None:
        return given
    body = {name: declared[name] for name in declared} | given
    for name in bools:
        if text := body.get(name):
            body[name] = _TRUTH.get(text.lower(), text)
    return body
