"""Tidying up on SIGTERM and on a closed terminal, as on Ctrl-C."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def as_interrupts() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP act as Ctrl-C does. A SIGHUP that is ignored, as under nohup, stays ignored."""
    numbers = [signal.SIGTERM] if hangup_is_ignored() else [signal.SIGTERM, signal.SIGHUP]
    previous = {number: signal.signal(number, _interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def hangup_is_ignored() -> bool:
    return signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Does what Ctrl-C would, even in a background job, where the shell has Ctrl-C ignored."""
    # The shell and the kernel each send a SIGHUP, and the second must not interrupt the clean-up.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)
