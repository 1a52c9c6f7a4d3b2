"""Jobs of every kind run while their processes and servers are killed, frozen and wiped.

--chaos-faults and --chaos-jobs make it longer.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from sqlalchemy import func, select

from pplm.jobs.registry import KINDS
from pplm.settings import Settings
from pplm.store import backups, tables
from pplm.store.database import Database
from tests.chaos import changes
from tests.chaos.storm import Storm
from tests.chaos.users import User, run_each_kind
from tests.support.forks import TOKEN, Deployment, preload
from tests.support.generators import masked_base
from tests.support.servers import Postgres, Redis
from tests.support.synthesis import CHAT

# A worker would import these at its first build.
preload("sklearn.linear_model", "sklearn.feature_extraction.text")


@pytest.fixture(scope="module")
def calm(tmp_path_factory, tiny_model):
    """What each kind's job gives when nothing disturbs it, and a backup with the jobs and models that they need."""
    folder, models = tmp_path_factory.mktemp("calm"), f"{tiny_model},{CHAT},{masked_base()}"
    with Deployment(folder, show_log=False, PPLM_MODELS=models, PPLM_LEASE_SECONDS="60") as deployment:
        deployment.start("worker", changes=[changes.small_steps]), deployment.start_api()
        users = {}

        def run(kind, spec):
            users[kind] = User(deployment.http, kind, spec)
            return users[kind].run_job()

        run_each_kind(tiny_model, run)
        backups.back_up(Settings.model_validate(deployment.environment), folder / "backup")
    assert users.keys() == KINDS.keys()
    return SimpleNamespace(users=users, models=models, backup=folder / "backup")


@pytest.fixture
def run_storm(tmp_path, calm, program, request):
    """Runs jobs through a storm, and checks all that is promised of them."""

    def run(stack, kinds, faults, *changed, only=None, patience=180, bad=()):
        with ExitStack() as own:
            servers, urls = [], {}
            if stack == "servers":
                redis, postgres = servers = [own.enter_context(server(program)) for server in (Redis, Postgres)]
                urls = {"PPLM_BROKER_URL": redis.url, "PPLM_DATABASE_URL": postgres.new_database()}
            deployment = Deployment(tmp_path, PPLM_MODELS=calm.models, **urls)
            backups.restore(Settings.model_validate(deployment.environment), calm.backup)
            own.enter_context(deployment)
            seed = request.config.getoption("--chaos-seed")
            storm = Storm(deployment, seed, [changes.small_steps, *changed], *servers, bad=bad)
            own.callback(storm.calm)
            storm.kinds = [getattr(storm, only)] if only else storm.kinds
            users = [User(deployment.http, kind, calm.users[kind].spec) for kind in kinds]
            work_through(storm, users, faults, request.config.getoption("--chaos-jobs"), patience)
            check_promises(deployment, users, calm.users)
            freed = sum("Freed" in record["message"] for record in deployment.records())
        jobs = {user.kind: len(user.outcomes) for user in users}
        return f"{stack}: {jobs} and {freed} expired leases through {dict(storm.faults)}"

    return run


def work_through(storm, users, faults, least, patience):
    with ThreadPoolExecutor(len(users)) as pool:
        running = [pool.submit(user.keep_submitting, least) for user in users]
        try:
            storm.strike(faults)
            for user in users:
                user.last_job.set()
            deadline = time.monotonic() + patience * least
            while not all(each.done() for each in running) and time.monotonic() < deadline:
                storm.pause(0.2)
        finally:
            for user in users:
                user.gives_up.set()
    for each in running:
        each.result()
    storm.calm()
    storm.pause(2)


def check_promises(deployment, users, undisturbed):
    for user in users:
        assert user.outcomes == undisturbed[user.kind].outcomes * len(user.outcomes), f"{user.kind} came out otherwise"

    database = Database(Settings.model_validate(deployment.environment))
    with database.read() as connection:
        submitted = connection.scalar(select(func.count(tables.jobs.c.idempotency_key)))
        states = set(connection.scalars(select(tables.chunks.c.state)))
        made = [
            connection.scalar(select(func.count()).select_from(each)) for each in (tables.attributes, tables.models)
        ]
    database.engine.dispose()
    kinds = [user.kind for user in (*users, *undisturbed.values()) for _ in user.outcomes]
    assert submitted == len(kinds), "a submission that was sent again made a second job"
    assert sum(made) == sum(kind.startswith("train") for kind in kinds), "a job stored its model twice"
    # The samples' key is a second guard behind the fence. It turns a stale worker's commit into these two.
    errors = [each for each in deployment.records() if each["level"] == "ERROR" and each["logger"].startswith("pplm")]
    errors = [each for each in errors if "a field of a later release" not in str(each)]
    assert (states, errors) == ({"done"}, []), "a step was reopened, or met an error"
    assert TOKEN not in deployment.output()


@pytest.mark.parametrize("stack", ["servers", "embedded"])
def test_every_job_comes_through_whole(run_storm, stack, request, tmp_path):
    faults = request.config.getoption("--chaos-faults")
    bad = changes.BAD_WORKERS if stack == "servers" else ()
    print(run_storm(stack, KINDS, faults, changes.slow_checks, changes.dies_once_in_each_phase, bad=bad))
    deaths = [path.name.split()[2:] for path in tmp_path.glob("home/died in *")]
    # Builds, revisions and predictions have no chunks.
    assert {kind for kind, _ in deaths} == set(KINDS) and len(deaths) == 3 * len(KINDS) - 3, deaths


# Few users, for a short queue. Behind a backlog, a frozen worker is back before its chunk is claimed again.
def test_it_fails_without_fencing(run_storm):
    with pytest.raises(AssertionError, match=r"a step was reopened|a job did not succeed"):
        run_storm("servers", ["generate"] * 2, 6, changes.slow_tokens, changes.no_fencing, only="freeze_worker")


def test_it_fails_without_the_sweeper(run_storm):
    with pytest.raises(AssertionError, match="a job never ended"):
        run_storm("embedded", ["revise_dataset"], 0, changes.dies_once_in_each_phase, changes.no_sweeper, patience=6)
