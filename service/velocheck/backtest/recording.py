"""A file's events, checked and put in time order before any is replayed."""

import heapq
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from mmap import MAP_PRIVATE, mmap
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from velocheck.answers import to_json
from velocheck.backtest.columns import (
    FACTS,
    Field,
    check_mapping,
    choose_columns,
    expected_names,
    is_export,
    note_unread_zone,
)
from velocheck.backtest.conversions import Read, converted
from velocheck.backtest.overlays import PastOverlay
from velocheck.backtest.progress import Progress
from velocheck.backtest.spool import Spool
from velocheck.backtest.stopped import stopped_rows
from velocheck.engine import OtherEvent
from velocheck.figures import Maturity
from velocheck.payloads import Flat
from velocheck.records.notes import ListNote
from velocheck.records.recorded import Recorded
from velocheck.times import Millis
from velocheck_rules import RuleSet, Schema
from velocheck_tabular import BadRow, FileError, Sheet, Spelling, open_sheet, quoted

if TYPE_CHECKING:
    from velocheck.archive.scan import Scan

Row = tuple[int, int, int, list[Any]]
"""Time, row number, line, and values in the order of `Recording.fields`."""
Body = dict[str, Any]
Aside = OtherEvent | ListNote | PastOverlay | Recorded
"""What an archive has beside transactions and their reports. Ahead of each event comes its record, without reports."""

OLD_DECISION = Field("the old decision", "string")
"""What `--against-column` reads. No field of the rules can have this name."""
_SHOWN_BAD_ROWS = 10


@dataclass(frozen=True)
class Input:
    """A file, and what the user said about it."""

    path: Path
    mapping: Mapping[str, str] = field(default_factory=dict)
    spelling: Spelling = field(default_factory=Spelling)
    skip_bad_rows: bool = False
    meanings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By field, what to read for a cell that has some text, in lower case."""
    from_ms: int | None = None
    to_ms: int | None = None
    events: "Mapping[str, Input]" = field(default_factory=dict)
    """The files of other events, by their type."""
    against_column: str | None = None


class Stretch(NamedTuple):
    """An archive's payments with timestamps from `from_ms` up to `to_ms`, which is excluded."""

    scan: "Scan"
    from_ms: int | None
    to_ms: int | None
    against_column: str | None = None
    lead_ms: int = 0
    """It is read from this long before, or from the longest window before if that is longer."""


class Moment(NamedTuple):
    """A transaction to score, or with `facts` a report on it. It came at `at_ms`, or else at the row's own time.

    An archived report has its own id as `report` among its `terms`, or as `undo` that of the one which it took back.
    """

    row: Row
    facts: Body | None = None
    at_ms: int | None = None
    terms: Body | None = None


