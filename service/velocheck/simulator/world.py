"""Cards, merchants and places. A card's habits derive from a hash of its id, so cards take no memory.

Addresses come from ranges reserved for documentation and benchmarks (RFC 5737, 3849 and 2544).
"""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from statistics import NormalDist
from typing import NamedTuple

import mmh3

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR


class Place(NamedTuple):
    country: str
    lat: float
    lon: float
    currency: str
    per_usd: float
    decimals: int = 2


PLACES = (
    Place("US", 40.71, -74.01, "USD", 1.0),
    Place("US", 41.88, -87.63, "USD", 1.0),
    Place("US", 34.05, -118.24, "USD", 1.0),
    Place("US", 29.76, -95.37, "USD", 1.0),
    Place("US", 47.61, -122.33, "USD", 1.0),
    Place("CA", 43.65, -79.38, "CAD", 1.37),
    Place("MX", 19.43, -99.13, "MXN", 18.5),
    Place("BR", -23.55, -46.63, "BRL", 5.5),
    Place("GB", 51.51, -0.13, "GBP", 0.78),
    Place("GB", 53.48, -2.24, "GBP", 0.78),
    Place("DE", 52.52, 13.41, "EUR", 0.91),
    Place("FR", 48.86, 2.35, "EUR", 0.91),
    Place("PT", 38.72, -9.14, "EUR", 0.91),
    Place("IN", 19.08, 72.88, "INR", 85.0),
    Place("JP", 35.68, 139.69, "JPY", 150.0, 0),
    Place("AU", -33.87, 151.21, "AUD", 1.52),
)

_TYPICAL_USD = tuple(26 * math.exp(NormalDist(0, 0.55).inv_cdf((n + 0.5) / 64)) for n in range(64))
_SPREAD = tuple(math.exp(NormalDist(0, 0.65).inv_cdf((n + 0.5) / 4096)) for n in range(4096))
_TRIP_MS = 6 * DAY
_FLIGHT_MS = 14 * HOUR
_CARDS_PER_SHARED_IP = 60


class Card(NamedTuple):
    number: int
    id: str
    home: Place
    bin: str
    typical_usd: float
    habits: int
    """Hash bits that choose its favourite merchants, its address and its trips."""


@dataclass(slots=True)
class Payment:
    at_ms: int
    card: Card
    usd: float
    merchant: int
    place: Place
    """Where the payer seems to be."""
    priced_in: Place
    ip: str
    device: str
    declined: bool = False
    payee: Card | None = None
    hostile: bool = False


class PasswordChange(NamedTuple):
    at_ms: int
    card: Card


Step = Payment | PasswordChange
Script = Callable[["World", int], Iterator[Step]]
"""Yields the steps of one episode that begins at the given time."""


class World:
    def __init__(self, seed: int, cards: int, merchants: int) -> None:
        self.random = random.Random(seed)
        self._seed = seed & 0xFFFFFFFF
        self._cards = cards
        self._merchants = merchants
        self._serial = count()

    def card(self, number: int) -> Card:
        name = f"card-{number}"
        bits = mmh3.hash128(name, self._seed)
        return Card(number, name, PLACES[bits & 15], f"bin-{bits & 63}", _TYPICAL_USD[bits >> 6 & 63], bits >> 12)

    def any_card(self) -> Card:
        """A fifth of the cards make half of the payments, and another fifth one in fifty."""
        draw = self.random.random()
        if draw < 0.5:
            position = draw * 0.4
        elif draw < 0.98:
            position = 0.2 + (draw - 0.5) * 1.25
        else:
            position = 0.8 + (draw - 0.98) * 10
        return self.card(int(position * self._cards))

    def unseen_card(self) -> Card:
        return self.card(self._cards + next(self._serial))

    def unseen_device(self) -> str:
        return f"device-new-{next(self._serial)}"

    def unseen_ip(self) -> str:
        serial = next(self._serial)
        return f"2001:db8:ffff:{serial >> 16 & 0xFFFF:x}::{serial & 0xFFFF:x}"

    def small_merchant(self) -> int:
        return self.random.randrange(self._merchants // 2, self._merchants)

    def abroad(self, card: Card) -> Place:
        return self.random.choice([place for place in PLACES if place.country != card.home.country])

    def between(self, low: float, high: float) -> float:
        """A value from `low` to `high`, the smaller ones more often (log-uniform)."""
        return low * math.pow(high / low, self.random.random())

    def moments(self, start_ms: int, fewest: int, most: int, gap_ms: int) -> Iterator[int]:
        """Between `fewest` and `most` times from `start_ms` on, about `gap_ms` apart."""
        for _ in range(self.random.randint(fewest, most)):
            yield start_ms
            start_ms += int(gap_ms * self.random.uniform(0.3, 1.7))

    def whereabouts(self, card: Card, at_ms: int) -> Place | None:
        """Home, or away for one period in 32. None while on the way there or back."""
        period, into = divmod(at_ms + card.habits % _TRIP_MS, _TRIP_MS)
        trip = hash((card.habits, period)) >> 8
        if trip & 31:
            return card.home
        return PLACES[trip >> 5 & 15] if _FLIGHT_MS < into < _TRIP_MS - _FLIGHT_MS else None

    def usual(self, card: Card, at_ms: int, usd: float | None = None) -> Payment:
        """A payment in keeping with the card's habits."""
        draw = self.random.random
        habits = card.habits
        if usd is None:
            usd = card.typical_usd * _SPREAD[int(draw() * 4096)]
        # A card pays one of its six favourites, or any merchant. By Zipf's law, a few merchants are very busy.
        favourite = int(draw() * 7.5)
        rank = (habits >> 12 * favourite & 4095) / 4096 if favourite < 6 else draw()
        merchant = int(math.pow(self._merchants + 1, rank)) - 1
        place = self.whereabouts(card, at_ms) or card.home
        number = card.number
        if draw() < 0.15:
            shared = number // _CARDS_PER_SHARED_IP
            ip = f"198.{18 + (shared >> 16 & 1)}.{shared >> 8 & 255}.{shared & 255}"
        else:
            ip = f"2001:db8:{number >> 16 & 0xFFFF:x}:{number & 0xFFFF:x}::1"
        # Two cards of a household share the second device.
        device = f"device-{number}" if draw() < 0.8 else f"device-home-{number >> 1}"
        return Payment(at_ms, card, usd, merchant, place, place, ip, device)
