"""`velocheck train`."""

import inspect
from typing import Any

import typer

from velocheck.cli import suggest


def command(context: typer.Context, **_: Any) -> None:
    """Train a model of fraud, from a labelled file or the archive, and write a rule set that serves it.

    It learns from the earlier payments, and reports how the model does on later ones.

    \b
    velocheck train payments.csv --out next
    """
    suggest.run(context, ["lightgbm", "onnxmltools", "onnxruntime"])


# It takes the options of `suggest`, but for one.
_shared = inspect.signature(suggest.command)
command.__signature__ = _shared.replace(  # type: ignore[attr-defined]
    parameters=[each for name, each in _shared.parameters.items() if name != "max_rules"]
)
