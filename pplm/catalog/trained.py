"""The generators that users have trained: what is known of one without loading it, and what it can be asked."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain

from pplm.errors import invalid, quoted, suggest
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.prompts import Prompt
from pplm.spec.known_models import checked_model, full_name

FILE_NAME = "generator.safetensors"  # of an exported one, in its folder
_WHOLE_TEXT = 128  # tokens: the longest that a generator is trained to write by default
_IDENTITY = re.compile(r"(.+)@([0-9a-f]{40})")


@dataclass(frozen=True)
class TrainedModel:
    name: str
    version: int
    revision: str  # the start of its file's SHA-256
    kind: str  # "vae" or "masked_lm"
    objective: str | None
    has_pairs: bool
    labels: list[str]
    context_length: int

    @property
    def versioned_name(self) -> str:
        return versioned_name(self.name, self.revision)

    @property
    def tasks(self) -> list[str]:
        """The tasks that it can do, with the default first."""
        if self.has_pairs:
            return ["respond"]
        if self.kind == "vae":
            return ["continue", "rewrite", "interpolate", "analogy"]
        return ["continue", "infill"] if self.objective == "permutation" else ["continue"]


def versioned_name(name: str, revision: str | None) -> str:
    """What a head names as its model. A later version of the same name has other hidden states."""
    return f"{name}@{revision}"


def name_and_revision(model: str) -> tuple[str, str | None]:
    """The name and the revision in a head's `model`."""
    found = _IDENTITY.fullmatch(model)
    return (found[1], found[2]) if found else (model, None)


def chosen_model(
    model: str, revision: str | None, allowed: Collection[str] | None, trained: Sequence[TrainedModel]
) -> tuple[str, str | None, TrainedModel | None]:
    """A spec's `model` by its full name, its revision, and its facts if it is a trained one. trained: oldest first."""
    versions = [each for each in trained if each.name == model]
    if not versions or full_name(model) in (allowed or ()):
        return checked_model(model, allowed, "spec.model", dict.fromkeys(each.name for each in trained)), revision, None
    if not (matching := [each for each in versions if revision in (None, each.revision)]):
        raise invalid("spec.revision", f"is no version of {quoted(model)}. Remove it, or see GET /v1/models.")
    return model, matching[-1].revision, matching[-1]


def check_task(spec: GenerateSpec, model: TrainedModel | None) -> None:
    """Puts in the model's default task and length, and refuses whatever the spec asks that it cannot do."""
    tasks = model.tasks if model else ["continue"]
    if "task" not in spec.model_fields_set and "respond" in tasks:
        spec.task, spec.decoding = "respond", spec.decoding.allowing_repeats()
    if spec.task not in tasks:
        needs = {"continue": "texts, not pairs", "respond": "pairs", "infill": 'the objective "permutation"'}
        raise invalid(
            "spec.task",
            f'{spec.model} cannot "{spec.task}", which needs a model trained with '
            f"{needs.get(spec.task, 'train_vae on texts')}. {suggest('', tasks)}",
        )
    if model and spec.task not in ("continue", "infill") and "max_new_tokens" not in spec.decoding.model_fields_set:
        # A rewrite or a response is no use unless it is whole.
        spec.decoding.max_new_tokens = max(spec.decoding.max_new_tokens, min(_WHOLE_TEXT, model.context_length // 4))
    if model and spec.logprobs is not None:
        raise invalid("spec.logprobs", f"needs a pretrained model, unlike {spec.model}. Remove it.")
    if spec.decoding.order != "forward" and "infill" not in tasks:
        raise invalid("spec.decoding.order", f'needs a model trained as "permutation", unlike {spec.model}. Remove it.')
    targets = ((f"spec.conditions[{at}].target_label", each.target_label) for at, each in enumerate(spec.conditions))
    check_labels(spec.model, model, spec.prompts, [each for each in targets if each[1]])


def check_labels(
    name: str, model: TrainedModel | None, prompts: Sequence[Prompt], targets: Sequence[tuple[str, str | None]] = ()
) -> None:
    """Refuse labels that the model lacks. One that has none passes any `source_label` on to datasets."""
    labels = model.labels if model else []
    sources = ((f"spec.prompts[{at}].source_label", each.source_label) for at, each in enumerate(prompts) if labels)
    for field, label in chain(targets, sources):
        if label and not labels:
            raise invalid(field, f"needs a VAE trained with labels, unlike {name}. Remove it.")
        if label and label not in labels:
            raise invalid(field, f"{quoted(label)} is not a label of {name}. {suggest(label, labels)}")
