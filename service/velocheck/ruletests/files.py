"""Finds test files and reads them into cases."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from velocheck.ruletests.cases import Case
from velocheck.ruletests.spec import CaseSpec, FileSpec
from velocheck.ruletests.steps import Steps
from velocheck.ruletests.values import is_known, read_fields, read_time
from velocheck_rules import RuleError, RuleSet
from velocheck_rules.diagnostics import quoted
from velocheck_rules.loader import read_source
from velocheck_rules.syntax.documents import Document, Item, Report, normalise, parse
from velocheck_rules.syntax.validation import read

_DEFAULT_START_MS = int(datetime(2025, 1, 6, 12, tzinfo=UTC).timestamp()) * 1000


def find_tests(path: Path) -> tuple[Path, list[Path]]:
    """The rule set and the test files that a folder, a rule file or a test file stands for."""
    if _is_test(path) and not path.is_dir():
        return path.parent, [path]
    if not path.exists():
        return path, []
    folder = path if path.is_dir() else path.parent
    files = sorted(file for file in folder.iterdir() if _is_test(file) and not file.name.startswith("."))
    own = [file for file in files if folder != path and Path(file.stem).stem == path.stem]
    return path, own or files


def read_tests(paths: Iterable[Path], ruleset: RuleSet) -> list[Case]:
    """Raises RuleError with every mistake in the files."""
    report = Report()
    cases: list[Case] = []
    for path in paths:
        try:
            document = Document(str(path), normalise(read_source(path)))
        except RuleError as error:
            for diagnostic in error.diagnostics:
                report.add(diagnostic)
            continue
        if root := parse(document, report):
            cases += _cases(root, ruleset, report)
    report.raise_errors()
    return cases


def _is_test(path: Path) -> bool:
    return path.name.lower().endswith((".test.yaml", ".test.yml"))


def _entries(item: Item, key: str) -> list[Item]:
    """The list under a key, even beside a faulty key, so that all mistakes are reported at once."""
    found = item.mapping.get(key)
    return found.value if found and isinstance(found.value, list) else []


def _cases(root: Item, ruleset: RuleSet, report: Report) -> Iterator[Case]:
    read(FileSpec, root, report)
    names = set()
    for item in _entries(root, "tests"):
        spec, parts = read(CaseSpec, item, report), item.mapping
        start_ms = read_time(parts["start"], report) if "start" in parts else None
        defaults = [layer.mapping["defaults"] for layer in (root, item) if "defaults" in layer.mapping]
        steps = Steps(ruleset, report, _DEFAULT_START_MS if start_ms is None else start_ms, defaults)
        errors = len(report.errors)
        for number, step in enumerate(_entries(item, "steps"), 1):
            steps.add(step, number)
        if spec is None:
            continue
        if len(report.errors) == errors and not any(
            step.keys.keys() & {"expect", "receipt"} for step in _entries(item, "steps")
        ):
            report.error(item, "no step of this case has 'expect', so it cannot fail")
        if spec.name in names:
            report.error(parts["name"], f"another case in this file is called {quoted(spec.name)}")
        names.add(spec.name)
        for name in spec.lists:
            is_known(name, ruleset.managed_lists, "managed list", parts["lists"].keys[name], report)
        rows = [
            (name, key, read_fields(row, ruleset.managed_tables[name], report, 1, has_clock=False))
            for name in spec.tables
            if is_known(name, ruleset.managed_tables, "managed table", parts["tables"].keys[name], report)
            for key, row in parts["tables"].mapping[name].mapping.items()
        ]
        yield Case(spec.name, item.document.at(item.start, "filling its lists"), spec.lists, steps.requests, rows)
