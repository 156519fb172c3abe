"""An engine over rules given as text, in a namespace of its own."""

import itertools
import uuid
from pathlib import Path

from velocheck.engine import open_engine
from velocheck.times import Millis
from velocheck_rules import load_sources

START = 1_772_452_800_000
"""Noon UTC on Monday 2 March 2026."""
SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
_ids = itertools.count()


def rules(features="{}", rules="[{id: never, when: amount == -12345, action: block}]", more="", base=".", **settings):
    settings = ", ".join(f"{key}: {value}" for key, value in ({"deadline": "30s"} | settings).items())
    text = f"version: 1\nsettings: {{{settings}}}\n{more}\nfeatures: {features}\nrules: {rules}\n"
    return load_sources({"rules.yaml": text}, Path(base))


def payment(at=0, amount=1, **fields):
    body = {"id": f"t{next(_ids)}", "card_id": "c", "merchant_id": "m", "amount": amount}
    return body | {"timestamp": None if at is None else Millis(START + at)} | fields


def namespace():
    return uuid.uuid4().hex[:8]


async def keys_of(engine):
    """On one node."""
    return await engine.link.call("KEYS", engine.prefix + b"*")


def running(ruleset, url, name=None, **options):
    return open_engine(ruleset, url, name or namespace(), **options)