class Recording:
    def __init__(self, name: str, fields: Sequence[Field], skip_bad_rows: bool, stack: ExitStack) -> None:
        self.name = name
        self.fields = list(fields)
        self.notes: list[str] = []
        self.true_ids: dict[str, str] = {}
        """Those that had to be replayed under another id."""
        self.maturity = Maturity()
        self.changes_by_hand: set[str] = set()
        """Whether an "erasure" or an "import" changed the service's windows in the course of it."""
        self.count = self.skipped = self.repeated = 0
        self.first = 1 << 62
        self.last = -(1 << 62)
        self._skip_bad_rows = skip_bad_rows
        self._rows: Spool[Row] = stack.enter_context(closing(Spool(len(fields) + 4)))
        self._frauds: Spool[Row] = stack.enter_context(closing(Spool(len(fields) + 4)))
        self._dropped: bytearray | mmap = bytearray(1)
        self._blank_label: bool | None = None
        self._from_ms: int | None = None
        self._to_ms: int | None = None
        self.events: list[tuple[str, Schema, Recording]] = []
        self.facts_apart: Collection[str] = ()
        """Those that a label file gives."""
        self.unlabelled: Collection[int] = ()
        """The numbers of the rows that are to have no label, whatever they hold."""

    @property
    def marks_only_frauds(self) -> bool:
        return self._blank_label is False

    def rows(self) -> Iterator[Row]:
        return (row for row in self._rows if not self._dropped[row[1]])

    def moments(self, label_delay_ms: int) -> Iterator[Moment | Aside]:
        """Only frauds are reported, as `fraud` starts as false. A label always follows its transaction."""
        frauds = (row for row in self._frauds if not self._dropped[row[1]])  # Labels wait on disk until they are due.
        events = heapq.merge(*(each.records(name, schema) for name, schema, each in self.events), key=itemgetter(0))
        due = next(frauds, None)
        event = next(events, None)
        for row in chain(self.rows(), [None]):  # Rules may decide the events that follow the last transaction.
            while True:
                is_event_next = event is not None and (row is None or event[0] <= row[0])
                coming = event if is_event_next else row
                is_known = due is not None and (row is None or due[:2] < row[:2])
                if due and coming and is_known and due[0] + label_delay_ms <= coming[0]:
                    yield Moment(due, {"fraud": True}, due[0] + label_delay_ms)
                    due = next(frauds, None)
                elif event and is_event_next:
                    yield event[1]
                    event = next(events, None)
                else:
                    break
            if row:
                yield Moment(row)

    def counts(self, row: Row) -> bool:
        """Whether a transaction belongs in the report, and is not there only to fill the windows."""
        return self._from_ms is None or row[0] >= self._from_ms

    def label_reader(self) -> Callable[[Row], bool | None]:
        """Gives whether a row is fraud, for the figures. In a file that marks only its frauds, a blank is not."""
        at = self.index("fraud")
        blank = self._blank_label
        unlabelled = self.unlabelled
        return lambda row: None if at is None or row[1] in unlabelled else blank if row[3][at] is None else row[3][at]

    def stopped(self) -> set[int]:
        """The numbers of the rows that never went through, by their decision, and that nobody has labelled since."""
        return stopped_rows(self.rows(), self.index)

    def records(self, event_type: str, schema: Schema) -> Iterator[tuple[int, OtherEvent]]:
        """Its rows as events of another type, each with its time."""
        make_body = self.body_maker(schema)
        return ((row[0], OtherEvent(event_type, make_body(row))) for row in self.rows())

    def index(self, name: str) -> int | None:
        return next((n for n, known in enumerate(self.fields) if known.name == name), None)

    def body_maker(self, schema: Schema) -> Callable[[Row], Body]:
        """Turns a row into what the engine takes. Two rule sets may read one column as different types."""
        wanted = set(_fields(schema))
        places = [(known.name, n) for n, known in enumerate(self.fields) if known in wanted]
        times = [name for name, n in places if self.fields[n].type == "time"]

        def make(row: Row) -> Body:
            values = row[3]
            body = Flat({name: values[n] for name, n in places})
            for name in times:
                if body[name] is not None:
                    body[name] = Millis(body[name])
            if "id" not in body:
                body["id"] = str(row[1])
            return body

        return make

    def facts_maker(self, names: Collection[str]) -> Callable[[Row], Body]:
        """Gives those of these facts that a row has."""
        places = [(known, n) for n, known in enumerate(self.fields) if known.name in names]
        return lambda row: {
            name: Millis(row[3][n]) if kind == "time" else row[3][n]
            for (name, kind), n in places
            if row[3][n] is not None
        }

    def reject(self, row: Row, cause: str) -> None:
        """Stops at a row that turned out to be bad, or drops it if bad rows are skipped."""
        self._dropped[row[1]] = True
        self.count -= 1
        self._skip(BadRow(self.name, row[2], cause))

    def require_rows(self) -> None:
        if self.first > self.last and (self._from_ms, self._to_ms) != (None, None):
            raise FileError(f"{self.name}: has no row in this period")
        if not self.count:
            cause = "no row could be read" if self.skipped else "has a header and no rows"
            raise FileError("\n".join([f"{self.name}: {cause}", *self.notes]))

    def read(self, rows: Iterator[Read], progress: Progress, from_ms: int | None, to_ms: int | None) -> None:
        self._from_ms = from_ms
        self._to_ms = to_ms
        late = 0
        labels = set()
        time, id_, fraud = map(self.index, ("timestamp", "id", "fraud"))
        assert time is not None
        number = 0
        with closing(Spool[tuple[str, int]](3)) as ids, progress.task("Reading") as advance:
            for number, read in enumerate(rows, 1):
                if not number % 4096:
                    advance(4096)
                if isinstance(read, BadRow):
                    self._skip(read)
                    continue
                line, values = read
                row = (values[time], number, line, values)
                if fraud is not None:
                    labels.add(values[fraud])
                if to_ms is not None and row[0] >= to_ms:
                    late += 1
                    continue
                self._rows.add(row)
                if fraud is not None and values[fraud]:
                    self._frauds.add(row)
                if id_ is not None:
                    ids.add((values[id_], number))
                if not self.first <= row[0] <= self.last and self.counts(row):
                    self.first = min(self.first, row[0])
                    self.last = max(self.last, row[0])
            self.count = number - self.skipped - late
            if labels == {True, None}:
                self._blank_label = False
            self._dropped = _flags(number + 1)
            if id_ is not None:
                self._drop_repeats(ids, id_)

    def _drop_repeats(self, ids: Spool[tuple[str, int]], id_: int) -> None:
        """An id counts once, as in the service. Repeats go before the replay, so that their labels touch nothing."""
        shared = _flags(len(self._dropped))
        is_any_shared = False
        previous = ("", 0)
        for pair in ids:
            if pair[0] == previous[0]:
                shared[pair[1]] = shared[previous[1]] = is_any_shared = True
            previous = pair
        if not is_any_shared:
            return
        with closing(Spool[tuple[str, Row]](len(self.fields) + 6)) as suspects:
            for row in self._rows:
                if shared[row[1]]:
                    suspects.add((row[3][id_], row))
            original = None
            for name, row in suspects:
                if original is None or original[3][id_] != name:
                    original = row
                elif row[3] == original[3]:
                    self._dropped[row[1]] = True
                    self.count -= 1
                    self.repeated += 1
                else:
                    cause = f"id: {quoted(name)} is also on line {original[2]}, with other values"
                    self.reject(row, f"{cause} (--map id= numbers the rows instead)")

    def _skip(self, error: BadRow) -> None:
        if not self._skip_bad_rows:
            remedy = "" if error.is_sound else "\nMend the row, or pass --skip-bad-rows to go on without such rows."
            raise FileError(f"{error}{remedy}")
        self.skipped += 1
        if self.skipped <= _SHOWN_BAD_ROWS:
            self.notes.append(f"skipped {error}")


