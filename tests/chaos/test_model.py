"""The model passes the real engine's answers, and names each kind of fault that the chaos run looks for."""

import random
from dataclasses import replace
from itertools import islice
from math import inf
from pathlib import Path
from uuid import uuid4

import pytest

from velocheck.engine import open_engine
from velocheck_loadtest.chaos import workload
from velocheck_loadtest.chaos.ledger import Erasure, Ledger, Period, Report
from velocheck_loadtest.chaos.model import decisions, violations
from velocheck_rules import load_sources

SENT = list(islice(workload.Workload("t", workload.start_ms(), 300, random.Random(1), 0.1).stream(old=True), 300))
OLD, ONE = SENT[0], SENT[150]
KEEP_S = 10


class Run:
    """A real engine, and a ledger that hears only what the test lets it."""

    def __init__(self, engine):
        self.engine, self.ledger = engine, Ledger()

    def entry(self, payment):
        return self.ledger.entries.get((payment.id, payment.card)) or self.ledger.open(payment)

    async def pay(self, payments, unseen=()):
        for payment in payments:
            entry, answer = self.entry(payment), await self.engine.score(payment.body())
            if payment not in unseen:
                self.ledger.answered(entry, answer, "the engine")

    async def pay_secretly(self, payment, **changes):
        await self.engine.score(replace(payment, id="secret", **changes).body())

    def claim_report(self, payment, fact):
        self.entry(payment).reports[fact] = Report(self.ledger.now(), self.ledger.now())

    async def probe(self):
        await self.pay(workload.probes(SENT))

    async def read_decisions(self):
        for row in (await self.engine.decisions.after(None, 1000)).decisions:
            self.ledger.exported(row)
        for row in (await self.engine.reviews.page(None, 200)).decisions:
            self.ledger.in_review(row)

    def found(self, check=violations):
        """The kind of each violation, and the id that it blames."""
        return {(kind, detail.split()[0]) for kind, detail in check(self.ledger)}


def stored(ledger):
    return [*ledger.violations, *decisions.check(ledger, KEEP_S)]


@pytest.fixture
async def run(redis_url):
    ruleset = load_sources({"rules.yaml": workload.rules(deadline="30s")}, Path())
    async with open_engine(ruleset, redis_url, uuid4().hex) as engine:
        yield Run(engine)


async def test_right_answers_pass_in_any_order_with_some_unseen_and_some_never_counted(run):
    shuffled = random.Random(2).sample(SENT, len(SENT))
    for payment in shuffled[:20]:
        run.entry(payment)
    await run.pay(shuffled[20:], unseen=shuffled[100:140])
    await run.probe()
    assert run.found() == set()


async def test_a_payment_that_is_owed_and_never_counted_is_named(run):
    await run.pay(payment for payment in SENT if payment != ONE)
    run.entry(ONE).owed = True
    await run.probe()
    assert run.found() == {("lost", ONE.id)}


async def test_a_payment_counted_twice_at_the_very_end_is_named(run):
    await run.pay(SENT)
    await run.pay_secretly(ONE)
    await run.probe()
    assert run.found() == {("counted twice", ONE.id), ("counted twice at a merchant", ONE.id)}


async def test_a_payment_that_only_its_merchant_counted_twice_is_named(run):
    await run.pay(SENT[:200], unseen=SENT[100:140])
    await run.pay_secretly(ONE, card="elsewhere")
    await run.pay(SENT[200:])
    await run.probe()
    assert run.found() == {("counted twice at a merchant", ONE.id)}


async def test_a_payment_that_only_its_card_counted_is_named(run):
    await run.pay(payment for payment in SENT if payment != ONE)
    run.entry(ONE)
    await run.pay_secretly(ONE, merchant="elsewhere")
    await run.probe()
    assert run.found() == {("lost at a merchant", ONE.id)}


@pytest.mark.parametrize("feature", ["card_count", "card_sum", "merchant_sum", "merchant_latest"])
async def test_one_wrong_value_is_named(run, feature):
    await run.pay(SENT)
    await run.probe()
    run.entry(ONE).answer.features[feature] += 1
    assert run.found() == {("wrong value", ONE.id)}


async def test_a_wrong_decision_and_a_changed_answer_are_named(run):
    await run.pay(SENT)
    await run.probe()
    run.entry(ONE).answer.decision = "challenge"
    run.ledger.answered(run.entry(OLD), run.entry(ONE).answer, "the engine")
    assert run.found() == {("wrong value", ONE.id), ("different answers", OLD.id)}


async def test_an_old_payment_that_the_long_window_lacks_is_named(run):
    await run.pay(SENT[1:])
    run.entry(OLD).owed = True
    await run.probe()
    assert run.found() == {("old payment trimmed or lost", OLD.id)}


@pytest.mark.parametrize(("fact", "body"), [("fraud", {"fraud": True}), ("declined", {"status": "declined"})])
@pytest.mark.parametrize(
    ("claimed", "sent", "kind"),
    [(True, True, None), (True, False, "feedback lost"), (False, True, "feedback invented")],
)
async def test_feedback_must_show_if_and_only_if_it_was_given(run, fact, body, claimed, sent, kind):
    await run.pay(SENT)
    if claimed:
        run.claim_report(ONE, fact)
    if sent:
        await run.engine.feedback({"id": ONE.id, **body})
    await run.probe()
    assert run.found() == ({(kind, ONE.id)} if kind else set())


@pytest.mark.parametrize("erased", [True, False])
async def test_an_erased_card_must_stay_empty(run, erased):
    await run.pay(SENT)
    run.ledger.erasures[ONE.card] = Erasure("card_id", [run.entry(ONE)])
    if erased:
        await run.engine.erase("card_id", ONE.card)
    await run.probe()
    assert run.found() == (set() if erased else {("erasure undone", ONE.id)})


async def test_the_export_must_have_each_answer_once_and_in_time_unless_it_expired_in_an_outage(run):
    await run.pay(SENT)
    await run.probe()
    await run.read_decisions()
    assert run.found(stored) == set()
    run.entry(ONE).exported_at = inf
    run.entry(SENT[1]).exported_at += decisions.FINISH_S
    run.ledger.exported(await run.engine.decisions.get(OLD.id))
    assert run.found(stored) == {("not exported", ONE.id), ("exported late", SENT[1].id), ("exported twice", OLD.id)}
    began = run.entry(ONE).answered_at
    run.ledger.outages.append(Period(began, began + KEEP_S))
    assert run.found(stored) == {("exported twice", OLD.id)}


async def test_the_review_queue_must_hold_exactly_the_unmarked_reviews(run):
    await run.pay(SENT)
    await run.probe()
    await run.read_decisions()
    missing, marked = run.ledger.reviews.pop(), run.ledger.reviews[0]
    run.claim_report(marked.payment, "fraud")
    assert run.found(stored) == {
        ("not in the review queue", missing.payment.id),
        ("wrongly in the review queue", marked.payment.id),
    }
