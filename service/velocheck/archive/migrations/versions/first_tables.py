"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "1", None


def _required(kind: type[sa.types.TypeEngine[int]], *names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _seq() -> sa.Column[int]:
    return sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False)


def upgrade() -> None:
    op.create_table(
        "entries",
        _seq(),
        *_required(sa.BigInteger, "timestamp"),
        sa.Column("short_id", sa.Integer, index=True),
        *_required(sa.SmallInteger, "kind"),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.Column("lookups", sa.LargeBinary),
        postgresql_partition_by="RANGE (seq)",
    )
    op.create_table(
        "terms",
        *_required(sa.Integer, "week"),
        *_required(sa.BigInteger, "term", "seq", "mask"),
        sa.PrimaryKeyConstraint("week", "term", "seq"),
        postgresql_partition_by="RANGE (week)",
        sqlite_with_rowid=False,
    )
    op.create_table(
        "spans",
        *_required(sa.BigInteger, "span", "hour", "first_seq", "last_seq"),
        *_required(sa.Integer, "decisions"),
        sa.PrimaryKeyConstraint("span", "hour"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_spans_hour", "spans", ["hour"])
    op.create_table(
        "hits",
        _seq(),
        sa.Column("timestamp", sa.BigInteger, nullable=False, index=True),
        *_required(sa.BigInteger, "merchant", "amount_high", "amount_low"),
        sa.Column("waiting_us", sa.BigInteger),
        sa.Column("fraud", sa.Boolean),
        sa.Column("rules", sa.LargeBinary, nullable=False),
        sa.Column("currency", sa.LargeBinary, nullable=False),
        postgresql_partition_by="RANGE (seq)",
    )
    waiting = sa.text("waiting_us IS NOT NULL")
    op.create_index("ix_hits_waiting_us", "hits", ["waiting_us"], sqlite_where=waiting, postgresql_where=waiting)
    op.create_table(
        "jumps",
        *_required(sa.BigInteger, "span", "term"),
        sa.Column("what", sa.String, nullable=False),
        sa.Column("field", sa.String, nullable=False),
        *_required(sa.BigInteger, "seq", "from_us"),
        *_required(sa.Integer, "count"),
        sa.Column("usual", sa.Float),
        sa.PrimaryKeyConstraint("span", "term", "what"),
    )
    op.create_table(
        "erasures",
        sa.Column("term", sa.BigInteger, primary_key=True),
        sa.Column("until_us", sa.BigInteger, primary_key=True, index=True),
        sa.Column("text_term", sa.BigInteger),
        sa.Column("field", sa.String, nullable=False),
        *_required(sa.BigInteger, "reached"),
        sa.Column("done", sa.Boolean, nullable=False, index=True),
    )
    op.create_table(
        "list_entries",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("text_term", sa.BigInteger, nullable=False, index=True),
        sa.Column("due_ms", sa.BigInteger, index=True),
        sa.Column("note", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "rulesets",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("description", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "state", sa.Column("name", sa.String, primary_key=True), sa.Column("value", sa.LargeBinary, nullable=False)
    )
