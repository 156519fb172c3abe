"""What lies behind a feature: the events in a window, and a sketch's heavy hitters."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from velocheck.answers import HeavyHitter, Timeline, TimelineEvent
from velocheck.engine.parsing import TIMESTAMP, read_field, readers
from velocheck.engine.records.archived import ArchiveAccess, ArchiveAway, Archived
from velocheck.engine.rulesets.bound import NO_FACTS, BoundRules
from velocheck.engine.rulesets.catalog import show
from velocheck.errors import Problem, bad_field
from velocheck_rules import format_time
from velocheck_state import Feature, Inspector, id_digest


def _feature(rules: BoundRules, name: str) -> Feature:
    if name not in rules.features:
        raise Problem(404, "the active rule set has no aggregate of this name")
    return rules.features[name]


async def timeline(
    inspector: Inspector, rules: BoundRules, payment: Archived, archive: ArchiveAccess, name: str, limit: int
) -> Timeline:
    feature = _feature(rules, name)
    if feature.history.is_sketch or feature.block:
        raise bad_field("feature", "a sketch, a first_seen or a block of N keeps no timeline of past windows")
    claim = payment.claim
    record = msgspec.structs.replace(payment.record, key=rules.keys.record(id_digest(None, claim.id)))
    plan = inspector.plan_for(feature, rules.timing)
    row = payment.made_by.row_for(claim.row, rules.ruleset.transaction)
    inputs = rules.extractor(None, plan)(row, NO_FACTS, claim.pins)
    window = await inspector.window(feature, plan, inputs, record, claim.timestamp, limit)
    kind = feature.source.of_type or "number"
    ids = [claim.id if event.is_current else None for event in window.events]
    if window.events and (reader := archive.reader):
        with suppress(ArchiveAway):
            wanted = [(event.time_ms, event.short_id) for event in window.events]
            names = await reader.names(wanted, feature.source.event_type, archive.since_us)
            ids = [own or found for own, found in zip(ids, names, strict=True)]
    events = [
        TimelineEvent(format_time(event.time_ms), show(event.value, kind), event.is_current, event_id)
        for event, event_id in zip(window.events, ids, strict=True)
    ]
    return Timeline(name, format_time(window.start_ms), format_time(window.end_ms), window.total, events)


async def top(
    inspector: Inspector, rules: BoundRules, name: str, key: Mapping[str, Any], limit: int
) -> list[HeavyHitter]:
    feature, schema = _feature(rules, name), rules.ruleset.transaction
    if feature.agg != "approx_frequency":
        raise bad_field("feature", f"is a {feature.agg}; only approx_frequency has heavy hitters")
    row = [read_field(key, field, read) for field, read in readers(schema).items()]
    row[TIMESTAMP] = 0
    plan = inspector.plan_for(feature, rules.timing)
    hitters = await inspector.heavy_hitters(feature, plan, rules.extractor(None, plan)(tuple(row), NO_FACTS, None))
    if hitters is None:
        raise Problem(422, f"this feature is kept for each {', '.join(feature.lookup)}: say which, by its fields")
    return [HeavyHitter(show(value, feature.source.of_type or ""), count) for value, count in hitters[:limit]]
