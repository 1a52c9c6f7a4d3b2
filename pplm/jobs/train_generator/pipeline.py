"""The job's state is the training run. Each chunk is a slice of it, and `finish` measures the model."""

import math
import time

from pplm.decode.batching import Ranges
from pplm.jobs.pipeline import Output, Pipeline, Plan, Result, Step, environment
from pplm.jobs.products import NewGenerator
from pplm.jobs.train_generator.spec import TrainingSpec
from pplm.jobs.train_generator.trainer import Run, working_dtype
from pplm.spec.resolved import Resolved

# A slice lasts so long, and as long again for each so many bytes of weights, since those take time to write.
# It does without that extra time if a more urgent job waits, to which it then leaves the memory too.
SLICE_SECONDS = 20.0
_SLICE_BYTES = 40 * 2**20
_PROGRESS_SECONDS = 2.0


class TrainingPipeline(Pipeline[TrainingSpec]):
    long_phases = ("finish",)
    _run: Run | None = None
    _number = 0  # of the step that last held it

    def plan(self, step: Step) -> Plan:
        device = step.backbones.device
        self._run = run = Run.begin(self.spec, device)
        dtype = str(working_dtype(device)).removeprefix("torch.")
        resolved: Resolved = run.network.about["origin"] | {"device": device.type, "dtype": dtype}
        return Plan(resolved | environment(device), [[]], run.objective.warnings, run.checkpoint())

    def run(self, chunk: Ranges, step: Step) -> Output:
        run = self._resumed(step)
        size = sum(weight.nbytes for weight in run.network.parameters())
        start, first, seconds = time.monotonic(), run.step, SLICE_SECONDS * (1 + size / _SLICE_BYTES)
        while True:
            run.advance(min(_PROGRESS_SECONDS, seconds), step.raise_if_cancelled)
            spent, left = time.monotonic() - start, self.spec.steps - run.step
            step.show_progress(run.step, run.curve, left * spent / (run.step - first))
            if not left or spent >= seconds or (spent >= SLICE_SECONDS and step.is_awaited()):
                return Output(state=run.checkpoint(), chunks=[[]] * (left > 0))

    def finish(self, step: Step) -> Result:
        run = self._resumed(step)
        metrics, warnings = run.report(step.raise_if_cancelled)
        return Result(metrics, warnings, NewGenerator(self.spec.name, run.network.to_bytes(), run.network.facts()))

    def memory_bytes(self) -> float:
        """No other job is to share the device with a run."""
        return math.inf

    def _resumed(self, step: Step) -> Run:
        if self._run is None or self._number != step.number - 1:
            self._run = None  # so that both need not fit in memory
            self._run = Run.resume(self.spec, step.backbones.device, step.state() or b"")
        self._number = step.number
        return self._run
