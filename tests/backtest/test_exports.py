"""Files as real systems export them: each gives the right value, or a note or an error that names the remedy."""

import json
import shlex
from decimal import Decimal
from pathlib import Path

import pytest

from support.service import Service, fresh
from support.service import velocheck as run_command

SHOW = """
settings: {required: []}
fields: {kind: string}
features:
  amt: amount
  card: card_id
  what: kind
  approved: {agg: count, by: [], where: status == "approved", window: 1d}
rules: [{id: r, when: amt > 0 and card == what and approved < 0, action: block}]
"""
AT = "2026-03-02T10:00:00Z"
ZONED = "Date,Time,TimeZone,amount\n25/07/2026,19:30:00,PDT,1\n01/11/2026,01:50:00,PDT,1\n01/11/2026,01:10:00,PST,1\n"
ZONED_TIMES = ["2026-07-26T02:30", "2026-11-01T08:50", "2026-11-01T09:10"]
STEPS, QUOTED = "timestamp,amount\n1,5\n25,5\n", f"timestamp,amount,kind\n{AT},5,'travel'\n{AT},5,'0742\n"
PESOS = f"timestamp,amount,currency\n{AT},45.990,CLP\n"
ACCOUNTS = f"timestamp,Account,Account,amount\n{AT},a,b,1\n"
PAID = f"timestamp,amount,Status\n{AT},1,Paid\n{AT},1,Failed\n{AT},1,\n"
SIDES = f"timestamp,Gross Debit,Gross Credit\n{AT},,31.00\n{AT},12.00,\n"
CHARGE = {"id": "a", "created": 1772445600, "amount": 2599, "currency": "usd"}
PAGE = {"object": "list", "data": [CHARGE, CHARGE | {"id": "b"}], "has_more": False}
HOOK = json.dumps(
    {"items": [{}, {"item": {"at": "2026-03-02T11:00:00+01:00", "amount": {"value": 2599, "currency": "EUR"}}}]}
)
TITLED = "Report for {}\n\ntimestamp,amount,kind\n" + AT + ",{},x\n"
MAJOR = Decimal("25.99")


@pytest.mark.parametrize(
    ("data", "flags", "column", "expected"),
    [
        (STEPS, "--time-format hours", "timestamp", ["1970-01-01T01:00", "1970-01-02T01:00"]),
        (STEPS, "--time-format days", "timestamp", ["1970-01-02T00:00", "1970-01-26T00:00"]),
        (ZONED, "--map 'timestamp={Date} {Time} {TimeZone}'", "timestamp", ZONED_TIMES),
        (
            ZONED,
            "--map 'timestamp={Date} {TimeZone} {Time}' --time-format '%d/%m/%Y %Z %H:%M:%S'",
            "timestamp",
            ZONED_TIMES,
        ),
        ("timestamp,amount\n2026-07-01 12:00 Asia/Tokyo,1\n", "", "timestamp", ["2026-07-01T03:00"]),
        ("timestamp,amount\n2026-07-01 12:00 IST,1\n", "--timezone Asia/Kolkata", "timestamp", ["2026-07-01T06:30"]),
        (
            "timestamp,amount\n0,1\n1e+05,1\n",
            "--time-format epoch",
            "timestamp",
            ["1970-01-01T00:00", "1970-01-02T03:46"],
        ),
        (QUOTED, "--strip-apostrophes", "what", ["travel", "0742"]),
        (PESOS, "--decimal-mark ,", "amt", [45990]),
        (ACCOUNTS, "--map card_id=Account.1", "card", ["b"]),
        (PAID, "--value status:paid=approved --value status:Failed=declined", "approved", [0, 1, 1]),
        (f"timestamp,amount_minor,currency\n{AT},2599,BGN\n{AT},2599,840\n", "", "amt", [MAJOR] * 2),
        *(
            (json.dumps(PAGE, indent=indent), "--map timestamp=created --map amount_minor=amount", "amt", [MAJOR] * 2)
            for indent in (None, 2)
        ),
        (
            HOOK,
            "--map timestamp=items.1.item.at --map amount_minor=items.1.item.amount.value "
            "--map currency=items.1.item.amount.currency",
            "amt",
            [MAJOR],
        ),
        (SIDES, "--map 'amount={Gross Credit} - {Gross Debit}'", "amt", [31, -12]),
        (TITLED.format("March", 1) + "\ufeff" + TITLED.format("April", 2), "", "amt", [1, 2]),
        (f"timestamp,amount,kind\n{AT},1,x\n\ufeffkind,timestamp,amount\ny,{AT},2\n", "", "what", ["x", "y"]),
        (
            json.dumps([{"timestamp": AT, "amount": 1}]) + "\n" + json.dumps([{"timestamp": AT, "amount": 2}]),
            "",
            "amt",
            [1, 2],
        ),
    ],
)
def test_it_is_read_rightly(backtest, data, flags, column, expected):
    rows, _ = backtest(SHOW, data, *shlex.split(flags))
    assert [row[column][:16] if column == "timestamp" else row[column] for row in rows] == expected


