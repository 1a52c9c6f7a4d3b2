"""Alembic migrations for the tables in `pplm.store.tables`."""
