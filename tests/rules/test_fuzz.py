"""Whatever is typed, loading either works or raises RuleError; whatever is sent, evaluating never raises."""

import re
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.rulesets import features, ruleset
from velocheck_rules import RuleError, load_sources
from velocheck_rules.language.functions import FUNCTIONS

# The collector may come upon an earlier test's garbage during these. Hypothesis looks for what refers to its own
# generator, and cannot see the objects that conftest.py has frozen.
pytestmark = pytest.mark.filterwarnings(
    "error",
    "ignore::ResourceWarning",
    "default::pytest.PytestUnraisableExceptionWarning",
    "ignore:It looks like `register_random`",
)

VALID = """\
version: 1
settings: {required: [card_id], reorder: 1s}
fields: {ip: string, ok: bool}
events: {login: {card_id: string, ok: bool}}
lists: {near: [SE, NO], frozen: {managed: true}}
features:
  big: amount > 100 and ip not in near
  a: &a {agg: sum, of: amount, by: [card_id, ip], where: big and not fraud, window: 5m, delay: 1h}
  b: {<<: *a, agg: max}
  c: {agg: count, from: login, by: card_id, lookup: ip, window: {since: ok, within: 1d}}
  d: {agg: approx_seen, of: ip, by: [], window: 1h, capacity: 10, error: 0.1}
  e: {agg: last, of: ip, by: card_id, window: {tumbling: 1d, timezone: UTC}}
rules:
  - id: r
    when: a > b or card_id in frozen
    action: block
    score: 1.5
    reason: "{a} {e}"
    mode: warm-up
    add_to: {list: frozen, value: e, for: 1h}
thresholds: {review: 1}
"""
PIECES = re.findall(r"\w+|\s+|.", VALID)
YAML_TOKENS = ["", "[]", "{}", "[[a]]", "{a: b}", "null", '""', "*a", "&a ", "!", "? ", "- ", "|", "%YAML 9.9\n---\n"]
VOCABULARY = """
    amount card_id timestamp ok n near frozen fraud true false null and or not in is if else max coalesce
    ( ) [ ] , . + - * / % == != < >= 0 1 2.5 1e59 1e-59 "a" '' " \\ é lambda await
"""
WORDS = [*VOCABULARY.split(), *FUNCTIONS]
CONTEXT = ruleset("fields: {ok: bool}\nlists: {near: [a], frozen: {managed: true}}\nfeatures: {n: amount * 2}")


def loads_or_is_refused(text):
    try:
        rules = load_sources({"r.yaml": text}, Path())
    except RuleError as error:
        assert error.diagnostics and str(error)
        assert all(fault.line >= 1 and 1 <= fault.column <= len(fault.source) + 1 for fault in error.diagnostics)
    else:
        assert rules.rules


def test_the_seed_file_is_valid():
    assert len(load_sources({"r.yaml": VALID}, Path()).aggregates) == 5


@settings(max_examples=150, deadline=None)
@given(st.randoms(use_true_random=True))
def test_a_mangled_rule_file_loads_or_is_refused(random):
    pieces = PIECES.copy()
    words = [i for i, piece in enumerate(pieces) if piece.isalnum()]
    for _ in range(random.randint(1, 3)):
        position = random.choice(words if random.random() < 0.8 else range(len(pieces)))
        pieces[position] = random.choice(random.choice([PIECES, YAML_TOKENS, [pieces[i] for i in words]]))
    loads_or_is_refused("".join(pieces))


@settings(max_examples=200, deadline=None)
@given(st.text() | st.text("ab:-[]{},&*!|>'\"%@#?\\U0 \n\t"))
def test_any_text_loads_or_is_refused(text):
    loads_or_is_refused(text)


@settings(max_examples=400, deadline=None)
@given(st.text() | st.builds(str.join, st.sampled_from([" ", ""]), st.lists(st.sampled_from(WORDS), max_size=9)))
def test_any_expression_compiles_or_is_refused(text):
    try:
        condition = CONTEXT.condition(text)
    except RuleError as error:
        assert error.diagnostics and str(error)
    else:
        assert condition({"amount": 1, "card_id": "a"}) in (True, False, None)


def every_function():
    arguments = {"number": ("x", "y", "y", "x"), "string": ("s", "u", "s"), "time": ("t", "timestamp")}
    calls = [f"x {sign} y" for sign in "+-*/%"] + ["-x", "x * x * x * x * x / y / y"]
    calls += ["matches(s, '(a+)+$')", "concat(s, u)"]
    for name, function in FUNCTIONS.items():
        if name != "matches":  # Its pattern is written out.
            calls.append(f"{name}({', '.join(arguments[kind][i] for i, kind in enumerate(function.parameters))})")
    return ruleset(
        "fields: {x: number, y: number, s: string, u: string, t: time}\nfeatures:\n"
        + "".join(f"  f{i}: {call}\n" for i, call in enumerate(calls))
        + "rules: [{id: a, when: true, score: 1, reason: '{x} {s} {t}'}]"
    )


EVERY_FUNCTION = every_function()
NUMBERS = st.integers(-(10**14), 10**14) | st.builds(
    lambda digits, exponent: Decimal(f"{digits}e{exponent}"),
    st.integers(-(10**70), 10**70),
    st.integers(-130, 70) | st.sampled_from([-999_999_999, 999_999_999]),
)
TEXTS = st.text() | st.sampled_from(["10.0.0.1", "::1%eth0", "0.0.0.0/0", "::/0", "Asia/Tokyo", "Europe", "\ud800"])


@settings(max_examples=300, deadline=None)
@given(x=NUMBERS, y=NUMBERS, s=TEXTS, u=TEXTS, t=st.integers(-(10**20), 10**20))
def test_no_value_makes_a_function_raise_or_give_an_infinity(x, y, s, u, t):
    for value in features(EVERY_FUNCTION, x=x, y=y, s=s, u=u, t=t).values():
        assert value is None or isinstance(value, str) or -(10**60) < value < 10**60
