"""Query parameters that a route does not know.

Routes whose parameters are a strict model refuse them. The others have always served such a request, so they still
do, and warn: in the `Velocheck-Warning` header, and in the answer's `warnings` if it has that list.
"""

from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import quote

import msgspec
from fastapi import Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from velocheck.answers import Answer

MAX_WARNINGS = 5
_MAX_NAME_CHARACTERS = 64
_ALSO_KNOWN = "velocheck.known_parameters"

A = TypeVar("A", bound=Answer)


def also_reads(request: Request, names: Iterable[str]) -> None:
    """For a route that reads parameters which its signature cannot name."""
    request.scope[_ALSO_KNOWN] = frozenset(names)


def parameter_warnings(request: Request) -> list[str]:
    """Names are percent-encoded, so that any of them can stand in a header."""
    if not request.scope["query_string"]:
        return []
    known = set(request.scope.get(_ALSO_KNOWN, ()))
    if isinstance(route := request.scope.get("route"), APIRoute):
        known.update(field.alias for field in get_flat_params(route.dependant) if _in_query(field.field_info))
    unknown = [name for name in request.query_params if name not in known][:MAX_WARNINGS]
    return [f"unknown parameter: {quote(name[:_MAX_NAME_CHARACTERS], safe='')}" for name in unknown]


def _in_query(declaration: object) -> bool:
    """The fields of a model of parameters carry no place of their own, and only queries have such models here."""
    return getattr(declaration, "in_", Query.in_) is Query.in_


def warned(answer: A, warnings: list[str]) -> A:
    """A copy, since the warnings belong to this request and not to the remembered answer."""
    return msgspec.structs.replace(answer, warnings=[*answer.warnings, *warnings]) if warnings else answer


class WarnOfUnknownParameters:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_warning(message: Message) -> None:
            served = message["type"] == "http.response.start" and message["status"] < 400
            if served and (warnings := parameter_warnings(Request(scope))):
                message["headers"] = [*message["headers"], (b"velocheck-warning", ", ".join(warnings).encode())]
            await send(message)

        await self._app(scope, receive, send_with_warning if scope["query_string"] else send)
