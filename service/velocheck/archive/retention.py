"""Removes what is older than `keep_archive`, in bounded steps. PostgreSQL has a partition for each week."""

import sqlalchemy as sa

from velocheck.archive import index, schema
from velocheck.archive.database import Database, get_state, set_state
from velocheck.archive.schema import BY_WEEK, JUMPS_MS, SPAN_MS, WEEK_US
from velocheck_rules import DAY_MS

GRACE_MS = DAY_MS
"""A shorter `keep_archive` deletes nothing until no server has asked for a longer one for this long."""
_STEP = 2000


def add_week(connection: sa.Connection, week: int) -> None:
    for table, width in BY_WEEK.items() if connection.dialect.name == "postgresql" else ():
        name, bounds = f"{table.name}_{week}", f"FROM ({week * width}) TO ({(week + 1) * width})"
        connection.exec_driver_sql(f"CREATE TABLE IF NOT EXISTS {name} PARTITION OF {table.name} FOR VALUES {bounds}")


def expire(database: Database, keep_ms: int, now_ms: int) -> bool:
    """Takes one step, and gives whether there is more to do."""
    with database.writing() as connection:
        longest_ms, asked_ms = get_state(connection, "keep") or (0, 0)
        if keep_ms >= longest_ms or now_ms - asked_ms > GRACE_MS:
            longest_ms = keep_ms
            set_state(connection, "keep", [keep_ms, now_ms])
        before_seq = (now_ms - longest_ms) * 1000
        index.forget_spans(connection, before_seq)
        connection.execute(schema.jumps.delete().where(schema.jumps.c.span < (now_ms - JUMPS_MS) // SPAN_MS))
        ended = _delete(connection, schema.list_entries, schema.list_entries.c.due_ms < now_ms - GRACE_MS)
        if database.file is None:
            return _drop_a_week(connection, before_seq // WEEK_US) or ended
        # The terms go a week at a time, since they are ordered by week.
        limits = {schema.entries: before_seq, schema.hits: before_seq, schema.terms: before_seq // WEEK_US}
        return max(ended, *(_delete(connection, table, table.c[0] < limit) for table, limit in limits.items()))


def _delete(connection: sa.Connection, table: sa.Table, is_old: sa.ColumnElement[bool]) -> bool:
    key = list(table.primary_key)
    oldest = sa.select(*key).where(is_old).limit(_STEP)
    return connection.execute(table.delete().where(sa.tuple_(*key).in_(oldest))).rowcount == _STEP


def _drop_a_week(connection: sa.Connection, before_week: int) -> bool:
    children = "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = 'entries'::regclass"
    weeks = [int(name.rpartition("_")[2]) for name in connection.exec_driver_sql(children).scalars()]
    if not weeks or min(weeks) >= before_week:
        return False
    connection.exec_driver_sql(f"DROP TABLE {', '.join(f'{table.name}_{min(weeks)}' for table in BY_WEEK)}")
    return True
