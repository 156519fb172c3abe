"""Connections and transactions. No other file but `retention.py` knows which database it is."""

import fcntl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from velocheck.answers import from_json, to_json
from velocheck.archive import schema
from velocheck.archive.location import SQLITE, ArchiveError

FAILURES = (sa.exc.SQLAlchemyError, OSError)
"""The database is away, full, locked or refusing. An operator can mend any of these."""
CONNECTIONS = 4
_WRITE_LOCK = 0x76656C6F
_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON", "journal_size_limit = 67108864")
_WRITER_PRAGMAS = ("cache_size = -65536", "wal_autocheckpoint = 16000")
# A follower that freezes inside a transaction must not keep the others out.
_SESSION = "SET idle_in_transaction_session_timeout = '20s'; SET lock_timeout = '10s'; SET jit = off"


def cause(error: BaseException) -> str:
    """The driver's first line, which holds neither the statement nor its values."""
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0]


class Database:
    """It connects when it is first used. A `writer` may create a SQLite file."""

    def __init__(self, url: str, writer: bool = False) -> None:
        self.file = Path(url.removeprefix(SQLITE)) if url.startswith(SQLITE) else None
        self._writer = writer
        options: dict[str, Any] = {
            "pool_size": CONNECTIONS,
            "max_overflow": 0,
            "pool_timeout": 5,
            "hide_parameters": True,
        }
        if self.file:
            address = sa.URL.create("sqlite", database=str(self.file))
            self._engine = sa.create_engine(address, connect_args={"timeout": 10, "isolation_level": None}, **options)
        else:
            try:
                address = sa.make_url(url).set(drivername="postgresql+psycopg")
            except (sa.exc.ArgumentError, ValueError):
                raise ArchiveError(
                    "--archive is not a URL such as postgresql://USER:PASSWORD@HOST:5432/DATABASE"
                ) from None
            patience = {"connect_timeout": "3", "tcp_user_timeout": "20000", "keepalives_idle": "10"}
            address = address.update_query_dict(patience | dict(address.query))
            self._engine = sa.create_engine(
                address, pool_pre_ping=True, connect_args={"prepare_threshold": None}, **options
            )
        self.name = str(self.file or address.set(drivername="postgresql", query={}))
        sa.event.listen(self._engine, "connect", self._set_up)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        if self.file and not (self._writer or self.file.exists()):
            raise OSError(f"there is no file {self.file}")
        with self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction. Only one runs at a time, over all servers."""
        with self._engine.begin() as connection:
            connection.exec_driver_sql(
                "BEGIN IMMEDIATE" if self.file else f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
            )
            yield connection

    def prepare(self, namespace: str) -> None:
        """Makes or migrates the tables. Raises `ArchiveError` if they are another namespace's, or a later release's."""
        if self.file and not self.file.exists():
            self.file.touch(0o600)
        with self._first_turn(), self.writing() as connection:
            if self.check(connection, may_be_older=True) != schema.REVISION:
                from alembic import command, config

                settings = config.Config(attributes={"connection": connection})
                settings.set_main_option("script_location", "velocheck.archive:migrations")
                command.upgrade(settings, "head")
            owner = get_state(connection, "namespace")
            if owner not in (None, namespace):
                raise ArchiveError(f"the archive {self.name} is that of the namespace {owner!r}; give each its own")
            set_state(connection, "namespace", namespace)

    def check(self, connection: sa.Connection, may_be_older: bool = False) -> str | None:
        """Gives the revision of the tables, or raises `ArchiveError` if this release cannot use them."""
        revision = None
        if sa.inspect(connection).has_table("alembic_version"):
            revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        if revision is None and not may_be_older:
            raise ArchiveError(f"{self.name} holds no archive")
        if revision not in (None, schema.REVISION):
            raise ArchiveError(f"the archive {self.name} has revision {revision}: run the release that wrote it")
        return revision

    @contextmanager
    def _first_turn(self) -> Iterator[None]:
        """SQLite does not wait for its lock when it first turns to WAL. So processes take turns by a file beside it."""
        if self.file is None:
            yield
            return
        with self.file.with_name(f".{self.file.name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _set_up(self, driver: Any, _: object) -> None:
        if self.file:
            for pragma in _PRAGMAS + _WRITER_PRAGMAS if self._writer else ():
                driver.execute(f"PRAGMA {pragma}")
        else:
            driver.execute(_SESSION if self._writer else f"{_SESSION}; SET statement_timeout = '30s'")
            driver.commit()


def insert_many(connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Rows have every column, in order. This is several times as fast as SQLAlchemy's own way."""
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"INSERT INTO {table.name} VALUES ({', '.join('?' * len(table.c))})", list(rows))
        return
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor().copy(f"COPY {table.name} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types([column.type.compile(connection.dialect).lower() for column in table.c])
            for row in rows:
                copy.write_row(row)
    except connection.dialect.loaded_dbapi.Error as error:
        raise sa.exc.OperationalError("COPY", None, error) from None


def upsert(
    connection: sa.Connection,
    table: sa.Table,
    rows: Sequence[dict[str, Any]],
    *updated: str,
    summed: Sequence[str] = (),
) -> None:
    """A row that is there already takes only the `updated` columns, and adds the `summed` ones to its own."""
    insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
    changes: dict[str, Any] = {name: insert.excluded[name] for name in updated}
    changes |= {name: table.c[name] + insert.excluded[name] for name in summed}
    if rows and changes:
        connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes), rows)
    elif rows:
        connection.execute(insert.on_conflict_do_nothing(), rows)


def get_state(connection: sa.Connection, name: str) -> Any:
    stored = connection.scalar(sa.select(schema.state.c.value).where(schema.state.c.name == name))
    return stored and from_json(stored)


def set_state(connection: sa.Connection, name: str, value: object) -> None:
    upsert(connection, schema.state, [{"name": name, "value": to_json(value)}], "value")
