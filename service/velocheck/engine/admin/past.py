"""Reading decisions from wherever they are: from the archive if there is one, and from Redis."""

from contextlib import suppress
from typing import Any

from velocheck.answers import Decision, DecisionPage
from velocheck.engine.admin.decisions import Decisions, card_of, cursor_number, not_found
from velocheck.engine.admin.erasure import read_value
from velocheck.engine.outages import needs_redis
from velocheck.engine.records.archived import ArchiveAccess, ArchiveAway, Archived, Search
from velocheck.engine.records.codec import read_final
from velocheck.engine.records.facts import FinalRecord
from velocheck.engine.rulesets.active import ActiveRules
from velocheck.errors import bad_field
from velocheck.reports import AuditPage, Period, RulesReport
from velocheck_state import State

_ARCHIVE_CURSOR = "a"


class PastDecisions(Decisions):
    """What Redis remembers can still be read while the archive is away, though without its reports."""

    def __init__(self, state: State, rules: ActiveRules, final: FinalRecord, archive: ArchiveAccess) -> None:
        super().__init__(state, rules.catalog, final, rules.active.mode.clock)
        self._rules, self._archive = rules, archive

    async def get(self, transaction_id: str) -> Decision:
        return (await self.with_lookups(transaction_id))[0]

    @needs_redis
    async def with_lookups(self, transaction_id: str) -> tuple[Decision, dict[str, Any]]:
        payment, has_reports = await self.payment(transaction_id)
        decision = payment.decision()
        decision.reports = decision.reports if has_reports else None
        return decision, payment.lookups

    async def payment(self, transaction_id: str) -> tuple[Archived, bool]:
        """The newest with this id, and whether the archive could be read for it."""
        record, archive = await self.remembered(transaction_id), self._archive
        if record is None:
            if archive.reader:
                with suppress(ArchiveAway):  # A report that has just been accepted should show.
                    await archive.caught_up()
            if found := await archive.payments(transaction_id):
                return found[0], True
            raise not_found()
        claim, outcome = read_final(record)
        payment = Archived(0, await self._catalog.of(claim.ruleset), record, claim, outcome, {})
        if reader := archive.reader:
            with suppress(ArchiveAway):
                await archive.caught_up()
                for copy in await reader.payments(transaction_id, archive.since_us):
                    if copy.claim.timestamp == claim.timestamp:
                        payment.reports, payment.lookups = copy.reports, copy.lookups
                        return payment, True
                return payment, not outcome.reports  # It is too new to have been copied, or older than the archive.
        return payment, False

    @needs_redis
    async def search(
        self,
        card_id: str | None = None,
        merchant_id: str | None = None,
        decision: str | None = None,
        rule: str | None = None,
        cursor: str | None = None,
        limit: int = 50,
        field: str | None = None,
        value: Any = None,
        from_ms: int | None = None,
        to_ms: int | None = None,
    ) -> DecisionPage:
        """The latest to arrive first. `rule` may be live or shadow."""
        values: list[Any] = [pair for pair in (("card_id", card_id), ("merchant_id", merchant_id)) if pair[1]]
        if field is not None:
            values.append((field, read_value([self._rules.active.ruleset.transaction], field, value)))
        elif value is not None:
            raise bad_field("field", "is required with value")
        search, archive = Search(values, decision, rule, from_ms, to_ms), self._archive
        reader, before = archive.reader, None
        if reader and cursor and cursor.startswith(_ARCHIVE_CURSOR):
            before = cursor_number(cursor.removeprefix(_ARCHIVE_CURSOR))
        elif cursor or not reader:
            return await self.find(search, cursor, limit)
        try:
            if not before:
                await archive.caught_up()
            found, before = await reader.search(search, before, limit, archive.since_us)
        except ArchiveAway:
            if before or field or from_ms is not None or to_ms is not None:
                raise
            return await self.find(search, None, limit)
        page = [payment.decision() for payment in found]
        if before:
            return DecisionPage(page, f"{_ARCHIVE_CURSOR}{before}")
        return await self._before_the_archive(search, page, limit)

    async def _before_the_archive(self, search: Search, page: list[Decision], limit: int) -> DecisionPage:
        """Goes on with what Redis remembers from before the archive was turned on."""
        began_us = (await self._state.journal.state()).began_us
        if began_us // 1000 < self._clock() - self._rules.active.timing.remember_ms:
            return DecisionPage(page, None)
        cursor = str(began_us) if card_of(search) else f"{began_us // 1000}-0.0"
        rest = await self.find(search, cursor, max(1, limit - len(page)))
        if len(page) == limit:
            return DecisionPage(page, cursor if rest.decisions or rest.cursor else None)
        return DecisionPage(page + rest.decisions, rest.cursor)

    @needs_redis
    async def reviews(self, cursor: str | None = None, limit: int = 50) -> DecisionPage:
        """Those that are older than all in Redis's queue, which has a cap, come from the archive."""
        older: list[Archived] = []
        if reader := self._archive.reader:
            with suppress(ArchiveAway):
                await self._archive.caught_up()
                after_us = max(cursor_number(cursor or "0"), self._archive.since_us)
                older = await reader.reviews(after_us, await self._queue_begins_us(), limit)
        if len(older) == limit:
            return DecisionPage([payment.decision() for payment in older], str(older[-1].record.arrived_us))
        page = await super().reviews(cursor, limit - len(older))
        return DecisionPage([payment.decision() for payment in older] + page.decisions, page.cursor)

    @needs_redis
    async def open_reviews(self) -> int:
        count, archive = await super().open_reviews(), self._archive
        if (reader := archive.reader) and (archive.lag_ms or 0) < 2000:
            with suppress(ArchiveAway):
                count += await reader.count_reviews(archive.since_us, await self._queue_begins_us())
        return count

    @needs_redis
    async def rule_report(self, from_ms: int | None, to_ms: int | None, merchant_id: str | None = None) -> RulesReport:
        reader, period = self._archive.required, Period.of(from_ms, to_ms, merchant_id, self._clock())
        await self._archive.caught_up()
        return await reader.rule_report(period, self._rules.active.description.public["rules"], self._archive.since_us)

    @needs_redis
    async def audit(self, what: str | None = None, cursor: str | None = None, limit: int = 100) -> AuditPage:
        reader = self._archive.required
        if cursor is None:
            await self._archive.caught_up()
        return await reader.audit(
            what, None if cursor is None else cursor_number(cursor), limit, self._archive.since_us
        )

    async def _queue_begins_us(self) -> int:
        return await self._state.reviews.oldest_us() or self._clock() * 1000
