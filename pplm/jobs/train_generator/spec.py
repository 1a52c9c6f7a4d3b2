"""The jobs that train a generator: `train_vae` and `train_masked_lm`."""

import math
import secrets
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PrivateAttr, model_validator

from pplm.errors import invalid, quoted
from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import Kind, Needs
from pplm.spec import limits
from pplm.spec.attributes.references import AttributeName
from pplm.spec.fields import Label, Name, Request, is_none, refuse, refuse_blank
from pplm.spec.files import FileField, FileInPlace, optional_in_schema
from pplm.spec.generation.generate import Revision
from pplm.spec.job import Job, Submitted, Table
from pplm.spec.known_models import checked_base, checked_model, full_name
from pplm.spec.resolved import Resolved
from pplm.text.words import dedup_key

DEFAULT_BASE = "distilbert/distilbert-base-uncased"
DEFAULT_DECODER = "distilbert/distilgpt2"
Objective = Literal["seq2seq", "causal", "permutation"]
_Text = Annotated[str, Field(max_length=limits.PROMPT_CHARACTERS), AfterValidator(refuse_blank)]
_SHAPES = (["text"], ["text", "label"], ["source", "target"])
# The guards against collapse that only an encoder which learns can use, each with its value when off and by default.
_ENCODER_GUARDS = {
    "kl_annealing": ("none", "linear"),
    "encoder_steps": (0, 1),
    "bow_weight": (0, 0.3),
    "flow_steps": (0, 0),
}


class TrainingExample(Request):
    """A `text`, a `text` and its `label`, or a `source` and its `target`."""

    text: _Text | None = Field(default=None, exclude_if=is_none)
    label: Label | None = Field(default=None, exclude_if=is_none)
    source: _Text | None = Field(default=None, exclude_if=is_none)
    target: _Text | None = Field(default=None, exclude_if=is_none)

    def shape(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]

    @property
    def output(self) -> str:
        """What the model learns to write."""
        return self.text or self.target or ""


def _text_as_example(value: Any) -> Any:
    return {"text": value} if isinstance(value, str) else value


_Example = Annotated[TrainingExample, BeforeValidator(_text_as_example, json_schema_input_type=str | TrainingExample)]


class TrainingSpec(Request):
    """What both trainings take. Where a field has no default, validating puts in one that suits the examples."""

    model_config = ConfigDict(json_schema_extra=optional_in_schema("examples"))

    name: AttributeName = Field(description="Jobs give it as their `model`. A name used again makes a new version.")
    file: FileInPlace = Field(default=None, exclude=True, description="In place of `examples`.")
    examples: list[_Example] = Field(min_length=1, max_length=limits.EXAMPLES, fail_fast=True)
    steps: int = Field(default_factory=int, ge=1, le=limits.STEPS, description="By default, to suit the examples.")
    batch_size: int = Field(default_factory=int, ge=1, le=4096, description="Examples in a step.")
    learning_rate: float = Field(default_factory=float, gt=0, le=0.1, description="At its peak.")
    held_out: float = Field(default=0.05, ge=0.001, le=0.5, description="The share to measure on, up to about 1,000.")
    max_source_tokens: int = Field(default=256, ge=1, le=4096, description="Longer sources are cut, and counted.")
    max_text_tokens: int = Field(default=128, ge=1, le=4096, description="Likewise for texts and targets.")
    seed: int = Field(default_factory=lambda: secrets.randbelow(2**53), ge=0, le=2**53 - 1)

    @model_validator(mode="after")
    def _check_examples(self) -> Self:
        first = self.examples[0].shape()
        for at, example in enumerate(self.examples):
            if (shape := example.shape()) not in _SHAPES:
                fix = 'Give "text", "text" and "label", or "source" and "target".'
                raise refuse(f"examples[{at}]", f"has {' and '.join(shape) or 'nothing'}. {fix}")
            if shape != first:
                raise refuse(
                    f"examples[{at}]",
                    f"has {' and '.join(shape)}, but the first has {' and '.join(first)}. Give all the same fields.",
                )
        opening = self.group(self.examples[0])
        if all(self.group(example) == opening for example in self.examples):
            raise refuse("examples", f"have one {first[0]} among them. Add more: some are held out to measure on.")
        if len(labels := self.labels()) > limits.LABELS:
            raise refuse("examples", f"have {len(labels):,} labels, and a model at most {limits.LABELS}. Merge some.")
        return self

    @property
    def has_pairs(self) -> bool:
        return self.examples[0].source is not None

    def total(self) -> int:
        return self.steps

    def labels(self) -> list[str]:
        return sorted({example.label for example in self.examples if example.label})

    @staticmethod
    def group(example: TrainingExample) -> str:
        """A key that examples share if they are to be held out together."""
        return dedup_key(example.source or example.output)

    def _fill(self, **defaults: object) -> None:
        for name in defaults.keys() - self.model_fields_set:
            setattr(self, name, defaults[name])

    def _schedule(self, batch_size: int, learning_rate: float, epochs: int, steps: tuple[int, int]) -> Self:
        """Fill in these defaults. steps: the fewest and the most that make so many epochs."""
        self._fill(batch_size=batch_size, learning_rate=learning_rate)
        self._fill(steps=min(max(math.ceil(epochs * len(self.examples) / self.batch_size), steps[0]), steps[1]))
        return self


