"""Seeded payment traffic: ordinary shoppers with labelled attacks among them."""

from velocheck.simulator.attacks import ATTACKS
from velocheck.simulator.traffic import Item, Simulator

__all__ = ["ATTACKS", "Item", "Simulator"]
