"""A progress bar on stderr, if that is a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich import progress
from rich.console import Console


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True)

    @contextmanager
    def task(self, name: str, total: int | None = None, unit: str = "rows") -> Iterator[Callable[[int], None]]:
        """Yields the function that counts rows as done."""
        columns = (name, progress.BarColumn(), f"{{task.completed:,.0f}} {unit}", progress.TimeRemainingColumn())
        hidden = not self._console.is_terminal
        with progress.Progress(
            *columns, console=self._console, transient=True, refresh_per_second=2, disable=hidden
        ) as bar:
            yield partial(bar.advance, bar.add_task(name, total=total))
