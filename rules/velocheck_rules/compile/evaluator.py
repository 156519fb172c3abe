"""Generates the function that takes a transaction and its aggregates to a verdict."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial

from velocheck_rules.checking.rules import CheckedRule
from velocheck_rules.checking.scope import Feature, Scope
from velocheck_rules.language import numbers
from velocheck_rules.language.codegen import COUNT_DIGITS, Code, Generator, variable
from velocheck_rules.language.tree import Node
from velocheck_rules.parts import Verdict
from velocheck_rules.times import format_time
from velocheck_rules.values import Value

_BITS = {"review": 1, "challenge": 2, "block": 4, "allow": 8}
_DECISIONS = ("allow", "review", *["challenge"] * 2, *["block"] * 4, *["allow"] * 8)
"""The decision for each combination of _BITS."""
_BY_SEVERITY = ("allow", "review", "challenge", "block")
_COUNTS = ("count", "distinct")
_NULL = Code("None", ("False",))


def evaluator(
    scope: Scope, rules: Sequence[CheckedRule], shown: Sequence[Feature], listed: Mapping[Node, int] | None
) -> Callable[..., Verdict]:
    """`listed` places each managed-list test in the argument of that name. Without it, the function is for when Redis
    cannot be read, and takes only the row."""
    degraded = listed is None
    active = {i: r for i, r in enumerate(rules) if r.rule.mode != "off" and not (degraded and r.reads_redis)}
    features = [f for f in scope.features.values() if not f.reads.facts]
    computed = [f for f in features if not (degraded and f.reads.redis)]
    roots = [*(rule.when for rule in active.values()), *(f.node for f in computed if f.node)]
    writer = _Writer(Generator(scope.declared.lookups, roots), scope, degraded)
    writer.read_row()
    if listed is None:
        writer.out.known |= {feature.reference: _NULL for feature in features if feature.reads.redis}
    else:
        writer.read_redis([feature for feature in shown if feature.aggregate], listed)
    for feature in computed:
        writer.compute(feature)
    writer.out.add("fired = []", "shadow = []", "additions = []", "score = actions = 0")
    whole_scores = all(isinstance(rule.rule.score, int) for rule in active.values())
    for index, rule in active.items():
        writer.rule(index, rule, whole_scores)
    writer.decide(shown, whole_scores)
    return writer.out.finish("evaluate", "row" if degraded else "row, aggregates, listed, warming")


class _Writer:
    def __init__(self, out: Generator, scope: Scope, degraded: bool) -> None:
        self.out = out
        self._declared = scope.declared
        self._present = scope.declared.always_present
        self._degraded = degraded

    def read_row(self) -> None:
        fields = self._declared.fields
        for (name, kind), local in zip(fields.items(), self.out.unpack("row", len(fields)), strict=True):
            self.out.known[Node("field", kind, value=name)] = variable(local, nullable=name not in self._present)

    def read_redis(self, aggregates: Sequence[Feature], listed: Mapping[Node, int]) -> None:
        for feature, local in zip(aggregates, self.out.unpack("aggregates", len(aggregates)), strict=True):
            assert feature.aggregate is not None
            agg, keyed = feature.aggregate.agg, all(key.text in self._present for key in feature.aggregate.lookup)
            nullable = not (keyed and agg in (*_COUNTS, "sum"))
            self.out.known[feature.reference] = variable(local, nullable, COUNT_DIGITS if agg in _COUNTS else None)
        answers = self.out.unpack("listed", len(set(listed.values())))
        self.out.known |= {test: variable(answers[index]) for test, index in listed.items()}

    def compute(self, feature: Feature) -> None:
        out = self.out
        if feature.node:
            out.known[feature.reference] = out.store(out.tidy(feature.node))
        elif feature.model:
            inputs = ", ".join([out.code(node).or_none for node in feature.inputs])
            local = out.fresh()
            out.add(f"{local} = {out.constant(feature.model)}({inputs})")
            out.known[feature.reference] = variable(local)

    def rule(self, index: int, checked: CheckedRule, whole_scores: bool) -> None:
        out, rule = self.out, checked.rule
        hit = self._hit(index, checked.reason)
        live = [f"fired.append({hit})"]
        if rule.score:
            points = out.constant(rule.score)
            live.append(f"score += {points}" if whole_scores else f"score = {out.constant(_add)}(score, {points})")
        if rule.action:
            live.append(f"actions |= {_BITS[rule.action]}")
        if checked.entry and not self._degraded and rule.mode != "shadow":
            live.append(f"if entry := {out.code(checked.entry).or_none}: additions.append(({index}, entry))")
        body = [f"shadow.append({hit})"] if rule.mode == "shadow" else live
        if rule.mode == "warm-up" and rule.aggregates:
            ready = f"if {out.constant(rule.aggregates)}.isdisjoint(warming):"
            body = [ready, *_indented(live), f"else: shadow.append({hit})"]
        out.add(f"if {out.holds(checked.when)}:", *_indented(body))

    def decide(self, shown: Sequence[Feature], whole_scores: bool) -> None:
        out = self.out
        if not whole_scores:
            out.add(f"score = {out.constant(numbers.tidy)}(score)")
        for action, level in self._declared.thresholds.items():
            out.add(f"if score >= {out.constant(level)}: actions |= {_BITS[action]}")
        mildest = self._declared.settings.on_failure if self._degraded else "allow"
        decisions = out.constant(tuple(max(decision, mildest, key=_BY_SEVERITY.index) for decision in _DECISIONS))
        values = "".join(f"{out.known[feature.reference].text}, " for feature in shown)
        parts = (
            f"{decisions}[actions], score, fired, shadow, ({values}), [] if actions >= {_BITS['allow']} else additions"
        )
        out.add(f"return {out.constant(partial(tuple.__new__, Verdict))}(({parts}))")

    def _hit(self, index: int, reason: Sequence[str | Node]) -> str:
        out = self.out
        if all(isinstance(piece, str) for piece in reason):
            return out.constant((index, "".join(map(str, reason)) or None))
        pieces = [
            out.constant(piece)
            if isinstance(piece, str)
            else f"{out.constant(_show_time if piece.type == 'time' else _show)}({out.code(piece).text})"
            for piece in reason
        ]
        return f"({index}, ''.join(({', '.join(pieces)},)))"


_add = numbers.EXACT.add


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _show(value: Value) -> str:
    if value is None or isinstance(value, bool):
        return "null" if value is None else "true" if value else "false"
    return numbers.readable(value) if isinstance(value, int | Decimal) else value


def _show_time(ms: int | None) -> str:
    try:
        return "null" if ms is None else format_time(ms)
    except (ValueError, OverflowError):
        return str(ms)
