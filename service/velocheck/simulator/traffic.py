"""Merges shoppers, attacks and what follows from them into one stream in time order."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal, NamedTuple

from velocheck.simulator.attacks import ATTACKS
from velocheck.simulator.shoppers import LOOKALIKES, everyday
from velocheck.simulator.world import DAY, MINUTE, PasswordChange, Payment, Script, Step, World
from velocheck_rules import format_time

PAYMENTS_PER_CARD_DAY = 1.0
PENDING_CAP = 20_000
"""With this many steps planned, those more than `_SOON_MS` away are dropped, which bounds memory."""

_SOON_MS = 10 * MINUTE
_LOOKALIKE_SHARE = 0.01
_CHARGEBACK_SHARE = 0.7


class Item(NamedTuple):
    """One request. `attack` names the kind of a fraudulent transaction; those of one attack share `incident`."""

    kind: Literal["transaction", "event", "feedback"]
    at_ms: int
    body: dict[str, Any]
    event_type: str | None = None
    attack: str | None = None
    incident: int | None = None


@dataclass(frozen=True)
class Simulator:
    """Transactions arrive at random, `rate` a second on average, and `attack_share` of them are fraud in the long run.

    By default there are as many cards as make one payment a day each. Far fewer cards give each a long history
    quickly, but then ordinary cards pay often enough to break the shipped limits.

    Without `optional_fields` a transaction has only id, timestamp, card_id, merchant_id and an amount in dollars.
    Feedback reports each decline straight after its transaction, and most fraud some days later.
    """

    seed: int = 0
    cards: int | None = None
    merchants: int | None = None
    rate: float = 100.0
    attack_share: float = 0.01
    optional_fields: bool = True
    prefix: str = ""
    """Begins every transaction and event id, to keep them apart from those of another run."""

    def __post_init__(self) -> None:
        if not 0 < self.rate < math.inf:
            raise ValueError(f"rate must be above 0, not {self.rate}")
        if not 0 <= self.attack_share <= 0.5:
            raise ValueError(f"attack share must be from 0 to 0.5, not {self.attack_share}")
        for name, number in (("cards", self.cards), ("merchants", self.merchants)):
            if number is not None and number < 1:
                raise ValueError(f"{name} must be at least 1, not {number}")

    def stream(self, start_ms: int) -> Iterator[Item]:
        """Endless, and the same for the same settings and start."""
        return _Run(self).items(start_ms)


class _Run:
    def __init__(self, settings: Simulator) -> None:
        cards = settings.cards or math.ceil(settings.rate * 86_400 / PAYMENTS_PER_CARD_DAY)
        self._world = World(settings.seed, cards, settings.merchants or min(max(cards, 500), 50_000))
        self._settings = settings
        self._pending: list[tuple[int, int, Step | Item, str | None, int | None]] = []
        self._order = count()
        self._ids = count(1)
        self._incidents = count(1)

    def items(self, start_ms: int) -> Iterator[Item]:
        world, pending = self._world, self._pending
        draw = world.random.random
        gap_ms, attack_share = 1000 / self._settings.rate, self._settings.attack_share
        attacks = self._attack_names()
        elapsed_ms = fraud_due = 0.0
        scripted = 0  # Each scripted payment takes the place of an everyday one, so that the rate holds.
        while True:
            elapsed_ms -= gap_ms * math.log(1 - draw())
            now = start_ms + int(elapsed_ms)
            fraud_due += attack_share
            if fraud_due >= 1:
                attack = next(attacks)
                fraud_due -= self._begin(ATTACKS[attack], now, attack)
            if draw() < _LOOKALIKE_SHARE:
                self._begin(world.random.choice(LOOKALIKES), now, None)
            while pending and pending[0][0] <= now:
                _, _, step, label, incident = heapq.heappop(pending)
                if isinstance(step, Payment):
                    scripted += 1
                    yield from self._pay(step, label, incident)
                else:
                    yield self._password_change(step) if isinstance(step, PasswordChange) else step
            if scripted:
                scripted -= 1
            else:
                yield from self._pay(everyday(world, now), None, None)

    def _attack_names(self) -> Iterator[str]:
        """Every kind once, in a new order each round."""
        while True:
            yield from self._world.random.sample(list(ATTACKS), len(ATTACKS))

    def _begin(self, script: Script, now: int, attack: str | None) -> int:
        """Plan an episode, and return the number of fraudulent payments planned."""
        incident = next(self._incidents) if attack else None
        planned = 0
        for step in script(self._world, now):
            if isinstance(step, Payment) and step.hostile:
                planned += self._plan(step, now, attack, incident)
            else:
                self._plan(step, now)
        return planned

    def _plan(self, step: Step | Item, now: int, attack: str | None = None, incident: int | None = None) -> bool:
        if len(self._pending) >= PENDING_CAP and step.at_ms - now > _SOON_MS:
            return False
        heapq.heappush(self._pending, (step.at_ms, next(self._order), step, attack, incident))
        return True

    def _pay(self, payment: Payment, attack: str | None, incident: int | None) -> tuple[Item, ...]:
        body, now = self._body(payment), payment.at_ms
        transaction = Item("transaction", now, body, None, attack, incident)
        if payment.declined:
            return transaction, Item("feedback", now, {"id": body["id"], "status": "declined", "transaction": body})
        if attack and self._world.random.random() < _CHARGEBACK_SHARE:
            reported = now + int(self._world.between(DAY, 7 * DAY))
            self._plan(Item("feedback", reported, {"id": body["id"], "fraud": True, "transaction": body}), now)
        return (transaction,)

    def _body(self, payment: Payment) -> dict[str, Any]:
        card, place, priced_in = payment.card, payment.place, payment.priced_in
        body: dict[str, Any] = {
            "id": f"{self._settings.prefix}t{next(self._ids)}",
            "timestamp": format_time(payment.at_ms),
            "card_id": card.id,
            "merchant_id": "merchant-transfers" if payment.payee else f"merchant-{payment.merchant}",
        }
        if not self._settings.optional_fields:
            body["amount"] = round(payment.usd * 100) / 100
            return body
        minor = 10**priced_in.decimals
        body["amount"] = round(payment.usd * priced_in.per_usd * minor) / minor
        body["currency"] = priced_in.currency
        body["ip"] = payment.ip
        body["device_id"] = payment.device
        body["country"] = place.country
        body["card_country"] = card.home.country
        body["lat"] = place.lat
        body["lon"] = place.lon
        body["bin"] = card.bin
        if payment.payee:
            body["payee_id"] = payment.payee.id
        return body

    def _password_change(self, change: PasswordChange) -> Item:
        body = {
            "id": f"{self._settings.prefix}e{next(self._ids)}",
            "timestamp": format_time(change.at_ms),
            "card_id": change.card.id,
        }
        return Item("event", change.at_ms, body, "password_change")
