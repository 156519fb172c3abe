"""Honest behaviour, including the kinds that look like fraud, so that false alarms can be measured."""

from collections.abc import Iterator
from dataclasses import replace

from velocheck.simulator.world import DAY, HOUR, MINUTE, SECOND, PasswordChange, Payment, Script, Step, World


def everyday(world: World, now: int) -> Payment:
    card = world.any_card()
    if world.whereabouts(card, now) is None:
        card = world.any_card()
    payment = world.usual(card, now)
    draw = world.random.random()
    if draw < 0.02:
        payment.declined = True
    elif draw < 0.035:  # This one is a refund.
        payment.usd = -payment.usd
    elif draw < 0.05:  # It buys an app, or feeds a parking meter.
        payment.usd = world.between(0.5, 3)
    elif draw < 0.065:
        payment.payee = world.any_card()
    elif draw < 0.069:  # It buys a flight or a sofa.
        payment.usd = world.between(150, 2000)
    elif draw < 0.071:  # The payer is behind a VPN.
        payment.place, payment.ip = world.abroad(card), world.unseen_ip()
    elif draw < 0.076:
        payment.device = world.unseen_device()
    return payment


def _spree(world: World, now: int) -> Iterator[Step]:
    card = world.any_card()
    for at in world.moments(now, 2, 5, MINUTE):
        yield world.usual(card, at)


def _mistyped_code(world: World, now: int) -> Iterator[Step]:
    payment = world.usual(world.any_card(), now)
    *failures, success = world.moments(now, 2, 4, 40 * SECOND)
    for at in failures:
        yield replace(payment, at_ms=at, declined=True)
    yield replace(payment, at_ms=success)


def _office_lunch(world: World, now: int) -> Iterator[Step]:
    ip = world.unseen_ip()
    for at in world.moments(now, 3, 10, MINUTE):
        yield replace(world.usual(world.any_card(), at), ip=ip)


def _family_tablet(world: World, now: int) -> Iterator[Step]:
    device = world.unseen_device()
    for at in world.moments(now, 2, 5, 2 * HOUR):
        yield replace(world.usual(world.any_card(), at), device=device)


def _hotel_check(world: World, now: int) -> Iterator[Step]:
    check = world.usual(world.any_card(), now, 1)
    yield check
    yield replace(check, at_ms=now + int(world.between(MINUTE, DAY)), usd=world.between(80, 600))


def _new_phone(world: World, now: int) -> Iterator[Step]:
    card = world.any_card()
    yield PasswordChange(now, card)
    yield replace(world.usual(card, now + int(world.between(MINUTE, 3 * DAY))), device=world.unseen_device())


def _shared_bill(world: World, now: int) -> Iterator[Step]:
    host, share = world.any_card(), world.between(15, 400)
    times = list(world.moments(now, 2, 5, HOUR))
    for at in times:
        yield replace(world.usual(world.any_card(), at, share), payee=host)
    yield world.usual(host, times[-1] + HOUR, share * len(times))


def _card_in_a_drawer(world: World, now: int) -> Iterator[Step]:
    card = world.unseen_card()
    yield world.usual(card, now)
    yield world.usual(card, now + int(world.between(20 * DAY, 90 * DAY)))


LOOKALIKES: tuple[Script, ...] = (
    _spree,
    _mistyped_code,
    _office_lunch,
    _family_tablet,
    _hotel_check,
    _new_phone,
    _shared_bill,
    _card_in_a_drawer,
)
