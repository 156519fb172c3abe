"""Starts `velocheck serve` as a side, and the archives that it may have."""

from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from velocheck.archive.database import Database
from velocheck_loadtest.bench import stores, workloads
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.sides import FRESH_ANSWER, Side
from velocheck_loadtest.bench.stores import Store
from velocheck_loadtest.bench.versions import CURRENT, Version
from velocheck_loadtest.bench.workloads import Bodies
from velocheck_loadtest.postgres import Postgres
from velocheck_loadtest.processes import free_ports, private_server


class Archive(NamedTuple):
    url: str
    database_pid: int | None = None

    def size(self) -> int:
        """Of the tables with their indexes, in bytes."""
        database = Database(self.url)
        if self.database_pid:
            query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        else:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        with database.reading() as connection:
            size = int(connection.execute(sa.text(query)).scalar_one())
        database.close()
        return size


def sqlite(lab: Lab) -> Archive:
    return Archive(f"sqlite:///{lab.scratch()}/archive.sqlite")


def postgresql(lab: Lab) -> Archive:
    server = lab.keep(Postgres(*free_ports(1)))
    return Archive(server.new_database(), server.pid)


def serve(
    lab: Lab,
    version: Version = CURRENT,
    store: Store | None = None,
    *,
    rules: Path = workloads.REFERENCE,
    bodies: Bodies | None = None,
    archive: Archive | None = None,
    grpc: bool = False,
    module: str = "velocheck",
) -> Side:
    store = store or stores.embedded(lab)
    env = version.env | {"VELOCHECK_REDIS": store.url} | ({"VELOCHECK_ARCHIVE": archive.url} if archive else {})
    server = lab.keep(private_server(rules, grpc=grpc, env=env, module=module))
    database_pid = archive.database_pid if archive else None
    return Side(server, bodies or lab.regulars, FRESH_ANSWER, store.primaries, archive is not None, database_pid)


def serve_shipped(lab: Lab, version: Version, archive: Archive | None, store: Store | None = None) -> Side:
    rules = lab.shipped_rules(version)
    if archive is None:
        workloads.edit_basics(rules, "keep_archive:", "# keep_archive:")
    return serve(lab, version, store, rules=rules, bodies=lab.strangers, archive=archive)
