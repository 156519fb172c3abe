"""`velocheck check`"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from velocheck.cli.options import find_rules, load_rules, say

if TYPE_CHECKING:
    from velocheck_rules import Aggregate, RuleSet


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
        typer.Option(metavar="N", callback=_check_rate, help="Estimate the room needed at N transactions a second."),
    ] = None,
    keys: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=N", help="For --rate: FIELD, or the key FIELD,FIELD, has N values in use. Repeat it."
        ),
    ] = None,
    show_code: Annotated[
        bool, typer.Option("--show-code", help="Print the Lua and Python that the aggregates are compiled to.")
    ] = False,
) -> None:
    """Find every mistake in a rule set. Exits 1 on an error; warnings do not fail it.

    \b
    Example:
      velocheck check rules --against deployed/rules
      velocheck check rules --rate 200 --keys card_id=5e6 --keys merchant_id=20000
    """
    ruleset = load_rules(find_rules(path))
    old = load_rules(against) if against else None
    values = _read_keys(ruleset, keys or [], rate)
    for warning in ruleset.warnings:
        say(str(warning))
    features = {name for decider in ruleset.deciders.values() for name in decider.features.names}
    counts = {"rule": ruleset.rules, "feature": features, "warning": ruleset.warnings}
    summary = ", ".join(f"{len(items):,} {noun}{'' if len(items) == 1 else 's'}" for noun, items in counts.items())
    typer.echo(f"Rule set {ruleset.id} is valid: {summary}.")
    if lines := list(_owners_and_ends(ruleset)):
        typer.echo("\n".join(["", "Owners and ends:", *lines]))
    if old:
        typer.echo("\n".join(["", f"History, coming from rule set {old.id}:", *_history_changes(old, ruleset)]))
    if rate:
        typer.echo("\n".join(["", f"Room at {rate:,.10g} transactions a second:", *_room(ruleset, rate, values)]))
    if show_code:
        typer.echo("\n".join(_code(ruleset)))


def _code(ruleset: "RuleSet") -> Iterator[str]:
    from velocheck.rulesets.bound import plans_of

    for event_type, plan in plans_of(ruleset).items():
        what = f"events of the type {event_type}" if event_type else "transactions"
        yield f"\n# The request for {what}. Its values are: {'; '.join(plan.inputs)}\n{plan.code.request}"
        yield f"-- The visits in Redis\n{plan.code.lua or '-- All of them take the general code.'}"
        yield f"# Reading the reply\n{plan.code.read}"


def _owners_and_ends(ruleset: "RuleSet") -> Iterator[str]:
    from velocheck.times import now_ms
    from velocheck_rules import format_time

    rules = [rule for rule in ruleset.rules if rule.owner or rule.until_ms is not None]
    width = max((len(rule.id) for rule in rules), default=0)
    for rule in rules:
        parts = [f"owner {' '.join(rule.owner.split())}"] if rule.owner else []
        if rule.until_ms is not None:
            end = format_time(rule.until_ms)
            parts.append(f"ended at {end}, and is off" if rule.has_ended(now_ms()) else f"until {end}")
        yield f"  {rule.id:{width}}  {'; '.join(parts)}"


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
    return window.length_ms * (1 + window.offset) if isinstance(window, Tumbling) else window.within_ms


def _read_keys(ruleset: "RuleSet", given: list[str], rate: float | None) -> dict[str, float]:
    if not given:
        return {}
    from velocheck.rulesets.sizing import key_names

    if not rate:
        raise typer.BadParameter("it goes with --rate", param_hint="--keys")
    values, known = {}, {_spelling(name): name for name in key_names(ruleset)}
    for item in given:
        name, _, number = item.rpartition("=")
        try:
            count = float(number.replace(",", ""))
        except ValueError:
            count = 0
        if not (name and 1 <= count <= 1e15):
            raise typer.BadParameter(
                f"{item!r} is not FIELD=N with N at least 1, as in card_id=5e6", param_hint="--keys"
            )
        if _spelling(name) not in known:
            choices = "; ".join(sorted(known.values()))
            raise typer.BadParameter(
                f"no feature has the key {name!r}. These rules use: {choices}", param_hint="--keys"
            )
        values[known[_spelling(name)]] = count
    return values


def _spelling(key: str) -> tuple[str, ...]:
    return tuple(sorted(key.replace(" ", "").split(",")))


def _room(ruleset: "RuleSet", rate: float, values: dict[str, float]) -> Iterator[str]:
    from velocheck.rulesets.sizing import RARE, estimate, key_names, total

    rooms = estimate(ruleset, rate, values)
    rows = sorted(rooms.items(), key=lambda item: -item[1].memory)
    yield f"  {'Redis':>9}  {'Kvrocks':>9}"
    yield f"  {'memory':>9}  {'disk':>9}"
    for name, room in [*rows, ("in all, once every window is full", total(list(rooms.values())))]:
        yield f"  {_bytes(room.memory):>9}  {_bytes(room.disk):>9}  {name}"
    if unknown := sorted(key_names(ruleset) - values.keys()):
        yield f"This is too high if these keys repeat more than it assumes: {'; '.join(unknown)}."
        yield "Give the number of each that is in use, as in --keys card_id=5e6."
    yield "It takes every field to be sent and every transaction to pass every 'where'. Other types of event, and bad"
    yield f"news such as fraud or a decline, are taken to be {RARE:.0%} of transactions. Long ids and values take more."


def _bytes(size: float) -> str:
    units = ("B", "kB", "MB", "GB", "TB", "PB")
    power = min(int(math.log(max(size, 1), 1000)), len(units) - 1)
    return f"{size / 1000**power:,.{1 if power else 0}f} {units[power]}"
