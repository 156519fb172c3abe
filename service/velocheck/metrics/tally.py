"""What one worker has counted in the last second or so. This is the only place where an answer is counted."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence

from velocheck.answers import Answer, EventAnswer, Hit
from velocheck.metrics.fields import FieldKey

HISTOGRAM_EDGES_S = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)
"""The edges of the histogram that Prometheus reads."""

SLO_SECONDS = 0.25
BINS_PER_DOUBLING = 8
FIRST_BIN = -143
BIN_EDGES_S = tuple(SLO_SECONDS * 2 ** (n / BINS_PER_DOUBLING) for n in range(FIRST_BIN, 112))
"""The console's finer bins, from a microsecond to an hour. Bin 0 ends at the SLO, so a bin above 0 is over it."""

# One search among the edges of both kinds places an answer exactly in either.
_ALL_EDGES_S = sorted({*HISTOGRAM_EDGES_S, *BIN_EDGES_S})


class Tally:
    """The counts from the epoch `second` in which it began."""

    def __init__(self, second: int) -> None:
        self.second = second
        self.decisions: defaultdict[str, int] = defaultdict(int)
        self.event_decisions: Counter[tuple[str, str]] = Counter()
        self.event_duplicates: Counter[str] = Counter()
        self.event_degraded: Counter[str] = Counter()
        self.live_hits: defaultdict[str, int] = defaultdict(int)
        self.shadow_hits: defaultdict[str, int] = defaultdict(int)
        self.duplicates = self.degraded = self.shed = self.dropped = self.storage_lost = self.recovered = 0
        self.http_errors: Counter[int] = Counter()
        self.storage_refusals: Counter[str] = Counter()
        self.latency_sum_s = 0.0
        self.fields: Counter[FieldKey] = Counter()
        self._latencies: defaultdict[int, int] = defaultdict(int)

    def count(self, answer: Answer, seconds: float | None = None) -> None:
        """An answer that nobody waited for has no `seconds`."""
        if seconds is not None:
            self._latencies[bisect_left(_ALL_EDGES_S, seconds)] += 1
            self.latency_sum_s += seconds
        if answer.duplicate:
            self.duplicates += 1
            return
        self.decisions[answer.decision] += 1
        if answer.rules or answer.shadow:
            self.count_hits(answer.rules, answer.shadow)
        if answer.degraded:
            self.degraded += 1

    def count_event(self, answer: EventAnswer) -> None:
        """Other events stay out of the figures of payments. Their rules have ids of their own."""
        if answer.duplicate:
            self.event_duplicates[answer.event] += 1
            return
        self.event_decisions[answer.event, answer.decision] += 1
        self.count_hits(answer.rules, answer.shadow)
        if answer.degraded:
            self.event_degraded[answer.event] += 1

    def count_hits(self, live: Sequence[Hit], shadow: Sequence[Hit]) -> None:
        for hit in live:
            self.live_hits[hit.id] += 1
        for hit in shadow:
            self.shadow_hits[hit.id] += 1

    def latencies(self, edges_s: Sequence[float]) -> Counter[int]:
        """The timed answers, by the index of the first edge that they did not pass. Give either set of edges above."""
        counts: Counter[int] = Counter()
        for at, count in self._latencies.items():
            counts[bisect_left(edges_s, _ALL_EDGES_S[at]) if at < len(_ALL_EDGES_S) else len(edges_s)] += count
        return counts
