"""Alembic runs this, inside the transaction that `Database.prepare` has begun."""

from alembic import context

if __name__ == "env_py":
    context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
    context.run_migrations()
