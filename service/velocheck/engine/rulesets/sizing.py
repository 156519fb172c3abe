"""What a rule set's features need of Redis."""

from dataclasses import dataclass

import velocheck_state as stored
from velocheck.engine.rulesets.features import to_feature
from velocheck_rules import RuleSet
from velocheck_state import History, retention


@dataclass(frozen=True)
class HistoryInfo:
    """What one feature needs of Redis. The sizes are estimates for a long key, and a sketch's is its upper bound."""

    ids: frozenset[str]
    keep_ms: int
    bytes_per_event: int
    bytes_per_key: int


def _sizes(history: History) -> tuple[int, int]:
    rows, columns = history.shape
    cells = rows * columns
    return {
        stored.NUMBERS: (37, 120),
        stored.VALUES: (130 if history.source.of_type == "string" else 37, 120),
        stored.DIGESTS: (400, 120),
        stored.HYPERLOGLOG: (0, 18 * 14_400),
        stored.COUNT_MIN: (0, 250 * cells),
        stored.BLOOM: (0, 820 * cells),
    }[history.kind]


def histories(ruleset: RuleSet) -> dict[str, HistoryInfo]:
    """By the name of each aggregate. Two that share their history have the same `ids`."""
    features = {aggregate.name: to_feature(aggregate) for aggregate in ruleset.aggregates}
    keep = retention(features.values(), ruleset.settings.late_ms)
    return {
        name: HistoryInfo(frozenset(h.id for h in feature.histories), keep[feature.history], *_sizes(feature.history))
        for name, feature in features.items()
    }
