"""A plan: what to write and read in Redis for each event of one type, worked out once for a rule set."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from hashlib import blake2b
from itertools import chain, cycle
from typing import Any, NamedTuple

from msgspec.structs import replace

from velocheck_state import constants as kinds
from velocheck_state.decisions.records import PENDING_MS
from velocheck_state.keys import Keys
from velocheck_state.values import pack_digest, pack_number, pack_value, text_of
from velocheck_state.windows import sketches
from velocheck_state.windows.model import Feature, History, lateness_allowed
from velocheck_state.windows.periods import Periods
from velocheck_state.windows.reader import Reader, Written
from velocheck_state.windows.request import ZERO, Layout, in_lua, pack_bounds, preamble
from velocheck_state.windows.specs import HistorySpec, PlanSpec, VisitSpec
from velocheck_state.windows.straight import is_wanted, straight_lua
from velocheck_state.windows.visits import Query, Visit, is_read_in_python

_CARD = ("card_id",)
_LUA_EVERY = 16
"""So many calls bring a plan's Lua at first, and then one in so many, since Redis may have lost it or be another."""


class _Turn(IntEnum):
    """A visit that only reads, under a `lookup`, may meet the entity that the event writes. So the order matters."""

    BEFORE = 0
    WRITE = 1
    AFTER = 2


@dataclass(frozen=True)
class Timing:
    """`keep_ms` and `began_ms` are by history id.

    With a `remember_ms` of 0, which only one node supports, ids are neither checked nor recorded. A replay has a
    `slack_ms`, which lengthens every TTL because event time may pass more slowly than the clock.
    It has no `deadline_ms`, after which a live event has been answered without Redis. If it `logs`, each decision
    joins the index of its card. If it `has_archive`, final records go to the journal.
    """

    reorder_ms: int
    late_ms: int
    remember_ms: int
    keep_ms: Mapping[str, int]
    began_ms: Mapping[str, int] = field(default_factory=dict)
    retired: Sequence[str] = field(default=())
    slack_ms: int = 0
    deadline_ms: int = 0
    logs: bool = False
    has_archive: bool = False

    @property
    def record_ttl_ms(self) -> int:
        return self.remember_ms + self.slack_ms

    @property
    def pending_ttl_ms(self) -> int:
        return max(self.record_ttl_ms, PENDING_MS)


class Code(NamedTuple):
    """What a plan was compiled to, in the order in which it runs."""

    request: str
    lua: str
    read: str


def packer(history: History) -> Callable[[Any], bytes]:
    """Turns a value into what `history` stores for it, or into the probe of a sketch."""
    packers: dict[str, Callable[[Any], bytes]] = {
        kinds.NUMBERS: pack_number,
        kinds.VALUES: pack_value,
        kinds.DIGESTS: pack_digest,
        kinds.HYPERLOGLOG: sketches.hyperloglog_probe,
        kinds.COUNT_MIN: partial(sketches.count_min_probe, *history.shape),
        kinds.BLOOM: partial(sketches.bloom_probe, history.shape[1]),
        kinds.PERCENTILES: sketches.percentile_probe,
        kinds.FIRST_SEEN: lambda _: b"1",
    }
    return packers[history.kind]


def _digest_in_period(periods: Periods, slot: int, inputs: Sequence[Any]) -> bytes:
    return b"" if inputs[slot] is None else pack_digest(f"{periods.bounds(inputs[0])[0]} {text_of(inputs[slot])}")


def _witness(histories: Iterable[History], timing: Timing) -> History | None:
    """The history that is likeliest to hold an event for as long as any does."""
    return max(
        (each for each in histories if each.shows_counting),
        key=lambda each: (each.source.where is None, timing.keep_ms[each.id], each.source.by == _CARD),
        default=None,
    )


