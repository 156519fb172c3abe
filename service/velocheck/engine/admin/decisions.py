"""Reading remembered decisions."""

from collections.abc import Sequence
from typing import NamedTuple

from velocheck.answers import Decision, DecisionPage
from velocheck.engine.outages import needs_redis
from velocheck.engine.records.archived import Search
from velocheck.engine.records.codec import read_claim, read_final, to_decision
from velocheck.engine.records.facts import FinalRecord
from velocheck.engine.rulesets.catalog import Catalog
from velocheck.errors import Problem, bad_field
from velocheck.times import Clock, parse_time
from velocheck_state import Logged, Record, State, id_digest

MAX_SCANNED = 2000
"""How many decisions one search looks at before it hands back a cursor."""
_STEP = 25
"""Records read between two chances for other requests to run."""
_DAY_MS = 86_400_000


def cursor_number(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) <= 16):
        raise bad_field("cursor", "is not one that this listing gave")
    return int(cursor)


class _Found(NamedTuple):
    """One entry of a listing, and its record if that is still remembered."""

    cursor: str
    record: Record | None


def not_found() -> Problem:
    return Problem(404, "no decision with this id is remembered")


def card_of(search: Search) -> str | None:
    return next((str(value) for name, value in search.values if name == "card_id"), None)


class Decisions:
    """The log and the indexes hold only ids, which can be used again. So each entry is checked against its record."""

    def __init__(self, state: State, catalog: Catalog, final: FinalRecord, clock: Clock) -> None:
        self._state, self._catalog, self._final, self._clock = state, catalog, final, clock

    async def remembered(self, transaction_id: str) -> Record | None:
        """Raises 404 for an erased card's, which the archive may not know of yet."""
        record = await self._final(self._state.keys.record(id_digest(None, transaction_id)))
        if record and read_claim(record.claim).erased:
            raise not_found()
        return record

    async def find(self, search: Search, cursor: str | None, limit: int) -> DecisionPage:
        """Newest first. A card has an index; the other filters go through the log."""
        page: dict[str, Decision] = {}
        card_id = card_of(search)
        for _ in range(MAX_SCANNED // _STEP):
            entries = await (self._of_card(card_id, cursor) if card_id else self._logged(cursor, _STEP, backwards=True))
            for cursor, record in entries:
                if found := await self._decision(record, search):
                    page[found.id] = found
                    if len(page) == limit:
                        return DecisionPage(list(page.values()), cursor)
            if len(entries) < _STEP:
                return DecisionPage(list(page.values()), None)
        return DecisionPage(list(page.values()), cursor)

    @needs_redis
    async def after(self, cursor: str | None, limit: int = 1000) -> DecisionPage:
        """Oldest first, for export. The cursor is always the place to go on from."""
        entries = await self._logged(cursor, limit)
        found = [await self._decision(record) for _, record in entries]
        return DecisionPage(list(filter(None, found)), entries[-1].cursor if entries else cursor)

    @needs_redis
    async def lost_after(self, cursor: str) -> bool:
        """Whether decisions that follow `cursor` may have expired unread. A review outlives its neighbours."""
        following = await self._state.log.read(self._checked(cursor), _STEP)
        return bool(following) and not (await self._state.log.holds(cursor) and all(await self._records_of(following)))

    @needs_redis
    async def sample(self, limit: int = 1000) -> list[Decision]:
        """A uniform sample of those of the last day that are still remembered."""
        keys, since = await self._state.sample.draw(self._clock()), self._clock() - _DAY_MS
        sample: list[Decision] = []
        for at in range(0, len(keys), _STEP):
            found = [await self._decision(record) for record in await self._records(keys[at : at + _STEP])]
            sample += [decision for decision in found if decision and parse_time(decision.received) > since]
            if len(sample) >= limit:
                break
        return sample[:limit]

    @needs_redis
    async def reviews(self, cursor: str | None = None, limit: int = 50) -> DecisionPage:
        waiting = await self._state.reviews.page(cursor_number(cursor or "0"), limit)
        page = []
        for record in filter(None, await self._records([entry.key for entry in waiting])):
            if not read_final(record)[1].awaits_review:  # On a cluster, a verdict can overtake the queueing.
                await self._state.reviews.remove(record.key)
            elif decision := await self._decision(record):
                page.append(decision)
        return DecisionPage(page, str(waiting[-1].arrived_us) if len(waiting) == limit else None)

    @needs_redis
    async def open_reviews(self) -> int:
        return await self._state.reviews.count()

    def _checked(self, cursor: str | None) -> str | None:
        if cursor is not None and not self._state.log.is_cursor(cursor):
            raise bad_field("cursor", "is not one that this listing gave")
        return cursor

    async def _logged(self, cursor: str | None, limit: int, backwards: bool = False) -> list[_Found]:
        entries, found = await self._state.log.read(self._checked(cursor), limit, backwards), list[_Found]()
        for at in range(0, len(entries), _STEP):
            step = entries[at : at + _STEP]
            for entry, record in zip(step, await self._records_of(step), strict=True):
                found.append(_Found(entry.cursor, record))
        return found

    async def _of_card(self, card_id: str, cursor: str | None) -> list[_Found]:
        inspector, found = self._state.inspector, []
        entries = await inspector.decisions_of(card_id, cursor_number(cursor) if cursor else None, _STEP)
        for entry, record in zip(entries, await self._records([entry.key for entry in entries]), strict=True):
            record = record or await self._final(entry.key)
            is_current = record is not None and inspector.indexes(entry, record)
            found.append(_Found(str(entry.order), record if is_current else None))
        return found

    async def _records_of(self, entries: Sequence[Logged]) -> list[Record | None]:
        pairs = zip(entries, await self._records([entry.key for entry in entries]), strict=True)
        return [record if record and entry.is_about(record) else None for entry, record in pairs]

    async def _records(self, keys: Sequence[bytes]) -> list[Record | None]:
        found: list[Record | None] = []
        for at in range(0, len(keys), _STEP):
            found += await self._state.records.get_final(keys[at : at + _STEP])
        return found

    async def _decision(self, record: Record | None, search: Search | None = None) -> Decision | None:
        if record is None:
            return None
        claim, outcome = read_final(record)
        if claim.erased:
            return None
        made_by = await self._catalog.of(claim.ruleset)
        return (
            to_decision(made_by, claim, outcome, record)
            if not search or search.matches(made_by, claim, outcome)
            else None
        )
