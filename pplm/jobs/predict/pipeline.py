"""Trains a dataset's classifier and applies it. The last one is kept, since a person tries one text after another."""

from collections.abc import Iterator
from typing import ClassVar

from pplm.datasets.classifier import Model, train_classifier, training_split
from pplm.jobs.pipeline import Pipeline, Result, Step
from pplm.jobs.predict.spec import PredictSpec
from pplm.jobs.versions import extended_dataset
from pplm.models.encoder import Encoder
from pplm.spec.datasets.dataset import DatasetRow
from pplm.spec.datasets.review import changed, etag


class PredictPipeline(Pipeline[PredictSpec]):
    long_phases = ("finish",)
    _last: ClassVar[dict[tuple[str, str], tuple[Model, Encoder | None]]] = {}  # by dataset and review

    def finish(self, step: Step) -> Result:
        (model, encoder), texts = self._classifier(step), self.spec.texts
        probabilities = model.probabilities(texts, encoder.embed(texts, step.raise_if_cancelled) if encoder else None)
        predictions = [model.labels[at] for at in probabilities.argmax(1)]
        rounded = probabilities.astype(float).round(4).tolist()
        return Result({"labels": model.labels, "predictions": predictions, "probabilities": rounded})

    def _classifier(self, step: Step) -> tuple[Model, Encoder | None]:
        dataset = extended_dataset(step.deployment, self.spec.dataset)
        decisions, split = {each.row: each for each in step.deployment.decisions(dataset.id)}, training_split(dataset)

        def rows() -> Iterator[list[DatasetRow]]:
            for at, row in step.deployment.rows(dataset.id):
                step.raise_if_cancelled()
                if row.split == split and not ((own := decisions.get(at)) and own.status == "rejected"):
                    yield [changed(row, own.label, own.text) if own else row]

        if not (made := self._last.get(key := (dataset.id, etag([each.model_dump() for each in decisions.values()])))):
            named = (model := train_classifier(dataset, rows(), step.deployment.embeddings)).encoder
            made = model, Encoder(named["name"], named["revision"], step.backbones.device) if named else None
            self._last.clear()
            self._last[key] = made
        return made
