"""What a column can be read as."""

from decimal import Decimal
from typing import Literal

Type = Literal["string", "number", "bool", "time", "list"]
"""A list is given as the file has it: as JSON text, or parsed."""
Value = str | bool | int | Decimal | None
"""A number is an int or a Decimal, never a float. A time is an int: epoch milliseconds."""
