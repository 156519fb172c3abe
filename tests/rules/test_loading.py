import gc
import json
import shutil
import sys

import pytest
from ruamel.yaml import YAML

from support.rulesets import NEVER, features, ruleset, verdict
from velocheck_rules import RuleError, Settings, load, packaged_rules, rule_files
from velocheck_rules.data import files
from velocheck_rules.syntax import spec

JOINS = """\
tables: {fx: {file: data/fx.csv, key: currency, columns: {usd: number, name: string}}}
lists: {cards: {file: cards.txt}}
features: {usd: 'amount * fx[currency].usd', name: 'fx[currency].name', known: card_id in cards}
rules: [{id: é, when: known, score: 1, reason: Café}]
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "set" / "data").mkdir(parents=True)
    (tmp_path / "set" / "data" / "fx.csv").write_text("currency,usd,name\nEUR,2,euro\n")
    (tmp_path / "set" / "cards.txt").write_text("c1\n0742\n")
    (tmp_path / "set" / "r.yaml").write_text(JOINS, encoding="utf-8")
    return tmp_path / "set"


def test_settings_have_their_defaults():
    assert ruleset("").settings == Settings(("card_id", "merchant_id"), 2000, 3_600_000, 86_400_000, 100, "allow")


def test_a_folder_is_merged_in_name_order_without_tests_hidden_files_or_subfolders(tmp_path):
    (tmp_path / "b.yml").write_text("rules: [{id: b, when: f > 1, score: 1}]\nthresholds: {block: 2}")
    (tmp_path / "a.yaml").write_text(
        "rules: [{id: a, when: true, score: 1}]\nfeatures: {f: 2}\nthresholds: {review: 1}"
    )
    (tmp_path / "sub.yaml").mkdir()
    for ignored in ("a.test.yaml", ".#a.yaml", "a.yaml~", "sub.yaml/c.yaml"):
        (tmp_path / ignored).write_text("[")
    rules = load(tmp_path)
    assert ([rule.id for rule in rules.rules], rules.thresholds) == (["a", "b"], {"review": 1, "block": 2})
    (tmp_path / "c.yaml").write_text("thresholds: {block: 3}")
    with pytest.raises(RuleError, match=r"c\.yaml:1:14: 'block' is already defined, at .*b\.yml:2"):
        load(tmp_path)


def test_scalars_stay_as_typed():
    rules = ruleset(
        "lists: {odd: [NO, 0742, 12:30, 1e3, null, 1.50]}\nrules: [{id: 007, when: id in odd, score: 1, reason: no}]"
    )
    assert rules.rules[0].id == "007"
    for entry in ("NO", "0742", "12:30", "1e3", "null", "1.50"):
        assert verdict(rules, id=entry).fired == [(0, "no")]
    assert not verdict(rules, id="742").fired


def test_anchors_and_merge_keys_work():
    rules = ruleset("features:\n  a: &card {agg: count, by: card_id, window: 5m}\n  b: {window: 1h, <<: *card}")
    assert [(a.by[0].text, a.window.length_ms) for a in rules.aggregates] == [
        ("card_id", 300_000),
        ("card_id", 3_600_000),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_saved_another_way_is_the_same_rule_set(folder, encoding, newline):
    clean = load(folder)
    (folder / "r.yaml").write_text(JOINS, encoding=encoding, newline=newline)
    assert load(folder).id == clean.id


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JOINS.encode("cp1252"), "r.yaml:4:14: this is not UTF-8 text"),
        (NEVER.encode("utf-16-le"), "save the file as UTF-8"),
        (JOINS.replace("lists: ", "lists:\u00a0").encode(), "no-break"),
        (b"", "empty"),
        (b"#" * (2**20 + 1), "at most 1 MiB"),
    ],
    ids=["cp1252", "utf-16 with no mark", "no-break space", "empty", "too large"],
)
def test_a_file_that_cannot_be_read_safely_is_refused_with_the_cause(folder, content, message):
    (folder / "r.yaml").write_bytes(content)
    with pytest.raises(RuleError, match=message):
        load(folder)


def test_a_missing_path_and_an_empty_folder_are_refused(tmp_path):
    with pytest.raises(RuleError, match="no such file or folder"):
        load(tmp_path / "absent")
    with pytest.raises(RuleError, match="velocheck init"):
        load(tmp_path)


def test_tables_and_file_lists_are_joined(folder):
    rules = load(folder)
    assert features(rules, currency="EUR") == {"usd": 20, "name": "euro", "known": True}
    assert features(rules, currency="GBP", card_id="742") == {"usd": None, "name": None, "known": False}
    assert set(rules.files) == {folder / "r.yaml", folder / "data/fx.csv", folder / "cards.txt"}


def test_a_failed_load_names_the_files_that_could_mend_it(folder):
    (folder / "cards.txt").unlink()
    (folder / "data/fx.csv").write_text("currency,usd,name\nEUR,two,euro\n")
    with pytest.raises(RuleError, match=r"(?s)fx\.csv:2.*no file") as caught:
        load(folder)
    assert folder / "cards.txt" in caught.value.files


def test_the_id_follows_every_file_but_not_the_folder(folder, tmp_path):
    ids = [load(folder).id]
    assert load(shutil.copytree(folder, tmp_path / "elsewhere")).id == ids[0]
    for name, line in (("r.yaml", "# note\n"), ("cards.txt", "c2\n"), ("data/fx.csv", "GBP,3,pound\n")):
        with (folder / name).open("a") as file:
            file.write(line)
        ids.append(load(folder).id)
    assert len(set(ids)) == 4


def test_a_reload_parses_a_table_again_only_if_it_has_changed(folder, monkeypatch):
    serving = load(folder)
    parsed, read_table = [], files.LookupFile.table
    monkeypatch.setattr(files.LookupFile, "table", lambda *args: parsed.append(args) or read_table(*args))
    (folder / "r.yaml").write_text(JOINS.replace("score: 1", "score: 2"), encoding="utf-8")
    assert features(load(folder), currency="EUR")["usd"] == 20 and not parsed
    (folder / "data/fx.csv").write_text("currency,usd,name\nEUR,3,euro\n")
    assert features(load(folder), currency="EUR")["usd"] == 30 and len(parsed) == 1
    assert features(serving, currency="EUR")["usd"] == 20


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="later Pythons track every dict or every Decimal")
def test_the_garbage_collector_does_not_walk_tables_or_lists(folder):
    (folder / "data/fx.csv").write_text("currency,usd,name\n" + "".join(f"K{i},{i}.5,n\n" for i in range(5000)))
    (folder / "cards.txt").write_text("".join(f"K{i}\n" for i in range(5000)))
    rules = load(folder)
    containers = (found for found in gc.get_objects() if type(found) in (dict, set, frozenset))
    assert not [found for found in containers if "K4999" in found]
    assert features(rules, currency="K4999", card_id="K4999") == {"usd": 49995, "name": "n", "known": True}


def doubling(levels):
    lines = [f"  {name}{i}: {name}{i - 1} + {name}{i - 1}\n" for name in "fg" for i in range(1, levels + 1)]
    return f"features:\n  f0: amount\n  g0: amount\n{''.join(lines)}  top: f{levels} - g{levels} + f{levels}\n"


def chained(levels):
    text = "amount"
    for _ in range(levels):
        text = f"(1 if 0 < {text} < 2 else 0)"
    return f"features: {{f: {text}}}"


PAST_A_LIMIT = {
    "aliases expand": "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1},' * 9}]\n" for i in range(1, 15)),
    "YAML is nested": "rules: " + "[" * 100_000,
    "nested more than 50": f"features: {{f: {'1+' * 30_000}1}}",
    "features written out": doubling(45) + "  n: {agg: sum, of: top, by: [], window: 1h}",
    "never closed": "features:\n  f: a " + '"\\' * 50_000,
    "chained comparisons": chained(15),
    "at most 500 features": "features:\n" + "".join(f"  f{i}: 1\n" for i in range(501)),
    "at most 2,000 rules": "rules: [" + "r," * 2001 + "]",
    "stopped after 200 errors": f"features: {{f: '{' or '.join(['nope'] * 1000)}'}}",
}


@pytest.mark.parametrize("message", PAST_A_LIMIT)
def test_what_is_past_a_limit_is_refused(message):
    with pytest.raises(RuleError, match=message):
        ruleset(PAST_A_LIMIT[message])


def test_features_may_build_on_each_other_up_to_the_limit():
    assert features(ruleset(doubling(100)), amount=1)["top"] == 2**100
    chain = "features:\n" + "".join(f"  f{i}: f{i + 1} + 1\n" for i in range(499)) + "  f499: amount"
    assert features(ruleset(chain), amount=1)["f0"] == 500


def test_whole_numbers_cannot_grow_without_bound():
    squares = "features:\n  f0: len(id)\n" + "".join(f"  f{i}: f{i - 1} * f{i - 1}\n" for i in range(1, 100))
    values = features(ruleset(squares), id="ab")
    assert (values["f7"], values["f8"], values["f99"]) == (2**128, None, None)


def test_the_shipped_schema_is_current():
    remedy = "python -c 'from velocheck_rules.syntax import spec; spec.SCHEMA_FILE.write_text(spec.json_schema())'"
    assert json.loads(spec.SCHEMA_FILE.read_text()) == json.loads(spec.json_schema()), remedy


def test_the_schema_accepts_the_shipped_rules_and_refuses_mistakes():
    jsonschema = pytest.importorskip("jsonschema")
    validator = jsonschema.Draft202012Validator(json.loads(spec.SCHEMA_FILE.read_text()))
    read = YAML(typ="safe").load
    for path in rule_files(packaged_rules()) + rule_files(packaged_rules() / "examples"):
        validator.validate(read(path.read_text(encoding="utf-8")))
    for mistake in (
        "rule: []",
        "rules: [{id: a, when: b, action: deny}]",
        "features: {a: {agg: sum, by: a, window: 3}}",
    ):
        assert not validator.is_valid(read(mistake))
