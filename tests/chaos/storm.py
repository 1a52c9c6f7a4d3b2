"""Seeded faults in a running deployment, each of which is mended a little later."""

import random
import signal
import time
from collections import Counter
from contextlib import suppress

import httpx

from tests.support.servers import send_signal, wait_for

WORKERS = 3
LEASE_SECONDS = 2


class Storm:
    """Restarts a process that has ended, as its supervisor would. Without servers, it is the embedded stack."""

    def __init__(self, deployment, seed, changes, redis=None, postgres=None, bad=()):
        """bad: a change for each further worker. Those are struck only by `changes` and by the servers' faults."""
        self._deployment, self._draw, self._changes = deployment, random.Random(seed), changes
        self._redis, self._postgres = redis, postgres
        self._api, self._workers = deployment.start_api(), [self._new_worker() for _ in range(WORKERS)]
        wait_for(lambda: len(deployment.workers()) == WORKERS)
        self._bad = {change: self._new_worker(change) for change in bad}
        self._mends = {}  # by what is broken: when it is mended, and how
        self.faults = Counter()
        self.kinds = [self.kill_worker, self.freeze_worker, self.terminate_worker, self.kill_api]
        if redis:
            self.kinds += [self.flush_redis, self.restart_redis, self.restart_postgres]

    def strike(self, count):
        """Every kind comes once, in a random order, before any comes again."""
        deck = []
        while self.faults.total() < count:
            self.pause(self._draw.uniform(0.2, 1.2))
            deck = deck or self._draw.sample(self.kinds, len(self.kinds))
            if deck[0]():
                self.faults[deck.pop(0).__name__] += 1

    def pause(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._mend(time.monotonic())
            if "api" not in self._mends and not self._api.is_alive():
                self._api = self._deployment.start("api", "--port", self._deployment.port)
            self._workers = [worker if worker.is_alive() else self._new_worker() for worker in self._workers]
            self._bad = {bad: each if each.is_alive() else self._new_worker(bad) for bad, each in self._bad.items()}
            time.sleep(0.1)

    def calm(self):
        self._mend(float("inf"))

    def kill_worker(self):
        return self._signal_a_worker(signal.SIGKILL)

    def terminate_worker(self):
        return self._signal_a_worker(signal.SIGTERM)

    def freeze_worker(self):
        """From half its lease to long past it."""
        if pid := self._signal_a_worker(signal.SIGSTOP):
            self._later(pid, 3 * LEASE_SECONDS, lambda: send_signal(pid, signal.SIGCONT), least=LEASE_SECONDS / 2)
        return pid

    def kill_api(self):
        return self._break("api", self._api.kill, lambda: None)

    def flush_redis(self):
        return "redis" not in self._mends and not self._redis.flush()

    def restart_redis(self):
        return self._break("redis", self._redis.stop, self._redis.start)

    def restart_postgres(self):
        mode = self._draw.choice(["fast", "immediate"])
        return self._break("postgres", lambda: self._postgres.stop(mode), self._postgres.start)

    def _new_worker(self, *more):
        return self._deployment.start("worker", changes=[*self._changes, *more])

    def _signal_a_worker(self, number):
        """One that is at work, unless the API names none for a while."""
        for _ in range(15):
            free = [worker.pid for worker in self._workers if worker.is_alive() and worker.pid not in self._mends]
            if busy := [pid for pid in self._busy_workers() if pid in free]:
                break
            self.pause(0.1)
        if not free:
            return None
        send_signal(pid := self._draw.choice(busy or free), number)
        return pid

    def _busy_workers(self):
        with suppress(httpx.HTTPError):
            items = self._deployment.http.get("/v1/workers", timeout=1).raise_for_status().json()["items"]
            return [int(each["name"].split("@")[0]) for each in items if each["step"]]
        return []

    def _break(self, name, stop, start):
        if name in self._mends:
            return False
        stop()
        self._later(name, LEASE_SECONDS * 1.5, start)
        return True

    def _later(self, name, most, mend, least=0):
        self._mends[name] = time.monotonic() + self._draw.uniform(least, most), mend

    def _mend(self, until):
        for name in [name for name, (at, _) in self._mends.items() if at <= until]:
            self._mends.pop(name)[1]()
