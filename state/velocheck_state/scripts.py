"""The Lua scripts. Redis has no `require`, so each is put together here with the modules of lua/lib/ that it names."""

import re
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
redis.register_function{{function_name = '{name}', callback = callback, flags = {{{flags}}}}}
"""
"""The library is built at the first call, since `struct` and `redis.call` are out of reach while Redis loads it."""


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


def _library(body: str) -> str:
    """Only the constants that are used are given, since a script builds its library at every call."""
    modules = _modules(body, {})
    used = re.findall(r"constants(?:'\))?\.([A-Z_]+)", "".join([body, *modules.values()]))
    values = {name: getattr(constants, name) for name in sorted(set(used))}
    fields = [f"{name} = {value.decode() if isinstance(value, bytes) else value!r}" for name, value in values.items()]
    built = [f"modules.{name} = (function()\n{source}end)()" for name, source in modules.items()]
    return "\n".join([_REQUIRE, f"modules.constants = {{{', '.join(fields)}}}", *built])


def _script(name: str, flags: str = "") -> Script:
    """The `#!lua` line has a full or read-only Redis refuse a script whole, rather than part way through."""
    body = _read(name)
    return Script("\n".join([f"#!lua flags={flags}" if flags else "#!lua", _library(body), body]))


def _resident(name: str, flags: str = "") -> Script:
    """A script that is also a function. A script makes its library anew at every call, and a function keeps it."""
    body, source = _read(name), _script(name, flags).source
    function = f"velocheck_{name}_{sha1((_FUNCTION + source).encode(), usedforsecurity=False).hexdigest()[:16]}"
    library = _FUNCTION.format(name=function, library=_library(body), body=body, flags=flags and repr(flags))
    return Script(source, Function(function, library))


COUNT = _resident("count")
FINISH = _resident("finish", "allow-oom")
PLACE = _resident("place")
RECALL = _script("recall", "no-writes")
REPLACE = _script("replace", "allow-oom")
UNPEND = _script("unpend", "allow-oom")
LOCATE = _script("locate", "allow-oom")

CLAIM = _script("claim")
NOTE = _script("note", "allow-oom")
VISIT = _resident("visit")
OVERDUE = _script("overdue", "allow-oom")
LOG = _script("log", "allow-oom")

TIMELINE = _script("timeline", "allow-oom")
TOP = _script("top", "no-writes")
ERASE = _script("erase", "allow-oom")
ADD_COUNTS = _script("add_counts")
SAMPLE = _script("sample")
LIST_CHANGE = _script("list_change")
HEARTBEAT = _script("heartbeat", "allow-oom")
