"""All that a namespace has in Redis, to show that something has left it as it was."""

import asyncio

from velocheck_state.link import scan_keys

UPKEEP = (b"workers", b"identity", b"histories", b"ruleset", b"sample:", b"pulse:", b"parts:")
"""A worker writes these on a timer."""
_READS = {
    "hash": ("HGETALL",),
    "set": ("SMEMBERS",),
    "stream": ("XRANGE", "-", "+"),
    "string": ("GET",),
    "zset": ("ZRANGE", 0, -1, "WITHSCORES"),
    "hyperloglog": ("PFCOUNT",),
}
"""Kvrocks has no DUMP for some types, and a type of its own for a HyperLogLog."""


async def _keys(engine):
    found = [key async for keys in scan_keys(engine.link, engine.prefix) for key in keys]
    return sorted(key for key in found if not key.startswith(tuple(engine.prefix + name for name in UPKEEP)))


async def _content(link, key):
    kind = await link.call("TYPE", key)
    command, *arguments = _READS[kind if isinstance(kind, str) else kind.decode()]
    content = await link.call(command, key, *arguments)
    if command == "HGETALL":
        return dict(zip(content[::2], content[1::2], strict=True))
    return sorted(content) if command == "SMEMBERS" else content


async def contents_of(engine):
    keys = await _keys(engine)
    return dict(zip(keys, await asyncio.gather(*[_content(engine.link, key) for key in keys]), strict=True))


async def lifetimes_of(engine):
    keys = await _keys(engine)
    return dict(zip(keys, await asyncio.gather(*[engine.link.call("PEXPIRETIME", key) for key in keys]), strict=True))
