"""The Lua scripts. Redis has no `require`, so each is put together here with the modules of lua/lib/ that it names."""

import json
import re
from dataclasses import dataclass
from functools import cache
from hashlib import sha1
from importlib.resources import files

from velocheck_state import constants
from velocheck_state.link import Function, Script

_REQUIRE = "local modules = {}\nlocal function require(name) return modules[name] end"
_FUNCTION = """#!lua name={name}
local KEYS, ARGV, main
local function build()
{library}
return function()
{body}
end
end
local function callback(keys, args)
  KEYS, ARGV, main = keys, args, main or build()
  return #args == 0 or main()
end
redis.register_function{registration}
"""
"""The library is built at the first call, since `struct` and `redis.call` are out of reach while Redis loads it."""
_HOLDING = """local redis = require('held')
"""
_HELD_BODY = """redis.forget()
return redis.forget((function()
{body}
end)())
"""


@cache
def _read(path: str) -> str:
    return (files(__package__) / "lua" / f"{path}.lua").read_text()


def _modules(source: str, found: dict[str, str]) -> dict[str, str]:
    """The source of each module that `source` needs, after those that the module needs itself."""
    for name in re.findall(r"require\('(\w+)'\)", source):
        if name not in found and name != "constants":
            _modules(_read(f"lib/{name}"), found)
            found[name] = _read(f"lib/{name}")
    return found


def _library(body: str, kvrocks: bool, held: bool = False, resident: bool = False) -> str:
    """Only the constants that are used are given, since a script builds its library at every call."""
    holding = _modules(_HOLDING, {}) if held else {}
    modules = _modules(body, dict(holding))
    used = set(re.findall(r"constants(?:'\))?\.([A-Z_]+)", "".join([body, *modules.values()])))
    known = vars(constants) | {"KVROCKS": kvrocks, "RESIDENT": resident}
    values = {name: known[name] for name in sorted(used)}
    fields = [f"{name} = {json.dumps(value, default=bytes.decode)}" for name, value in values.items()]
    built = [f"modules.{name} = (function()\n{source}end)()" for name, source in modules.items()]
    if held:  # Every later module, and the body, then takes it for Redis.
        built.insert(len(holding), _HOLDING)
    return "\n".join([_REQUIRE, f"modules.constants = {{{', '.join(fields)}}}", *built])


def script(name: str, *flags: str, resident: bool = False, kvrocks: bool = False, held: bool = False) -> Script:
    """The `#!lua` line has a full or read-only Redis refuse a script whole, rather than part way through.

    A `resident` script is also a function. A script makes its library anew at every call, and a function keeps it.
    A `held` script reads its own writes, and Redis keeps none of them (lua/lib/held.lua).
    """
    kvrocks_flags = [flag for flag in flags if flag != "allow-oom"]
    for_kvrocks = None if kvrocks else script(name, *kvrocks_flags, resident=resident, kvrocks=True, held=held)
    body = _HELD_BODY.format(body=_read(name)) if held else _read(name)
    library = _library(body, kvrocks, held)
    source = "\n".join([f"#!lua flags={','.join(flags)}" if flags else "#!lua", library, body])
    if not resident:
        return Script(source, None, for_kvrocks)
    called = f"velocheck_{name}_{sha1((_FUNCTION + source).encode(), usedforsecurity=False).hexdigest()[:16]}"
    listed = f"{{{', '.join(map(repr, flags))}}}"
    registration = f"{{function_name = '{called}', callback = callback, flags = {listed}}}"
    if kvrocks:
        registration = f"('{called}', callback, {listed})"
    kept = _library(body, kvrocks, held, resident=True)
    function = _FUNCTION.format(name=called, library=kept, body=body, registration=registration)
    return Script(source, Function(called, function), for_kvrocks)


_MANY_SLOTS = "allow-cross-slot-keys"


@dataclass(frozen=True)
class Counting:
    """The scripts that an event may need until it has its readings."""

    count: Script
    locate: Script
    seek: Script
    claim: Script
    visit: Script


def _counting(held: bool) -> Counting:
    return Counting(
        script("count", resident=True, held=held),
        script("locate", "allow-oom", resident=True, held=held),
        script("seek", "allow-oom", _MANY_SLOTS, resident=True, held=held),
        script("claim", _MANY_SLOTS, resident=True, held=held),
        script("visit", _MANY_SLOTS, resident=True, held=held),
    )


COUNTING = _counting(held=False)
REHEARSING = _counting(held=True)
FINISH = script("finish", "allow-oom", resident=True)
PLACE = script("place", resident=True)
LOAD = script("load", resident=True)
RECALL = script("recall", "no-writes")
REPLACE = script("replace", "allow-oom")
UNPEND = script("unpend", "allow-oom", _MANY_SLOTS)
READ = script("read", "allow-oom", resident=True, held=True)

FINISH_EACH = script("finish_each", "allow-oom", _MANY_SLOTS, resident=True)
SPEND = script("spend", "allow-oom", _MANY_SLOTS, resident=True)
PARTS = script("parts", "allow-oom")
OVERDUE = script("overdue", "allow-oom", _MANY_SLOTS)
MIGRATE_FINAL = script("migrate_final", "allow-oom")

JOURNAL_ADD = script("journal_add", "allow-oom")
JOURNAL_STATE = script("journal_state", "allow-oom")
JOURNAL_COPIED = script("journal_copied", "allow-oom")
JOURNAL_RENAME = script("journal_rename", "allow-oom")
JOURNAL_UPDATE = script("journal_update", "allow-oom")
LEASE = script("lease", "allow-oom")
BEACON = script("beacon", "allow-oom")
PULSE = script("pulse", "allow-oom")
RAISE = script("raise", "allow-oom")
MARK = script("mark", "allow-oom")
MARKS_IN_USE = script("marks_in_use", "allow-oom")

TIMELINE = script("timeline", "allow-oom", resident=True)
TOP = script("top", "no-writes")
ERASE = script("erase", "allow-oom")
ADD_COUNTS = script("add_counts")
SAMPLE = script("sample")
LIST_CHANGE = script("list_change")
LIST_FOLLOW = script("list_follow", "no-writes")
LIST_LOOK_UP = script("list_look_up", "no-writes", _MANY_SLOTS)
LIST_FLAG_LOOK = script("list_flag_look", "allow-oom", _MANY_SLOTS)
LIST_FLAG_RAISE = script("list_flag_raise", "allow-oom")
LIST_TEND = script("list_tend", "allow-oom")
HEARTBEAT = script("heartbeat", "allow-oom")
