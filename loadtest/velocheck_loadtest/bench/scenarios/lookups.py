"""The cost of a lookup in a long list of networks, and in a long table of ranges."""

import random
import time
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address

from velocheck_loadtest.bench.figures import Outcome, Table, Target
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.processes import RunError
from velocheck_rules import load_sources

_LIST = "lists: {l: {file: f.txt, match: network}}\nrules: [{id: r, when: card_id in l, score: 1}]"
_TABLE = """
tables: {t: {file: f.txt, range: [low, high], columns: {v: number}}}
rules: [{id: r, when: "t[card_id].v > 0", score: 1}]
"""
_KEYS = 20_000

Make = Callable[[random.Random], tuple[str, str]]
"""Gives a line of the file, and a key that it holds."""


def _ipv4_network(chance: random.Random) -> tuple[str, str]:
    address = IPv4Address(chance.getrandbits(32))
    return f"{address}/{chance.randint(22, 32)}", str(address)


def _ipv6_network(chance: random.Random) -> tuple[str, str]:
    address = IPv6Address(1 << 125 | chance.getrandbits(120))
    return f"{address}/{chance.randint(40, 64)}", str(address)


def _bin_range(chance: random.Random) -> tuple[str, str]:
    digits = chance.choice([6, 8, 9, 11])
    low = chance.randrange(10 ** (digits - 1), 10**digits - 100)
    return f"{low},{low + chance.randrange(100)},1", f"{low:0<16}"


def _address_range(chance: random.Random) -> tuple[str, str]:
    low = IPv4Address(chance.randrange(2**32 - 4096))
    return f"{low},{low + chance.randrange(4096)},1", str(low)


def lookups(lab: Lab) -> Outcome:
    """A lookup among 1,000,000 networks or ranges."""
    rows = lab.sized(1_000_000, 2_000)
    table: Table = {}
    kinds: dict[str, tuple[str, Make]] = {
        "IPv4 networks": (_LIST, _ipv4_network),
        "IPv6 networks": (_LIST, _ipv6_network),
        "BIN ranges of four lengths": (_TABLE, _bin_range),
        "IPv4 ranges": (_TABLE, _address_range),
    }
    for name, (rules, make) in kinds.items():
        chance, folder = random.Random(1), lab.scratch()
        lines, keys = zip(*(make(chance) for _ in range(rows)), strict=True)
        (folder / "f.txt").write_text("low,high,v\n" * (rules == _TABLE) + "\n".join(lines))
        began = time.perf_counter()
        evaluate = load_sources({"r.yaml": rules}, folder).evaluate_degraded
        table[name] = {"a lookup, µs": [], "loading, s": [time.perf_counter() - began]}
        for _ in range(lab.rounds):
            payments = [("t", 0, 1, key, "m", None) for key in chance.choices(keys, k=_KEYS)]
            began = time.perf_counter()
            found = sum(evaluate(payment).score for payment in payments)
            table[name]["a lookup, µs"].append((time.perf_counter() - began) / _KEYS * 1e6)
            if found != _KEYS:
                raise RunError("void: a key was not found")
    slowest = max((row["a lookup, µs"] for row in table.values()), key=sum)
    note = (
        f"{rows:,} random rows, and {lab.rounds} rounds of {_KEYS:,} random keys. The time includes running one rule."
    )
    return Outcome(
        note, table, [Target(f"a lookup in {rows:,} networks or ranges, the slowest kind", slowest, "µs", 10)]
    )
