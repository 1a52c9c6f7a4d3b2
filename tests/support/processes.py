"""The `pplm` command as real processes."""

import os
import subprocess
import sys
from contextlib import suppress

import httpx

from tests.support.servers import free_port, is_listening, wait_for

PPLM = [sys.executable, "-m", "pplm"]


class Processes:
    """Starts commands that share an environment, and ends those still running at the end."""

    def __init__(self, folder, show_logs=True, **environment):
        self._show_logs = show_logs
        self.folder, self.environment, self._started = folder, {"PPLM_DEVICE": "cpu", **environment}, []

    def start(self, *arguments, program=PPLM):
        log = self.folder / f"{len(self._started)}-{arguments[0]}.log"
        with log.open("w") as file:
            environment = os.environ | self.environment
            process = subprocess.Popen([*program, *map(str, arguments)], env=environment, stdout=file, stderr=file)
        process.output = log.read_text
        self._started.append(process)
        return process

    def run(self, *arguments):
        process = self.start(*arguments)
        return process.wait(300), process.output()

    def start_server(self, *arguments):
        port = free_port()
        process = self.start(*arguments, "--port", port)
        wait_for(lambda: is_listening(port) or process.poll() is not None)
        assert process.poll() is None, process.output()
        token = self.environment.get("PPLM_API_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return process, httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60)

    def start_worker(self, program=PPLM):
        process = self.start("worker", program=program)
        wait_for(lambda: "is ready" in process.output() or process.poll() is not None)
        assert process.poll() is None, process.output()
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.terminate()
        for process in self._started:
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
            process.kill()
            if self._show_logs:
                print(f"--- {process.args[3:]}\n{process.output()[-4000:]}")


def follow(http, job_id):
    """Yields each sample as a live reader gets it."""
    after, done = "0", False
    while not done:

        def next_page(after=after):
            page = http.get(f"/v1/jobs/{job_id}/samples", params={"after": after, "limit": 7}).json()
            return (page["items"] or page["done"]) and page

        page = wait_for(next_page)
        yield from page["items"]
        after, done = page["next"], page["done"]
