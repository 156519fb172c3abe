"""The statements that many tables share: bulk inserts, upserts, and the named values in `state`."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

import sqlalchemy as sa

from velocheck.answers import from_json, to_json
from velocheck.archive import schema

_ROWS_IN_A_STATEMENT = 64
_STATE = sa.select(schema.state.c.value).where(schema.state.c.name == sa.bindparam("name"))


def insert_many(connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Rows have every column, in order. This is several times as fast as SQLAlchemy's own way."""
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        _insert_into_sqlite(connection, table, rows)
        return
    driver: Any = connection.connection.driver_connection
    driver_error = connection.dialect.loaded_dbapi.Error
    try:
        with driver.cursor().copy(f"COPY {table.name} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types([column.type.compile(connection.dialect).lower() for column in table.c])
            for row in rows:
                copy.write_row(row)
    except driver_error as error:
        raise sa.exc.DBAPIError.instance("COPY", None, error, driver_error) from None


def _insert_into_sqlite(connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """A statement of many rows opens the table once, and waits for Python's lock once."""
    insert = f"INSERT INTO {table.name} VALUES "
    one = f"({', '.join('?' * len(table.c))})"
    size = _ROWS_IN_A_STATEMENT
    cut = len(rows) - len(rows) % size
    if groups := [tuple(chain.from_iterable(rows[at : at + size])) for at in range(0, cut, size)]:
        connection.exec_driver_sql(insert + ", ".join([one] * size), groups)
    if rest := list(rows[cut:]):
        connection.exec_driver_sql(insert + one, rest)


def upsert(
    connection: sa.Connection,
    table: sa.Table,
    rows: Sequence[dict[str, Any]],
    *updated: str,
    summed: Sequence[str] = (),
) -> None:
    """A row that is there already takes only the `updated` columns, and adds the `summed` ones to its own."""
    if rows:
        statement = _upsert_sql(connection.dialect.name, table, tuple(rows[0]), updated, tuple(summed))
        connection.exec_driver_sql(statement, list(rows))


@cache
def _upsert_sql(
    dialect: str, table: sa.Table, columns: tuple[str, ...], updated: tuple[str, ...], summed: tuple[str, ...]
) -> str:
    """Building this with SQLAlchemy costs many times as much as running it."""
    names = ", ".join(f'"{name}"' for name in columns)
    values = ", ".join(f":{name}" if dialect == "sqlite" else f"%({name})s" for name in columns)
    key = ", ".join(f'"{column.name}"' for column in table.primary_key)
    changes = [f'"{name}" = excluded."{name}"' for name in updated]
    changes += [f'"{name}" = {table.name}."{name}" + excluded."{name}"' for name in summed]
    action = f"({key}) DO UPDATE SET {', '.join(changes)}" if changes else "DO NOTHING"
    return f"INSERT INTO {table.name} ({names}) VALUES ({values}) ON CONFLICT {action}"


def get_state(connection: sa.Connection, name: str) -> Any:
    stored = connection.scalar(_STATE, {"name": name})
    return stored and from_json(stored)


def set_state(connection: sa.Connection, name: str, value: object) -> None:
    upsert(connection, schema.state, [{"name": name, "value": to_json(value)}], "value")
