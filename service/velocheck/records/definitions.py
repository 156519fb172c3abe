"""Features as their author wrote them, read from the YAML of a rule set that may no longer be active."""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from functools import lru_cache
from typing import Any

from velocheck_rules.syntax.documents import Document, Report, parse
from velocheck_rules.syntax.windows import one_for_each_window

_TOKEN = re.compile(
    r"""  "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'          # text
        | \.\s*\w+ | \d\w*                               # a table's column, or a number
        | (?P<name>\w+)\b(?!\s*[(.])                     # a name, unless it is a function's or an item's
        | \w+""",
    re.VERBOSE,
)
_WORD = re.compile(r""" "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | \w+ | \S """, re.VERBOSE)
_LATER_KEYS = ("p", "where", "lookup", "window", "delay", "forget_after")


def names_in(expression: str) -> list[str]:
    return [match["name"] for match in _TOKEN.finditer(expression) if match["name"]]


def without_spacing(expression: str) -> list[str]:
    """Equal for two expressions that differ only in their spaces and line breaks."""
    return [match[0] for match in _WORD.finditer(expression)]


def substitute(expression: str, replacements: Mapping[str, str]) -> str:
    return _TOKEN.sub(lambda match: replacements.get(match["name"], match[0]), expression)


class Definitions:
    """Each feature as its rule file writes it. This is slow to make, so make it off the event loop and keep it."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources
        self._written: dict[str, Any] = {}
        for file, text in sources.items():
            self._written |= _features_in(file, text)

    def text(self, name: str) -> str:
        """As in `sum of usd by card_id, window 24h`."""
        written = self._written.get(name, "")
        if isinstance(written, str):
            return written.strip()
        if "agg" not in written:
            return f"model {written.get('file')} of {_flat(written.get('inputs'))}"
        head = [written["agg"], *(f"{key} {_flat(written[key])}" for key in ("of", "from", "by") if written.get(key))]
        parts = [" ".join(head), *(f"{key} {_flat(written[key])}" for key in _LATER_KEYS if key in written)]
        if str(written.get("include_current")).lower() == "false":
            parts.append("without this transaction")
        return ", ".join(parts)

    def behind(self, names: Iterable[str], hidden: Container[str] = ()) -> list[str]:
        """The features among `names`, then those that expressions and models work them out from.

        An event's own fields leave the features of their names `hidden`.
        """
        reached = self._reached(names, lambda name: "" if name in hidden else self._inputs(name))
        return [name for name in reached if name not in hidden]

    def agrees(self, other: "Definitions", name: str) -> bool:
        return self is other or self.fingerprint([name]) == other.fingerprint([name])

    def fingerprint(self, names: Iterable[str]) -> dict[str, str]:
        """Equal in two rule sets if these features, and every feature that they name, are written the same."""
        return {each: self.text(each) for each in self._reached(names, self.text)}

    def written(self, name: str) -> str | dict[str, Any] | None:
        """An expression, or the keys of an aggregate or a model. None for anything else, such as a field."""
        return self._written.get(name)

    def declared(self, section: str, name: str) -> Any:
        """What the files say under `settings`, `tables` or `lists` for this name, or None."""
        found = (_declared_in(file, text).get((section, name)) for file, text in self._sources.items())
        return next((each for each in found if each is not None), None)

    def is_model(self, name: str) -> bool:
        written = self._written.get(name)
        return isinstance(written, dict) and "file" in written

    def is_expression(self, name: str) -> bool:
        return isinstance(self._written.get(name), str)

    def _inputs(self, name: str) -> str:
        written = self._written[name]
        return written if isinstance(written, str) else _flat(written.get("inputs", ""))

    def _reached(self, names: Iterable[str], text_of: Callable[[str], str]) -> list[str]:
        found = dict.fromkeys(name for name in names if name in self._written)
        waiting = list(found)
        for name in waiting:
            for used in names_in(text_of(name)):
                if used in self._written and used not in found:
                    found[used] = None
                    waiting.append(used)
        return waiting


@lru_cache(maxsize=64)
def _features_in(file: str, text: str) -> Mapping[str, Any]:
    """Most rule sets share most of their files with the one before."""
    written: dict[str, Any] = {}
    root = parse(Document(file, text), Report())
    for section in (root.mapping.get(key) for key in ("features", "models")) if root else ():
        for name, item in section.mapping.items() if section else ():
            written |= {own: each.plain() for own, _, each in one_for_each_window(name, item, item)}
    return written


@lru_cache(maxsize=64)
def _declared_in(file: str, text: str) -> Mapping[tuple[str, str], Any]:
    root = parse(Document(file, text), Report())
    sections = {key: root.mapping[key] for key in ("settings", "tables", "lists") if root and key in root.mapping}
    return {(key, name): item.plain() for key, section in sections.items() for name, item in section.mapping.items()}


def _flat(node: object) -> str:
    if isinstance(node, dict):
        return " ".join(f"{key} {_flat(value)}" for key, value in node.items())
    if isinstance(node, list):
        return " and ".join(map(_flat, node))
    return str(node).strip()
