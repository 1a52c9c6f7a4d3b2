"""Runs many small jobs for one model in one batch, which they join and leave as they come and end.

Each job still has its own steps and leases. Only the claims, the renewals and the passes through the model are shared.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from threading import Event
from typing import NamedTuple

from pplm.decode.scheduler import Scheduler
from pplm.errors import Unavailable
from pplm.jobs.generate.pipeline import GeneratePipeline
from pplm.jobs.generate.run import Run
from pplm.store.database import Database
from pplm.store.queue import leases
from pplm.store.queue.leases import Claimant, Lease
from pplm_workers.handler import Handler
from pplm_workers.results import Commit
from pplm_workers.runtime.heartbeat import Heartbeat, Stopping
from pplm_workers.step import LeasedStep

# Runs a step that began at a given time, and settles its lease. One that returns None goes on, and gives True.
Settle = Callable[[Lease, Callable[[], Commit | None], float], bool]

# After so long, it takes no more jobs if others of the same priority wait.
TURN_SECONDS = 20.0
# An empty batch waits for more jobs while they keep coming, since each that joins later costs the others a pause.
# It waits longer for the next once several have come, so that a lone request is hardly delayed.
_QUIET_SECONDS, _QUIET_IN_A_BURST, _GATHERING_SECONDS = 0.04, 4, 1.5
_CLAIM_SECONDS = 0.1
_LOOK_SECONDS = 1.0  # for other jobs that wait
_TEXT_SECONDS = 0.05
_FIRST_CLAIMS = 64
log = logging.getLogger(__name__)


class SharedHeartbeat(Heartbeat):
    """Renews all the leases in hand, and stores the text that their clients are reading. `lease` is one of them."""

    def __init__(self, database: Database, lease: Lease, seconds: float, stopping: Event) -> None:
        super().__init__(database, lease, seconds, stopping)
        self.held: dict[str, Lease] = {}  # by token
        self.lost: set[str] = set()
        self.texts: dict[str, dict[int, str]] = {}  # by token; replaced whole, since two threads read it

    def _beat(self) -> None:
        stored: dict[str, dict[int, str]] = {}
        renewed_at = time.monotonic()
        while not self._over.wait(_TEXT_SECONDS):
            held, texts = self.held.copy(), self.texts
            try:
                if time.monotonic() - renewed_at >= min(self._seconds / 4, 1):
                    renewed_at = time.monotonic()
                    self.lost = held.keys() - leases.renew_all(self._database, held.values(), self._seconds)
                changed = [(held[at], own) for at, own in texts.items() if at in held and own != stored.get(at)]
                stored = texts
                if changed:
                    leases.store_texts(self._database, changed)
            except Unavailable as error:
                log.warning("Could not renew the leases: %s", error)


class _Member(NamedTuple):
    lease: Lease
    pipeline: GeneratePipeline
    step: LeasedStep
    run: Run
    started_at: float


class SharedBatch:
    def __init__(
        self, database: Database, claimant: Claimant, handler: Handler, heartbeat: SharedHeartbeat, settle: Settle
    ) -> None:
        self._database, self._claimant, self._handler = database, claimant, handler
        self._heartbeat, self._settle, self._first = heartbeat, settle, heartbeat.lease
        self._waiting: deque[Lease] = deque()  # chunks that do not fit yet
        self._members: list[_Member] = []
        self._scheduler: Scheduler | None = None  # while it has members
        self._looked_at = self._claimed_at = self._arrived_at = self._empty_at = time.monotonic()
        self._turn_ends_at = math.inf  # until the first token, since loading the model may take a whole turn
        self._is_decoding = self._interrupts_a_step = False
        self.gives_way = False  # to other jobs, so that it takes no new ones

    def run(self, interrupts_a_step: bool) -> None:
        """Work until no job is left that may join. Raises Stopping, with the leases in hand still held.

        interrupts_a_step: whether the worker has paused another job's step for this, which then waits like any other.
        """
        self._interrupts_a_step = interrupts_a_step
        claimed = [self._first]
        while claimed or self._members or self._waiting:
            self._heartbeat.held.update({lease.token: lease for lease in claimed})
            for lease in claimed:
                self._begin(lease)
            self._start_due()
            if self._is_gathering(bool(claimed)):
                time.sleep(0 if claimed else _QUIET_SECONDS / 3)
            else:
                self._decode()
            has_ended = self._end_done()
            is_due = time.monotonic() - self._claimed_at >= _CLAIM_SECONDS
            claimed = self._claim() if claimed or has_ended or is_due or not self._is_decoding else []

    def _begin(self, lease: Lease) -> None:
        if lease.phase == "work":
            self._waiting.append(lease)
        else:
            self._step(lease, partial(self._handler.run, lease, self._heartbeat.raise_if_cancelled))
        self._arrived_at = time.monotonic()

    def _step(self, lease: Lease, step: Callable[[], Commit | None], started_at: float | None = None) -> None:
        self._heartbeat.lease = lease
        if not self._settle(lease, step, started_at or time.monotonic()):
            del self._heartbeat.held[lease.token]
            self._heartbeat.lease = next(iter(self._heartbeat.held.values()), lease)

    def _start_due(self) -> None:
        def start(lease: Lease) -> None:
            pipeline, step = self._handler.take(lease), self._handler.step(lease, self._heartbeat.raise_if_cancelled)
            backbone = step.backbone()
            generation = pipeline.generation(self._scheduler.backbone if self._scheduler else backbone, step)
            scheduler = self._scheduler or Scheduler(backbone, lease.resolved["batch_size"])
            run, self._scheduler = generation.start(lease.ranges, scheduler), scheduler
            self._members.append(_Member(lease, pipeline, step, run, time.monotonic()))

        while self._waiting and (not self._members or self._fits(self._waiting[0])):
            lease = self._waiting.popleft()
            self._step(lease, partial(start, lease))

    def _fits(self, lease: Lease) -> bool:
        other = self._members[0].lease
        keys = ("model_revision", "dtype", "general_backbone")
        is_alike = all(lease.resolved.get(key) == other.resolved.get(key) for key in keys)
        is_trusted = max(lease.attempts, other.attempts) < leases.ALONE_AFTER_ATTEMPTS
        return is_alike and is_trusted and lease.samples <= self._room(lease)

    def _room(self, *joining: Lease) -> int:
        """The free rows. Each job's batch size is what fits in memory at its length, so the smallest holds for all."""
        if not self._scheduler:
            return _FIRST_CLAIMS
        sizes = (each.resolved["batch_size"] for each in (*joining, *(member.lease for member in self._members)))
        return self._scheduler.room - max(0, self._scheduler.batch_size - min(sizes))

    def _is_gathering(self, has_claimed: bool) -> bool:
        """Whether to take in more jobs before the next token."""
        now = time.monotonic()
        if not self._members:
            self._empty_at = now
            return True
        if self._is_decoding or self._waiting or self._room() <= 0:
            return False
        quiet = _QUIET_SECONDS * min(len(self._members), _QUIET_IN_A_BURST)
        return (has_claimed or now - self._arrived_at < quiet) and now - self._empty_at < _GATHERING_SECONDS

    def _decode(self) -> None:
        self._is_decoding, self._turn_ends_at = True, min(self._turn_ends_at, time.monotonic() + TURN_SECONDS)
        try:
            if self._scheduler:
                self._scheduler.step(self._heartbeat.raise_if_cancelled)
        except Stopping:
            raise
        except Exception:
            log.exception("A batch of %d jobs raised an error", len(self._members))
        streaming = (each for each in self._members if each.lease.streams)
        self._heartbeat.texts = {each.lease.token: each.run.texts_so_far() for each in streaming}

    def _end_done(self) -> bool:
        """Store the chunks that are done and drop those whose leases are lost. Returns whether there were any."""
        lost = self._heartbeat.lost
        ended = [each for each in self._members if each.run.is_done or each.lease.token in lost]
        for member in ended:
            self._members.remove(member)
            self._step(member.lease, partial(self._end, member), member.started_at)
        if not self._members:
            self._scheduler, self._is_decoding = None, False
        return bool(ended)

    def _end(self, member: _Member) -> Commit:
        if not member.run.is_done:
            member.run.cancel()
            raise leases.LeaseLost
        return self._handler.complete(
            member.pipeline, member.step, member.pipeline.output(member.run.result(), member.step)
        )

    def _claim(self) -> list[Lease]:
        """The steps that end jobs, and those that begin others if there is room."""
        self._heartbeat.raise_if_cancelled()
        now = self._claimed_at = time.monotonic()
        try:
            if not self.gives_way and now - self._looked_at >= _LOOK_SECONDS:
                self._looked_at, is_over = now, now >= self._turn_ends_at
                others_wait = leases.others_wait(self._database, self._claimant, self._first, is_over)
                self.gives_way = others_wait or (is_over and self._interrupts_a_step)
            room = 0 if self.gives_way or self._waiting else self._room()
            return leases.claim_joining(self._database, self._claimant, self._first, room)
        except Unavailable as error:
            log.warning("%s", error)
            self._claimed_at = time.monotonic() + 1
            return []
