"""The pipeline of each kind of job. It is apart from the registry of kinds, which must load no torch."""

from typing import Any

from pplm.jobs.build_dataset.pipeline import BuildPipeline
from pplm.jobs.embed.pipeline import EmbedPipeline
from pplm.jobs.generate.pipeline import GeneratePipeline
from pplm.jobs.label.pipeline import LabelPipeline
from pplm.jobs.pipeline import Pipeline
from pplm.jobs.predict.pipeline import PredictPipeline
from pplm.jobs.revise_dataset.pipeline import RevisionPipeline
from pplm.jobs.synthesize.pipeline import SynthesizePipeline
from pplm.jobs.train_classifier.pipeline import ClassifierPipeline
from pplm.jobs.train_generator.pipeline import TrainingPipeline
from pplm.jobs.train_style.pipeline import StylePipeline

PIPELINES: dict[str, type[Pipeline[Any]]] = {
    "generate": GeneratePipeline,
    "train_classifier": ClassifierPipeline,
    "build_dataset": BuildPipeline,
    "train_vae": TrainingPipeline,
    "train_masked_lm": TrainingPipeline,
    "embed": EmbedPipeline,
    "synthesize": SynthesizePipeline,
    "label": LabelPipeline,
    "train_style": StylePipeline,
    "revise_dataset": RevisionPipeline,
    "predict": PredictPipeline,
}
