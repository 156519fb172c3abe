"""One program's way to Redis: a proxy for each node, which all fail together."""

from contextlib import AsyncExitStack
from typing import Self

from velocheck_loadtest.chaos.proxy import Proxy
from velocheck_loadtest.processes import LOOPBACK

# How a cluster spells a node's address in CLUSTER SLOTS, and in a redirection.
_ADDRESSES = (f"{LOOPBACK}\r\n:%d\r\n".encode(), f" {LOOPBACK}:%d\r\n".encode())


class Network:
    def __init__(self, proxies: list[Proxy]) -> None:
        self._proxies = proxies
        self.url = f"redis://{LOOPBACK}:{proxies[0].port}"

    @classmethod
    async def open(cls, ports: list[int], cleanup: AsyncExitStack) -> Self:
        proxies = {port: await cleanup.enter_async_context(Proxy(port)) for port in ports}
        if len(ports) > 1:
            # A cluster tells its clients where its nodes are, which would lead them past the proxies.
            renames = {form % port: form % proxy.port for port, proxy in proxies.items() for form in _ADDRESSES}
            for proxy in proxies.values():
                proxy.renames = renames
        return cls(list(proxies.values()))

    def hold_requests(self) -> None:
        for proxy in self._proxies:
            proxy.requests.clear()

    def hold_replies(self) -> None:
        for proxy in self._proxies:
            proxy.replies.clear()

    async def cut_off(self) -> None:
        """Breaks every connection, losing what was held back, and refuses new ones."""
        for proxy in self._proxies:
            proxy.refusing = True
            await proxy.cut()

    def heal(self) -> None:
        for proxy in self._proxies:
            proxy.heal()
