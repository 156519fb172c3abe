"""YAML text to a tree that remembers where everything was written. Every scalar stays the string that was typed."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from velocheck_rules.diagnostics import Diagnostic, RuleError, quoted
from velocheck_rules.language.parser import CURLY_QUOTES
from velocheck_tabular import UNICODE, encoding_of

MAX_FILE_BYTES = 1 << 20
MAX_ERRORS = 200
_MAX_EXPANDED = 2 * MAX_FILE_BYTES
_MAX_NESTING = 20
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_INVISIBLE = re.compile("[\u00a0\u2007\u202f\u200b\u2060\ufeff]")
_QUOTE_IT = (
    "a value that starts with a quote or a bracket, holds ': ', or holds , [ ] inside { } needs quotes around it"
)


class Document:
    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.text = text
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text)), len(text) + 1]

    def at(self, index: int, message: str, severity: Literal["error", "warning"] = "error") -> Diagnostic:
        index = min(index, len(self.text.rstrip("\n")))
        line = bisect_right(self._line_starts, index)
        start, end = self._line_starts[line - 1 : line + 1]
        return Diagnostic(self.file, line, index - start + 1, message, self.text[start : end - 1], severity)


@dataclass(slots=True, eq=False)
class Item:
    """A scalar, a sequence or a mapping. `keys` has the place of each key of a mapping."""

    document: Document
    start: int
    value: "str | list[Item] | dict[str, Item]"
    end: int = 0
    style: str | None = None
    keys: "dict[str, Item]" = field(default_factory=dict)
    size: int = 1
    depth: int = 0

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def mapping(self) -> "dict[str, Item]":
        return self.value if isinstance(self.value, dict) else {}

    @property
    def one_or_many(self) -> "list[Item]":
        return self.value if isinstance(self.value, list) else [self]

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return self.value if isinstance(self.value, str) else [item.plain() for item in self.value]

    def index(self, offset: int | None) -> int:
        """Where a character of a scalar stands in the file, past quotes, escapes and folded lines."""
        if offset is None:
            return self.start
        source = self.document.text
        index = self.start + (self.style in ("'", '"'))
        if self.style in ("|", ">"):
            index = source.find("\n", index) + 1
        if source.startswith(self.text, index):
            return index + offset
        for char in "".join(self.text[: offset + 1].split()):
            index = max(source.find(char, index, self.end) + 1, index)
        return index - bool(self.text[offset : offset + 1].strip())

    def place(self) -> str:
        where = self.document.at(self.start, "")
        return f"{where.file}:{where.line}"


class Report:
    """Gathers errors and warnings. Past MAX_ERRORS errors it gives up, by raising them."""

    def __init__(self) -> None:
        self.errors: dict[Diagnostic, None] = {}
        self.warnings: set[Diagnostic] = set()

    def add(self, error: Diagnostic) -> None:
        if len(self.errors) == MAX_ERRORS:
            last = max(self.errors)
            notice = Diagnostic(last.file, last.line, last.column + 1, f"stopped after {MAX_ERRORS} errors")
            raise RuleError([*self.errors, notice])
        self.errors[error] = None

    def error(self, item: Item, message: str, offset: int | None = None) -> None:
        self.add(item.document.at(item.index(offset), message))

    def warning(self, item: Item, message: str, offset: int | None = None) -> None:
        if len(self.warnings) < MAX_ERRORS:
            self.warnings.add(item.document.at(item.index(offset), message, "warning"))

    def raise_errors(self) -> None:
        if self.errors:
            raise RuleError(self.errors)


def decode(file: str, data: bytes) -> str:
    found = encoding_of(data, UNICODE)
    encoding = found.name if found else "utf-8"  # Decoding then fails, and shows where.
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = normalise(data[: error.start].decode(encoding, "replace"))
        document = Document(file, normalise(data.decode(encoding, "replace")))
        raise RuleError([document.at(len(before), "this is not UTF-8 text; save the file as UTF-8")]) from None


def normalise(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


class _Unreadable(Exception):
    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


def parse(document: Document, report: Report) -> Item | None:
    """The file's one YAML document, or None once it has been reported as unreadable."""
    try:
        if bad := _UNPRINTABLE.search(document.text):
            raise _Unreadable(bad.start(), f"the character {bad[0]!a} is not allowed; save the file as UTF-8 text")
        return _Builder(document, report).root()
    except _Unreadable as fault:
        report.add(document.at(fault.index, str(fault)))
    except MarkedYAMLError as error:
        report.add(_explain(document, error))
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        # ruamel.yaml lets the last three escape, for a bad \U escape and an unknown %YAML version.
        report.add(document.at(0, f"not valid YAML: {error}"))
    return None


