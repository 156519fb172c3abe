"""The archive: every decision, report and change, in SQLite or PostgreSQL, away from the scoring path.

`follower.py` copies Redis's journal into it, and `reader.py` answers the engine. Importing either loads SQLAlchemy, so
only `location.py` is imported by a service that keeps no archive.
"""
