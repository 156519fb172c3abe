"""The parts that routes declare their query parameters with."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from velocheck.engine.parsing import MAX_STRING
from velocheck.errors import bad_field
from velocheck.times import parse_bound

Text = Annotated[str, Field(min_length=1, max_length=MAX_STRING)]
Limit = Annotated[int, Field(ge=1, le=1000)]
Cursor = Annotated[str | None, Field(description="From the page before.")]


class Parameters(BaseModel):
    """A misspelt filter is refused: ignoring it would give an answer that looks right."""

    model_config = ConfigDict(extra="forbid")


class InPeriod(Parameters):
    start: Annotated[Text | None, Field(alias="from", description="The earliest timestamp, or a date in UTC.")] = None
    end: Annotated[Text | None, Field(alias="to", description="The timestamp or date before which to stop.")] = None

    def bounds(self) -> tuple[int | None, int | None]:
        from_ms, to_ms = _bound("from", self.start), _bound("to", self.end)
        if from_ms is not None and to_ms is not None and to_ms < from_ms:
            raise bad_field("to", "is before from")
        return from_ms, to_ms


def _bound(name: str, text: str | None) -> int | None:
    try:
        return None if text is None else parse_bound(text)
    except ValueError as error:
        raise bad_field(name, f"{error}; in a URL, + is written %2B" if " " in str(text) else str(error)) from None