def _flags(count: int) -> mmap:
    """A byte for each row. Only the pages in which one is set take memory."""
    return mmap(-1, count, flags=MAP_PRIVATE)


def facts_read(ruleset: RuleSet) -> frozenset[str]:
    """The later facts that can change one of the rule set's values, or make one of its rules run."""
    read = [each.facts for each in ruleset.aggregates]
    read += [rule.facts or frozenset({*FACTS, *ruleset.facts.names}) for rule in ruleset.feedback_rules]
    return frozenset[str]().union(*read)


@contextmanager
def read_transactions(
    source: Input,
    rulesets: Sequence[RuleSet],
    progress: Progress,
    more_facts: Collection[str] = (),
    facts_apart: Collection[str] = (),
) -> Iterator[Recording]:
    """`more_facts` are read if the file has them, though no rule does. `--map TYPE.FIELD` is for a file of events."""
    of_events: dict[str, dict[str, str]] = {name: {} for name in source.events}
    for name, column in source.mapping.items():
        of_events.get(name.rpartition(".")[0], {})[name.rpartition(".")[2]] = column
    source = replace(
        source,
        mapping={name: each for name, each in source.mapping.items() if name.rpartition(".")[0] not in of_events},
    )
    fields = [pair for ruleset in rulesets for pair in _fields(ruleset.transaction)]
    fields += [Field("amount_minor", "number"), Field("fraud", "bool")]
    facts = FACTS | {name: kind for ruleset in rulesets for name, kind in ruleset.facts.by_name.items()}
    if "decision" in more_facts:  # A replay's own decision is that of its rules, and not the file's.
        facts["decision"] = "string"
    check_mapping(source.mapping, [*dict(fields), *facts])
    check_mapping(source.meanings, [*dict(fields), *facts], "--value", "FIELD:TEXT=VALUE")
    read = frozenset[str]().union(*map(facts_read, rulesets))
    unread = set(more_facts) - read
    fields += [Field(*fact) for fact in facts.items() if fact[0] in read | unread]
    required = {"timestamp", "amount", *(name for ruleset in rulesets for name in ruleset.settings.required)}
    paths = {name: path for ruleset in reversed(rulesets) for name, path in ruleset.transaction.paths.items()}
    formats = {name: text for ruleset in reversed(rulesets) for name, text in ruleset.transaction.formats.items()}
    if old := source.against_column:
        fields.append(OLD_DECISION)
        column = source.mapping.get(old) or ".".join(paths.get(old, [old]))
        source = replace(source, mapping={**source.mapping, OLD_DECISION.name: column})
    not_missed = {"decision", *unread, *facts_apart}
    schema = replace(rulesets[0].transaction, paths=paths, formats=formats)
    with (
        _read(source, list(dict.fromkeys(fields)), schema, facts, required, progress, not_missed) as recording,
        ExitStack() as stack,
    ):
        for name, file in source.events.items():
            own = next(ruleset.events[name] for ruleset in rulesets if name in ruleset.events)
            events = stack.enter_context(read_events(replace(file, mapping=of_events[name]), own, progress))
            recording.events.append((name, own, events))
            recording.notes += [f"{events.name}: {note}" for note in events.notes]
        yield recording


