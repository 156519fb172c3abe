"""The usual design: a sorted set for each key, one pipeline for each transaction, and a scan of the window.

It gives the reference's twenty features, and is spared the rest: it runs one rule and remembers no decision.
"""

import os
import time
from bisect import bisect_right
from datetime import datetime
from functools import cache
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from redis.asyncio import Redis

_WINDOWS_MS = {"5m": 300_000, "1h": 3_600_000, "1d": 86_400_000, "7d": 604_800_000, "30d": 2_592_000_000}
_LONGEST_MS = max(_WINDOWS_MS.values())


class Transaction(BaseModel):
    id: str
    card_id: str
    merchant_id: str
    amount: float
    timestamp: datetime | None = None


class Answer(BaseModel):
    id: str
    decision: str
    features: dict[str, int | float]


def member(at_ms: int, cents: int, transaction_id: str) -> bytes:
    """The time comes first, so a window's edge is found by bisection, with no scores to send or parse."""
    return f"{at_ms}:{cents}:{transaction_id}".encode()


def add_and_read(pipeline: Any, key: str, at_ms: int, entry: bytes) -> None:
    """Queues four commands. The last gives the whole of the longest window."""
    pipeline.zadd(key, {entry: at_ms})
    pipeline.zremrangebyscore(key, "-inf", at_ms - _LONGEST_MS)
    pipeline.pexpire(key, _LONGEST_MS)
    pipeline.zrange(key, 0, -1)


def windows(entity: str, members: list[bytes], at_ms: int) -> dict[str, int | float]:
    cents = [int(entry.split(b":", 2)[1]) for entry in members]
    features: dict[str, int | float] = {}
    for name, length_ms in _WINDOWS_MS.items():
        first = bisect_right(members, b"%d;" % (at_ms - length_ms))
        features[f"{entity}_count_{name}"] = len(cents) - first
        features[f"{entity}_sum_{name}"] = sum(cents[first:]) / 100
    return features


@cache
def _redis() -> Redis:
    redis: Redis = Redis.from_url(os.environ["TEXTBOOK_REDIS"])
    return redis


app = FastAPI()


@app.post("/v1/score")
async def score(transaction: Transaction) -> Answer:
    at_ms = round((transaction.timestamp.timestamp() if transaction.timestamp else time.time()) * 1000)
    entry = member(at_ms, round(transaction.amount * 100), transaction.id)
    pipeline = _redis().pipeline(transaction=False)
    add_and_read(pipeline, f"card:{transaction.card_id}", at_ms, entry)
    add_and_read(pipeline, f"merchant:{transaction.merchant_id}", at_ms, entry)
    card, merchant = (await pipeline.execute())[3::4]
    features = windows("card", card, at_ms) | windows("merchant", merchant, at_ms)
    decision = "block" if features["card_count_5m"] > 4 else "allow"
    return Answer(id=transaction.id, decision=decision, features=features)
