"""The two phases of a `train_classifier` job. Its one chunk of work also ends it."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from pplm.backbones.loading import LoadedBackbones
from pplm.errors import Unavailable
from pplm.spec.classifier import ClassifierSpec
from pplm.store import jobs, phases
from pplm.store.database import Database
from pplm.store.leases import Lease
from pplm.training.classifier import train
from pplm_workers.handler import Commit, environment

_REPORT_SECONDS = 1
log = logging.getLogger(__name__)


class ClassifierHandler:
    def __init__(self, database: Database, backbones: LoadedBackbones) -> None:
        self._database, self._backbones = database, backbones

    def prepare(self, lease: Lease, check: Callable[[], None]) -> Commit:
        spec = jobs.get_spec(self._database, lease.job_id)
        backbone = self._backbones.get(spec["model"], spec["revision"])
        pinned = {**asdict(backbone.provenance), **environment(backbone)}
        return partial(phases.complete_prepare, self._database, lease, pinned, [[(0, len(spec["examples"]))]], [])

    def work(self, lease: Lease, check: Callable[[], None]) -> Commit:
        spec = ClassifierSpec.model_validate(jobs.get_spec(self._database, lease.job_id))
        backbone = self._backbones.get(spec.model, spec.revision, lease.resolved["dtype"])
        start = reported = time.monotonic()

        def on_progress(done: int) -> None:
            nonlocal reported
            check()
            if time.monotonic() - reported >= _REPORT_SECONDS:
                try:
                    phases.report_progress(self._database, lease, done, time.monotonic() - start)
                except Unavailable as error:
                    log.warning("job %s: could not report progress: %s", lease.job_id, error)
                reported = time.monotonic()

        trained = train(backbone, spec, on_progress)
        outcome = trained.head, trained.metrics, trained.warnings
        return partial(phases.complete_training, self._database, lease, spec.name, *outcome)
