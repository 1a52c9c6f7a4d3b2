from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from pplm.errors import Unavailable
from pplm.settings import Settings
from pplm.store.database import Database
from pplm.store.schema import check_schema, migrate
from pplm.store.tables import metadata


def test_migrations_make_the_tables_even_when_run_at_once(database_url, tmp_path):
    database = Database(Settings(home=tmp_path, database_url=database_url))
    with pytest.raises(Unavailable, match="Run `pplm migrate`"):
        check_schema(database)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(migrate, [database] * 3))
    check_schema(database)
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_database_of_a_newer_version_is_left_alone(stack):
    with stack.database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Unavailable, match="Upgrade pplm"):
        migrate(stack.database)
