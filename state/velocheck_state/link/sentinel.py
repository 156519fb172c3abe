"""A link to whichever server the sentinels name as the primary."""

import asyncio
from functools import partial
from typing import Any

from redis.asyncio import Redis

from velocheck_state.link.base import Unavailable, Unsuitable
from velocheck_state.link.connection import Connection
from velocheck_state.link.handshake import RETRY_TIMEOUT_S, explaining
from velocheck_state.link.node import Connector, Node, keep_trying
from velocheck_state.link.url import Address, Target

_POLL_S = 0.25


class Sentinels:
    """Asks every sentinel through redis-py, and believes the one with the newest configuration.

    redis-py's `discover_master` believes the first that answers. If that one has missed a failover, payments would go
    on being counted on a primary whose writes are about to be thrown away.
    """

    def __init__(self, target: Target) -> None:
        self._name = target.primary_name or ""
        self._options = target.sentinel_options | {"socket_connect_timeout": RETRY_TIMEOUT_S}  # It limits closing too.
        self.clients = {address: Redis.from_pool(address.pool(self._options)) for address in target.addresses}
        self._opinions: dict[Address, tuple[int, Address]] = {}

    async def ask(self, sentinel: Address) -> Address:
        """Ask one sentinel. Returns the primary according to all that still answer."""
        try:
            self._opinions[sentinel] = await self._opinion_of(sentinel)
        except (Unavailable, Unsuitable):
            self._opinions.pop(sentinel, None)
            raise
        return max(self._opinions.values())[1]

    async def ask_all(self) -> Address:
        faults = await asyncio.gather(*map(self.ask, self.clients), return_exceptions=True)
        if self._opinions:
            return max(self._opinions.values())[1]
        for fault in faults:
            if isinstance(fault, BaseException) and not isinstance(fault, Unavailable):
                raise fault
        raise Unavailable("No sentinel answers. " + ". ".join(map(str, faults)))

    async def close(self) -> None:
        await asyncio.gather(*(client.aclose() for client in self.clients.values()), return_exceptions=True)

    async def _opinion_of(self, sentinel: Address) -> tuple[int, Address]:
        client = self.clients[sentinel]
        async with explaining(sentinel, self._options, RETRY_TIMEOUT_S, login="?sentinel_password=PASSWORD"):
            known: Any = await client.sentinel_masters()
            # In the midst of a failover, only this command gives the new address.
            primary: Any = await client.sentinel_get_master_addr_by_name(self._name)
        if self._name not in known or not primary:
            raise Unsuitable(f"The sentinel at {sentinel} knows no primary named {self._name!r}; correct the URL")
        return known[self._name]["config-epoch"], Address(primary[0].decode(), primary[1])


class WatchedNode(Node):
    """Leaves a primary as soon as the sentinels name another, since what it still accepts will be thrown away."""

    def __init__(self, connection: Connection, connector: Connector, sentinels: Sentinels) -> None:
        super().__init__(connection, connector)
        self._sentinels = sentinels
        # Each sentinel has a task of its own, so that a silent one does not delay the news from another.
        self._watchers = [asyncio.create_task(self._watch(sentinel)) for sentinel in sentinels.clients]

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.wait(self._watchers)
        await super().close()
        await self._sentinels.close()

    async def _watch(self, sentinel: Address) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            self.address = await keep_trying(partial(self._sentinels.ask, sentinel))
            if self.address != self.connection.address:
                self.connection.abort(f"the sentinels have made {self.address} the primary")


async def connect_through_sentinels(target: Target, connector: Connector, timeout_s: float) -> WatchedNode:
    sentinels = Sentinels(target)
    try:
        return WatchedNode(await connector.open(await sentinels.ask_all(), timeout_s), connector, sentinels)
    except BaseException:
        await sentinels.close()
        raise
