"""The simulator's two commands: one writes its traffic as CSV, and `evaluate` measures a rule set on it."""

from velocheck.simulator import ATTACKS, Item, Simulator

__all__ = ["ATTACKS", "Item", "Simulator"]
