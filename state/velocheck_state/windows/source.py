"""Generated source, written a line at a time. It holds only numbers and our own names, and never a user's text."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

_compile = lru_cache(maxsize=256)(compile)


class Source:
    def __init__(self, indent: str = "    ") -> None:
        self._indent = indent
        self._depth = 0
        self._lines: list[str] = []

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in self._lines)

    def add(self, *lines: str) -> None:
        self._lines += [self._indent * self._depth + line for line in lines]

    @contextmanager
    def block(self, opening: str, *closing: str) -> Iterator[None]:
        self.add(opening)
        self._depth += 1
        yield
        self._depth -= 1
        self.add(*closing)

    def function(self, name: str, names: Mapping[str, Any]) -> Callable[..., Any]:
        """The Python function that the source defines. `names` are the globals that it uses."""
        scope = dict(names)
        exec(_compile(str(self), f"<plan: {name}>", "exec"), scope)
        function: Callable[..., Any] = scope.pop(name)
        return function
