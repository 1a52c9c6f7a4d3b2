"""A deployment of real processes that start in a moment, being forked from one that has made the slow imports."""

import gc
import json
import multiprocessing
import os

import httpx

from tests.support.servers import free_port, is_listening, wait_for

TOKEN = "s3cret-t0ken"
_FORKS = multiprocessing.get_context("forkserver")
_PRELOADED = ["pplm_workers.runtime.process", "pplm.cli.serve", "transformers.models.gpt2.modeling_gpt2"]
_FORKS.set_forkserver_preload(_PRELOADED)


def preload(*modules):
    """Import these too before the first fork."""
    _FORKS.set_forkserver_preload([*_PRELOADED, *modules])


def _main(arguments, environment, log, changes):
    from pplm.cli import main

    gc.freeze()  # or each collection would walk, and so copy, all that was imported
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    for change in changes:
        change()
    main(arguments)


class Deployment:
    """`changes` are module-level functions that a process calls before it runs its command."""

    def __init__(self, folder, show_log=True, **environment):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PPLM_")}
        usual = {"PPLM_DEVICE": "cpu", "PPLM_THREADS": "1", "PPLM_LEASE_SECONDS": "2", "PPLM_API_TOKEN": TOKEN}
        self.environment = {**inherited, "PPLM_HOME": str(folder / "home"), **usual, **environment}
        self.port, self._log, self._show_log, self._started = free_port(), folder / "log", show_log, []
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", headers=headers, timeout=60)
        self._log.touch()

    def start(self, *arguments, changes=(), log=None):
        command = list(map(str, arguments))
        process = _FORKS.Process(target=_main, args=(command, self.environment, log or self._log, changes))
        process.start()
        self._started.append(process)
        return process

    def run(self, *arguments, changes=()):
        """A command's exit status, and all that it printed."""
        (log := self._log.with_name(f"log-{len(self._started)}")).touch()
        (process := self.start(*arguments, changes=changes, log=log)).join(300)
        return process.exitcode, log.read_text()

    def start_api(self, changes=()):
        process = self.start("api", "--port", self.port, changes=changes)
        wait_for(lambda: is_listening(self.port) or not process.is_alive())
        return process

    def submit(self, body):
        return self.http.post("/v1/jobs", json=body).raise_for_status().json()["id"]

    def job(self, job_id):
        return self.http.get(f"/v1/jobs/{job_id}").json()

    def workers(self):
        return self.http.get("/v1/workers").json()["items"]

    def output(self):
        return self._log.read_text()

    def records(self):
        """The log's whole lines of JSON."""
        return [json.loads(line) for line in self.output().split("\n")[:-1] if line.startswith("{")]

    def __enter__(self):
        (migration := self.start("migrate")).join()
        assert migration.exitcode == 0, self.output()
        return self

    def __exit__(self, *_):
        self.http.close()
        for process in self._started:
            process.kill()
            process.join()
        if self._show_log:
            print(self.output()[-6000:])
