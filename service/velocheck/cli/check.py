"""`velocheck check`"""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from velocheck.cli.options import find_rules, load_rules, say

if TYPE_CHECKING:
    from velocheck_rules import Aggregate, RuleSet

_DECISION_BYTES = 250
_FEATURE_BYTES = 10
_DECLARED_FIELD_BYTES = 30


def _check_rate(rate: float | None) -> float | None:
    if rate is not None and not 0 < rate <= 1e9:
        raise typer.BadParameter("give a number of transactions a second, above 0 and at most a billion")
    return rate


def command(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="PATH",
            envvar="VELOCHECK_RULES",
            help="A rule file or a folder of them. Default: ./rules, else the packaged set.",
        ),
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="OLD", help="The rule set in service now: say which features would lose their history."),
    ] = None,
    rate: Annotated[
        float | None,
        typer.Option(metavar="N", callback=_check_rate, help="Estimate Redis memory at N transactions a second."),
    ] = None,
) -> None:
    """Find every mistake in a rule set. Exits 1 on an error; warnings do not fail it.

    \b
    Example:
      velocheck check rules --against deployed/rules --rate 200
    """
    ruleset = load_rules(find_rules(path))
    old = load_rules(against) if against else None
    for warning in ruleset.warnings:
        say(str(warning))
    counts = {"rule": ruleset.rules, "feature": ruleset.features.names, "warning": ruleset.warnings}
    summary = ", ".join(f"{len(items):,} {noun}{'' if len(items) == 1 else 's'}" for noun, items in counts.items())
    typer.echo(f"Rule set {ruleset.id} is valid: {summary}.")
    if old:
        typer.echo("\n".join(["", f"History, coming from rule set {old.id}:", *_history_changes(old, ruleset)]))
    if rate:
        typer.echo("\n".join(["", f"Redis memory at {rate:,.10g} transactions a second:", *_memory(ruleset, rate)]))


def _history_changes(old: "RuleSet", new: "RuleSet") -> Iterator[str]:
    from velocheck.engine import histories
    from velocheck_rules import format_duration

    before, after = histories(old), histories(new)
    kept_ms: dict[str, int] = {}
    for history in before.values():
        kept_ms |= {id: max(history.keep_ms, kept_ms.get(id, 0)) for id in history.ids}
    lost, short = {}, {}
    for aggregate in new.aggregates:
        name, ids = aggregate.name, after[aggregate.name].ids
        if not ids <= kept_ms.keys():
            lost[name] = "loses its history, and starts empty" if name in before else "is new, and starts empty"
        elif (kept := min(kept_ms[id] for id in ids)) < _reach_ms(aggregate):
            short[name] = f"reaches back {format_duration(_reach_ms(aggregate))}; only {format_duration(kept)} is kept"
    still_read = {id for history in after.values() for id in history.ids}
    gone = [name for name, history in before.items() if name not in after and not history.ids <= still_read]
    changes = lost | short | dict.fromkeys(gone, "is removed; its history stops growing, and expires")
    width = max(map(len, changes), default=0)
    yield from (f"  {name:{width}}  {change}" for name, change in changes.items())
    incomplete = lost.keys() | short.keys()
    if not incomplete:
        yield "  Every feature keeps its history."
    if exposed := [rule.id for rule in new.rules if rule.mode == "live" and rule.aggregates & incomplete]:
        yield f"Live rules that would decide on a partial history: {', '.join(exposed)}."
        yield "Give them 'mode: warm-up', or run `velocheck backfill`."


def _reach_ms(aggregate: "Aggregate") -> int:
    from velocheck_rules import Sliding, Tumbling

    window = aggregate.window
    if isinstance(window, Sliding):
        return window.length_ms + window.delay_ms
    return window.length_ms if isinstance(window, Tumbling) else window.within_ms


def _memory(ruleset: "RuleSet", rate: float) -> Iterator[str]:
    from velocheck.engine import histories
    from velocheck_rules.checking.declarations import TRANSACTION_FIELDS

    found = histories(ruleset)
    sharing: dict[frozenset[str], list[Aggregate]] = {}
    for aggregate in ruleset.aggregates:
        sharing.setdefault(found[aggregate.name].ids, []).append(aggregate)
    declared = sum(name not in TRANSACTION_FIELDS for name in ruleset.transaction.names)
    decision_bytes = _DECISION_BYTES + _FEATURE_BYTES * len(ruleset.features.names) + _DECLARED_FIELD_BYTES * declared
    sizes = {"remembered decisions (keep_decisions)": rate * ruleset.settings.keep_decisions_ms / 1000 * decision_bytes}
    per_key: Counter[str] = Counter()
    for aggregates in sharing.values():
        infos = [found[aggregate.name] for aggregate in aggregates]
        size = max(rate * info.keep_ms / 1000 * info.bytes_per_event for info in infos)
        key_bytes = max(info.bytes_per_key for info in infos)
        if key := " and ".join(part.text for part in aggregates[0].by):
            per_key[key] += key_bytes
        else:
            size += key_bytes
        if size:
            sizes[", ".join(aggregate.name for aggregate in aggregates)] = size
    yield from (f"  {_bytes(size):>9}  {name}" for name, size in sorted(sizes.items(), key=lambda item: -item[1]))
    yield f"  {_bytes(sum(sizes.values())):>9}  in all, once every window is full"
    yield from (f"+ {_bytes(size):>9}  for each {key} in use" for key, size in per_key.most_common())
    yield "This is rough. It takes every field to be sent, every event to pass every 'where', and other events to come"
    yield "at that rate. Long ids and values take more."


def _bytes(size: float) -> str:
    units = ("B", "kB", "MB", "GB", "TB", "PB")
    power = min(int(math.log(max(size, 1), 1000)), len(units) - 1)
    return f"{size / 1000**power:,.{1 if power else 0}f} {units[power]}"
