"""Blocking calls that may never return."""

from collections.abc import Callable
from typing import TypeVar

from anyio import to_thread

T = TypeVar("T")


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """The thread is a daemon, so that a frozen database or broker cannot keep the process from ending."""
    return await to_thread.run_sync(function, *arguments, abandon_on_cancel=True)
