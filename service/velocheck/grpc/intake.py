"""Limits how many messages of unknown size are on their way in at once.

The library takes in a whole message, of up to 4 MiB, once it is asked to read one, and tells its size only afterwards.
Until it is asked, it takes 64 KiB.
"""

import asyncio

import grpc

MAX_READS = 8
_TURN_S = 0.25

Context = grpc.aio.ServicerContext[bytes, bytes]


async def read_message(context: Context) -> bytes | None:
    """None once the client has sent its last."""
    data = await context.read()
    return data if isinstance(data, bytes) else None


class Intake:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(MAX_READS)

    async def read(self, context: Context) -> bytes | None:
        """A read that outlasts its turn goes on, but lets the next begin, since its client may have nothing to send."""
        lapsed = False

        def lapse() -> None:
            nonlocal lapsed
            lapsed = True
            self._turns.release()

        await self._turns.acquire()
        timer = asyncio.get_running_loop().call_later(_TURN_S, lapse)
        try:
            return await read_message(context)
        finally:
            timer.cancel()
            if not lapsed:
                self._turns.release()
