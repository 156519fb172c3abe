"""The scan, which is fed payments in order and judges them a few seconds at a time."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence

from velocheck.incidents.cases import Cases
from velocheck.incidents.checkpoint import Checkpoint, Fetch, Fetched, columns_of, restored_case, stored_case
from velocheck.incidents.held import BLOCKED, DECLINED, NEW, SMALL, Held, Row, flags_of, mark
from velocheck.incidents.judging import judged
from velocheck.incidents.jumps import SPAN_MS, jumped
from velocheck.incidents.layout import CARD, CURRENCY, Cell, Layout
from velocheck.incidents.memory import KnownCards, UsualAmounts, short_digest
from velocheck.incidents.model import Jumped, News, Payment
from velocheck.incidents.segments import Test
from velocheck.incidents.surges import LEAST_BEFORE, LEAST_MARKED, grown, steepest
from velocheck_rules import Value

TICK_MS = 5_000
HORIZON_MS = 6 * 3_600_000
"""No surge is traced further back than this."""
_MOST_FRESH = 12_000
_WORTH_A_LOOK = 8
_LOOKS = 3
"""How many seeds a tick may look into, which bounds its time."""
_MOST_LOOKED = 500


class Scan:
    """What it gives follows from what it was fed, in that order, and from nothing else.

    Times only go forward: one that is behind the scan's own is taken as now.
    """

    def __init__(self, layout: Layout) -> None:
        self._held = Held(layout)
        self._cases = Cases(self._held)
        self._cards = KnownCards()
        self._amounts = UsualAmounts()
        self._now_ms = 0
        self._serial = 0
        self._fresh: list[Row] = []
        self._reported: list[Row] = []
        """The held rows that have been reported as declined in this tick."""
        self._looked: dict[int, int] = {}
        """By a digest of each seed that was lately looked into, the last position that it had then."""
        self._jumps: dict[tuple[int, str, Cell, str], Jumped] = {}

    @property
    def layout(self) -> Layout:
        return self._held.layout

    def add(self, payment: Payment, is_history: bool = False) -> None:
        """One that `is_history` adds to the known cards and the usual figures, and opens nothing."""
        position, at_ms, id_, values, is_hit, is_blocked, status = payment
        self.take(position, at_ms, id_, self.layout.cells(values), flags_of(is_hit, is_blocked, status), is_history)

    def take(self, position: int, at_ms: int, id_: str, cells: tuple[Cell, ...], flags: int, is_history: bool) -> None:
        """As `add`, for a caller who has made many payments' cells at once. `flags` are from `flags_of`."""
        held = self._held
        if is_history:
            held.floor = position
        elif at_ms > self._now_ms:
            self.advance(at_ms)
        if len(self._fresh) >= _MOST_FRESH:
            self._judge(self._now_ms)
        if type(card := cells[CARD]) is str and self._cards.is_new(card):
            flags |= NEW
        if type(amount := cells[held.layout.amount]) is float and self._amounts.is_small(amount, cells[CURRENCY]):
            flags |= SMALL
        row = held.by_id[id_] = Row(position, self._now_ms, self._serial, flags, 0, 0, id_, cells)
        self._fresh.append(row)
        self._serial += not is_history

    def report(self, at_ms: int, id_: str, status: str) -> None:
        """A later status. The decline of a payment that was blocked is our own doing, and so is no sign."""
        if at_ms > self._now_ms:
            self.advance(at_ms)
        row = self._held.by_id.get(id_)
        if row is None or row.flags & BLOCKED or bool(row.flags & DECLINED) == (status == "declined"):
            return
        if self._fresh and row.position >= self._fresh[0].position:
            row.flags ^= DECLINED
            return
        self._held.flip_declined(row)
        self._reported.append(row)
        if len(self._reported) >= _MOST_FRESH:
            self._judge(self._now_ms)

    def advance(self, now_ms: int) -> None:
        """Says that nothing earlier will come. That judges the last tick if it is over, and closes quiet incidents."""
        if now_ms // TICK_MS > self._now_ms // TICK_MS:
            self._judge(self._tick_end_ms)
            self._cases.close_due(now_ms // TICK_MS * TICK_MS)
        self._now_ms = max(self._now_ms, now_ms)

    def finish(self) -> None:
        """Judges the last tick of a file."""
        self.advance(self._tick_end_ms)

    def news(self) -> News:
        """What has happened since this was last called."""
        news = News(list(self._cases.changed.values()), list(self._jumps.values()), self._cases.joined)
        self._cases.changed = {}
        self._cases.joined = {}
        self._jumps = {}
        return news

    def use(self, layout: Layout) -> None:
        """Follows a reload. What is held keeps the dimensions that both layouts have."""
        old = self._held.layout
        if layout == old:
            return
        sources = [old.dimensions.index(each) if each in old.dimensions else None for each in layout.dimensions]
        cells = {row.position: list(row.cells) for row in (*self._held.rows, *self._fresh)}
        for case in self._cases.open:
            for (dimension, cell), position in case.witnesses.items():
                cells.setdefault(position, [None] * len(old.dimensions))[dimension] = cell
        ids = {row.position: row.id for row in (*self._held.rows, *self._fresh)}
        moved = {
            position: (ids.get(position), tuple(None if at is None else row[at] for at in sources))
            for position, row in cells.items()
        }
        self._load(layout, self._checkpoint(), moved)

    def refresh(self, position: int, id_: str, values: Mapping[str, Value]) -> None:
        """Takes what an erasure has left of a payment. An incident that named an erased value closes without it."""
        held = self._held
        cells = held.layout.cells(values)
        if row := held.at(position):
            held.rewrite(row, cells)
        elif (row := held.by_id.get(id_)) and row.position == position:
            row.cells = cells
        for case in list(self._cases.open):
            if any(at == position and cells[key[0]] != key[1] for key, at in case.witnesses.items()):
                case.segment = ()
                self._cases.close(case, self._now_ms)

    def checkpoint(self) -> bytes:
        """All of its state but the news, and but the ids and values of payments, which `restore` fetches."""
        return self._checkpoint().encode()

    @classmethod
    def restore(cls, layout: Layout, checkpoint: bytes, fetch: Fetch) -> "Scan":
        """Raises ValueError if that is no checkpoint."""
        stored = Checkpoint.decode(checkpoint)
        scan = cls(layout)
        scan._load(layout, stored, stored.fetched(layout, fetch))
        return scan

    @property
    def _tick_end_ms(self) -> int:
        return (self._now_ms // TICK_MS + 1) * TICK_MS

    def _judge(self, now_ms: int) -> None:
        held = self._held
        fresh = self._fresh
        reported = self._reported
        if not fresh and not reported:
            return
        self._fresh = []
        self._reported = []
        mark(fresh)
        held.extend(fresh)
        if fresh := [row for row in fresh if row.position > held.floor]:
            self._cases.follow(fresh, now_ms)
            for cell, jump in jumped(held, fresh) if held.layout.keys else ():
                key = (jump.end_ms // SPAN_MS, jump.field, cell, jump.what)
                if key not in self._jumps or jump.count >= self._jumps[key].count:
                    self._jumps[key] = jump
        if marked := [row for row in (*fresh, *reported) if row.marks and not row.incident]:
            self._look(marked, now_ms)
        if held.thin():
            for case in self._cases.open:
                case.tail = [row for row in case.tail if held.at(row.position)]

    def _look(self, marked: Sequence[Row], now_ms: int) -> None:
        """Looks into the few seeds whose signs have surged the most."""
        held = self._held
        start = max(LEAST_BEFORE, held.first_since(now_ms - HORIZON_MS))
        if start >= len(held.rows):
            return
        earliest = held.positions[start]
        seeds = []
        for sign, index in held.marked.items():
            if not (rows := [row for row in marked if row.marks & sign]):
                continue
            for dimension, by_cell in index.by_dimension.items():
                for cell in dict.fromkeys([row.cells[dimension] for row in rows]):
                    positions = by_cell.get(cell, ())
                    if len(positions) < LEAST_MARKED or positions[-LEAST_MARKED] < earliest:
                        continue
                    # One more among very many changes little, so a common cell is not scored each time.
                    if len(rows) > 2 or len(positions) % min(8, 1 + len(positions) // 100) == 0:
                        score, count = steepest(held, positions, earliest)
                        if score >= _WORTH_A_LOOK:
                            seeds.append((score, sign, Test(dimension, (cell,)), positions, count))
        seeds = [each for each in seeds if self._has_grown(self._digest(each[1], [each[2]]), *each[3:])]
        seeds.sort(key=lambda each: -each[0])
        for _, sign, seed, _, _ in seeds[:_LOOKS]:
            self._look_into(sign, seed, earliest, now_ms)

    def _has_grown(self, digest: int, positions: Sequence[int], count: int) -> bool:
        """What came to nothing, as a sale does, waits until a quarter of its surge is new."""
        return len(positions) - bisect_right(positions, self._looked.get(digest, -1)) >= max(2, count // 4)

    def _look_into(self, sign: int, seed: Test, earliest: int, now_ms: int) -> None:
        held = self._held
        positions = held.marked[sign].positions((seed.dimension, seed.cells[0]))
        # An incident that has just opened may have taken this seed's rows.
        score, count = steepest(held, positions, earliest)
        if score < _WORTH_A_LOOK:
            return
        self._note(self._digest(sign, [seed]), positions[-1])
        surge = grown(held, sign, seed, positions, count, earliest)
        if surge is None:
            return
        if len(surge.segment) > 1:
            # Several seeds grow into the same segment.
            digest = self._digest(sign, surge.segment)
            if not self._has_grown(digest, [row.position for row in surge.marked], len(surge.marked)):
                return
            self._note(digest, surge.marked[-1].position)
        if verdict := judged(held, surge):
            self._cases.take(surge, verdict, now_ms)

    def _note(self, digest: int, position: int) -> None:
        self._looked.pop(digest, None)
        self._looked[digest] = position
        if len(self._looked) > _MOST_LOOKED:
            del self._looked[next(iter(self._looked))]

    def _digest(self, sign: int, segment: Sequence[Test]) -> int:
        dimensions = self._held.layout.dimensions
        return short_digest([sign, *sorted(repr((*dimensions[test.dimension], test.cells)) for test in segment)])

    def _checkpoint(self) -> Checkpoint:
        held = self._held
        rows = (*held.rows, *self._fresh)
        return Checkpoint(
            now_ms=self._now_ms,
            serial=self._serial,
            columns=columns_of(rows),
            fresh=len(self._fresh),
            reported=[row.position for row in self._reported],
            tiers=held.tiers,
            floor=held.floor,
            cards=self._cards.bits,
            card_count=self._cards.count,
            amounts=self._amounts.means,
            looked=self._looked,
            cases=[stored_case(held.layout, case) for case in self._cases.open],
            case_count=self._cases.count,
        )

    def _load(self, layout: Layout, stored: Checkpoint, payments: Mapping[int, Fetched]) -> None:
        gone = (None, layout.cells({}))
        rows = stored.rows(payments, gone)
        judged_rows = len(rows) - stored.fresh
        self._held = self._cases.held = held = Held(layout)
        held.extend(rows[:judged_rows])
        held.tiers = stored.tiers
        held.floor = stored.floor
        self._fresh = rows[judged_rows:]
        held.by_id = {row.id: row for row in rows}
        self._reported = held.all_at(stored.reported)
        self._now_ms = stored.now_ms
        self._serial = stored.serial
        self._cards = KnownCards(stored.cards, stored.card_count)
        self._amounts = UsualAmounts(stored.amounts)
        self._looked = stored.looked
        self._cases.count = stored.case_count
        self._cases.open = [restored_case(held, case, lambda at: payments.get(at, gone)[1]) for case in stored.cases]
        for case in [case for case in self._cases.open if not case.segment]:
            self._cases.close(case, self._now_ms)
