"""A checked rule set, compiled once and then only read."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from velocheck_rules.checking.rules import CheckedRule
from velocheck_rules.checking.scope import Scope
from velocheck_rules.compile.conditions import Condition, Lookup, condition, lookups
from velocheck_rules.compile.evaluator import evaluator
from velocheck_rules.compile.extractors import Extractor, extractor, node_of, pinned_lookups
from velocheck_rules.language.tree import Node
from velocheck_rules.parts import Expr, Membership, Verdict
from velocheck_rules.values import Facts, Pins, Row, Schema, Type, Value

_NO_FACTS = Facts()


class RuleSet:
    """Made by `load`. None of its functions raises on values of the declared types."""

    evaluate: Callable[[Row, Sequence[Value], Sequence[bool | None], frozenset[str]], Verdict]
    """(row, values of `aggregates`, answers to `memberships`, names of the aggregates still warming).

    Required fields must be present, and so must a count, sum or distinct whose key is made of them.
    """
    evaluate_degraded: Callable[[Row], Verdict]
    """Without Redis: the features that read it are null, and the rules that read it are skipped."""

    def __init__(
        self,
        id: str,
        sources: Mapping[str, str],
        base: Path,
        files: tuple[Path, ...],
        scope: Scope,
        rules: Sequence[CheckedRule],
    ) -> None:
        declared = scope.declared
        in_file_order = (
            scope.features[name] for name in (*declared.sections["features"], *declared.sections["models"])
        )
        shown = [feature for feature in in_file_order if not feature.reads.facts]
        tests = _managed_tests(scope, rules)

        self.id = id
        self.sources = sources
        self.base = base
        self.files = files
        self.settings = declared.settings
        self.transaction = _schema(declared.fields)
        self.events: Mapping[str, Schema] = {name: _schema(fields or {}) for name, fields in declared.events.items()}
        self.features = _schema({feature.name: feature.type for feature in shown})
        self.aggregates = tuple(feature.aggregate for feature in shown if feature.aggregate)
        self.memberships = tuple(dict.fromkeys(tests.values()))
        self.managed_lists = frozenset(declared.managed)
        self.rules = tuple(checked.rule for checked in rules)
        self.thresholds = declared.thresholds
        self.warnings = tuple(sorted(scope.report.warnings))

        positions = {membership: index for index, membership in enumerate(self.memberships)}
        self.evaluate = evaluator(scope, rules, shown, {test: positions[asked] for test, asked in tests.items()})
        self.evaluate_degraded = evaluator(scope, rules, shown, None)
        self._scope = scope
        self._conditions = {checked.rule.id: checked.when for checked in rules}
        self._lookups: dict[str, dict[str, Lookup]] = {}
        self._pinned = pinned_lookups(self.aggregates)
        self._read_pins = extractor(self.transaction, list(self._pinned), declared.lookups, {})

    def extractor(self, source: str | None, exprs: Sequence[Expr]) -> Extractor:
        """One function that gives the values of `exprs` for a row of `source` (None for transactions)."""
        schema, pinned = (self.transaction, self._pinned) if source is None else (self.events[source], {})
        return extractor(schema, [node_of(expr) for expr in exprs], self._scope.declared.lookups, pinned)

    def pins(self, row: Row) -> Pins | None:
        """What to store with a transaction, so that later feedback sees tables and lists as they are now."""
        if not self._pinned:
            return None
        return dict(zip(self._pinned.values(), self._read_pins(row, _NO_FACTS, None), strict=True))

    def condition(self, text: str) -> Condition:
        """Compiles a condition over field and feature values by name. Raises RuleError."""
        return condition(text, self._scope)

    def lookups(self, rule_id: str) -> Mapping[str, Lookup]:
        """The table cells and file lists behind a rule, by their text, each as a function of values by name."""
        if rule_id not in self._lookups:
            self._lookups[rule_id] = lookups(self._conditions[rule_id], self._scope)
        return self._lookups[rule_id]


def _schema(types: Mapping[str, Type]) -> Schema:
    return Schema(tuple(types), tuple(types.values()))


def _managed_tests(scope: Scope, rules: Sequence[CheckedRule]) -> dict[Node, Membership]:
    roots = [node for feature in scope.features.values() for node in (feature.node, *feature.inputs)]
    roots += [node for checked in rules if checked.rule.mode != "off" for node in (checked.when, checked.entry)]
    tests = dict.fromkeys(node for root in roots if root for node in root.walk() if node.op == "managed")
    return {test: Membership(test.name, scope.expr(test.args[0])) for test in tests}
