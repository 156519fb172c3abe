"""What makes one set of new alerts better than another."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Aim:
    """With neither limit, it is the F1 of all alerts. With one, it is the most new fraud caught within it."""

    min_precision: float | None = None
    max_alerts: float | None = None


@dataclass(frozen=True)
class Standing:
    """How the present rules do in the `days` that are learnt from."""

    aim: Aim
    frauds: int
    caught: int
    false_alerts: float
    days: float

    @property
    def is_limited(self) -> bool:
        return self.aim != Aim()

    def f1(self, caught: float, false_alerts: float) -> float:
        """With these new alerts."""
        return 2 * (self.caught + caught) / (self.frauds + self.caught + caught + self.false_alerts + false_alerts)

    def merit(self, caught: float, false_alerts: float) -> float:
        """Minus infinity past a limit. What was chosen for having few false alerts will have somewhat more."""
        if not self.is_limited:
            return self.f1(caught, false_alerts)
        alerts = caught + false_alerts + math.sqrt(false_alerts)
        fits = (
            caught >= (self.aim.min_precision or 0) * alerts and alerts <= (self.aim.max_alerts or math.inf) * self.days
        )
        return caught - false_alerts / (false_alerts + 1) if fits else -math.inf