class Plan:
    """Writes an event to `writes`, reads `features`, and tests `memberships`, each a (managed list, expression).
    For the lists that are `tables`, it reads the entry's note.

    The caller works out the expressions in `inputs` for each event, and `request` builds its arguments from them.
    A plan for placing events needs to know which histories are the `markers` of a `since` window, and whether the
    events come with `inexact_times`. One that is `unconditional` gives an event's values whatever `where` says.
    One that `mends` places events which may have been counted already, and so spares the sketches those that were.
    An `indexed` plan is the one for payments. If its timing `logs`, each decision joins the index of its card, whose
    key is at `card_at`. Otherwise that is 0.
    A plan that counts events is `straight`: Redis gets Lua that was compiled for it (straight.py).
    """

    def __init__(
        self,
        keys: Keys,
        timing: Timing,
        writes: Iterable[History] = (),
        features: Sequence[Feature] = (),
        memberships: Sequence[tuple[str, str]] = (),
        markers: Collection[History | None] = (),
        inexact_times: bool = False,
        unconditional: bool = False,
        indexed: bool = False,
        tables: Collection[str] = (),
        mends: bool = False,
        straight: bool = False,
    ) -> None:
        self._keys = keys
        self._layout = Layout()
        self._markers = markers
        self._inexact_times = inexact_times
        self._unconditional = unconditional
        self._mends = mends
        self._is_straight = straight and is_wanted()
        self._groups: dict[tuple[_Turn, tuple[str, ...], tuple[str, ...]], Visit] = {}
        self.inputs = self._layout.inputs
        self.value_at = {history: self._write(history) for history in writes}
        unique = {feature: at for at, feature in reversed(list(enumerate(features)))}
        for feature, at in unique.items():
            self._read(feature, at)
        self.card_at = 0
        if indexed and timing.logs:
            self.card_at = self._visit(_Turn.WRITE, _CARD, _CARD).key_at
        elif indexed:
            self._keep_place_of_card()
        self.visits = [self._groups[group] for group in sorted(self._groups)]
        self.lists_at = [self._membership(name, text) for name, text in memberships]
        self.entities_at = [visit.key_at for visit in self.visits]
        self.keys_at = self.entities_at + self.lists_at
        copies = [(at, unique[feature]) for at, feature in enumerate(features) if unique[feature] != at]
        lists = [(at, name in tables) for at, (name, _) in zip(self.lists_at, memberships, strict=True)]
        written = {history: Written(self.entity_at(history), at) for history, at in self.value_at.items()}
        self._reader = Reader(self.visits, written, lists, len(features), copies, timing.reorder_ms)
        self.read = self._reader.read
        self.request = self._layout.compile()
        self.retime(timing)

    def retime(self, timing: Timing) -> None:
        """Follows a change in retention. Requests that are already built stay good."""
        self.timing = timing
        self._witness = None if timing.slack_ms else _witness(self.value_at, timing)
        visits = [self._visit_spec(visit) for visit in self.visits]
        self._lua = straight_lua(self.visits, visits) if self._is_straight else ""
        spec = PlanSpec(
            width=self._layout.width,
            reorder=timing.reorder_ms,
            visits=visits + [VisitSpec(at=in_lua(at), list=True) for at in self.lists_at],
            straight_digest=blake2b(self._lua.encode(), digest_size=12).hexdigest() if self._lua else "",
            deadline=timing.deadline_ms,
            remember=timing.record_ttl_ms,
            retired=bool(timing.retired),
            inexact_times=self._inexact_times,
            mends=self._mends,
            pending_ttl=str(timing.pending_ttl_ms) if timing.remember_ms else "",
            pending="" if timing.slack_ms else self._keys.pending.decode(),  # Nobody finishes what a replay leaves.
            any_reports=self._keys.any_reports.decode(),
            reports=self._keys.reports_start.decode(),
        )
        self.preamble = preamble(spec, timing.retired)
        with_lua = preamble(replace(spec, straight=self._lua), timing.retired)
        seldom = [with_lua] + [self.preamble] * (_LUA_EVERY - 1)
        self.counting_preambles = chain([with_lua] * _LUA_EVERY, cycle(seldom))

    @property
    def code(self) -> Code:
        return Code(str(self._layout.source), self._lua, str(self._reader.source))

    def entity_at(self, history: History) -> int:
        """The place in a request of the key that `history` is written under."""
        return self._groups[_Turn.WRITE, history.source.by, history.source.by].key_at

    def _keep_place_of_card(self) -> None:
        """A pending record may be finished by a server that indexes when its maker did not, or the other way round.

        So its readings have a place for the visit to the card either way. With no key, the visit is never made.
        """
        if (_Turn.WRITE, _CARD, _CARD) not in self._groups:
            no_key = self._layout.part("no key", lambda _: b"", None)
            self._groups[_Turn.WRITE, _CARD, _CARD] = Visit(self._layout.add(no_key))

    def _visit_spec(self, visit: Visit) -> VisitSpec:
        index_ttl_ms = self.timing.record_ttl_ms if visit.key_at == self.card_at else 0
        return visit.spec({each: self._describe(each) for each in visit.histories}, index_ttl_ms)

    def _visit(self, turn: _Turn, by: tuple[str, ...], lookup: tuple[str, ...]) -> Visit:
        if (turn, by, lookup) not in self._groups:
            key = self._keys.entity(by, [self._layout.slot(text) for text in lookup])
            self._groups[turn, by, lookup] = Visit(self._layout.add(self._layout.part((by, lookup), key, None)))
        return self._groups[turn, by, lookup]

    def _value(self, history: History, text: str | None) -> str:
        if text is None:
            return ZERO
        if history.periods:
            in_period = partial(_digest_in_period, Periods(*history.periods), self._layout.slot(text))
            return self._layout.part((history.periods, text), in_period, None)
        return self._layout.part((history.kind, history.shape, text), packer(history), text)

    def _write(self, history: History) -> int:
        source = history.source
        visit = self._visit(_Turn.WRITE, source.by, source.by)
        visit.open(history)
        where = None if self._unconditional else source.where
        visit.writes[history] = self._layout.add(self._value(history, source.of), where)
        return visit.writes[history]

    def _read(self, feature: Feature, result_at: int) -> None:
        query = Query(feature, result_at)
        window = feature.window
        by = feature.source.by
        after_write = feature.include_current and feature.agg != "approx_seen" and not is_read_in_python(feature)
        turn = _Turn.WRITE if feature.lookup == by else _Turn.AFTER if after_write else _Turn.BEFORE
        visit = self._visit(turn, by, feature.lookup)
        if window.kind == "tumbling":
            periods = Periods(window.period, window.length_ms, window.timezone)
            bounds = partial(periods.earlier, window.offset) if window.offset else periods.bounds
            query.at = self._layout.add(self._layout.part(window, lambda t: pack_bounds(*bounds(t)), "timestamp"))
        elif feature.probe is not None:
            query.at = self._layout.add(self._value(feature.history, feature.probe))
        if feature.history in self.value_at and turn is not _Turn.WRITE:
            visit.written_apart.add(feature.history)
        visit.ask(query, after_write)

    def _membership(self, name: str, text: str) -> int:
        key = self._keys.managed_list(name)
        layout = self._layout
        at = layout.add(layout.part(key, lambda _: key, None))
        layout.add(layout.part(("entry", text), lambda value: text_of(value).encode(), text))
        return at

    def _ttl(self, history: History) -> int:
        overhang = history.span_ms // sketches.SLICES + self.timing.late_ms if history.is_sketch else 0
        return self.timing.keep_ms[history.id] + overhang + self.timing.slack_ms

    def _describe(self, history: History) -> HistorySpec:
        sketch = history.is_sketch
        size, within = history.block or (0, 0)
        return HistorySpec(
            id=history.id,
            kind=history.kind,
            keep=self.timing.keep_ms[history.id],
            ttl=self._ttl(history),
            late=lateness_allowed(history, self.timing.late_ms),
            began=0 if sketch or history.block else self.timing.began_ms.get(history.id, 0),
            by_id=history.is_ordered_by_id,
            whole_ids=history.source.mutable and not history.is_ordered_by_id,
            revalued=history.source.revalued,
            witness=history == self._witness,
            marker=history in self._markers,
            span=0 if sketch else history.span_ms,
            length=history.span_ms if sketch else 0,
            slice=max(1, history.span_ms // sketches.SLICES) if sketch else 0,
            depth=history.shape[0],
            error=history.error,
            size=size,
            within=within,
        )
