"""Finds entries by their terms and their timestamps. A term stands for one value of one field."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, repeat
from operator import itemgetter

import sqlalchemy as sa

from velocheck.archive.schema import CHUNK, SPAN_MS, WEEK_US, entries, spans, terms
from velocheck.archive.statements import insert_many, upsert

_HOUR_US = 3_600_000_000
_POSTINGS = 256
_NEIGHBOURS = 256
_LAST = 2**62
_BITS = tuple(1 << bit for bit in range(CHUNK))

Range = tuple[int, int]
"""The first `seq` and the last."""

_OF_TERM = sa.select(terms.c.seq, terms.c.mask).where(
    terms.c.week == sa.bindparam("week"),
    terms.c.term == sa.bindparam("term"),
    terms.c.seq.between(sa.bindparam("low"), sa.bindparam("high")),
)
_NEWEST = _OF_TERM.order_by(terms.c.seq.desc()).limit(_POSTINGS)
_OLDEST = _OF_TERM.order_by(terms.c.seq).limit(_POSTINGS)
_ENDS = (sa.select(sa.func.min(entries.c.seq)), sa.select(sa.func.max(entries.c.seq)))


def add_terms(connection: sa.Connection, first_seq: int, each: Sequence[Iterable[int]]) -> None:
    """Takes the terms of consecutive entries, which lie in one week."""
    rows: list[tuple[int, int, int, int]] = []
    for start in range(0, len(each), CHUNK):
        masks: dict[int, int] = {}
        for bit, own in zip(_BITS, each[start : start + CHUNK], strict=False):
            for term in own:
                masks[term] = masks[term] | bit if term in masks else bit
        rows += zip(repeat(first_seq // WEEK_US), masks, repeat(first_seq + start), masks.values())
    # In the table's own order, each of its pages is visited once.
    rows.sort(key=itemgetter(1))
    insert_many(connection, terms, rows)


def add_later_terms(connection: sa.Connection, seq: int, known: int, added: Iterable[int]) -> None:
    """Gives more terms to an entry. Its chunk is found through a term that it is `known` to have."""
    week = seq // WEEK_US
    chunks = connection.execute(_OLDEST, {"week": week, "term": known, "low": seq - CHUNK + 1, "high": seq}).all()
    for first, mask in chunks[-1:]:
        for term in added if mask >> seq - first & 1 else ():
            held = connection.execute(_OLDEST, {"week": week, "term": term, "low": first, "high": first}).first()
            row = {"week": week, "term": term, "seq": first, "mask": (held.mask if held else 0) | 1 << seq - first}
            upsert(connection, terms, [row], "mask")


def add_spans(connection: sa.Connection, timed: Iterable[tuple[int, int, bool]]) -> None:
    """Takes (seq, timestamp, whether it is a decision), in order."""
    rows: dict[tuple[int, int], dict[str, int]] = {}
    for (span, hour), group in groupby(timed, lambda entry: (entry[1] // SPAN_MS, entry[0] // _HOUR_US)):
        run = list(group)
        row = rows.setdefault((span, hour), {"span": span, "hour": hour, "first_seq": run[0][0], "decisions": 0})
        row["last_seq"] = run[-1][0]
        row["decisions"] += sum(map(itemgetter(2), run))
    upsert(connection, spans, list(rows.values()), "last_seq", summed=["decisions"])


def remove_term(connection: sa.Connection, term: int, seqs: Iterable[int]) -> None:
    for seq in seqs:
        chunk = (terms.c.week == seq // WEEK_US) & (terms.c.term == term) & terms.c.seq.between(seq - CHUNK + 1, seq)
        for first, mask in connection.execute(sa.select(terms.c.seq, terms.c.mask).where(chunk)).all():
            row = chunk & (terms.c.seq == first)
            left = mask & ~(1 << seq - first)
            connection.execute(terms.update().where(row).values(mask=left) if left else terms.delete().where(row))


def remove_terms(connection: sa.Connection, by_seq: Mapping[int, Iterable[int]]) -> None:
    """Takes these terms from each of many entries, with a few statements for each group of neighbours."""
    for _, group in groupby(sorted(by_seq), lambda seq: (seq // WEEK_US, seq // _NEIGHBOURS)):
        seqs = list(group)
        gone = {(term, seq) for seq in seqs for term in by_seq[seq]}
        near = sa.select(terms).where(terms.c.week == seqs[0] // WEEK_US, terms.c.term.in_({term for term, _ in gone}))
        changed = []
        for week, term, first, mask in connection.execute(near.where(terms.c.seq.between(seqs[0] - CHUNK, seqs[-1]))):
            left = sum(1 << seq - first for seq in members(first, mask) if (term, seq) not in gone)
            changed.append({"week": week, "term": term, "seq": first, "mask": left})
        if emptied := [row for row in changed if not row["mask"]]:
            own = (column == sa.bindparam(column.name) for column in terms.primary_key)
            connection.execute(terms.delete().where(*own), emptied)
        upsert(connection, terms, [row for row in changed if row["mask"]], "mask")


def forget_spans(connection: sa.Connection, before_seq: int) -> None:
    connection.execute(spans.delete().where(spans.c.hour < before_seq // _HOUR_US))


def extent(connection: sa.Connection) -> Range:
    """Of all entries. It is empty, with its last before its first, if there are none."""
    first, last = (connection.scalar(end) for end in _ENDS)
    return (first, last) if first is not None and last is not None else (1, 0)


def ranges(connection: sa.Connection, from_ms: int | None, to_ms: int | None) -> list[Range]:
    """Where the entries with such timestamps lie, in order."""
    if from_ms is None and to_ms is None:
        return [extent(connection)]
    low = -_LAST if from_ms is None else from_ms // SPAN_MS
    high = _LAST if to_ms is None else (to_ms - 1) // SPAN_MS
    ends = (sa.func.min(spans.c.first_seq), sa.func.max(spans.c.last_seq))
    query = sa.select(spans.c.hour + 0, *ends).where(spans.c.span.between(low, high)).group_by(sa.text("1"))
    found: list[Range] = []
    before = None
    for hour, first, last in sorted(map(tuple, connection.execute(query))):
        found.append((found.pop()[0] if before == hour - 1 else first, last))
        before = hour
    return found


def newest(connection: sa.Connection, wanted: Sequence[int], low: int, high: int) -> Iterator[tuple[list[int], int]]:
    """The entries that have all these terms, the last first, in steps. Each step says down to which `seq` it looked."""
    for chunks, floor in chunks_with(connection, wanted, low, high):
        yield [seq for first, mask in chunks for seq in reversed(members(first, mask))], floor


def count(connection: sa.Connection, wanted: Sequence[int], low: int, high: int, steps: int) -> tuple[int, int]:
    """How many of the last entries have all these terms, and down to which `seq` so many `steps` reached."""
    found = 0
    for step, (chunks, floor) in enumerate(chunks_with(connection, wanted, low, high), 1):
        found += sum(mask.bit_count() for _, mask in chunks)
        if step == steps and floor > max(low, floor // WEEK_US * WEEK_US):
            return found, floor
        steps += step == steps  # The edge of a week ends a step early.
    return found, low


def chunks_with(
    connection: sa.Connection, wanted: Sequence[int], low: int, high: int
) -> Iterator[tuple[list[tuple[int, int]], int]]:
    """As `newest`, with the entries of each step as (the first `seq` of a chunk, a mask)."""
    for week in range(high // WEEK_US, low // WEEK_US - 1, -1):
        top = high
        bottom = max(low - CHUNK, week * WEEK_US)
        while top >= bottom:
            lists = []
            for term in wanted:
                bounds = {"week": week, "term": term, "low": bottom, "high": top}
                lists.append(dict[int, int](map(tuple, connection.execute(_NEWEST, bounds).all())))
                if not lists[-1]:
                    break
            # Below the end of a full list, nothing is known of its term.
            floor = max(min(masks) if len(masks) == _POSTINGS else bottom for masks in lists)
            shared = lists[0]
            for masks in lists[1:]:
                shared = {first: both for first, mask in shared.items() if (both := mask & masks.get(first, 0))}
            chunks = [
                (first, within)
                for first, mask in shared.items()
                if (within := mask & -1 << max(0, low - first) & (2 << min(CHUNK, high - first)) - 1)
            ]
            yield chunks, floor
            top = min(_next_below(floor, masks) for masks in lists)


def oldest(connection: sa.Connection, term: int, low: int, high: int, limit: int) -> list[int]:
    """The first entries that have the term. Fewer than `limit` means that there are no more."""
    found: list[int] = []
    for week in range(low // WEEK_US, high // WEEK_US + 1):
        bounds = {"week": week, "term": term, "low": low - CHUNK, "high": high}
        while len(found) < limit and (chunks := connection.execute(_OLDEST, bounds).all()):
            found += [seq for first, mask in chunks for seq in members(first, mask) if low <= seq <= high]
            bounds["low"] = chunks[-1].seq + 1
    return found[:limit]


def _next_below(floor: int, masks: dict[int, int]) -> int:
    """The highest place below `floor` at which a term may have a row, so that a rare term skips a common one's."""
    return next((first for first in masks if first < floor), floor - 1 if len(masks) == _POSTINGS else -1)


def members(first: int, mask: int) -> list[int]:
    return [first + bit for bit in range(mask.bit_length()) if mask >> bit & 1]
