"""Plays the archive with no Redis. Each event's aggregates are those that its answer had, and all else is run again."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from velocheck.answers import Answer, EventAnswer, FeedbackReceipt
from velocheck.backtest.doubts import Arrivals, Doubt, Earlier, check_archive, check_rules
from velocheck.backtest.overlays import PastOverlay
from velocheck.backtest.recording import Body, Moment, Recording, Row, Stretch, facts_read
from velocheck.backtest.replay import Chunk
from velocheck.backtest.reported import Reported, is_countable
from velocheck.engine import OtherEvent
from velocheck.errors import Problem
from velocheck.parsing import TIMESTAMP, Parser
from velocheck.records.codec import Claim, Outcome, Reply, to_reply
from velocheck.records.description import Description
from velocheck.records.notes import ListNote
from velocheck.records.recorded import Recorded
from velocheck.rulesets.bound import NO_FACTS
from velocheck.rulesets.features import to_feature
from velocheck.times import now_ms
from velocheck.trying import Names
from velocheck_rules import TABLE_PREFIX, RuleSet, Value
from velocheck_rules import Row as Fields
from velocheck_state import text_of

_NONE_WARMING: frozenset[str] = frozenset()
_OVERLAYS_KEPT = 4


class _Lists:
    """The managed lists and tables. As in a replay, only an event's time ends an entry."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], tuple[float, str | None]] = {}

    def change(self, note: ListNote) -> None:
        if entry := note.after:
            self._entries[note.list, entry.text] = (math.inf if entry.until_ms is None else entry.until_ms, entry.note)
        elif note.entry is not None:
            self._entries.pop((note.list, note.entry), None)

    def extend(self, name: str, text: str, until_ms: float) -> None:
        if until_ms > self._entries.get((name, text), (-math.inf,))[0]:
            self._entries[name, text] = (until_ms, None)

    def answer(self, name: str, key: Value, timestamp: int) -> Value:
        if key is None or key == "":
            return None
        entry = self._entries.get((name, key if isinstance(key, str) else text_of(key)))
        if name.startswith(TABLE_PREFIX):
            return entry[1] if entry else None
        return entry is not None and timestamp < entry[0]


class _Judge:
    """The rules of one type of event, under one overlay."""

    def __init__(self, ruleset: RuleSet, event_type: str | None, lists: _Lists, reported: Reported) -> None:
        decider = ruleset.deciders[event_type]
        self._ruleset = ruleset
        self._event_type = event_type
        self._lists = lists
        self._evaluate = decider.evaluate
        self._description = Description.of(ruleset, [])
        self._stored = Names(ruleset, [each.name for each in decider.aggregates], event_type).values_in
        self._asked = [each.list for each in decider.memberships]
        self._keys = ruleset.extractor(event_type, [each.value for each in decider.memberships])
        self._counts = [
            (at, reported.counts[each.name], ruleset.extractor(event_type, each.lookup))
            for at, each in enumerate(decider.aggregates)
            if is_countable(each)
        ]
        has_warm_up = any(rule.mode == "warm-up" for rule in decider.rules)
        self._extents = {each.name: to_feature(each).window.extent_ms for each in decider.aggregates if has_warm_up}

    def answer(self, row: Fields, event: Recorded, began_ms: int) -> Reply:
        timestamp: Any = row[TIMESTAMP]
        aggregates = self._stored(event)
        for at, count, lookup in self._counts:
            aggregates[at] = count.at(lookup(row, NO_FACTS, None), timestamp)
        keys = self._keys(row, NO_FACTS, None)
        listed = [self._lists.answer(name, key, timestamp) for name, key in zip(self._asked, keys, strict=True)]
        warming = _NONE_WARMING
        if self._extents:
            warming = frozenset(name for name, extent_ms in self._extents.items() if timestamp < began_ms + extent_ms)
        decision, score, fired, shadow, features, additions, points = self._evaluate(row, aggregates, listed, warming)
        for at, entry in additions:
            self._add(at, entry, timestamp)
        outcome = Outcome(decision, score, fired, shadow, (), None, None, features, points)
        return to_reply(self._description, Claim(self._ruleset.id, row, True, None, self._event_type), outcome, False)

    def _add(self, rule_at: int, entry: str, timestamp: int) -> None:
        add_to = self._ruleset.rules[rule_at].add_to
        assert add_to is not None
        until_ms = math.inf if add_to.for_ms is None else timestamp + add_to.for_ms
        if until_ms > timestamp:
            self._lists.extend(add_to.list, self._ruleset.managed_key(add_to.list, entry), until_ms)


