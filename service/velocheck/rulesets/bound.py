"""A rule set bound to one namespace: for each type of event, a parser and a plan."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from velocheck.errors import Problem
from velocheck.list_copy.reading import CopyReader, ListCopy
from velocheck.parsing import Parser
from velocheck.records.codec import Claim
from velocheck.records.description import Description
from velocheck.rulesets.features import expressions, facts_in, fields_in, to_feature
from velocheck.times import Clock, now_ms
from velocheck_rules import TABLE_PREFIX, Facts, Row, RuleSet, Schema
from velocheck_state import (
    MAX_AHEAD_MS,
    Agreement,
    History,
    Keys,
    Plan,
    Request,
    Standing,
    StoredDescription,
    Timing,
    id_digest,
    retention,
)

NO_FACTS = Facts()


class Mode(NamedTuple):
    """How an engine runs. `open_engine` explains these."""

    clock: Clock
    replay: bool
    remember: bool
    has_archive: bool
    event_clock: Clock


class Placement:
    """Builds the requests that put an event into some histories, take it out, or look for it there."""

    def __init__(
        self, rules: "BoundRules", event_type: str | None, histories: Sequence[History], **options: Any
    ) -> None:
        markers = {feature.markers for feature in rules.features.values()}
        self.plan = Plan(rules.keys, rules.timing, histories, (), (), markers, **options)
        self.rules = rules
        self._event_type = event_type
        self._names = rules.schema(event_type).names
        self._extract = rules.extractor(event_type, self.plan)

    def request(self, claim: Claim, facts: Facts, order: int, seek: int = 0) -> Request:
        """The claim is one of these rules. `order` is when it was received, in microseconds, or its row in a file."""
        if stand_ins := claim.stand_ins:
            row = tuple(map(stand_ins.get, self._names, claim.row))
            inputs = tuple(map(stand_ins.get, self.plan.inputs, self._extract(row, facts, claim.pins)))
        else:
            inputs = self._extract(claim.row, facts, claim.pins)
        return self.plan.request(id_digest(self._event_type, claim.id), inputs, order, seek=seek)


class Stream:
    """Transactions (`event_type` None), or the events of one other type. With no `decider`, they are only counted.

    `features` are the aggregates as this type reads them.
    """

    def __init__(self, rules: "BoundRules", event_type: str | None, list_copy: ListCopy) -> None:
        ruleset = rules.ruleset
        schema = rules.schema(event_type)
        is_payment = event_type is None
        self.rules = rules
        self.event_type = event_type
        self.record_key = rules.keys.record
        self.clock = rules.mode.clock
        self.surely_remembered_ms = _surely_remembered_ms(rules)
        self.histories = [history for history in rules.keep_ms if history.source.event_type == event_type]
        self.names = schema.names
        self.is_logged = event_type in ruleset.deciders and rules.timing.logs
        required = ruleset.settings.required if is_payment else ()
        self.parse = Parser(schema, required, is_payment, rules.mode.event_clock, rules.mode.replay).parse

        self.decider = decider = ruleset.deciders.get(event_type)
        self.features = {each.name: to_feature(each) for each in (decider.aggregates if decider else ())}
        asked = [(each.list, each.value.text) for each in (decider.memberships if decider else ())]
        tables = [TABLE_PREFIX + name for name in ruleset.managed_tables]
        features = list(self.features.values())
        self.plan = Plan(
            rules.keys, rules.timing, self.histories, features, asked, indexed=is_payment, tables=tables, straight=True
        )
        self.copy_reader = CopyReader(list_copy, [name for name, _ in asked], self.plan.lists_at)
        self.reads_copy = bool(asked) and not rules.mode.replay

        adding = (rule for rule in (decider.rules if decider else ()) if rule.mode != "shadow")
        self.additions = additions = [rule.add_to for rule in adding if rule.add_to]
        # A rule's entry is known before the decision, unless it depends on a feature that is read from Redis.
        self.lists_with_unknown_entries = {rules.keys.managed_list(add.list) for add in additions if not add.value}
        self._lists_added_to = [rules.keys.managed_list(add.list) for add in additions if add.value]
        self._entries = ruleset.extractor(event_type, [add.value for add in additions if add.value])

        self.extract = rules.extractor(event_type, self.plan)
        with_ids = [history for history in self.histories if not (history.is_sketch or history.block)]
        self.search = Placement(rules, event_type, with_ids, unconditional=True)

    def possible_additions(self, row: Row) -> list[tuple[bytes, bytes]]:
        """The (list's key, entry) that rules may add for this event."""
        entries = self._entries(row, NO_FACTS, None)
        return [(key, str(entry).encode()) for key, entry in zip(self._lists_added_to, entries, strict=True)]


def _surely_remembered_ms(rules: "BoundRules") -> float:
    """An event that is no older than this still has its record, if it has come before. A replay forgets no id.

    Its timestamp may have been ahead of the clock. A short `keep_decisions` allows less for that, or no event would be
    young enough.
    """
    remember_ms = rules.timing.remember_ms
    return math.inf if rules.mode.replay or not remember_ms else remember_ms - min(MAX_AHEAD_MS, remember_ms // 2)


def parse_claim(stream: Stream, body: Mapping[str, Any]) -> Claim:
    row, timed, unread = stream.parse(body)
    ruleset = stream.rules.ruleset
    pins = None if stream.event_type else ruleset.pins(row)
    return Claim(ruleset.id, row, timed, pins, stream.event_type, None, None, (), unread)


class BoundRules:
    def __init__(self, ruleset: RuleSet, keys: Keys, slack_ms: int, mode: Mode, list_copy: ListCopy) -> None:
        settings = ruleset.settings
        self.ruleset = ruleset
        self.keys = keys
        self.mode = mode
        self.features = {aggregate.name: to_feature(aggregate) for aggregate in ruleset.aggregates}
        self.keep_ms = retention(self.features.values(), settings.late_ms)
        self.wanted_ms = {history.id: keep for history, keep in self.keep_ms.items()}
        remember_ms = settings.keep_decisions_ms if mode.remember else 0
        has_archive = mode.has_archive and settings.keep_archive_ms > 0
        self.timing = Timing(
            settings.reorder_ms,
            settings.late_ms,
            remember_ms,
            self.wanted_ms,
            slack_ms=slack_ms,
            deadline_ms=0 if mode.replay else settings.deadline_ms,
            has_archive=has_archive,
            logs=not (mode.replay or has_archive),
        )
        self.deadline_s = settings.deadline_ms / 1000
        self.description = Description.of(ruleset, list(self.wanted_ms))
        self.stored_description = StoredDescription(ruleset.id, self.description.encode())
        models = (feature.model for feature in ruleset.models.values())
        self.model_files = {model.digest: model.packed for model in models if model and model.packed}
        self.is_published = mode.replay
        self.transactions = Stream(self, None, list_copy)
        self._events = {name: Stream(self, name, list_copy) for name in ruleset.events}

        self.facts_read: dict[History, frozenset[str]] = {}
        self.fields_read: dict[History, set[str]] = {}
        tied: list[History] = []  # A `since` window's events and markers take their order from each other.
        for each in ruleset.aggregates:
            feature = self.features[each.name]
            for history, of, where in ((feature.history, each.of, each.where), (feature.markers, None, each.marker)):
                if history and (facts := facts_in(of, where)):
                    self.facts_read[history] = facts
                    self.fields_read[history] = fields_in(*each.by, of, where)
            tied += feature.histories if each.marker and each.facts else []
        self.key_fields = fields_in(*(part for each in ruleset.aggregates if each.source is None for part in each.by))
        self.later_facts = Placement(self, None, list(dict.fromkeys([*self.facts_read, *tied])))
        self.reads_decision = any("decision" in facts for facts in self.facts_read.values())

        self.feedback_keys = ruleset.extractor(None, [asked.value for asked in ruleset.feedback_memberships])
        adds_to_lists = any(stream.additions for stream in (self.transactions, *self._events.values()))
        self.writes_after_deciding = adds_to_lists or self.reads_decision

        self.has_warm_up = any(rule.mode == "warm-up" for rule in ruleset.rules)
        self.standing: dict[str, Standing] = {}
        self._full_at: dict[str, int] = {}
        self.incomplete_until_ms = 0
        """When no window lacks events any more that Redis has lost for good. With no such loss it is 0."""
        self.rebuilt_from_ms = 0
        """While Redis is being rebuilt, the time from which its windows are whole. Otherwise it is 0."""
        self.begin(mode.clock())

    def stream(self, event_type: str | None) -> Stream:
        if event_type is None:
            return self.transactions
        if event_type not in self._events:
            declared = ", ".join(self._events) or "none"
            raise Problem(404, f"no such event type is declared under `events:` (declared: {declared})")
        return self._events[event_type]

    def schema(self, event_type: str | None) -> Schema:
        """An unknown type has that of transactions, and is refused when it is parsed."""
        return self.ruleset.events.get(event_type or "", self.ruleset.transaction)

    def extractor(self, event_type: str | None, plan: Plan) -> Any:
        """A function of a row, its facts and its pins, which gives the plan's inputs."""
        known = expressions(self.ruleset, event_type)
        return self.ruleset.extractor(event_type, [known[text] for text in plan.inputs])

    def adapted(self, made_by: Description, claim: Claim) -> Claim:
        """A claim of another rule set as one of this. The fields that its own lacked are missing."""
        if made_by.id == self.ruleset.id:
            return claim
        row = made_by.row_for(claim.row, self.description.schema(claim.event_type), claim.event_type)
        pins = None if claim.event_type else (self.ruleset.pins(row) or {}) | (claim.pins or {})
        return msgspec.structs.replace(claim, ruleset=self.ruleset.id, row=row, pins=pins)

    def begin(self, at_ms: int) -> None:
        """Takes every history that no worker has announced to have begun at this time."""
        self._unannounced = {name: Standing(at_ms, at_ms, keep, at_ms) for name, keep in self.wanted_ms.items()}
        self.follow(Agreement({}))

    def follow(self, agreement: Agreement) -> None:
        """Takes up what the namespace's workers have agreed on, so as to trim nothing that one of them needs."""
        self.agreement = agreement
        self.standing = standing = {name: agreement.standing.get(name, own) for name, own in self._unannounced.items()}
        self._full_at = {
            name: max(standing[h.id].full_at(f.window.extent_ms) for h in f.histories)
            for name, f in self.features.items()
        }
        reaches = [(standing[h.id], f.window.extent_ms) for f in self.features.values() for h in f.histories]
        self.incomplete_until_ms = max(
            (min(each.full_at(reach_ms), each.lost_ms + reach_ms) for each, reach_ms in reaches if each.lost_ms),
            default=0,
        )
        timing = replace(
            self.timing,
            keep_ms={name: max(each.keep_ms, self.wanted_ms[name]) for name, each in standing.items()},
            began_ms={name: each.began_ms for name, each in standing.items()},
            retired=tuple(name for name in agreement.retired if name not in standing),
        )
        if timing != self.timing:
            self.timing = timing
            streams = (self.transactions, *self._events.values())
            for plan in (self.later_facts.plan, *(s.plan for s in streams), *(s.search.plan for s in streams)):
                plan.retime(timing)

    def warming(self, at_ms: int) -> dict[str, int]:
        """The aggregates that lack a full window of history, and when each will have one."""
        full_at = self._full_at
        if from_ms := self.rebuilt_from_ms:
            full_at = {name: max(full_at[name], from_ms + f.window.extent_ms) for name, f in self.features.items()}
        return {name: time for name, time in full_at.items() if at_ms < time}


def plans_of(ruleset: RuleSet) -> dict[str | None, Plan]:
    """The plan for each type of event, as a server would have it."""
    mode = Mode(now_ms, replay=False, remember=True, has_archive=True, event_clock=now_ms)
    rules = BoundRules(ruleset, Keys("default"), 0, mode, ListCopy())
    return {event_type: rules.stream(event_type).plan for event_type in (None, *ruleset.events)}
