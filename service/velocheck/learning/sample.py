"""The payments that are learnt from, with the value of each candidate."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from velocheck.learning.candidates import Candidate, Column
from velocheck.learning.payments import Bools, Floats, Ints, Payments
from velocheck_rules import DAY_MS

MOST_GOOD, MOST_FRAUDS = 300_000, 50_000


@dataclass
class Sample:
    """`rows` are indexes of payments, in order, and each stands for `weights` of them. `columns` are by candidate."""

    rows: Ints
    is_fraud: Bools
    weights: Floats
    days: Ints
    candidates: list[Candidate]
    columns: NDArray[np.float32]


def draw(payments: Payments, rows: Ints, seed: int) -> tuple[Ints, Floats]:
    """Some of the rows, at random, and their weights. Frauds are rare, so they are drawn apart."""
    chance, weights = np.random.default_rng(seed), np.zeros(len(payments.times))
    for label, most in ((0, MOST_GOOD), (1, MOST_FRAUDS)):
        own = rows[payments.labels[rows] == label]
        weights[chance.choice(own, min(most, len(own)), replace=False)] = max(1, len(own) / most)
    drawn = np.flatnonzero(weights)
    return drawn, weights[drawn]


def gather(
    payments: Payments, rows: Ints, weights: Floats, found: Iterable[Column], advance: Callable[[int], None]
) -> Sample:
    candidates, columns = [], []
    for candidate, values in found:
        present = values[~np.isnan(values)]
        if len(present) and present.min() < present.max():
            candidates.append(candidate)
            columns.append(values.astype(np.float32))
        advance(1)
    is_fraud, days = payments.labels[rows] == 1, payments.times[rows] // DAY_MS
    return Sample(rows, is_fraud, weights, days, candidates, np.array(columns, np.float32).reshape(-1, len(rows)))