class StoredPlayer:
    """It gives what `Player` would, or raises `Doubt`."""

    def __init__(self, ruleset: RuleSet, recording: Recording, stretch: Stretch) -> None:
        check_rules(ruleset, stretch.from_ms)
        check_archive(ruleset, recording, stretch)
        self._files = ruleset
        self._from_ms = stretch.from_ms
        self._make_body = recording.body_maker(ruleset.transaction)
        self._facts = facts_read(ruleset)
        self._lists = _Lists()
        self._reported = Reported(ruleset)
        self._arrivals = Arrivals(ruleset.settings.late_ms)
        stored = [each for each in ruleset.aggregates if not is_countable(each)]
        self._earlier = Earlier(ruleset, stored, stretch.scan.data_files())
        self._event_types = {each.source for each in ruleset.aggregates} | {*ruleset.deciders}
        self._parsers = {
            name: Parser(schema, () if name else ruleset.settings.required, not name, now_ms, any_future=True).parse
            for name, schema in (*ruleset.events.items(), (None, ruleset.transaction))
        }
        self._required = [ruleset.transaction.names.index(name) for name in ruleset.settings.required]
        self._parses_alike: dict[str, bool] = {}
        """For each earlier rule set that has been checked, whether its payments' rows are as this one has them."""
        self._overlaid: dict[str, tuple[RuleSet, dict[str | None, _Judge]]] = {}
        self._ruleset, self._judges = self._under(ruleset)
        self._began_ms: int | None = None
        self._event: Recorded
        self.receipts: Callable[[Row, FeedbackReceipt], None] | None = None
        self.event_answers: Callable[[EventAnswer], None] | None = None

    async def play(self, chunk: Chunk) -> list[Answer | Problem]:
        answers: list[Any] = []
        for moment in chunk:
            if isinstance(moment, Recorded):
                self._event = moment
                if moment.claim.event_type in self._event_types:
                    self._arrivals.check(moment)
                    if moment.claim.ruleset not in self._parses_alike:
                        await self._meet(moment.made_by)
            elif isinstance(moment, Moment):
                if moment.facts is None:
                    answers.append(self._score(moment.row))
                elif not self._facts.isdisjoint(moment.facts):
                    self._report(moment.row, moment.facts, moment.terms or {})
            elif isinstance(moment, OtherEvent):
                self._record(moment)
            elif isinstance(moment, PastOverlay):
                self._lay(moment)
            else:
                self._lists.change(moment)
        return answers

    async def _meet(self, made_by: Description) -> None:
        await self._earlier.check(made_by)
        self._parses_alike[made_by.id] = made_by.schema(None) == self._files.transaction

    def _score(self, row: Row) -> Reply:
        claim = self._event.claim
        fields: Any = claim.row
        if not self._parses_alike[claim.ruleset] or None in [fields[at] for at in self._required]:
            fields = self._parsed(None, self._make_body(row))
        if self._reported.counts:
            self._reported.arrive(fields)
        return self._judges[None].answer(fields, self._event, self._began(fields))

    def _record(self, event: OtherEvent) -> None:
        if event.event_type not in self._event_types:
            return
        fields = self._parsed(event.event_type, event.body)
        began_ms = self._began(fields)
        if judge := self._judges.get(event.event_type):
            answer = judge.answer(fields, self._event, began_ms)
            if self.event_answers and isinstance(answer, EventAnswer):
                self.event_answers(answer)

    def _report(self, row: Row, facts: Body, terms: Body) -> None:
        if rules := self._ruleset.feedback_rules:
            raise Doubt(f"{rules[0].id} runs on reports")
        self._reported.report(self._parsed(None, self._make_body(row)), facts, terms)

    def _parsed(self, event_type: str | None, body: Any) -> Fields:
        try:
            row, _, unread = self._parsers[event_type](body)
        except Problem as problem:
            raise Doubt(f"these rules refuse an archived event's {problem.field}") from None
        if unread:
            raise Doubt(f"an archived event's {unread[0]} is not an IP address")
        return row

    def _began(self, fields: Sequence[Any]) -> int:
        """As in a replay, warm-up counts from the first event."""
        if self._began_ms is None:
            self._began_ms = int(fields[TIMESTAMP])
        return self._began_ms

    def _lay(self, past: PastOverlay) -> None:
        overlay = past.over(self._files)
        laid = self._overlaid.pop(overlay.text, None) or self._under(self._files.overlaid(overlay))
        self._overlaid = dict(list(self._overlaid.items())[1 - _OVERLAYS_KEPT :]) | {overlay.text: laid}
        self._ruleset, self._judges = laid

    def _under(self, ruleset: RuleSet) -> tuple[RuleSet, dict[str | None, _Judge]]:
        check_rules(ruleset, self._from_ms)
        return ruleset, {name: _Judge(ruleset, name, self._lists, self._reported) for name in ruleset.deciders}
