"""Reads an archive through, for the commands that work on all of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

import sqlalchemy as sa

from velocheck.archive import gaps, index
from velocheck.archive.database import FAILURES, Database, cause
from velocheck.archive.entries import Entries, Row
from velocheck.archive.location import ArchiveError
from velocheck.archive.rows import audit_term
from velocheck.archive.rule_report import maturity
from velocheck.archive.schema import Kind, entries, list_entries
from velocheck.archive.statements import get_state
from velocheck.archive.whole_report import whole_report
from velocheck.figures import Maturity
from velocheck.records.notes import ListNote, Note, SetupNote, read_note
from velocheck.reports import Period, RulesReport

PAGE = 500


class Scan:
    """Each page has its own connection, so that a long scan holds no old version of the database."""

    def __init__(self, database: Database) -> None:
        self.name = database.name
        self.reading = database.reading
        self.entries = Entries()

    def page(self, after: int, limit: int, kinds: Sequence[Kind] = tuple(Kind)) -> Sequence[Row]:
        query = sa.select(entries).where(entries.c.seq > after, entries.c.kind.in_(list(map(int, kinds))))
        with self.reading() as connection:
            return connection.execute(query.order_by(entries.c.seq).limit(limit)).all()

    def pages(self, first: int, last: int) -> Iterator[Sequence[Row]]:
        """A row `is_shared` if another entry has its short id, as its reports and its namesakes do."""
        other = entries.alias("other")
        is_shared = sa.exists().where(other.c.short_id == entries.c.short_id, other.c.seq != entries.c.seq)
        query = sa.select(entries, is_shared.label("is_shared")).order_by(entries.c.seq).limit(PAGE)
        while True:
            with self.reading() as connection:
                rows = connection.execute(query.where(entries.c.seq.between(first, last))).all()
            if not rows:
                return
            yield rows
            first = rows[-1].seq + 1

    def extent(self, from_ms: int | None = None, to_ms: int | None = None) -> index.Range:
        """From the first entry with such a timestamp to the last."""
        with self.reading() as connection:
            found = index.ranges(connection, from_ms, to_ms)
        return (found[0][0], found[-1][1]) if found else (1, 0)

    def maturity(self, now_ms: int) -> Maturity:
        with self.reading() as connection:
            return maturity(connection, now_ms)

    def rule_report(self, period: Period, now_ms: int) -> RulesReport:
        """By the rule set, and the `keep_archive`, that a server had last."""
        with self.reading() as connection:
            setup = get_state(connection, "rules")
            (keep_ms, _) = get_state(connection, "keep") or (now_ms, 0)
            active = self.entries.description(connection, setup["ruleset"]) if setup else None
            return whole_report(connection, self.entries, period, active, (now_ms - keep_ms) * 1000)

    def is_of_a_cluster(self) -> bool:
        with self.reading() as connection:
            return bool(get_state(connection, "beacons"))

    def whole_from_ms(self) -> int:
        """From when it has every event that Redis counted. That is 0 if both began empty, and nothing is gone."""
        with self.reading() as connection:
            gap_ms = gaps.last_gap_ms(connection)
        oldest = self.page(0, PAGE)
        notes = (read_note(row.content) for row in takewhile(lambda row: row.kind == Kind.CHANGE, oldest))
        has_its_start = any(isinstance(note, SetupNote) and note.what == "rules" and not note.before for note in notes)
        return gap_ms if has_its_start or not oldest else max(gap_ms, oldest[0].seq // 1000)

    def data_files(self) -> dict[str, Sequence[str]]:
        """By the id of each rule set that a server has had, the path and the digest of each file that it read."""
        with self.reading() as connection:
            setups = [get_state(connection, "rules")]
        for note in self._changes(self.extent()[1] + 1, "rules"):
            setups += [note.before, note.after] if isinstance(note, SetupNote) else []
        return {setup["ruleset"]: setup.get("data", ()) for setup in setups if setup}

    def list_changes(self, before: int, what: str) -> Iterator[ListNote]:
        """Those to a "list" or to a "table" before this `seq`, oldest first."""
        return (note for note in self._changes(before, what) if isinstance(note, ListNote))

    def _changes(self, before: int, what: str) -> Iterator[Note]:
        low, _ = self.extent()
        while True:
            with self.reading() as connection:
                seqs = index.oldest(connection, audit_term(what), low, before - 1, PAGE)
                query = sa.select(entries.c.content).where(entries.c.seq.in_(seqs)).order_by(entries.c.seq)
                notes = list(map(read_note, connection.scalars(query)))
            if not seqs:
                return
            low = seqs[-1] + 1
            yield from notes

    def list_entries(self) -> Iterator[ListNote]:
        """The last change to each entry of each managed list."""
        query = sa.select(list_entries.c.key, list_entries.c.note).order_by(list_entries.c.key).limit(PAGE)
        after = b""
        while True:
            with self.reading() as connection:
                rows = connection.execute(query.where(list_entries.c.key > after)).all()
            if not rows:
                return
            after = rows[-1].key
            yield from (note for row in rows if isinstance(note := read_note(row.note), ListNote))


@contextmanager
def open_scan(url: str) -> Iterator[Scan]:
    """Raises `ArchiveError` for whatever goes wrong with the database, in the block too."""
    database = Database(url)
    try:
        try:
            with database.reading() as connection:
                database.check(connection)
        except FAILURES as error:
            raise ArchiveError(f"cannot read the archive {database.name}: {cause(error)}") from None
        yield Scan(database)
    except sa.exc.SQLAlchemyError as error:
        raise ArchiveError(f"cannot read the archive {database.name}: {cause(error)}") from None
    finally:
        database.close()