@pytest.mark.parametrize(
    ("data", "flags", "status", "said"),
    [
        (STEPS, "", 0, "before 1990; to say what they count, pass --time-format hours"),
        (ZONED, "--map 'timestamp={Date} {Time}'", 0, "pass --map 'timestamp={Date} {Time} {TimeZone}'"),
        (QUOTED, "", 0, "pass --strip-apostrophes"),
        (PESOS, "", 0, "CLP has no decimals"),
        (json.dumps(CHARGE), "--map timestamp=created", 0, "pass --map amount_minor=amount"),
        ("timestamp,amount\n2026-07-01 12:00 IST,1\n", "", 1, "India, Ireland or Israel; pass --timezone"),
        ("timestamp,amount\n1.77E+09,1\n", "--time-format epoch", 1, "a spreadsheet has rounded"),
        (ACCOUNTS, "--map card_id=Account", 1, "the second as 'Account.1'"),
        (PAID, "", 1, "--value status:Paid=approved"),
        (f"timestamp,amount_minor,currency\n{AT},1,XYZ\n", "", 1, "XYZ has no minor unit"),
        (SIDES, "", 1, "--map 'amount={Gross Credit} - {Gross Debit}'"),
        ("signup_time,purchase_time,amount\n1,2,3\n", "", 1, "perhaps: --map timestamp=purchase_time"),
        (f"timestamp,amount,kind\n{AT},1,x\nkind,timestamp,amount,more\n", "", 1, "in.csv:3: another export"),
        ("Report\ntimestamp,amount,kind\nstray\n" + f"{AT},1,x\n", "", 1, "in.csv:3: the header has 3 columns"),
    ],
)
def test_a_doubt_is_named_with_its_remedy(velocheck, data, flags, status, said):
    assert said in velocheck("backtest", SHOW, data, *shlex.split(flags), status=status).output


def test_a_charge_gets_the_right_suggestions(velocheck):
    charge = CHARGE | {"details": {"card": {"amount_authorized": None, "fingerprint": "f"}}}
    said = velocheck("backtest", SHOW.replace("[]}", "[card_id]}", 1), json.dumps(charge), status=1).output
    assert "--map card_id=details.card.fingerprint" in said and "--map amount_minor=amount" in said


LOOKUPS = """
settings: {required: []}
fields: {kind: string, ip: ip}
lists: {l: {file: list.txt}}
tables: {t: {file: table.csv, key: key, columns: {v: number}}}
features: {by_kind: kind in l, by_ip: ip in l, by_currency: currency in l, rate: "t[currency].v", exact: "t[kind].v"}
rules: [{id: r, when: by_kind or by_ip or by_currency or rate > exact, action: block}]
"""


def test_a_json_list_and_keys_in_another_spelling_match(backtest, tmp_path):
    (tmp_path / "list.txt").write_text('[\n  "x",\n  "eur",\n  "2001:DB8::1"\n]')
    (tmp_path / "table.csv").write_text("key,v\neur,1.1\n")
    rows, report = backtest(LOOKUPS, f"timestamp,amount,currency,kind,ip\n{AT},1,eur,x,2001:db8::1\n{AT},1,usd,EUR,\n")
    names = ("by_kind", "by_ip", "by_currency", "rate", "exact")
    assert [[row[name] for name in names] for row in rows] == [
        [True, True, True, Decimal("1.1"), None],
        [False, None, False, None, None],
    ]
    assert [note for note in report["notes"] if "no column gives" not in note] == []


