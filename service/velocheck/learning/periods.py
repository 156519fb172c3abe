"""Cuts the payments in time: a warm-up, a part to learn from, a gap of the label delay, and a part to judge on."""

from typing import NamedTuple

from velocheck.learning.candidates import LONGEST_MS
from velocheck_rules import DAY_MS, format_duration

_JUDGED_SHARE, _WARM_UP_SHARE = 0.18, 0.6
_HOUR_MS = 3_600_000


class NothingToLearn(Exception):
    """The payments cannot support a suggestion. The message says why."""


class Periods(NamedTuple):
    """Each part begins where the one before it ends. A candidate reaches back at most `reach_ms`."""

    learn_ms: int
    gap_ms: int
    judge_ms: int
    end_ms: int
    reach_ms: int


def split(first_ms: int, from_ms: int | None, end_ms: int, label_delay_ms: int) -> Periods:
    """Payments before `from_ms` only warm up."""
    start_ms = max(first_ms, from_ms or first_ms)
    usable_ms = end_ms - start_ms - label_delay_ms
    if usable_ms < _HOUR_MS:
        span, delay = f"{max(0, end_ms - start_ms) / DAY_MS:.1f} days", format_duration(label_delay_ms)
        raise NothingToLearn(
            f"the labelled payments span {span}, which leaves nothing beside a --label-delay of {delay}"
        )
    judge_ms = end_ms - int(usable_ms * _JUDGED_SHARE)
    gap_ms = judge_ms - label_delay_ms
    allowed_ms = max(start_ms - first_ms, (gap_ms - first_ms) * _WARM_UP_SHARE)
    reach_ms = int(min(allowed_ms, LONGEST_MS + max(7 * DAY_MS, label_delay_ms)))
    return Periods(max(start_ms, first_ms + reach_ms), gap_ms, judge_ms, end_ms, reach_ms)
