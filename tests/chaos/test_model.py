"""The model passes the real engine's answers, and names each kind of fault that the chaos run looks for."""

import random
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from math import inf
from pathlib import Path
from uuid import uuid4

import pytest
from msgspec.structs import replace as replace_in

from support.outages import all_decisions
from velocheck.engine import open_engine
from velocheck_loadtest.chaos import workload
from velocheck_loadtest.chaos.ledger import Erasure, Ledger, Listing, Period, Report
from velocheck_loadtest.chaos.model import archived, decisions, lists, violations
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

    async def pay_while_rebuilding(self, payments):
        """The answers lack all that came before, as if nothing had been restored yet."""
        for payment in payments:
            entry = self.entry(payment)
            answer = await self.engine.score(payment.body())
            answer.features = dict.fromkeys(answer.features, 0)
            answer.warnings = ["rebuilding"]
            self.ledger.answered(entry, answer, "the engine")

    async def probe(self, slot=workload.PROBE_SLOT):
        await self.pay(workload.probes(SENT, slot))

    async def read_decisions(self):
        for row in await all_decisions(self.engine):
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


async def test_a_payment_that_had_only_a_degraded_answer_must_be_counted_and_archived(run):
    await run.pay(payment for payment in SENT if payment != ONE)
    run.ledger.answered(run.entry(ONE), replace_in(run.entry(OLD).answer, degraded=True), "the engine")
    await run.probe()
    assert run.found() == {("lost", ONE.id)}
    assert ("not archived", ONE.id) in run.found(archived.check)


async def test_a_caller_who_was_told_review_must_find_the_payment_in_the_queue(run):
    payment = replace(ONE, risky=False)
    await run.pay([payment])
    await run.read_decisions()
    assert run.found(stored) == set()
    told = replace_in(run.entry(payment).answer, decision="review", degraded=True)
    run.ledger.answered(run.entry(payment), told, "the engine")
    assert run.found(stored) == {("not in the review queue", ONE.id)}


@pytest.mark.parametrize("degraded", [False, True])
async def test_a_listed_card_must_be_blocked_in_every_answer(run, degraded):
    await run.engine.lists.put(workload.BLOCK_LIST, ONE.card)
    run.ledger.blocked[ONE.card] = run.ledger.now()
    await run.pay([ONE])
    assert run.found() | run.found(lists.check) == set()
    allowed = replace_in(run.entry(ONE).answer, decision="allow", degraded=degraded)
    run.ledger.answered(run.entry(ONE), allowed, "the engine")
    assert run.found(lists.check) == {("listed card let through", ONE.id)}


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


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("rebuilt", [True, False])
async def test_only_a_rebuild_may_swap_two_payments_of_one_instant_that_were_in_flight_together(run, together, rebuilt):
    newest = max(payment.timestamp for payment in SENT)
    first, second, *later, last = own = [
        replace(ONE, id=f"tie{n}", card=f"tie{n}", merchant="ties", timestamp=newest - (n < 2), amount=Decimal(2**n))
        for n in range(workload.LATEST + 1)
    ]
    if together:
        run.entry(second)
    await run.pay([first, second, *later])
    if rebuilt:
        run.ledger.losses.append(run.ledger.now())
    await run.pay([last])
    await run.pay(workload.probes(own))
    assert run.found() == set()
    features = run.entry(last).answer.features
    features["merchant_latest"] += first.amount - second.amount
    assert run.found() == (set() if together and rebuilt else {("wrong value", last.id)})
    features["merchant_latest"] += second.amount
    assert run.found() == {("wrong value", last.id)}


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
@pytest.mark.slow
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


async def test_answers_during_a_rebuild_are_excused_only_by_their_warning(run):
    await run.pay(SENT[:100])
    await run.pay_while_rebuilding(SENT[100:200])
    await run.pay(SENT[200:])
    await run.probe()
    await run.probe(workload.REBUILT_SLOT)
    assert run.found() == set()
    run.entry(ONE).answer.warnings = []
    assert ("wrong value", ONE.id) in run.found()


async def test_a_payment_answered_during_a_rebuild_must_not_count_twice(run):
    await run.pay(SENT[:100])
    await run.pay_while_rebuilding(SENT[100:200])
    await run.pay(SENT[200:])
    await run.pay_secretly(ONE)
    await run.probe()
    assert run.found() == {("counted twice", ONE.id), ("counted twice at a merchant", ONE.id)}


async def test_a_payment_answered_during_a_rebuild_must_count_from_then_on(run):
    """That it is counted in the end, as by a later rebuild, does not excuse the answers that lacked it."""
    first = next(payment for payment in SENT if payment.card == ONE.card and payment.slot == 1)
    await run.pay_while_rebuilding([replace(first, id="elsewhere", card="elsewhere", merchant="old", slot=0)])
    stand_in = run.ledger.entries.pop(("elsewhere", "elsewhere"))
    run.ledger.answered(run.entry(first), stand_in.answer, "the engine")
    await run.pay(payment for payment in SENT if payment != first)
    await run.engine.score(first.body())
    await run.probe()
    assert run.found() == {("lost", first.id)}


