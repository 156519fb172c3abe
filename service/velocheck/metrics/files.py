"""Writing and reading prometheus-client's multiprocess files, in the folder that `MetricsFolder` made."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead
from prometheus_client.registry import Collector
from prometheus_client.values import MultiProcessValue

from velocheck.metrics.names import BUCKETS, FAMILIES, SCORE_DURATION, Family


class MetricFiles:
    """The files of one writer, such as `worker-0`. Only one process at a time may be that writer.

    They are named for the writer and not, as is usual, for the process. So a new worker counts on in the files of the
    one that it replaces: no counter falls, and no files pile up. This uses the library's values and not its `Counter`
    and `Histogram`, which can neither choose their writer nor take many observations at once.
    """

    def __init__(self, writer: str) -> None:
        self._writer = writer
        self._value_class: Any = MultiProcessValue(lambda: writer)  # type: ignore[no-untyped-call]
        self._values: dict[tuple[str, tuple[str, ...]], Any] = {}

    def start_counters(self) -> None:
        """Make every counter and bucket that is known in advance show, as 0 if nothing has been added to it."""
        for family in FAMILIES:
            if family.kind == "counter":
                for labels in [(each,) for each in family.known] if family.labels else [()]:
                    self.add(family, 0, *labels)
        self.observe(dict.fromkeys(range(len(BUCKETS)), 0), 0)

    def add(self, counter: Family, count: int, *labels: str) -> None:
        self._value(counter, "_total", labels).inc(count)

    def set(self, family: Family, value: float, *labels: str) -> None:
        """Set a gauge, or this writer's share of a counter."""
        self._value(family, "_total" if family.kind == "counter" else "", labels).set(value)

    def observe(self, counts: dict[int, int], sum_s: float) -> None:
        """Add answers to the histogram. `counts` has them by the index of their bucket."""
        for bucket, count in counts.items():
            self._value(SCORE_DURATION, "_bucket", (BUCKETS[bucket],)).inc(count)
        self._value(SCORE_DURATION, "_sum", ()).inc(sum_s)

    def clear_gauges(self) -> None:
        """The library cannot remove one series, so the files that hold gauges are begun again."""
        self._value_class.close_all_files()
        self._values.clear()
        forget_gauges(self._writer)

    def _value(self, family: Family, suffix: str, labels: tuple[str, ...]) -> Any:
        name = family.name + suffix
        if (name, labels) not in self._values:
            # The meaning is left out, as the library would store and parse it again for every series.
            self._values[name, labels] = self._value_class(
                family.kind, family.name, name, family.labels, labels, "", multiprocess_mode=family.mode
            )
        return self._values[name, labels]


def forget_gauges(writer: str) -> None:
    """Leave this writer's gauges out of the totals, until it sets them again."""
    mark_process_dead(writer)  # type: ignore[no-untyped-call]


def render() -> bytes:
    """The totals of all writers, in Prometheus's text format."""
    return generate_latest(_Described())


class _Described(Collector):
    """Gives every family with its meaning, even one that has no series yet."""

    def collect(self) -> Iterator[Metric]:
        totals = {each.name: each.samples for each in MultiProcessCollector(None).collect()}  # type: ignore[no-untyped-call]
        for family in FAMILIES:
            metric = Metric(family.name, family.meaning, family.kind)
            metric.samples = totals.get(family.name, [])
            yield metric
