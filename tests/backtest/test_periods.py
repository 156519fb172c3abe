"""`--from`, `--to`, `--events` and `--with-inputs`."""

from pathlib import Path

RULES = """
version: 1
settings: {required: []}
events: {login: {card_id: string}}
features:
  n: {agg: count, by: card_id, window: 3d}
  logins: {agg: count, from: login, by: card_id, window: 2d}
rules: [{id: r, when: n > 2 and logins >= 0, action: block}]
"""
DATA = "id,timestamp,card_id,amount,fraud\n" + "".join(
    f"t{day},2026-03-0{day}T10:00:00Z,=c,{day},{day % 2}\n" for day in range(1, 9)
)


def test_earlier_rows_only_warm_up_and_later_ones_are_left_out(backtest):
    rows, report = backtest(RULES, DATA, "--from", "2026-03-06", "--to", "2026-03-08")
    assert [(row["id"], row["n"]) for row in rows] == [("t6", 3), ("t7", 3)]
    assert [(rule["hits"], rule["labels"]["frauds"]) for rule in report["rules"]] == [(2, 1)]


def test_a_period_with_no_row_is_refused(velocheck):
    assert "no row in this period" in velocheck("backtest", RULES, DATA, "--from", "2027-01-01", status=1).output


def test_other_events_come_between_the_payments_in_time_order(backtest, velocheck):
    Path("logins.csv").write_text("When,card_id\n2026-03-04T11:00:00Z,=c\n2026-03-02T10:00:00Z,=c\n")
    rows, _ = backtest(RULES, DATA, "--events", "login=logins.csv", "--map", "login.timestamp=When")
    assert [row["logins"] for row in rows] == [0, 1, 1, 0, 1, 1, 0, 0]
    assert (
        "the rules declare login" in velocheck("backtest", RULES, DATA, "--events", "logon=logins.csv", status=2).output
    )


def test_the_label_and_the_fields_can_be_written_too(backtest, velocheck):
    rows, _ = backtest(RULES, DATA, "--with-inputs")
    assert [(row["card_id"], row["amount"], row["fraud"]) for row in rows[:2]] == [("=c", 1, True), ("=c", 2, False)]
    velocheck("backtest", RULES, DATA, "--with-inputs", "--out", "out.csv")
    assert ",'=c," in Path("out.csv").read_text()
