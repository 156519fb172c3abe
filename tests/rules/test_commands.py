import errno
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from velocheck.cli import build_app
from velocheck_rules import load, packaged_rules

OLD = """\
features:
  n: {agg: count, by: card_id, window: 5m}
  total: {agg: sum, of: amount, by: card_id, where: amount > 0, window: 1h}
  shop: {agg: count, by: merchant_id, window: 1h}
rules:
  - {id: burst, when: n > 4, action: block}
  - {id: cap, when: total > 100 or shop > 9, action: block}
"""


@pytest.fixture
def velocheck(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VELOCHECK_RULES", raising=False)
    Path("old.yaml").write_text(OLD)
    return lambda *args: CliRunner().invoke(build_app(), args, catch_exceptions=False)


def test_init_writes_the_packaged_set_as_plain_files_that_pass_check(velocheck):
    assert velocheck("init").exit_code == 0
    assert load(Path("rules")).id == load(packaged_rules()).id
    assert Path("rules/rules.schema.json").is_file() and list(Path("rules/examples").glob("*.test.yaml"))
    assert not [path for path in Path("rules").rglob("*") if path.is_symlink() or path.name.startswith(".")]
    checked = velocheck("check")
    assert checked.exit_code == 0 and "./rules" in checked.stderr and "0 warnings" in checked.stdout


@pytest.mark.parametrize("existing", ["mine.yaml", "fx.csv"])
def test_init_overwrites_nothing_and_joins_no_other_rule_set(velocheck, existing):
    Path("here").mkdir()
    Path("here", existing).write_text("mine")
    result = velocheck("init", "here")
    assert result.exit_code == 1 and existing in result.stderr
    assert [path.read_text() for path in Path("here").iterdir()] == ["mine"]


def test_init_leaves_nothing_behind_on_a_full_disk(velocheck, monkeypatch):
    def copy_until_full(source, target, copy=shutil.copyfile):
        if source.suffix == ".json":
            raise OSError(errno.ENOSPC, "No space left on device")
        copy(source, target)

    monkeypatch.setattr(shutil, "copyfile", copy_until_full)
    result = velocheck("init")
    assert result.exit_code == 1 and "No space left" in result.stderr and not list(Path("rules").iterdir())


def test_check_fails_on_an_error_but_not_on_a_warning(velocheck):
    Path("bad.yaml").write_text(OLD.replace("n > 4", "nn > 4"))
    Path("odd.yaml").write_text(OLD.replace("n > 4", "n < 0"))
    bad, odd = velocheck("check", "bad.yaml"), velocheck("check", "odd.yaml")
    assert (bad.exit_code, bad.stdout) == (1, "") and bad.stderr.startswith("bad.yaml:6:23: unknown name 'nn'")
    assert odd.exit_code == 0 and "odd.yaml:6:27: warning" in odd.stderr and "1 warning." in odd.stdout


def test_one_file_of_a_folder_that_fails_alone_points_to_the_folder(velocheck):
    velocheck("init")
    for command in ("check", "test"):
        assert velocheck(command, "rules/2-cards.yaml").stderr.endswith("pass the folder: rules\n")
    Path("old.yaml").write_text(OLD.replace("n > 4", "nn > 4"))
    assert "pass the folder" not in velocheck("check", "old.yaml").stderr


def changes(velocheck, new):
    Path("new.yaml").write_text(new)
    result = velocheck("check", "new.yaml", "--against", "old.yaml")
    assert result.exit_code == 0
    return [" ".join(line.split()) for line in result.stdout.splitlines()[3:]]


def test_a_new_name_spacing_or_window_within_what_is_kept_loses_no_history(velocheck):
    new = OLD.replace("total", "spent").replace("amount > 0", "(amount>0.0)").replace("5m", "1h")
    assert changes(velocheck, new) == ["Every feature keeps its history."]


def test_against_names_what_loses_history_and_the_live_rules_that_would_suffer(velocheck):
    new = OLD.replace("amount > 0", "amount > 1").replace("5m", "1d").replace("merchant_id", "currency")
    new = new.replace("shop", "other").replace("when: n > 4", "mode: warm-up, when: n > 4")
    assert changes(velocheck, new)[:-1] == [
        "total loses its history, and starts empty",
        "other is new, and starts empty",
        "n reaches back 1d; only 65m is kept",
        "shop is removed; its history stops growing, and expires",
        "Live rules that would decide on a partial history: cap.",
    ]


def room(velocheck, text, *options):
    """The bytes of memory and of disk, by what takes them."""
    Path("r.yaml").write_text(text)
    lines = [line.split(None, 4) for line in velocheck("check", "r.yaml", *options).stdout.splitlines()]
    units = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}
    rows = [line for line in lines if len(line) == 5 and line[1] in units]
    return {row[4]: (float(row[0]) * units[row[1]], float(row[2]) * units[row[3]]) for row in rows}


def test_the_estimate_counts_a_shared_history_once_and_follows_the_rate(velocheck):
    alone = room(velocheck, OLD, "--rate", "1")
    assert room(velocheck, OLD, "--rate", "1000")["shop"] == pytest.approx([1000 * size for size in alone["shop"]])
    shared = OLD.replace("rules:", "  takings: {agg: sum, of: amount, by: merchant_id, window: 5m}\nrules:")
    assert room(velocheck, shared, "--rate", "1")["shop, takings"] == alone["shop"]


def test_fewer_keys_take_less_room_and_a_key_of_two_fields_has_their_product_unless_it_is_given(velocheck):
    text = OLD.replace("rules:", "  pair: {agg: count, by: [merchant_id, card_id], window: 1h}\nrules:")

    def keys_of_pairs(*keys):
        return room(velocheck, text, "--rate", "100", *[f"--keys={each}" for each in keys])[
            "the keys of card_id and merchant_id"
        ]

    assert keys_of_pairs()[0] > 700 * keys_of_pairs("card_id=100", "merchant_id=10")[0]
    assert keys_of_pairs("card_id=100", "merchant_id=10") == keys_of_pairs("card_id=5e6", "merchant_id, card_id=1,000")


def test_bad_news_is_taken_to_be_rare_and_its_absence_is_not(velocheck):
    sizes = {
        where: room(velocheck, OLD.replace("amount > 0", where), "--rate", "100")["total"][0]
        for where in ("fraud", "not fraud", "amount > 0")
    }
    assert 20 * sizes["fraud"] < sizes["not fraud"] == sizes["amount > 0"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--keys card_id=5", "goes with --rate"),
        ("--rate 1 --keys card=5", "no feature has the key"),
        ("--rate 1 --keys card_id=nan", "is not FIELD=N"),
        ("--rate 1 --keys 5000", "is not FIELD=N"),
    ],
)
def test_a_mistake_in_keys_is_named(velocheck, options, cause):
    result = velocheck("check", "old.yaml", *options.split())
    assert result.exit_code == 2 and cause in result.stderr


@pytest.mark.parametrize("rate", ["0", "-1", "nan", "inf"])
def test_a_rate_must_be_a_positive_number(velocheck, rate):
    assert velocheck("check", "old.yaml", "--rate", rate).exit_code == 2


def test_check_prints_the_code_of_a_plan(velocheck):
    printed = velocheck("check", "old.yaml", "--show-code").stdout
    assert "def request(" in printed and "widen(h1, count, t - 300000, 1)" in printed and "def read(" in printed
    assert "widen" not in velocheck("check", "old.yaml").stdout