@contextmanager
def read_events(source: Input, schema: Schema, progress: Progress) -> Iterator[Recording]:
    check_mapping(source.mapping, schema.names)
    check_mapping(source.meanings, schema.names, "--value", "FIELD:TEXT=VALUE")
    with _read(source, _fields(schema), schema, (), {"timestamp"}, progress) as recording:
        yield recording


def _fields(schema: Schema) -> list[Field]:
    return list(map(Field, schema.names, schema.types))


@contextmanager
def _read(
    source: Input,
    fields: list[Field],
    schema: Schema,
    facts: Collection[str],
    required: Collection[str],
    progress: Progress,
    not_missed: Collection[str] = (),
) -> Iterator[Recording]:
    """Reads and sorts the file. `required` is an argument because only transactions need an amount."""
    paths = {name: ".".join(path) for name, path in schema.paths.items()}
    with ExitStack() as stack:
        with open_sheet(source.path, expected_names(fields, source.mapping, paths), source.spelling) as sheet:
            columns = choose_columns(sheet, fields, required, source.mapping, paths, facts)
            found = list(columns)
            rows = sheet.rows(
                [
                    replace(each, meanings=source.meanings.get(name, {}), time_format=schema.formats.get(name, ""))
                    for (name, _), each in columns.items()
                ]
            )
            if schema.items and is_export(sheet):
                rows = map(_lists_as_text, rows)
            if "amount" in required:
                found, rows = converted(sheet, columns, rows, schema.decimals, "amount" in source.mapping)
            recording = Recording(sheet.name, found, source.skip_bad_rows, stack)
            recording.read(rows, progress, source.from_ms, source.to_ms)
        recording.require_rows()
        note_unread_zone(sheet, columns)
        absent = [name for name, _ in fields if recording.index(name) is None and name not in not_missed]
        recording.notes += _notes(sheet, absent)
        yield recording


def _lists_as_text(row: Read) -> Read:
    """An export has each item's fields under their names, as a list's text has."""
    if isinstance(row, BadRow):
        return row
    return row[0], [to_json(value).decode() if isinstance(value, list) else value for value in row[1]]


def _notes(sheet: Sheet, absent: Sequence[str]) -> list[str]:
    worth_naming = [name for name in absent if name not in ("id", "amount", "amount_minor", "currency", "fraud")]
    note = f"no column gives {', '.join(worth_naming)}, so features and rules see no value there"
    return [*sheet.notes, note] if worth_naming else list(sheet.notes)
