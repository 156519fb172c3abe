"""Finds a body's fields. A payload has them at the paths that the rules declare, and a flat body under their names."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any


class Flat(dict[str, Any]):
    """A body that the service made itself, from a gRPC message, a file's row or a test's step."""

    is_flat = True


class View(Mapping[str, Any]):
    """A body's fields by name, without a copy of its values. A field that is missing has its default, or None."""

    is_flat = True

    def __init__(
        self, body: Mapping[str, Any], paths: Mapping[str, Sequence[str]], defaults: Mapping[str, Any]
    ) -> None:
        self.body, self.paths, self.defaults = body, paths, defaults

    def __getitem__(self, name: str) -> Any:
        if name == "amount" and "amount_minor" in self.paths:
            return None
        value = value_at(self.body, self.paths.get(name) or (name,))
        return self.defaults.get(name) if value is None or value == "" else value

    def __iter__(self) -> Iterator[str]:
        return iter({**dict.fromkeys(self.body), **self.paths, **self.defaults})

    def __len__(self) -> int:
        return sum(1 for _ in self)


def value_at(value: Any, path: Sequence[str]) -> Any:
    """None where the path leads nowhere."""
    for step in path:
        if isinstance(value, dict | Mapping):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and int(step[:9]) < len(value):
            value = value[int(step[:9])]
        else:
            return None
    return value


def by_name(body: Mapping[str, Any], paths: Mapping[str, Sequence[str]], **defaults: Any) -> Mapping[str, Any]:
    if isinstance(body, View):
        return View(body.body, body.paths, {**defaults, **body.defaults}) if defaults else body
    if not paths and isinstance(body, dict):
        missing = {name: value for name, value in defaults.items() if body.get(name) in (None, "")}
        return Flat(body | missing) if missing else body
    return View(body, {} if getattr(body, "is_flat", False) else paths, defaults)
