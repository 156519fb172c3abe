"""The bound on the memory that a link's calls hold while they wait."""

from collections.abc import Callable

import hiredis

from velocheck_state.link.base import Argument

MAX_WAITING_BYTES = 32 << 20
"""For all of a link's connections and queues together. The last call that is let in may overshoot by its own size."""

_BYTES_PER_CALL = 512
_BYTES_PER_ARGUMENT = 48


class Budget:
    """Counts the bytes of the calls that have no reply yet, whether or not they have been written."""

    def __init__(self) -> None:
        self.used = 0
        self.shared = False

    def admits(self, queued: int) -> bool:
        """Whether a queue that holds `queued` bytes may take another call.

        Where queues share the budget, none may hold more than is left, so a silent primary cannot starve the others.
        """
        return self.used + (queued if self.shared else 0) < MAX_WAITING_BYTES


pack: Callable[[tuple[Argument, ...]], bytes] = hiredis.pack_command  # type: ignore[assignment]  # Its stub is wrong.


def size_of(packed: bytes, arguments: int) -> int:
    """A call is held twice: packed until the socket takes it, and as arguments in case Redis turns it away."""
    return _BYTES_PER_CALL + _BYTES_PER_ARGUMENT * arguments + 2 * len(packed)
