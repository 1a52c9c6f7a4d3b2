"""A build's scoring of the samples that it has trimmed. Each page's scores are a checkpoint, so none is made twice."""

import json
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Self

from pplm.catalog.resolve import Pinned
from pplm.datasets.sources import Source
from pplm.errors import PplmError, Unavailable, WorkerFault
from pplm.jobs.generate.generation import Generation
from pplm.jobs.generate.rescoring import rescored
from pplm.jobs.pipeline import Postponed, Step
from pplm.spec.resolved import Resolved
from pplm.spec.sample import Sample, Scores


class Rescorer:
    """Must be given the same pages in the same order by every attempt of a build."""

    def __init__(self, step: Step) -> None:
        self._step, self._backbones, self._stored, self._pages = step, step.backbones, step.checkpoints(), count()
        self._generation: Generation | None = None
        self._unscored: dict[str, str] = {}  # why, by job

    def __enter__(self) -> Self:
        self._backbones.before_unloading.append(self._let_go)
        return self

    def __exit__(self, *_: object) -> None:
        self._backbones.before_unloading.remove(self._let_go)
        self._let_go()

    def warnings(self) -> list[str]:
        kept = "so some trimmed rows keep the scores of their whole samples"
        return [f"The model of job {job} could not be run, {kept}. {why}" for job, why in self._unscored.items()]

    def _let_go(self) -> None:
        self._generation = None

    def scores(
        self, source: Source, resolved: Resolved, pins: Mapping[str, Pinned], trimmed: Sequence[tuple[Sample, str]]
    ) -> list[Scores]:
        """Hands the step on if only other workers can run the model. If none can, the samples keep their scores."""
        number, wanted = next(self._pages), [sample.index for sample, _ in trimmed]
        record = json.loads(next(self._stored, "{}"))
        if (record.get("job"), record.get("indexes")) == (source.id, wanted) and "scores" in record:
            return list(map(Scores.model_validate, record["scores"]))
        record, scores = {"job": source.id, "indexes": wanted}, [sample.scores for sample, _ in trimmed]
        if source.id not in self._unscored:
            try:
                scores = self._scored(source, resolved, pins, trimmed)
                record["scores"] = [each.model_dump() for each in scores]
            except PplmError as error:
                if isinstance(error, Unavailable) or error.code == "out_of_memory":
                    raise
                model = None if source.is_trained else resolved["model"]
                if isinstance(error, WorkerFault) and self._step.others_could_run(model):
                    raise
                self._unscored[source.id] = str(error)
        self._step.save_checkpoint(number, json.dumps(record).encode())
        return scores

    def _scored(
        self, source: Source, resolved: Resolved, pins: Mapping[str, Pinned], trimmed: Sequence[tuple[Sample, str]]
    ) -> list[Scores]:
        if not source.is_trained and (model := resolved["model"]) not in (self._step.deployment.models or ()):
            if self._step.deployment.is_served(model):
                raise Postponed(model=model)
            raise PplmError(f"No live worker serves {model}. Start one that has it in PPLM_MODELS, and build again.")
        order = sorted(range(len(trimmed)), key=lambda at: len(trimmed[at][0].prompt) + len(trimmed[at][1]))
        size, scores = resolved.get("batch_size", 1), dict[int, Scores]()
        for start in range(0, len(order), size):
            # Only between batches, since another job's step may run within it, and may unload the model.
            self._step.raise_if_cancelled()
            batch = order[start : start + size]
            made = rescored(self._generation_of(source, resolved, pins), [trimmed[at] for at in batch])
            scores |= dict(zip(batch, made, strict=True))
        return [scores[at] for at in range(len(trimmed))]

    def _generation_of(self, source: Source, resolved: Resolved, pins: Mapping[str, Pinned]) -> Generation:
        backbone, kept = self._backbones.pinned(resolved), self._generation
        if kept is None or kept.backbone is not backbone or kept.spec is not source.spec:
            self._generation = kept = Generation(backbone, source.spec, pins, load=self._backbones.get)
        return kept
