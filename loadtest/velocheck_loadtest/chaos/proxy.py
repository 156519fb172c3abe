"""A loopback TCP proxy that fails as a network does."""

import asyncio
from contextlib import suppress
from typing import Self


class Proxy:
    """Relays to a port on 127.0.0.1. Clear `requests` or `replies` to hold that direction back; set it to go on.

    Each key of `renames` that stands whole in one read of the replies is replaced by its value.
    """

    port: int

    def __init__(self, upstream_port: int) -> None:
        self.refusing = False
        self.renames: dict[bytes, bytes] = {}
        self.requests, self.replies = asyncio.Event(), asyncio.Event()
        self._upstream_port = upstream_port
        self._relays: set[asyncio.Task[None]] = set()
        self.heal()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        await self.cut()

    async def cut(self) -> None:
        """Break every connection, losing what was held back."""
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def heal(self) -> None:
        self.refusing = False
        self.requests.set()
        self.replies.set()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.refusing:
            writer.transport.abort()
            return
        relay = asyncio.create_task(self._relay(reader, writer))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        relay.add_done_callback(lambda _: writer.transport.abort())

    async def _relay(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._upstream_port)
            try:
                await asyncio.gather(
                    _pump(from_client, to_server, self.requests, {}),
                    _pump(from_server, to_client, self.replies, self.renames),
                )
            finally:
                to_server.transport.abort()


async def _pump(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter, gate: asyncio.Event, renames: dict[bytes, bytes]
) -> None:
    with suppress(OSError):
        while data := await source.read(1 << 16):
            await gate.wait()
            if sink.is_closing():
                return
            for old, new in renames.items():
                data = data.replace(old, new)
            sink.write(data)
            await sink.drain()
    sink.close()
