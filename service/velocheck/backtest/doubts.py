"""The ways in which an archived event's stored aggregates could differ from those of a full replay.

Both are exact, so they agree if they are of the same definitions and of the same events in the same order. Each check
here raises `Doubt` unless one of those is certain.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from velocheck.backtest.recording import Recording, Stretch
from velocheck.engine import histories
from velocheck.explain import definitions_of
from velocheck.records.description import Description
from velocheck.records.recorded import Recorded
from velocheck.rulesets.features import fields_in
from velocheck.trying import Names
from velocheck_rules import Aggregate, Every, RuleSet, Schema, files_id, format_time
from velocheck_state import MAX_AHEAD_MS

_OF_A_FIELD = " is not an IP address"
"""The end of the one warning that says nothing of the windows."""


class Doubt(Exception):
    """Its text follows "replayed in full, since"."""


def check_rules(ruleset: RuleSet, from_ms: int | None) -> None:
    for each in ruleset.aggregates:
        if "decision" in each.facts:
            raise Doubt(f"{each.name} reads what the rules answered")
        if each.is_sketch or isinstance(each.window, Every):
            raise Doubt(f"{each.name} depends on more than the events in its window")
    adding = (rule.id for rule in ruleset.rules if rule.add_to and rule.stage != "feedback" and rule.mode != "off")
    if from_ms is not None and (rule_id := next(adding, None)):
        raise Doubt(f"{rule_id} may add to a list before --from")


def check_archive(ruleset: RuleSet, recording: Recording, stretch: Stretch) -> None:
    if stretch.scan.is_of_a_cluster():
        raise Doubt("a cluster may count simultaneous payments in another order than they came")
    if recording.changes_by_hand:
        raise Doubt(f"an {min(recording.changes_by_hand)} changed the windows")
    if recording.true_ids:
        raise Doubt("an id was used twice")
    longest_ms = max((history.keep_ms for history in histories(ruleset).values()), default=0)
    if whole_ms := stretch.scan.whole_from_ms():
        sure_ms = whole_ms + MAX_AHEAD_MS + longest_ms
        if longest_ms and (stretch.from_ms is None or stretch.from_ms < sure_ms):
            raise Doubt(f"until {format_time(sure_ms)} the windows may have held other events than the archive has")


class Earlier:
    """Checks that earlier rule sets worked out these aggregates as this one does."""

    def __init__(self, ruleset: RuleSet, aggregates: Sequence[Aggregate], data: Mapping[str, Sequence[str]]) -> None:
        self._ruleset = ruleset
        self._data = data
        wanted = {each.name for each in aggregates}
        self._read = [
            (event_type, each)
            for event_type, decider in ruleset.deciders.items()
            for each in decider.aggregates
            if each.name in wanted
        ]
        self._names = [
            Names(ruleset, [each.name for each in decider.aggregates if each.name in wanted], event_type)
            for event_type, decider in ruleset.deciders.items()
        ]

    async def check(self, made_by: Description) -> None:
        if files_id(made_by.id) == self._ruleset.id or not self._read:
            return
        for names in self._names:
            for name in await names.lacking_in(made_by):
                raise Doubt(f"rule set {made_by.id} did not have {name} as it is now")
        then = await definitions_of(made_by.id, made_by.public["sources"])
        now = await definitions_of(self._ruleset.id, self._ruleset.sources)
        for setting in ("reorder", "late"):
            if then.declared("settings", setting) != now.declared("settings", setting):
                raise Doubt(f"rule set {made_by.id} had another settings.{setting}")
        for event_type, each in self._read:
            self._check_fields(made_by, each, each.source, fields_in(*each.by, each.of, each.where, each.marker))
            self._check_fields(made_by, each, event_type, fields_in(*each.lookup))
            for section, name in _data_read(each):
                declared = now.declared(section, name)
                if declared != then.declared(section, name) or not self._has_same_file(made_by, declared):
                    raise Doubt(f"{each.name} reads {name}, which has changed since rule set {made_by.id}")

    def _check_fields(self, made_by: Description, reader: Aggregate, event_type: str | None, names: set[str]) -> None:
        if event_type and event_type not in made_by.events:
            raise Doubt(f"rule set {made_by.id} did not have the events {event_type}")
        schema = self._ruleset.events[event_type] if event_type else self._ruleset.transaction
        for name in sorted(names):
            if _kind_of(name, schema) != _kind_of(name, made_by.schema(event_type)):
                raise Doubt(f"{reader.name} reads {name}, which has changed since rule set {made_by.id}")

    def _has_same_file(self, made_by: Description, declared: object) -> bool:
        if not isinstance(declared, dict):
            return True
        path = str(declared["file"])
        known = (each.rpartition(" ") for each in self._data.get(files_id(made_by.id), ()))
        return any(name == path and self._ruleset.digests[path].startswith(digest) for name, _, digest in known)


class Arrivals:
    """Checks each event, in the order that they came."""

    def __init__(self, late_ms: int) -> None:
        self._late_ms = late_ms
        self._newest_ms = -math.inf
        self._least_lag_ms = math.inf
        self._first_arrived_ms = math.inf

    def check(self, event: Recorded) -> None:
        claim = event.claim
        outcome = event.outcome
        if claim.blanked or claim.erased or claim.received_ms or outcome.warnings or outcome.given:
            _check_marks(event)
        timestamp = claim.timestamp
        arrived_ms = event.record.arrived_ms
        lag_ms = arrived_ms - timestamp
        if timestamp > self._newest_ms:
            self._newest_ms = timestamp
        if lag_ms < self._least_lag_ms:
            self._least_lag_ms = lag_ms
            self._first_arrived_ms = min(self._first_arrived_ms, arrived_ms)
        # The service's keys expire by the clock, and a replay's do not. None lasts for less than `late`.
        may_have_expired = min(lag_ms - self._least_lag_ms, arrived_ms - self._first_arrived_ms) > self._late_ms
        if may_have_expired or self._newest_ms - timestamp > self._late_ms:
            raise Doubt(f"{_named(event)} came late")


def _check_marks(event: Recorded) -> None:
    claim = event.claim
    if claim.blanked or claim.erased:
        raise Doubt("an erasure changed the windows")
    if claim.received_ms or event.outcome.degraded_decision:
        raise Doubt(f"{_named(event)} had a degraded answer")
    for warning in event.outcome.warnings:
        if not warning.endswith(_OF_A_FIELD):
            raise Doubt(f'{_named(event)} had the warning "{warning}"')


def _named(event: Recorded) -> str:
    """An id is its sender's text, and a note goes to a terminal."""
    return f"the {event.claim.event_type or 'payment'} of {format_time(event.claim.timestamp)}"


def _data_read(aggregate: Aggregate) -> Iterator[tuple[str, str]]:
    """The section and the name of each table and list."""
    parts = (*aggregate.by, *aggregate.lookup, aggregate.of, aggregate.where, aggregate.marker)
    for node in (node for part in parts if part and part.node for node in part.node.walk()):
        if node.op in ("cell", "listed"):
            yield "tables" if node.op == "cell" else "lists", node.name.partition("|")[0].partition(".")[0]


def _kind_of(field: str, schema: Schema) -> tuple[object, ...]:
    return schema.by_name.get(field), field in schema.addresses, schema.items.get(field)