async def test_a_probe_is_not_excused_by_a_rebuild(run):
    await run.pay(SENT)
    probe, *others = workload.probes(SENT)
    await run.pay_while_rebuilding([probe])
    await run.pay(others)
    assert run.found() == {("still rebuilding", probe.id)}


async def test_a_retry_must_be_a_duplicate_even_if_its_values_agree(run):
    await run.pay([ONE])
    entry = run.entry(ONE)
    run.ledger.answered(entry, await run.engine.score(ONE.body()), "the engine", run.ledger.now())
    assert run.ledger.violations == []
    run.ledger.answered(entry, entry.answer, "the engine", run.ledger.now())
    assert run.found(lambda ledger: ledger.violations) == {("retry not recognised", ONE.id)}


async def test_an_erasure_must_hold_from_when_it_finished_and_not_only_in_the_end(run):
    await run.pay(SENT)
    run.ledger.erasures[ONE.card] = Erasure("card_id", [run.entry(ONE)], run.ledger.now())
    await run.pay([replace(ONE, id="check", slot=workload.CHECK_SLOT)])
    await run.engine.erase("card_id", ONE.card)
    await run.probe()
    assert run.found() == {("erasure undone", ONE.id)}


@pytest.mark.parametrize(
    ("claimed", "undone", "kind"), [(True, True, None), (True, False, "undo lost"), (False, True, "feedback lost")]
)
@pytest.mark.slow
async def test_a_report_must_go_if_and_only_if_it_was_undone(run, claimed, undone, kind):
    await run.pay(SENT)
    run.claim_report(ONE, "fraud")
    await run.engine.feedback({"id": ONE.id, "fraud": not undone})
    if claimed:
        report = run.entry(ONE).reports["fraud"]
        report.undo_sent_at = report.undone_at = run.ledger.now()
    await run.probe()
    assert run.found() == ({(kind, ONE.id)} if kind else set())


@pytest.mark.parametrize("feature", ["merchant_frauds", "merchant_live"])
@pytest.mark.parametrize("slot", [workload.PROBE_SLOT, workload.REBUILT_SLOT])
@pytest.mark.slow
async def test_a_merchant_must_have_its_cards_feedback_at_each_probe(run, feature, slot):
    await run.pay(SENT)
    await run.probe()
    await run.probe(workload.REBUILT_SLOT)
    probe = workload.probes(SENT, slot)[-1]
    run.entry(probe).answer.features[feature] += 1
    assert run.found() == {("feedback differs at a merchant", probe.id)}


@pytest.mark.parametrize(
    ("report", "facts", "rows", "kind"),
    [
        (Report(1, 2), {"fraud"}, 1, None),
        (Report(1, 2), set(), 1, "wrong facts archived"),
        (Report(1, 2), {"fraud", "declined"}, 1, "wrong facts archived"),
        (Report(1, 2), {"fraud"}, 0, "report not archived once"),
        (Report(1, 2, 3, 4), set(), 1, None),
        (Report(1, 2, 3, 4), {"fraud"}, 1, "wrong facts archived"),
        (Report(1, 2, lost_from_archive=True), {"fraud"}, 0, None),
        (Report(1, 2, lost_from_archive=True), set(), 0, "wrong facts archived"),
        (Report(1, 2, lost_from_archive=True), {"fraud"}, 2, "report not archived once"),
    ],
)
def test_the_archive_must_have_the_facts_of_the_reports_that_stand(report, facts, rows, kind):
    run = Run(None)
    entry = run.entry(ONE)
    entry.reports["fraud"] = report
    entry.times_archived = 1
    entry.archived_facts = facts
    run.ledger.archived_reports[ONE.id, "fraud"] = rows
    assert run.found(archived.check) == ({(kind, ONE.id)} if kind else set())


@pytest.mark.parametrize(
    ("listing", "shown", "kind"),
    [
        (Listing(1, "as added"), "as added", None),
        (Listing(1, "as added"), None, "list entry lost"),
        (Listing(1, "as added"), "otherwise", "list entry changed"),
        (Listing(1, None), "otherwise", None),
        (Listing(10.5), None, None),
        (Listing(1, None, 2, 3), None, None),
        (Listing(1, None, 2, 3), "as added", "list entry back"),
        (Listing(1, None, 9, 10.5), "as added", None),
        (Listing(1, None, 10.5, 12), None, None),
        (Listing(1, None, 12, 13), None, "list entry lost"),
        (None, "as added", "never sent"),
    ],
)
def test_a_list_must_be_as_clients_left_it_unless_they_changed_it_while_it_was_read(listing, shown, kind):
    run = Run(None)
    run.ledger.listings = {"c1": listing} if listing else {}
    run.ledger.list_readings.append((Period(10, 11), {"c1": shown} if shown else {}))
    assert run.found(lists.check) == ({(kind, "c1")} if kind else set())
