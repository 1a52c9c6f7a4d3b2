"""Service packages are imported by the fixtures that need them, so the engine's tests run without any."""

import gc
import inspect
import os
import shutil
import signal
import sqlite3
from contextlib import suppress
from functools import partial

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

pytest_plugins = ["tests.quick"]

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-programs", action="store_true", help="Fail, not skip, where a program is missing.")
    parser.addoption("--both-databases", action="store_true", help="As if every test had the mark of that name.")
    parser.addoption("--chaos-faults", type=int, default=14, help="How many the chaos test injects on each stack.")
    parser.addoption("--chaos-jobs", type=int, default=1, help="The fewest of each kind that it runs.")
    parser.addoption("--chaos-seed", type=int, default=0)
    parser.addoption("--schemathesis-phases", default="examples,fuzzing,stateful", help="`coverage` takes a minute.")
    parser.addoption("--schemathesis-examples", type=int, default=8, help="How many it draws for each route.")


def pytest_configure(config):
    config.addinivalue_line("markers", "both_databases: runs on PostgreSQL as well as on SQLite")
    # A shell's background job ignores Ctrl-C, and so would every command that a test starts and interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    """A test runs on SQLite alone, unless it is marked `both_databases` or itself takes `database_url`."""
    if "database_url" in metafunc.fixturenames and (
        metafunc.definition.get_closest_marker("both_databases")
        or "database_url" in inspect.signature(metafunc.function).parameters
        or metafunc.config.getoption("--both-databases")
    ):
        metafunc.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
    elif any(mark.name == "both_databases" for mark in metafunc.definition.own_markers):
        pytest.fail(f"{metafunc.definition.name} is marked both_databases, but no fixture of it takes database_url.")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collection imports lives to the end. Walking it would take a quarter of a second in each `gc.collect`."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """Files of a few long tests go first, so that parallel processes end together."""
    items.sort(key=lambda item: item.path.parent.name not in ("end_to_end", "cli", "benchmarks"))


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test may reach the database or server of whoever runs it."""
    for name in [name for name in os.environ if name.startswith("PPLM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PPLM_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def program(request):
    from tests.support.servers import installed

    return partial(installed, missing=pytest.fail if request.config.getoption("--require-programs") else pytest.skip)


@pytest.fixture(scope="session")
def postgres(program):
    from tests.support.servers import Postgres

    with Postgres(program) as server:
        yield server


@pytest.fixture
def redis(program):
    from tests.support.servers import Redis

    with Redis(program) as server:
        yield server


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a random-weight model, which a worker loads like any other."""
    from tests.support.models import stock_model, tiny_tokenizer

    folder = tmp_path_factory.mktemp("tiny-model")
    stock_model().save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture
def database_url(request):
    if getattr(request, "param", "sqlite") == "sqlite":
        return ""
    postgres = request.getfixturevalue("postgres")
    # At once, before its files reach the disk. Hundreds of databases take a minute to remove at the end.
    request.addfinalizer(partial(postgres.drop_database, url := postgres.new_database()))
    return url


@pytest.fixture(scope="session")
def migrated_home(tmp_path_factory, tiny_model):
    """A PPLM_HOME with an empty database and queue, which are copied far sooner than they are made."""
    from sqlalchemy import Engine, event

    from tests.support.stack import Stack

    @event.listens_for(Engine, "connect")
    def skip_fsync(connection, _):
        """No test cuts the power, so this process need not wait for the disk at each commit."""
        if isinstance(connection, sqlite3.Connection):
            with suppress(sqlite3.DatabaseError):  # a damaged file, which is for pplm to report
                connection.execute("PRAGMA synchronous=OFF")

    home = tmp_path_factory.mktemp("migrated") / "home"
    Stack(home=home, tiny_model=tiny_model).database.engine.dispose()
    return home


@pytest.fixture
def make_stack(tmp_path, tiny_model, migrated_home):
    from tests.support.stack import Stack

    home, made = tmp_path / "home", []

    def make(**settings):
        if not (home.exists() or settings.get("database_url")):
            shutil.copytree(migrated_home, home, ignore=shutil.ignore_patterns("*-shm"))
        made.append(Stack(home=home, tiny_model=tiny_model, **settings))
        return made[-1]

    yield make
    for stack in made:
        stack.database.engine.dispose()


@pytest.fixture
def stack(make_stack, database_url):
    """The API and a worker in this process."""
    return make_stack(database_url=database_url)
