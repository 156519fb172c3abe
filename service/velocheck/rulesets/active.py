"""The active rule set, the one before it, and what this worker knows of the other workers' needs."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress

from velocheck.errors import Problem
from velocheck.list_copy.reading import ListCopy
from velocheck.outages import FAULTS, Outages
from velocheck.records.quick import QUICK_LIST
from velocheck.rulesets.bound import BoundRules, Mode
from velocheck.rulesets.catalog import Catalog
from velocheck_rules import DAY_MS, Overlay, RuleError, RuleSet, files_id, load_sources
from velocheck_state import Agreement, History, State
from velocheck_state.link import Unavailable, Unsuitable
from velocheck_state.registry import Gap

_FRESH_MS = 4000
"""How long what the workers agreed is trusted. A heartbeat renews it every second."""
_RELOAD_PATIENCE_S = 0.5
"""How long a reload waits to announce itself. If Redis is away, the next event or heartbeat does it."""
_MODEL_OUTLASTS_MS = 30 * DAY_MS
"""How much longer than its last decision Redis keeps a model's file, for open reviews and an archive that is away."""


class ActiveRules:
    def __init__(self, ruleset: RuleSet, state: State, mode: Mode, outages: Outages) -> None:
        self._state = state
        self._mode = mode
        self._outages = outages
        self._clock = mode.clock
        self.catalog = Catalog(state.registry)
        self.list_copy = ListCopy()
        self.active = BoundRules(ruleset, state.keys, state.slack_ms, mode, self.list_copy)
        self._previous: BoundRules | None = None
        """The last rule set of other files. A quick rule leaves it here, since a deploy may yet be rolled back."""
        self._twin: BoundRules | None = None
        """The last rule set that differed from one of those two only in its overlay."""
        self._add_to_catalog(self.active)
        self._active_since_ms = self._clock()
        self._agreement: Agreement | None = None
        self._agreed_ms = 0
        self._unwritten: set[str] = set()
        """The histories that this worker has stopped writing, until it has announced that it writes them again."""
        self._losses_announced = 0
        self._refreshing: asyncio.Task[Unavailable | None] | None = None

    @property
    def recent(self) -> tuple[BoundRules, ...]:
        return tuple(rules for rules in (self.active, self._previous, self._twin) if rules)

    async def stored_lists(self) -> frozenset[str]:
        """The managed lists and tables, and the list of quick rules in a namespace that has had any."""
        has_quick_rules = await self._state.list_feed.head(QUICK_LIST)
        return self.active.ruleset.managed | ({QUICK_LIST} if has_quick_rules else set())

    async def activate(self, ruleset: RuleSet) -> None:
        rules = await self._bind(ruleset)
        self._add_to_catalog(rules)
        try:
            await asyncio.wait_for(self.announce(rules), _RELOAD_PATIENCE_S)
        except (*FAULTS, TimeoutError):
            self._agreed_ms = 0
        rules.rebuilt_from_ms = self.active.rebuilt_from_ms
        self._unwritten |= self.active.wanted_ms.keys() - rules.wanted_ms.keys()
        if ruleset.of_files is self.active.ruleset.of_files:
            self._twin = self.active
        else:
            self._previous = self.active
            self._twin = None
            self._active_since_ms = self._clock()
        self.active = rules

    def replace(self, ruleset: RuleSet) -> None:
        """For a process that does not score. The rules are announced before they next write."""
        self.active = BoundRules(ruleset, self._state.keys, self._state.slack_ms, self._mode, self.list_copy)
        self._previous = self._twin = None
        self._add_to_catalog(self.active)
        self._agreed_ms = 0

    def _add_to_catalog(self, rules: BoundRules) -> None:
        self.catalog.add(rules.description)
        for digest, packed in rules.model_files.items():
            self.catalog.add_model_file(digest, packed)

    async def announce(self, rules: BoundRules) -> None:
        """Tells the other workers what these rules need, and learns what theirs do."""
        if self._mode.replay:
            return
        if not await self._state.format.open() and self._agreement is not None:
            self._outages.lost("this namespace's data: it was flushed, or restarted without it")
        await self._state.clock.learn()
        asked_ms = self._clock()
        losses = self._outages.losses
        gaps = self._gaps_in(rules)
        agreement = await self._state.registry.announce(rules.wanted_ms, asked_ms, gaps=gaps)
        self._losses_announced = losses
        self._unwritten -= gaps.keys()
        if self._agreement and (forgotten_ms := self._agreement.forgotten_by(agreement)):
            agreement = await self._state.registry.announce(rules.wanted_ms | forgotten_ms, asked_ms)
        self._agreed_ms = asked_ms
        if agreement != self._agreement:
            self._agreement = agreement
        self.inform(rules)
        await self.publish(rules)

    def _gaps_in(self, rules: BoundRules) -> dict[str, Gap]:
        is_rebuilt = rules.timing.has_archive or self._state.journal.is_wanted
        if self._outages.losses > self._losses_announced and not is_rebuilt:
            return dict.fromkeys(rules.wanted_ms, "lost")
        return dict.fromkeys(self._unwritten.intersection(rules.wanted_ms), "unwritten")

    async def publish(self, rules: BoundRules) -> None:
        await self._state.registry.publish(rules.stored_description)
        rules.is_published = True
        keep_ms = rules.timing.remember_ms + _MODEL_OUTLASTS_MS
        for digest, packed in rules.model_files.items():
            await self._state.registry.keep_model_file(digest, packed, keep_ms)

    def inform(self, rules: BoundRules) -> bool:
        """Gives `rules` the latest agreement. False if that is too old to trim by: `refresh` must come first."""
        if self._agreement is None:
            return self._mode.replay
        if rules.agreement is not self._agreement:
            rules.follow(self._agreement)
        return abs(self._clock() - self._agreed_ms) < _FRESH_MS

    async def refresh(self) -> Unavailable | None:
        """Tries for a new agreement. Gives the reason if there has never been one, and so nothing may be written.

        An old agreement will do if no new one can be had: no other worker can have changed it meanwhile either.
        """
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._try_to_announce())
        return await asyncio.shield(self._refreshing)

    async def prepare(self, rules: BoundRules) -> None:
        """Makes it safe to write with these rules."""
        if not self.inform(rules):
            if error := await self.refresh():
                raise error
            self.inform(rules)

    async def declare_whole(self, histories: Iterable[History], from_ms: int) -> None:
        """Says that these histories lack no event from this time on, which shortens warm-up."""
        rules = self.active
        keep_ms = {history.id: rules.keep_ms[history] for history in histories}
        await self._state.registry.announce(keep_ms, self._clock(), from_ms)
        await self.announce(rules)

    async def meet(self, ruleset_id: str, arrived_ms: int) -> None:
        """Takes up a rule set that another worker ran beside the active one, so that feedback reaches it."""
        if arrived_ms >= self._active_since_ms and not self._with_files_of(ruleset_id):
            with suppress(Problem):
                await self.with_id(ruleset_id)

    async def with_id(self, ruleset_id: str) -> BoundRules:
        """The rules to finish a pending record with, built again from their sources if this worker never ran them."""
        for rules in self.recent:
            if rules.ruleset.id == ruleset_id:
                return rules
        sources = (await self.catalog.of(ruleset_id)).public["sources"]
        if alike := self._with_files_of(ruleset_id):
            ruleset = await asyncio.to_thread(alike.overlaid, Overlay.among(sources))
            rules = self._twin = await self._bind(ruleset)
        else:
            rules = self._previous = await self._bind(await self._load(ruleset_id, sources))
        rules.rebuilt_from_ms = self.active.rebuilt_from_ms
        return rules

    def _with_files_of(self, ruleset_id: str) -> RuleSet | None:
        alike = (rules.ruleset.of_files for rules in self.recent)
        return next((each for each in alike if each.id == files_id(ruleset_id)), None)

    async def _load(self, ruleset_id: str, sources: Mapping[str, str]) -> RuleSet:
        base = self.active.ruleset.base
        try:
            ruleset = await asyncio.to_thread(load_sources, sources, base)
        except RuleError:
            raise Problem(503, f"this id was left unanswered by rule set {ruleset_id}, whose files are gone") from None
        ruleset.id = ruleset_id  # Its tables may have changed since, which changes nothing that is read by position.
        ruleset.of_files.id = files_id(ruleset_id)
        return ruleset

    async def _bind(self, ruleset: RuleSet) -> BoundRules:
        rules = await asyncio.to_thread(
            BoundRules, ruleset, self._state.keys, self._state.slack_ms, self._mode, self.list_copy
        )
        if self._mode.replay:  # A replay has no registry, so the histories' ages are handed on.
            rules.follow(Agreement(self.active.standing))
        self.inform(rules)
        return rules

    async def _try_to_announce(self) -> Unavailable | None:
        try:
            await self.announce(self.active)
        except Unsuitable as error:
            return self._outages.note(Unavailable(str(error), "FORMAT"))
        except FAULTS as error:
            outage = self._outages.note(error)
            return outage if self._agreement is None else None
        return None
