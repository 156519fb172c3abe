"""One worker's metrics."""

import asyncio
import time
from collections.abc import Callable, Sequence

from velocheck.answers import Answer, EventAnswer, Hit
from velocheck.engine import Engine
from velocheck.metrics import names
from velocheck.metrics.fields import UNPROVEN, FieldCounter
from velocheck.metrics.files import MetricFiles, render
from velocheck.metrics.tally import HISTOGRAM_EDGES_S, Tally


class Metrics(FieldCounter):
    """Counts what the engine and the routes report. Each finished tally goes to `files` and to `also`."""

    def __init__(self, files: MetricFiles, also: Callable[[Tally], None]) -> None:
        super().__init__()
        self._files = files
        self._also = also
        self._tally = Tally(int(time.time()))
        self._engine: Engine | None = None
        self._ruleset_id: str | None = None
        self._had_archive = False

    def answered(self, answer: Answer, seconds: float) -> None:
        self._tally.count(answer, seconds)

    def event_answered(self, answer: EventAnswer) -> None:
        self._tally.count_event(answer)

    def ruled(self, live: Sequence[Hit], shadow: Sequence[Hit]) -> None:
        self._tally.count_hits(live, shadow)

    def shed(self) -> None:
        self._tally.shed += 1

    def dropped(self, count: int) -> None:
        self._tally.dropped += count

    def reviews_dropped(self, count: int) -> None:
        self._files.add(names.REVIEWS_DROPPED, count)

    def posted(self, result: str) -> None:
        self._files.add(names.WEBHOOK_POSTS, 1, result)

    def storage_refused(self, code: str) -> None:
        self._tally.storage_refusals[code if code in names.STORAGE_REFUSALS.known else "other"] += 1

    def storage_lost(self) -> None:
        self._tally.storage_lost += 1

    def recovered(self, count: int) -> None:
        self._tally.recovered += count

    def refused(self, status: int) -> None:
        self._tally.http_errors[status] += 1

    async def run(self, engine: Engine) -> None:
        """Publish as each second ends, until cancelled, so that no tally lies across two of the console's bars."""
        self._engine = engine
        while True:
            self.publish()
            await asyncio.sleep(1 - time.time() % 1)

    def render(self) -> bytes:
        self.publish()
        return render()

    def publish(self) -> None:
        """Hand over what has been counted since the last call."""
        tally, self._tally = self._tally, Tally(int(time.time()))
        tally.fields = self.take()
        self._also(tally)
        self._add_counts(tally)
        if self._engine:
            self._set_gauges(self._engine)

    def _add_counts(self, tally: Tally) -> None:
        add = self._files.add
        for decision, count in tally.decisions.items():
            add(names.DECISIONS, count, decision)
        for labels, count in tally.event_decisions.items():
            add(names.EVENT_DECISIONS, count, *labels)
        for event_type, count in tally.event_duplicates.items():
            add(names.EVENT_DUPLICATES, count, event_type)
        for event_type, count in tally.event_degraded.items():
            add(names.EVENT_DEGRADED, count, event_type)
        for mode, hits in (("live", tally.live_hits), ("shadow", tally.shadow_hits)):
            for rule, count in hits.items():
                add(names.RULE_HITS, count, rule, mode)
        for key, count in tally.fields.items():
            if key.state != UNPROVEN:
                add(names.FIELD_VALUES, count, key.name, key.state)
        for status, count in tally.http_errors.items():
            add(names.HTTP_ERRORS, count, str(status))
        for code, count in tally.storage_refusals.items():
            add(names.STORAGE_REFUSALS, count, code)
        add(names.DUPLICATES, tally.duplicates)
        add(names.DEGRADED, tally.degraded)
        add(names.DROPPED, tally.dropped)
        add(names.SHED, tally.shed)
        add(names.STORAGE_LOSSES, tally.storage_lost)
        add(names.RECOVERED, tally.recovered)
        self._files.observe(tally.latencies(HISTOGRAM_EDGES_S), tally.latency_sum_s)

    def _set_gauges(self, engine: Engine) -> None:
        if engine.ruleset.id != self._ruleset_id:
            self._files.clear_gauges()  # Else every rule set that ever served would keep a series.
            self._ruleset_id = engine.ruleset.id
        self._files.set(names.WORKERS, 1)
        self._files.set(names.RULESET_WORKERS, 1, engine.ruleset.id)
        for state in ("live", "pending", "broken"):
            self._files.set(names.QUICK_RULES, engine.overlay.counts[state], state)
        self._files.set(names.REDIS_UP, engine.link.connected and not engine.degraded)
        self._files.set(names.CATCH_UP_QUEUE, engine.queued)
        if engine.archive.lag_ms is not None or self._had_archive:
            self._had_archive = True
            self._files.set(names.REBUILDING, engine.rebuilding)
            self._files.set(names.ARCHIVE_LAG, (engine.archive.lag_ms or 0) / 1000)
