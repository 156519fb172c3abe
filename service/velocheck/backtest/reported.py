"""Counts of the payments that reports put into a window, such as a card's declines, for a backtest with no Redis.

Their stored values will not do. A report took some milliseconds to reach the service's windows, and the archive does
not say which payments overtook it. A replay applies it at once, and so does this.
"""

from bisect import bisect_right, insort
from collections.abc import Mapping, Sequence
from typing import Any

from velocheck.backtest.doubts import Doubt
from velocheck.parsing import ID, TIMESTAMP
from velocheck.rulesets.bound import NO_FACTS
from velocheck_rules import BUILT_IN_FACTS, Aggregate, Facts, Row, RuleSet, Sliding, Value

Key = tuple[Value, ...]


def is_countable(aggregate: Aggregate) -> bool:
    is_plain = aggregate.agg == "count" and aggregate.of is None and isinstance(aggregate.window, Sliding)
    return is_plain and bool(aggregate.facts) and aggregate.facts.issubset(BUILT_IN_FACTS)


class Count:
    """It keeps the timestamps of each key's payments for which `where` is true, in order."""

    def __init__(self, ruleset: RuleSet, aggregate: Aggregate) -> None:
        assert isinstance(aggregate.window, Sliding) and aggregate.where
        self.name = aggregate.name
        self.extract = ruleset.extractor(None, [aggregate.where, *aggregate.by])
        self._window = aggregate.window
        self._reorder_ms = ruleset.settings.reorder_ms
        self._times: dict[Key, list[int]] = {}

    def move(self, row: Row, before: Facts, after: Facts) -> None:
        was_in = self.extract(row, before, None)[0] is True
        placed = self.extract(row, after, None)
        timestamp: Any = row[TIMESTAMP]
        if was_in and placed[0] is not True:
            self._times[placed[1:]].remove(timestamp)
        elif placed[0] is True and not was_in:
            insort(self._times.setdefault(placed[1:], []), timestamp)

    def at(self, key: Key, timestamp: int) -> int | None:
        if None in key or "" in key:
            return None
        times = self._times.get(key)
        if not times:
            return 0
        end = timestamp - self._window.delay_ms
        if not self._window.delay_ms and (up_to := bisect_right(times, timestamp + self._reorder_ms)):
            end = max(timestamp, times[up_to - 1])
        return bisect_right(times, end) - bisect_right(times, end - self._window.length_ms)


class Reported:
    """The present facts of each payment that has had a report. `read` are the facts that matter to the rules."""

    def __init__(self, ruleset: RuleSet) -> None:
        self.counts = {each.name: Count(ruleset, each) for each in ruleset.aggregates if is_countable(each)}
        self._others = [each for each in ruleset.aggregates if each.facts and not is_countable(each)]
        self._facts: dict[Value, Facts] = {}
        self._alike: dict[Sequence[Value], Facts] = {}

    def arrive(self, row: Row) -> None:
        if row[ID] in self._facts:
            raise Doubt("a report came before its payment")
        for count in self.counts.values():
            if count.extract(row, NO_FACTS, None)[0] is True:
                raise Doubt(f"{count.name} counts payments until a report takes them out")

    def report(self, row: Row, news: Mapping[str, Any], terms: Mapping[str, Any]) -> None:
        """For one that gives a fact which some aggregate reads."""
        for each in self._others:
            if not each.facts.isdisjoint(news):
                raise Doubt(f"reports change {each.name}")
        if terms.keys() != {"report"} or not news.keys() <= set(BUILT_IN_FACTS):
            changed = ", ".join(self.counts)
            raise Doubt(f"a report that may change {changed} has a date, undoes another, or has a declared fact")
        before = self._facts.get(row[ID], NO_FACTS)
        after = before.updated(news)
        # Most payments have the same facts as many others, and share one copy.
        self._facts[row[ID]] = self._alike.setdefault((after.fraud, after.status, after.status_reason), after)
        for count in self.counts.values():
            count.move(row, before, after)
