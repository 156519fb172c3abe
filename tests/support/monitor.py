"""Records which keys each call to a cluster touches, from within a script too."""

import asyncio
import re
from contextlib import asynccontextmanager

_END = b"the monitor ends"
_IN_A_SCRIPT = re.compile(rb"\+[\d.]+ \[\d+ lua\]")
_CALLS_A_SCRIPT = re.compile(rb'\] "(eval|fcall|function|script)', re.IGNORECASE)


@asynccontextmanager
async def monitored(cluster, prefix):
    """Gives a list, which after the block has a set for each call: the keys with this prefix that it touched."""
    calls = []
    key = re.compile(rb'"(%b[^"]*)"' % re.escape(prefix))

    async def record(reader):
        touched = set()
        while _END not in (line := await reader.readuntil(b"\r\n")):
            if not _IN_A_SCRIPT.match(line):
                touched = set()
                calls.append(touched)
            if not _CALLS_A_SCRIPT.search(line):  # A script's arguments name keys that it does not touch.
                touched.update(key.findall(line))

    connections = [await asyncio.open_connection("127.0.0.1", node.port, limit=1 << 24) for node in cluster.nodes]
    for reader, writer in connections:
        writer.write(b"MONITOR\r\n")
        await reader.readline()
    recording = asyncio.gather(*[record(reader) for reader, _ in connections])
    try:
        yield calls
    finally:
        for node in cluster.nodes:
            node.admin("ECHO", _END)
        await recording
        for _, writer in connections:
            writer.close()