class MaskedLmSpec(TrainingSpec):
    """Makes a generator of a masked language model by training it under another attention mask."""

    base: Name = Field(default=DEFAULT_BASE, description="A BERT, DistilBERT or RoBERTa with its masked-LM head.")
    revision: Revision = None
    objective: Objective | None = Field(default=None, description="By default `seq2seq` for pairs, else `causal`.")
    keep_tokens: bool = Field(default=False, description="Cut the vocabulary to what the examples need.")
    pointers: bool | None = Field(default=None, description="Copy names from the source. By default on for pairs.")

    @model_validator(mode="after")
    def _complete_objective(self) -> Self:
        self.objective = self.objective or ("seq2seq" if self.has_pairs else "causal")
        if self.has_pairs != (self.objective == "seq2seq"):
            wanted = '"text"' if self.has_pairs else '"source" and "target"'
            raise refuse("objective", f'"{self.objective}" needs examples with {wanted}. Change them, or remove it.')
        if self.pointers and not self.has_pairs:
            raise refuse("pointers", 'need examples with "source" and "target". Change them, or remove it.')
        self.pointers = self.has_pairs if self.pointers is None else self.pointers
        return self._schedule(16 if self.has_pairs else 32, 1.5e-4, 8, (100, 1000))


class VaeSpec(TrainingSpec):
    """Trains a variational autoencoder, conditioned on the examples' labels or sources if they have any."""

    encoder: Name | None = Field(default=None, description="A masked model to tune as the encoder. Give `decoder` too.")
    decoder: Name | None = Field(
        default=None, description=f"A causal model to start from, by default {DEFAULT_DECODER}."
    )
    from_scratch: bool = Field(default=False, description="Train a small model from random weights.")
    latent_size: int = Field(default_factory=int, ge=2, le=1024, description="By default 256, or 32 for pairs.")
    kl_annealing: Literal["linear", "cyclical", "none"] = "linear"
    free_bits: float = Field(
        default_factory=float,
        ge=0,
        le=10,
        description="Free nats in each unit. By default 16 in all, 32 if the encoder learns, or 6 for pairs.",
    )
    word_dropout: float = Field(
        default_factory=float, ge=0, le=1, description="Of the decoder's inputs. By default 0.1 if the encoder learns."
    )
    encoder_steps: int = Field(default=1, ge=0, le=50, description="Extra ones before each of the first 2% of steps.")
    bow_weight: float = Field(default=0.3, ge=0, le=100, description="Of the loss of guessing a text's words from z.")
    mean_share: float = Field(
        default_factory=float,
        ge=0,
        le=0.9,
        description="Of texts to decode from z's mean, as a rewrite is.",
    )
    flow_steps: int = Field(default=0, ge=0, le=16, description="Coupling layers on the posterior.")
    scheduled_sampling: float = Field(
        default=0, ge=0, le=1, description="The share of the decoder's inputs that are its own guesses by the end."
    )

    _ignored: list[str] = PrivateAttr([])

    @property
    def has_fixed_encoder(self) -> bool:
        return self.decoder is not None and self.encoder is None

    @model_validator(mode="after")
    def _complete_design(self) -> Self:
        if self.encoder and not self.decoder:
            raise refuse("decoder", "is required with an encoder. Name a causal model, or remove the encoder.")
        if self.from_scratch and self.decoder:
            raise refuse("from_scratch", "does not go with a decoder. Remove one of them.")
        self.decoder = None if self.from_scratch else self.decoder or DEFAULT_DECODER
        nats, mean_share, word_dropout = (16, 0.25, 0.0) if self.has_fixed_encoder else (32, 0.5, 0.1)
        if self.has_pairs:
            nats, mean_share = 6, 0.0
        self._fill(latent_size=32 if self.has_pairs else 256, mean_share=mean_share, word_dropout=word_dropout)
        self._fill(free_bits=min(nats / self.latent_size, 1.0))
        if self.from_scratch:
            return self._schedule(32 if self.has_pairs else 128, 3e-3, 12, (300, 3000))
        if self.encoder:
            return self._schedule(32, 1e-4, 5, (100, 5000))
        for name, (off, default) in _ENCODER_GUARDS.items():
            if getattr(self, name) not in (off, default):
                raise refuse(name, "needs an encoder that learns. Remove it, set from_scratch, or name an encoder.")
            if name in self.model_fields_set and getattr(self, name) != off:
                self._ignored.append(name)
            setattr(self, name, off)
        if self.free_bits < 0.001:
            raise refuse("free_bits", "is all that z holds under a fixed encoder. Raise it to at least 0.001.")
        batch_size = 16 if self.has_pairs or len(self.examples) < 2000 else 64
        return self._schedule(batch_size, 6e-4, 1 if self.has_pairs else 2, (60, 600))

    def warnings(self) -> Iterator[str]:
        if self._ignored:
            yield (
                f"This tunes {self.decoder} under a fixed encoder, which has no use for {', '.join(self._ignored)}. "
                "Remove that, or set from_scratch if the settings are meant for a model from random weights."
            )


