"""A batch is indexed and scanned a field at a time. The result is what each of its events would give by itself."""

from decimal import Decimal

import pytest
import sqlalchemy as sa

from support.scans import START, rules
from velocheck.archive import index, schema
from velocheck.archive.rows import decided_term, decision_term
from velocheck.archive.writer import Batch, Writer
from velocheck.follower.feeding import Feeder
from velocheck.incidents import Layout, Scan
from velocheck.records.codec import Claim, Outcome, write_claim, write_outcome
from velocheck.records.description import Description
from velocheck.records.ledger import Report
from velocheck.records.notes import ReportNote
from velocheck.records.recorded import Recorded
from velocheck.records.terms import NAMING_FIELDS, TEXT, spellings, term
from velocheck_state import Record, parse_record

FIELDS = "{email: string, ip: ip, code: number, known: bool}"
NEWER = rules(FIELDS, "{double: amount * 2, town: lower(email)}\nevents: {login: {email: string}, ping: {}}")
OLDER = rules("{code: string, email: string}")
DESCRIPTIONS = {ruleset.id: Description.of(ruleset, []) for ruleset in (NEWER, OLDER)}
VALUES = {
    "card_id": ["c1", "c2", "None", "Ünï"],
    "merchant_id": ["m1"],
    "amount": [Decimal("1.50"), Decimal("1.5"), 100, Decimal("1E+2"), 0],
    "email": ["Ann@Mail.example", "ann@mail.example", None, "no address@", "", "x" * 300, "10.0.0.1"],
    "ip": ["10.1.2.3", None, "2001:db8::1"],
    "code": [1, None, Decimal("1.0"), -3],
    "known": [True, None, False],
}


def event(number):
    """Rule sets and types take turns, and some payments have no answer, as an imported one has none."""
    ruleset, event_type = [(NEWER, None), (OLDER, None), (NEWER, "login"), (NEWER, None), (NEWER, "ping")][number % 5]
    made_by = DESCRIPTIONS[ruleset.id]
    values = {name: some[number // 5 % len(some)] for name, some in VALUES.items()}
    values |= {"id": f"e{number}", "timestamp": START} | ({"code": "1"} if ruleset is OLDER else {})
    claim = Claim(ruleset.id, [values.get(name) for name in made_by.schema(event_type).names], event_type=event_type)
    outcome = Outcome()
    if event_type is None and number % 25:
        features = [values["amount"] * 2, values["email"]] if ruleset is NEWER else []
        outcome = (
            Outcome("allow", features=features) if number % 7 else Outcome("block", 0, [(0, None)], features=features)
        )
    stored = Record(b"", START * 1000, b"").successor(write_claim(claim), write_outcome(outcome))
    return Recorded(0, made_by, parse_record(b"", stored), claim, outcome)


def terms_by_definition(event):
    fields = {name: value for name, value in event.fields.items() if value is not None and name not in NAMING_FIELDS}
    found = {term(name, spelling) for name, value in fields.items() for spelling in spellings(value)}
    if event.outcome.decision:
        found |= {decided_term(None), decision_term(event.outcome.decision)}
        found |= {term(":rule", "a") for _ in event.outcome.fired}
        found |= {term(TEXT, value) for value in event.outcome.features if isinstance(value, str)}
    return found


@pytest.fixture
def written(prepared, database):
    """The archive, and the events of one batch of several chunks. A report stands among them."""
    archive = prepared(database)
    events = [event(number) for number in range(300)]
    items = [
        *events[:70],
        ReportNote.of(Report("r1", 1, START, None, {"status": "approved"}), "gone", START, {}),
        *events[70:],
    ]
    result = Writer(archive).write(Batch(items, list(DESCRIPTIONS.values())), START, lambda _: True)
    assert (result.last - events[0].seq + 1, result.set_aside) == (len(items), 0)
    return archive, events


def test_each_event_of_a_mixed_batch_has_its_own_terms_and_no_other(written):
    archive, events = written
    with archive.reading() as connection:
        rows = connection.execute(sa.select(schema.terms)).all()
    stored = {(seq, row.term) for row in rows for seq in index.members(row.seq, row.mask)}
    assert stored == {(each.seq, found) for each in events for found in terms_by_definition(each)}


@pytest.mark.parametrize("is_offered", [True, False])
def test_each_payment_of_a_mixed_batch_reaches_the_scan_with_its_own_cells(written, is_offered):
    archive, events = written
    payments = [each for each in events if each.claim.event_type is None]
    layout = Layout(NEWER)
    scan = Scan(layout)
    feeder = Feeder(archive)
    feeder.offer(payments if is_offered else [])
    feeder.feed(scan, 0, events[-1].seq)
    scan.finish()
    expected = [(each.seq, layout.cells(each.values)) for each in payments]
    assert [(row.position, row.cells) for row in scan._held.rows] == expected
