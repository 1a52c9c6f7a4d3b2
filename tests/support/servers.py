"""Real Redis and PostgreSQL servers of the tests' own, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import psycopg
import redis


def installed(name, *folders, missing=sys.exit):
    """A program's path, on PATH or in one of `folders`."""
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *folders]))
    return found or missing(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def send_signal(pid, number):
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Redis:
    def __init__(self, program):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_for(lambda: is_listening(self.port))

    def stop(self):
        self._process.kill()
        self._process.wait()

    def flush(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class Postgres:
    def __init__(self, program, fsync=False):
        self._fsync = fsync
        debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
        self._bin = Path(program("initdb", *debian)).resolve().parent
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        self.port = free_port()

    def _run(self, name, *arguments):
        command = [self._bin / name, "--pgdata", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        # Not UTC, so that a time read without its zone shows.
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={self._fsync} -c timezone=Asia/Tokyo"
        self._run("pg_ctl", "--wait", "--log", self._folder / "log", "--options", options, "start")

    def stop(self, mode="fast"):
        """The mode "immediate" is a crash."""
        self._run("pg_ctl", "--wait", "--mode", mode, "stop")

    @contextmanager
    def frozen(self):
        with psycopg.connect(f"postgres://pplm@127.0.0.1:{self.port}/postgres") as connection:
            others = connection.execute("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()").fetchall()
        pids = [int((self._folder / "data/postmaster.pid").read_text().split()[0]), *(pid for (pid,) in others)]
        for pid in pids:
            send_signal(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in pids:
                send_signal(pid, signal.SIGCONT)

    def new_database(self):
        name, server = f"test_{uuid4().hex}", f"postgres://pplm@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="pplm-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--username", "pplm", "--auth", "trust", "--encoding", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)