class NewMaskedLmJob(Submitted):
    kind: Literal["train_masked_lm"]
    spec: MaskedLmSpec


class NewVaeJob(Submitted):
    kind: Literal["train_vae"]
    spec: VaeSpec


class TrainMaskedLm(Kind[MaskedLmSpec]):
    body = NewMaskedLmJob
    files = (FileField("file", "examples", "texts_or_pairs"),)
    unit = "steps"
    activity = "training"

    def admit(self, spec: MaskedLmSpec, deployment: Deployment) -> Needs:
        _refuse_taken_name(spec, deployment)
        spec.base = checked_base(spec.base, deployment.models or (), "spec.base")
        return Needs(spec.base, resolved={"seed": spec.seed, "base": spec.base})

    def summary(self, job: Job) -> Iterator[str | Table]:
        yield f"{_stored_model(job)}."


class TrainVae(Kind[VaeSpec]):
    body = NewVaeJob
    files = (FileField("file", "examples", "labelled_or_pairs"),)
    unit = "steps"
    activity = "training"

    def admit(self, spec: VaeSpec, deployment: Deployment) -> Needs:
        _refuse_taken_name(spec, deployment)
        resolved: Resolved = {"seed": spec.seed}
        if not spec.decoder:
            return Needs(resolved=resolved)
        if spec.decoder == DEFAULT_DECODER and DEFAULT_DECODER not in (deployment.models or ()):
            raise invalid(
                "spec.decoder",
                f"is {DEFAULT_DECODER} by default, which PPLM_MODELS lacks. Add it there, name another decoder, "
                "or set from_scratch.",
            )
        if spec.encoder:
            resolved["encoder"] = spec.encoder = checked_base(spec.encoder, deployment.models or (), "spec.encoder")
        spec.decoder = checked_model(spec.decoder, deployment.models, "spec.decoder")
        return Needs(spec.decoder, resolved=resolved | {"decoder": spec.decoder}, warnings=list(spec.warnings()))

    def summary(self, job: Job) -> Iterator[str | Table]:
        result = job.result or {}
        yield (
            f"{_stored_model(job)}, reconstruction {result['reconstruction']:.1f} and KL {result['kl']:.1f} nats a "
            f"text, {result['active_units']} of {result['latent_size']} units active."
        )


def _refuse_taken_name(spec: TrainingSpec, deployment: Deployment) -> None:
    if full_name(spec.name) != spec.name or spec.name in (deployment.models or ()):
        raise invalid("spec.name", f"{quoted(spec.name)} already names a pretrained model. Choose another.")


def _stored_model(job: Job) -> str:
    result = job.result or {}
    return (
        f"Stored the model {quoted(result['model'])}, version {result['version']}.\n"
        f"On {result['held_out_examples']:,} held-out examples: perplexity {result['perplexity']:,.2f}"
    )