@pytest.mark.parametrize(
    ("entries", "rows", "said"),
    [
        (b"198.51.100.0/24", b"a,1", "add 'match: network'"),
        (b"203.0.113.5 ; case 17", b"a,1", "its note too"),
        (b"a", b"", "the table has no rows"),
        (b"\xa3\xf3d\x9f", b"a,1", "read as Windows-1252; if its letters are wrong, give 'encoding'"),
    ],
)
def test_reference_data_that_would_never_match_gets_a_warning(backtest, tmp_path, entries, rows, said):
    (tmp_path / "list.txt").write_bytes(entries)
    (tmp_path / "table.csv").write_bytes(b"key,v\n" + rows)
    assert said in "".join(backtest(LOOKUPS, STEPS)[1]["notes"])


def test_a_list_and_a_table_take_an_encoding(backtest, tmp_path):
    (tmp_path / "list.txt").write_text("Łódź", "cp1250")
    (tmp_path / "table.csv").write_text("key,v\nCafé,2", "mac_roman")
    rules = LOOKUPS.replace("list.txt", "list.txt, encoding: cp1250").replace(
        "table.csv", "table.csv, encoding: mac_roman"
    )
    rows, _ = backtest(rules, f"timestamp,amount,kind\n{AT},1,Łódź\n{AT},1,Café\n")
    assert [(row["by_kind"], row["exact"]) for row in rows] == [(True, None), (False, 2)]


NESTED = """
settings: {required: [], deadline: 10s}
fields:
  timestamp: {path: created}
  amount_minor: {path: amount}
  card_id: {path: cards.0.id}
  items: {type: list, path: order.lines, fields: {n: {type: number, path: quantity.value}}}
facts: {cvc: string}
lists: {frozen: {managed: true}}
features: {amt: amount, units: sum(i.n for i in items)}
rules:
  - {id: freeze, stage: feedback, when: cvc == "fail", add_to: {list: frozen, value: card_id, for: 1h}}
  - {id: frozen, when: card_id in frozen, action: block}
  - {id: half, when: units > amt, score: units / 3, rollout: {percent: 50, by: id}}
"""
ORDER = {"cards": [{"id": "c"}], "order": {"lines": [{"quantity": {"value": 30}}]}, "cvc": "pass"}
PAYLOADS = [
    CHARGE | ORDER | {"id": f"p{n}", "created": 1772445600 + 2400 * n, "cvc": "pass" if n else "fail"} for n in range(3)
]


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_paths_lists_and_the_feedback_stage_work_in_a_backtest(backtest, tmp_path, form):
    if form == "parquet":
        parquet = pytest.importorskip("pyarrow.parquet")
        parquet.write_table(pytest.importorskip("pyarrow").Table.from_pylist(PAYLOADS), tmp_path / "in.parquet")
    file = "in.parquet" if form == "parquet" else "in.csv"
    rows, report = backtest(NESTED, "\n".join(map(json.dumps, PAYLOADS)), "--compare-hop", "1m", file=file)
    assert [(row["amt"], row["units"], row["decision"]) for row in rows] == [
        (MAJOR, 30, each) for each in ("allow", "block", "allow")
    ]
    freeze, _, half = report["rules"]
    assert (freeze["hits"], freeze["stage"], half["sides"]["live"]["hits"] + half["sides"]["shadow"]["hits"]) == (
        1,
        "feedback",
        3,
    )


@pytest.mark.parametrize("out", ["own.jsonl", "own.parquet"])
def test_an_export_of_our_own_needs_no_flag(backtest, tmp_path, redis_url, out):
    pytest.importorskip("pyarrow")
    where = ("--redis", redis_url, "--namespace", fresh())
    with Service(NESTED, *where) as service:
        service.post("/v1/score/batch", {"transactions": PAYLOADS})
        service.post("/v1/feedback", {"id": "p1", "fraud": True, "cvc": "fail"})
    assert run_command("export", tmp_path / out, *where).returncode == 0
    rows, report = backtest(NESTED, "", file=out)
    assert [(row["id"], row["amt"], row["units"]) for row in rows] == [(f"p{n}", MAJOR, 30) for n in range(3)]
    assert (report["labels"]["frauds"], rows[2]["decision"]) == (1, "block")


def test_the_manuals_file_needs_no_flag(backtest):
    page = (Path(__file__).parents[2] / "docs" / "files.md").read_text(encoding="utf-8")
    (row,), _ = backtest(SHOW, page.split("```")[1].removeprefix("text\n"))
    assert (row["card"], row["amt"], row["timestamp"]) == ("0742", Decimal("1200.5"), "2026-03-13T10:00:00.000Z")
