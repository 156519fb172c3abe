"""One script for each kind of attack, named after the shipped rule that is meant to stop it.

Apart from its own sign an attack looks ordinary: the thief appears to be where the cardholder is. Sizes and speeds
vary, and some attacks stay below the shipped limits.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from velocheck.simulator.world import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    Card,
    PasswordChange,
    Payment,
    Script,
    Step,
    World,
)


def _stolen(world: World, card: Card, at: int, usd: float | None = None) -> Payment:
    return replace(world.usual(card, at, usd), ip=world.unseen_ip(), device=world.unseen_device(), hostile=True)


def _card_burst(world: World, now: int) -> Iterator[Step]:
    first = _stolen(world, world.any_card(), now)
    for at in world.moments(now, 5, 14, int(world.between(2 * SECOND, MINUTE))):
        yield replace(first, at_ms=at, usd=world.between(15, 150))


def _spend_cap(world: World, now: int) -> Iterator[Step]:
    card = world.any_card()
    for at in world.moments(now, 7, 14, int(world.between(2 * MINUTE, HOUR))):
        yield _stolen(world, card, at, world.between(450, 900))


def _ip_many_cards(world: World, now: int) -> Iterator[Step]:
    ip = world.unseen_ip()
    for at in world.moments(now, 10, 30, int(world.between(SECOND, MINUTE))):
        yield replace(_stolen(world, world.unseen_card(), at), ip=ip)


def _device_many_cards(world: World, now: int) -> Iterator[Step]:
    device = world.unseen_device()
    for at in world.moments(now, 5, 14, int(world.between(5 * SECOND, HOUR))):
        yield replace(_stolen(world, world.unseen_card(), at), device=device)


def _bin_attack(world: World, now: int) -> Iterator[Step]:
    """Guessed numbers of one issuer, most of them wrong."""
    issuer, merchant = world.any_card(), world.small_merchant()
    for at in world.moments(now, 15, 40, int(world.between(SECOND, 20 * SECOND))):
        guess = _stolen(world, world.unseen_card()._replace(bin=issuer.bin, home=issuer.home), at, world.between(1, 5))
        yield replace(guess, merchant=merchant, declined=world.random.random() < 0.9)


def _merchant_declines(world: World, now: int) -> Iterator[Step]:
    """A bought list of cards, tried at one small shop."""
    merchant = world.small_merchant()
    for at in world.moments(now, 20, 45, int(world.between(SECOND, 20 * SECOND))):
        trial = _stolen(world, world.unseen_card(), at, world.between(1, 20))
        yield replace(trial, merchant=merchant, declined=world.random.random() < 0.7)


def _probe_then_large(world: World, now: int) -> Iterator[Step]:
    card = world.any_card()
    yield _stolen(world, card, now, world.between(0.5, 2))
    yield _stolen(world, card, now + int(world.between(10 * SECOND, 70 * MINUTE)), world.between(250, 1500))


def _repeated_declines(world: World, now: int) -> Iterator[Step]:
    """The security code is guessed, slowly enough to be no burst."""
    attempt = _stolen(world, world.any_card(), now)
    *failures, success = world.moments(now, 4, 9, int(world.between(90 * SECOND, 10 * MINUTE)))
    for at in failures:
        yield replace(attempt, at_ms=at, declined=True)
    yield replace(attempt, at_ms=success)


def _from_abroad(world: World, card: Card, at: int, usd: float | None = None) -> Payment:
    place = world.abroad(card)
    return replace(_stolen(world, card, at, usd), place=place, priced_in=place)


def _impossible_travel(world: World, now: int) -> Iterator[Step]:
    card = world.any_card()
    yield world.usual(card, now)
    yield _from_abroad(world, card, now + int(world.between(20 * SECOND, 2 * HOUR)))


def _country_mismatch(world: World, now: int) -> Iterator[Step]:
    yield _from_abroad(world, world.unseen_card(), now, world.between(400, 2000))


def _new_country(world: World, now: int) -> Iterator[Step]:
    yield _from_abroad(world, world.any_card(), now, world.between(400, 2000))


def _new_merchant(world: World, now: int) -> Iterator[Step]:
    yield replace(_stolen(world, world.any_card(), now, world.between(400, 2000)), merchant=world.small_merchant())


def _unusual_amount(world: World, now: int) -> Iterator[Step]:
    card = world.any_card()
    yield _stolen(world, card, now, card.typical_usd * world.between(12, 60))


def _structuring(world: World, now: int) -> Iterator[Step]:
    card = world.unseen_card()
    for at in world.moments(now, 3, 5, int(world.between(2 * MINUTE, 4 * HOUR))):
        yield _stolen(world, card, at, world.between(900, 995))


def _dormant_card(world: World, now: int) -> Iterator[Step]:
    card = world.unseen_card()
    yield world.usual(card, now)
    for at in world.moments(now + int(world.between(46 * DAY, 58 * DAY)), 1, 3, 10 * MINUTE):
        yield _stolen(world, card, at, world.between(180, 900))


def _account_takeover(world: World, now: int) -> Iterator[Step]:
    card, device = world.any_card(), world.unseen_device()
    yield PasswordChange(now, card)
    for at in world.moments(now + int(world.between(20 * SECOND, 6 * HOUR)), 1, 3, 5 * MINUTE):
        yield replace(_stolen(world, card, at, world.between(80, 600)), device=device)


def _mule(world: World, now: int) -> Iterator[Step]:
    """Deceived cardholders send money to one card, which passes nearly all of it on."""
    mule, received = world.unseen_card(), 0.0
    times = list(world.moments(now, 3, 7, int(world.between(MINUTE, 2 * HOUR))))
    for at in times:
        transfer = replace(world.usual(world.any_card(), at, world.between(200, 700)), payee=mule)
        received += transfer.usd
        yield replace(transfer, hostile=True)
    onward = _stolen(world, mule, times[-1] + 5 * MINUTE, received * world.random.uniform(0.8, 0.98))
    yield replace(onward, payee=world.unseen_card())


def _merchant_fraud(world: World, now: int) -> Iterator[Step]:
    """A shop charges cards that never bought there, for days. Only the chargebacks give it away."""
    merchant = world.small_merchant()
    for at in world.moments(now, 15, 30, 10 * HOUR):
        yield replace(_stolen(world, world.any_card(), at), merchant=merchant)


def _blocked_ip(world: World, now: int) -> Iterator[Step]:
    """From one of the sample addresses in the shipped block list."""
    yield replace(_stolen(world, world.any_card(), now), ip=f"192.0.2.{world.random.randint(240, 243)}")


ATTACKS: Mapping[str, Script] = {
    "card-burst": _card_burst,
    "spend-cap": _spend_cap,
    "unusual-amount": _unusual_amount,
    "probe-then-large": _probe_then_large,
    "repeated-declines": _repeated_declines,
    "ip-many-cards": _ip_many_cards,
    "device-many-cards": _device_many_cards,
    "impossible-travel": _impossible_travel,
    "country-mismatch": _country_mismatch,
    "blocked-ip": _blocked_ip,
    "bin-attack": _bin_attack,
    "merchant-declines": _merchant_declines,
    "merchant-fraud": _merchant_fraud,
    "new-merchant": _new_merchant,
    "new-country": _new_country,
    "structuring": _structuring,
    "dormant-card": _dormant_card,
    "account-takeover": _account_takeover,
    "mule": _mule,
}
