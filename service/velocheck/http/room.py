"""Memory that many clients share."""

from time import monotonic
from typing import Protocol


class Holder(Protocol):
    def evict(self) -> None:
        """Gives up on the client. The room has forgotten the holder, which must not count itself again meanwhile."""


class Room:
    """Counts bytes as they arrive, so a client that sends nothing takes nothing from the others.

    Past the limit it evicts holders that wait on their clients, beginning with the one that has held the most for
    the longest. A holder that waits on the server is never evicted, since it will leave by itself.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._sizes: dict[Holder, int] = {}
        self._waiting_since: dict[Holder, float] = {}

    def hold(self, holder: Holder, size: int, *, waits_on_client: bool) -> None:
        """Says how much a holder has now. It may itself be evicted before this returns."""
        self.used += size - self._sizes.get(holder, 0)
        self._sizes[holder] = size
        if waits_on_client and size:
            self._waiting_since.setdefault(holder, monotonic())
        else:
            self._waiting_since.pop(holder, None)
        while self.used > self.limit and self._waiting_since:
            costliest = self._costliest()
            self.release(costliest)
            costliest.evict()

    def release(self, holder: Holder) -> None:
        self.used -= self._sizes.pop(holder, 0)
        self._waiting_since.pop(holder, None)

    def _costliest(self) -> Holder:
        # A second is added to each wait, so that among newcomers only size counts.
        soon, since = monotonic() + 1, self._waiting_since
        return max(since, key=lambda holder: self._sizes[holder] * (soon - since[holder]))
