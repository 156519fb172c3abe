"""The engine that every transport, rule test and backtest calls."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from velocheck.alerts import Alerting, Notify
from velocheck.answers import Answer, EventAnswer, EventReceipt, Features, FeedbackReceipt, HeavyHitter, Timeline
from velocheck.dry_runs import refuse_if_dry_run, to_rehearse
from velocheck.engine.heartbeat import HEARTBEAT_S
from velocheck.engine.present import Present
from velocheck.engine.scoring.catch_up import RETRY_S, CatchUp
from velocheck.engine.scoring.job import Job
from velocheck.engine.scoring.ordering import Feedback, OtherEvent, Run, Score, Step
from velocheck.engine.scoring.pipeline import Pipeline
from velocheck.engine.upkeep import Upkeep
from velocheck.erasure.request import Eraser
from velocheck.errors import Problem, overloaded
from velocheck.lists.keeping import CopyKeeper, CopyStatus
from velocheck.lists.lists import ManagedLists
from velocheck.lists.tables import ManagedTables
from velocheck.observer import Observer
from velocheck.outages import FAULTS, Outages, needs_redis, unavailable
from velocheck.payloads import by_name
from velocheck.payments import timelines
from velocheck.payments.access import ArchiveAccess
from velocheck.payments.feedback import MayBeQueued, Reporter
from velocheck.payments.find import Finder
from velocheck.payments.incidents import Incidents
from velocheck.payments.past import PastDecisions
from velocheck.payments.request import FeedbackRequest
from velocheck.payments.reviews import ReviewQueue
from velocheck.payments.source import Sources
from velocheck.quick_rules.following import QuickRules
from velocheck.rebuild.backfill import Backfill
from velocheck.records.archive import Archive
from velocheck.rulesets.active import ActiveRules
from velocheck.rulesets.bound import Mode, parse_claim
from velocheck.spool.spool import Spool
from velocheck_rules import RuleSet, format_time
from velocheck_state import State
from velocheck_state.link import Unavailable

Body = Mapping[str, Any]
MAX_OPEN_REPORTS = 512


class Engine:
    """Made by `open_engine`. Bodies are parsed JSON; whatever is refused raises `Problem`."""

    def __init__(
        self,
        ruleset: RuleSet,
        state: State,
        mode: Mode,
        observer: Observer,
        archive: Callable[[], Archive] | None,
        notify: Notify | None,
        folder: Path | None,
        spool: Spool,
        store: str,
        serves: bool,
    ) -> None:
        self._state = state
        self._mode = mode
        self._observer = observer
        self.link = state.link
        self.prefix = state.keys.prefix
        self.clock = mode.clock
        self._outages = Outages(observer)
        self._rules = rules = ActiveRules(ruleset, state, mode, self._outages)
        self.catalog = rules.catalog
        alert = Alerting(notify)
        self._pipeline = pipeline = Pipeline(state, rules, self._outages, observer, alert, spool, lambda: self.archive)
        self._spool = spool
        self._pace = pipeline.pace
        self._open_reports = 0
        self._awaits_first_event = mode.replay
        self.sheds = pipeline.admission.sheds

        payments = pipeline.payments
        self.archive: ArchiveAccess = ArchiveAccess(archive, state.journal, rules, pipeline.flush)
        finder = Finder(payments.ledgers, self.archive, payments.marks)
        sources = Sources(state, rules, pipeline.final, self.archive)
        self._reporter = Reporter(rules, finder, payments, observer, alert)
        self._present = Present(state, rules)
        self.reviews = ReviewQueue(state, mode.clock, sources)
        self.decisions = PastDecisions(rules, finder, sources, self.archive)
        self.incidents = Incidents(self.archive, payments.notes, mode.clock)
        self.lists = ManagedLists(state.lists, rules, payments.notes)
        self.tables = ManagedTables(self.lists, rules)
        self._keeper = CopyKeeper(state, rules, payments.notes, self._outages, folder, store)
        self.overlay = QuickRules(state, rules, self._keeper, self._outages, serves)
        self.quick_rules = self.overlay.store
        catch_up = CatchUp(state, rules, pipeline, observer, self._pass)
        self.upkeep = Upkeep(
            state,
            rules,
            pipeline,
            catch_up,
            self._pace,
            self.archive,
            self._keeper,
            self.overlay,
            self._outages,
            observer,
        )
        self.drain = self.upkeep.drain
        self.erase = Eraser(
            state,
            rules,
            payments.marks,
            payments.notes,
            pipeline.final,
            lambda: self.archive.reader,
            self.upkeep.any_spooled,
        ).erase

    @property
    def ruleset(self) -> RuleSet:
        """That of the files, with any quick rules and switches laid over it."""
        return self._rules.active.ruleset

    @property
    def degraded(self) -> bool:
        """Whether the latest answer had to do without Redis."""
        return self._pipeline.degraded

    @property
    def rebuilding(self) -> bool:
        """Whether Redis has lost data that the archive has yet to give back."""
        return self._rules.active.rebuilt_from_ms > 0

    @property
    def queued(self) -> int:
        """How many events wait for Redis to come back."""
        return len(self._spool)

    @property
    def list_copy(self) -> CopyStatus | None:
        return self._keeper.status

    async def activate(self, ruleset: RuleSet) -> None:
        """Events that are under way finish with the rule set they began with."""
        with suppress(*FAULTS, TimeoutError):  # If Redis is away, the next heartbeat does this.
            await asyncio.wait_for(self.archive.watch(ruleset.settings.keep_archive_ms), HEARTBEAT_S / 2)
        await self._keeper.take_up(ruleset)
        await self.overlay.use(ruleset)

    def with_timestamp(self, event_type: str | None, body: Body, timestamp: object) -> Body | None:
        """The body with this timestamp, or None if it has one of its own."""
        schema = self._rules.active.schema(event_type)
        paths = schema.paths
        if by_name(body, paths).get("timestamp") not in (None, ""):
            return None
        with suppress(Problem):  # It is refused when it is run.
            if to_rehearse(body, schema) is None:
                self._observer.stamped(self.ruleset, event_type)
        return by_name(body, paths, timestamp=timestamp)

    def score(self, body: Body) -> asyncio.Future[Answer]:
        return self._submit(None, body)

    async def record(self, event_type: str, body: Body) -> EventAnswer | EventReceipt:
        receipt: EventAnswer | EventReceipt = await self._submit(event_type, body)
        return receipt

    @needs_redis
    async def feedback(self, body: Body, by: str | None = None, once: bool = False) -> FeedbackReceipt:
        refuse_if_dry_run(body, self.ruleset.facts)
        if self._open_reports >= MAX_OPEN_REPORTS:
            self._observer.shed()
            raise overloaded()
        self._open_reports += 1
        try:
            request = FeedbackRequest(self._rules.active, body, by, once=once)
            return await self._report(request, None if self._mode.replay else self.upkeep.may_be_spooled)
        finally:
            self._open_reports -= 1

    async def score_many(self, bodies: Sequence[Body]) -> list[Answer | Problem]:
        results: list[Any] = await self.run([Score(body) for body in bodies])
        return results

    async def run(
        self, steps: Sequence[Step], patient: bool = False
    ) -> list[Answer | EventReceipt | FeedbackReceipt | Problem]:
        """The results of the steps taken one by one. A `patient` run waits out an outage, and never degrades."""
        if self._awaits_first_event:
            self._begin_replay(steps)
        results = await self._pass(steps, strict=patient or self._mode.replay)
        while failed := [at for at, result in enumerate(results) if isinstance(result, Unavailable)]:
            if self._mode.replay:
                raise results[failed[0]]
            if patient:
                await asyncio.sleep(RETRY_S)
                again = await self._pass([steps[at] for at in failed])
            else:
                again = [unavailable(results[at]) for at in failed]
            for at, result in zip(failed, again, strict=True):
                results[at] = result
        return results

    def backfill(self, event_type: str | None = None) -> Backfill:
        return Backfill(self._state, self._rules, self._pipeline.payments, self.archive, event_type)

    @needs_redis
    async def declare_whole(self, from_ms: int) -> None:
        """Says that every transaction from this time on has been scored, which shortens warm-up."""
        await self._rules.declare_whole(self._rules.active.transactions.histories, from_ms)

    def warming(self) -> dict[str, str]:
        """The aggregates that lack a full window of history, and when each will have one."""
        return {name: format_time(full_at) for name, full_at in self._rules.active.warming(self._mode.clock()).items()}

    async def stored_ruleset(self, ruleset_id: str) -> dict[str, Any]:
        """Either store is enough while the other is away."""
        reader = self.archive.reader
        description = None
        try:
            description = await self._rules.catalog.find(ruleset_id) if ruleset_id.isalnum() else None
        except FAULTS as error:
            if reader is None:
                raise unavailable(error) from error
        if description is None and reader and ruleset_id.isalnum():
            description = await reader.description(ruleset_id)
        if description is None:
            raise Problem(404, "no rule set with this id has been used here")
        return {key: part for key, part in description.public.items() if key not in ("schemas", "models")}

    @needs_redis
    async def features(self, key: Mapping[str, str]) -> Features:
        return await self._present.features(key)

    @needs_redis
    async def top(self, feature: str, key: Body, limit: int = 20) -> list[HeavyHitter]:
        return await timelines.top(self._state.inspector, self._rules.active, feature, key, limit)

    @needs_redis
    async def timeline(
        self, transaction_id: str, feature: str, limit: int = 100, at: int | None = None, event_type: str | None = None
    ) -> Timeline:
        payment = await self.decisions.payment(transaction_id, at, event_type)
        return await timelines.timeline(
            self._state.inspector, self._rules.active, payment, self.decisions, feature, limit
        )

    def _submit(self, event_type: str | None, body: Body) -> asyncio.Future[Any]:
        pipeline = self._pipeline
        replay = self._mode.replay
        if self._awaits_first_event:
            self._begin_replay([Score(body) if event_type is None else OtherEvent(event_type, body)])
        is_answering = replay or pipeline.admission.admit()
        rules = self._rules.active
        if (rehearsed := to_rehearse(body, rules.schema(event_type))) is not None:
            return asyncio.ensure_future(pipeline.rehearsal.answer(rules, event_type, rehearsed, replay, is_answering))
        try:
            job = pipeline.start(rules.stream(event_type), body)
        except Problem as problem:
            if replay or not is_answering:
                raise
            return pipeline.refuse(event_type, body, problem)
        return pipeline.submit(job, replay, None if is_answering else Unavailable())

    async def _pass(self, steps: Sequence[Step | Job], strict: bool = True) -> list[Any]:
        run = Run(self._rules.active, self._state.store, self._pipeline, self._pace, self._report, strict)
        return await run.over(steps)

    async def _report(self, report: FeedbackRequest, may_be_queued: MayBeQueued | None = None) -> FeedbackReceipt:
        try:
            return await self._reporter.take(report, may_be_queued)
        except FAULTS as error:
            raise self._outages.note(error) from None

    def _begin_replay(self, steps: Sequence[Step]) -> None:
        """In a replay, the histories begin at the first event's time. A dry run's holds until one is counted."""
        rules = self._rules.active
        for step in steps:
            with suppress(Problem):
                if not isinstance(step, Feedback):
                    stream = rules.stream(step.event_type if isinstance(step, OtherEvent) else None)
                    rehearsed = to_rehearse(step.body, rules.schema(stream.event_type))
                    rules.begin(parse_claim(stream, step.body if rehearsed is None else rehearsed).timestamp)
                    if rehearsed is None:
                        self._awaits_first_event = False
                        return
