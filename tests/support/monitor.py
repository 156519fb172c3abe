"""Counts the commands that touch each key of a cluster, those within scripts included."""

import asyncio
import re
from collections import Counter
from contextlib import asynccontextmanager

_END = b"the monitor ends"
_CALLS_A_SCRIPT = re.compile(rb'\] "(eval|fcall|function|script)', re.IGNORECASE)


@asynccontextmanager
async def monitored(cluster, prefix):
    """Gives a counter of the keys with this prefix, which is full once the block has ended."""
    touches = Counter()
    key = re.compile(rb'"(%b[^"]*)"' % re.escape(prefix))

    async def count(reader):
        while _END not in (line := await reader.readuntil(b"\r\n")):
            if not _CALLS_A_SCRIPT.search(line):
                touches.update(set(key.findall(line)))

    connections = [await asyncio.open_connection("127.0.0.1", node.port, limit=1 << 24) for node in cluster.nodes]
    for reader, writer in connections:
        writer.write(b"MONITOR\r\n")
        await reader.readline()
    counting = asyncio.gather(*[count(reader) for reader, _ in connections])
    try:
        yield touches
    finally:
        for node in cluster.nodes:
            node.admin("ECHO", _END)
        await counting
        for _, writer in connections:
            writer.close()
