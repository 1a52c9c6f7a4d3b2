"""The `--quick` option: about a minute of tests, on tiny models and SQLite, with no server or worker process.

A new test is part of it unless it uses one of those or a model from the Hub, or is marked `slow`.
That mark is for a test of over about half a second.
"""

import pytest

SLOW_FOLDERS = {"benchmarks", "chaos", "dashboard", "end_to_end"}
SLOW_FIXTURES = {"postgres", "redis", "program"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out the slow tests.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out by --quick")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("--quick") and collection_path.parent.name == "tests" and collection_path.name in SLOW_FOLDERS:
        return True
    return None


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=list(filter(_is_slow, items)))
        items[:] = [item for item in items if not _is_slow(item)]


def _is_slow(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return bool(
        item.get_closest_marker("slow")
        or SLOW_FIXTURES.intersection(item.fixturenames)
        or parameters.get("database_url") == "postgresql"
    )


@pytest.fixture(scope="session", autouse=True)
def _skip_processes_and_hub_models(request):
    """Skips a quick test at the moment that it starts pplm's processes or asks the Hub, which no fixture shows."""
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--quick"):
            from huggingface_hub import set_client_factory

            def skip(*_, **__):
                pytest.skip("too slow for --quick")

            set_client_factory(skip)
            patch.setattr("tests.support.forks.Deployment.__init__", skip)
            patch.setattr("tests.support.processes.Processes.__init__", skip)
        yield
