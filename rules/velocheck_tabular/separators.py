"""Finding the separator of delimited text, for transaction files, tables and lists alike."""

import csv
from collections.abc import Callable, Sequence
from contextlib import suppress

from velocheck_tabular.limits import MAX_COLUMNS

Rows = list[list[str]]


def find_separator(lines: Sequence[str], candidates: Sequence[str], merit: Callable[[Rows], tuple[int, ...]]) -> str:
    """The first of the candidates that splits `lines` into the rows with the most merit."""
    if len(candidates) == 1:
        return candidates[0]
    return max(candidates, key=lambda separator: merit(split(lines, separator)[0]))


def split(lines: Sequence[str], separator: str) -> tuple[Rows, list[int]]:
    """The rows up to the first that cannot be read, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    with suppress(csv.Error):
        for row in reader:
            rows.append(row[: MAX_COLUMNS + 1])
            ends.append(reader.line_num)
    return rows, ends