def _explain(document: Document, error: MarkedYAMLError) -> Diagnostic:
    index = error.problem_mark.index
    problem = str(error.problem)
    if error.context_mark is not None and ("stream" in problem or "could not find" in problem):
        index = error.context_mark.index
    line = document.at(index, "").source
    if "\\t" in problem or "\t" in line[: len(line) - len(line.lstrip())]:
        return document.at(index, "YAML does not allow a tab here; use spaces")
    if _INVISIBLE.search(line):
        return document.at(index, "this line has a no-break or invisible space; retype its spaces")
    if any(quote in line for quote in CURLY_QUOTES):
        return document.at(index, 'this line has a curly quote; write a straight one (")')
    if "stream" in problem:
        return document.at(index, "not valid YAML: the file ends before this is closed")
    return document.at(index, f"not valid YAML: {problem}. Check the indentation; {_QUOTE_IT}")


class _Builder:
    """Builds from parser events, so that nesting and aliases are bounded before anything is expanded."""

    def __init__(self, document: Document, report: Report) -> None:
        self._document = document
        self._report = report
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(document.text)
        self._anchors: dict[str, Item] = {}

    def root(self) -> Item:
        roots = [self._item(next(self._events), 0) for e in self._events if isinstance(e, events.DocumentStartEvent)]
        filled = [root for root in roots if root.value != ""]
        if not filled:
            raise _Unreadable(0, "the file is empty; it needs at least 'version: 1'")
        if len(filled) > 1:
            raise _Unreadable(filled[1].start, "a second YAML document starts here; put it in a file of its own")
        return filled[0]

    def _item(self, event: Any, nesting: int) -> Item:
        start = event.start_mark.index
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise _Unreadable(start, f"no anchor {quoted(event.anchor)} is complete before this alias")
            return self._anchors[event.anchor]
        if event.ctag is not None:
            raise _Unreadable(start, "YAML reads '!' as a tag, which rule files do not use; to negate, write 'not'")
        item = self._scalar(event) if isinstance(event, events.ScalarEvent) else self._collection(event, nesting)
        if event.anchor is not None:
            self._anchors[event.anchor] = item
        return item

    def _scalar(self, event: Any) -> Item:
        text = event.value
        item = Item(self._document, event.start_mark.index, text, event.end_mark.index, event.style, size=len(text) + 1)
        if re.search("[\ud800-\udfff]", text):
            raise _Unreadable(item.start, "this escape is half of a surrogate pair; type the character itself")
        if not event.style and text:
            if text[0] in CURLY_QUOTES:
                raise _Unreadable(item.start, 'this is a curly quote; write a straight one (")')
            if _INVISIBLE.match(text) or _INVISIBLE.match(text[-1]) or re.search(f":{_INVISIBLE.pattern}", text):
                raise _Unreadable(item.start, "there is a no-break or invisible space here; retype the spaces")
        return item

    def _collection(self, opening: Any, nesting: int) -> Item:
        children: list[Item] = []
        item = Item(self._document, opening.start_mark.index, children, style="{" if opening.flow_style else None)
        while nesting + item.depth <= _MAX_NESTING:
            event = next(self._events)
            if isinstance(event, events.CollectionEndEvent):
                if isinstance(opening, events.MappingStartEvent):
                    self._pair_up(item, children)
                return item
            child = self._item(event, nesting + 1)
            children.append(child)
            item.size += child.size
            item.depth = max(item.depth, child.depth + 1)
            if item.size > _MAX_EXPANDED:
                raise _Unreadable(event.start_mark.index, "aliases expand this file to more than 2 MiB")
        raise _Unreadable(item.start, f"YAML is nested more than {_MAX_NESTING} deep")

    def _pair_up(self, item: Item, children: list[Item]) -> None:
        item.value = mapping = dict[str, Item]()
        merged: list[Item] = []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                raise _Unreadable(key.start, f"a key must be a name; {_QUOTE_IT}")
            if key.text == "<<" and all(isinstance(base.value, dict) for base in value.one_or_many):
                merged += value.one_or_many
            elif key.text in mapping:
                first = self._document.at(item.keys[key.text].start, "").line
                self._report.error(key, f"{quoted(key.text)} is given twice; the first is on line {first}")
            else:
                if value.value == "" and not value.style:
                    value.start = key.start
                mapping[key.text], item.keys[key.text] = value, key
        for base in merged:
            for name, value in base.mapping.items():
                mapping.setdefault(name, value)
                item.keys.setdefault(name, base.keys[name])
