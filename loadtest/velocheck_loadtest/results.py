"""What a run of open-loop load measured, and whether that holds the SLO."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

import msgspec

DEGRADED = "degraded"
"""The failure of an answer that came, but without its aggregates."""

MISSES_ONE_IN = 1000
"""Also the fewest requests that can show that the SLO holds."""
_BUSY_CPU_SHARE = 0.9
_LAG_SHARE_OF_SLO = 0.2
_POINTS_A_DECADE = 10
_LONGEST_ARCHIVE_LAG_MS = 3000
"""An archive that keeps up is about a second behind, since it copies in batches."""


class Second(msgspec.Struct):
    """The requests that fell due in one second of the run."""

    second: int
    requests: int
    misses: int
    p50_ms: float
    p99_ms: float
    max_ms: float


class Generator(msgspec.Struct):
    """How the sender fared. Its lag, from when a request was due to when it noticed, is part of each latency."""

    kept_up: bool
    lag_p999_ms: float
    cpu_share: float


class Reports(msgspec.Struct):
    """The feedback that was sent beside the payments. It does not count towards the SLO."""

    sent: int
    failed: int
    p999_ms: float


class Result(msgspec.Struct):
    """`curve` pairs percentiles with milliseconds. Each miss is one of `slow`, `degraded` and `errors`.

    `slo_held` is None if no request missed, but there were too few to say. `null_features` had no value in any answer.
    `archive_lag_ms` is as the run ended. It is None with no archive, or if the server did not say.
    """

    rate: float
    requests: int
    slo_p999_ms: float
    slo_held: bool | None
    p50_ms: float
    p99_ms: float
    p999_ms: float
    max_ms: float
    misses: int
    slow: int
    degraded: int
    errors: dict[str, int]
    generator: Generator
    curve: list[tuple[float, float]]
    timeline: list[Second]
    null_features: list[str] = []
    reports: Reports | None = None
    archive_lag_ms: float | None = None

    @property
    def archive_fell_behind(self) -> bool:
        return (self.archive_lag_ms or 0) > _LONGEST_ARCHIVE_LAG_MS

    @property
    def is_sustained(self) -> bool:
        """Answers come before the archive, so they can hold the SLO for a while at a rate that it cannot keep."""
        return bool(self.slo_held) and not self.archive_fell_behind

    @property
    def misses_allowed(self) -> int:
        return self.requests // MISSES_ONE_IN


def is_held(requests: int, misses: int) -> bool | None:
    if misses > requests // MISSES_ONE_IN:
        return False
    return True if requests >= MISSES_ONE_IN else None


def percentiles_ms(seconds: Iterable[float], percentiles: Sequence[float]) -> list[float]:
    """By nearest rank."""
    ordered = sorted(seconds) or [0.0]
    ranks = (max(1, math.ceil(round(percentile * len(ordered) / 100, 6))) for percentile in percentiles)
    return [round(ordered[rank - 1] * 1000, 3) for rank in ranks]


class Recorder:
    """Collects one outcome for each request. It keeps no object for a request, so it gives the collector no work."""

    def __init__(self, slo_s: float) -> None:
        self.requests = 0
        self._slo_s = slo_s
        self._lags = array("f")
        self._reports = array("f")
        self._failed_reports = 0
        self._failures: Counter[str] = Counter()
        self._latencies_by_second: defaultdict[int, array[float]] = defaultdict(lambda: array("f"))
        self._misses_by_second: Counter[int] = Counter()

    @property
    def misses(self) -> int:
        return self._misses_by_second.total()

    def noticed(self, lag_s: float) -> None:
        self._lags.append(max(lag_s, 0))

    def reported(self, latency_s: float, failed: bool) -> None:
        self._reports.append(latency_s)
        self._failed_reports += failed

    def finished(self, due_s: float, latency_s: float, failure: str | None) -> None:
        """`due_s` counts from the start of the run, and `latency_s` from `due_s`."""
        self.requests += 1
        self._latencies_by_second[int(due_s)].append(latency_s)
        if failure:
            self._failures[failure] += 1
        if failure or latency_s > self._slo_s:
            self._misses_by_second[int(due_s)] += 1

    def so_far(self) -> tuple[int, int]:
        """The requests that have fallen due, and the misses. One that has no answer yet counts as a miss."""
        due = len(self._lags)
        return due, self.misses + due - self.requests

    def result(self, rate: float, cpu_share: float) -> Result:
        steps = math.ceil(math.log10(max(self.requests, 10)) * _POINTS_A_DECADE)
        percentiles = [round(100 - 100 / 10 ** (step / _POINTS_A_DECADE), 6) for step in range(steps + 1)]
        latencies = chain.from_iterable(self._latencies_by_second.values())
        p50, p99, p999, longest, *curve = percentiles_ms(latencies, [50, 99, 99.9, 100, *percentiles])
        [lag_ms] = percentiles_ms(self._lags, [99.9])
        [report_ms] = percentiles_ms(self._reports, [99.9])
        misses = self.misses
        kept_up = cpu_share < _BUSY_CPU_SHARE and lag_ms / 1000 <= max(self._slo_s * _LAG_SHARE_OF_SLO, 0.002)
        return Result(
            rate=rate,
            requests=self.requests,
            slo_p999_ms=self._slo_s * 1000,
            slo_held=is_held(self.requests, misses),
            p50_ms=p50,
            p99_ms=p99,
            p999_ms=p999,
            max_ms=longest,
            misses=misses,
            slow=misses - self._failures.total(),
            degraded=self._failures[DEGRADED],
            errors={cause: count for cause, count in self._failures.most_common() if cause != DEGRADED},
            generator=Generator(kept_up, lag_ms, round(cpu_share, 2)),
            curve=list(zip(percentiles, curve, strict=True)),
            timeline=[self._second(second) for second in sorted(self._latencies_by_second)],
            reports=Reports(len(self._reports), self._failed_reports, report_ms) if self._reports else None,
        )

    def _second(self, second: int) -> Second:
        latencies = self._latencies_by_second[second]
        p50, p99, longest = percentiles_ms(latencies, [50, 99, 100])
        return Second(second, len(latencies), self._misses_by_second[second], p50, p99, longest)
