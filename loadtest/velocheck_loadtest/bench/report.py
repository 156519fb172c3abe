"""A scenario's table in Markdown, for the terminal and for its place on the performance page."""

import re
from pathlib import Path
from statistics import median

from velocheck_loadtest.bench.figures import RATE, Table, ratios
from velocheck_loadtest.bench.versions import Version
from velocheck_loadtest.processes import RunError
from velocheck_loadtest.wording import number

_IS_RATIO = " against "
"""It is in the heading of each column that holds a ratio."""


def split(table: Table, other: Version | None) -> tuple[Table, Table]:
    """This checkout's rows, and the other commit's under the same names."""
    if other is None:
        return table, {}
    ours = {name: row for name, row in table.items() if not name.endswith(other.suffix)}
    theirs = {name.removesuffix(other.suffix): row for name, row in table.items() if name not in ours}
    return ours, theirs


def markdown(table: Table) -> str:
    """Each cell is the median of its rounds. Rates and ratios also have their lowest and highest."""
    measures = list(dict.fromkeys(measure for row in table.values() for measure in row))
    lines = [["", *measures]]
    for name, row in table.items():
        cells = {
            measure: _spread(samples) if measure == RATE or _IS_RATIO in measure else number(median(samples))
            for measure, samples in row.items()
        }
        lines.append([name, *(cells.get(measure, "") for measure in measures)])
    return _draw(lines)


def comparison(ours: Table, theirs: Table, other: Version) -> str:
    lines = [["", "measure", "now", other.suffix.strip(), "now against then"]]
    for name, row in theirs.items():
        for measure, then in row.items():
            now = ours[name][measure]
            if _IS_RATIO not in measure and all(then):
                lines.append([name, measure, number(median(now)), number(median(then)), _spread(ratios(now, then))])
    return _draw(lines)


def write(page: Path, name: str, block: str) -> None:
    text = page.read_text(encoding="utf-8")
    place = re.search(rf"<!-- bench {name} -->(.*?)<!-- end -->", text, re.DOTALL)
    if place is None:
        raise RunError(f"{page} has no `<!-- bench {name} -->` followed by `<!-- end -->`")
    page.write_text(f"{text[: place.start(1)]}\n{block}\n{text[place.end(1) :]}", encoding="utf-8")


def _spread(samples: list[float]) -> str:
    middle = number(median(samples))
    return f"{middle} ({number(min(samples))} to {number(max(samples))})" if len(samples) > 1 else middle


def _draw(lines: list[list[str]]) -> str:
    head, *rows = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([head, "|---" * len(lines[0]) + "|", *rows])
