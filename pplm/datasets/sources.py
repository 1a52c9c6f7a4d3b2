"""The jobs that a dataset is built from, and what can be checked from their specs alone."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pplm.catalog.uses import Pulls, condition_pulls
from pplm.errors import InvalidInput, invalid, quoted, suggest
from pplm.kinds.dataset import DatasetSpec
from pplm.spec import limits
from pplm.spec.generate import GenerateSpec
from pplm.spec.narrowing import prompts_by_condition
from pplm.spec.prompts import placeholders


@dataclass(frozen=True)
class Source:
    id: str
    spec: GenerateSpec
    round: int = 0  # of top-ups
    is_trained: bool = False  # its model

    @property
    def may_vary(self) -> bool:
        """With the seed. A trained model may draw a latent or a length before its first token."""
        decoding = self.spec.decoding
        draws_tokens = not (decoding.greedy or decoding.top_k == 1 or decoding.num_beams > 1)
        return draws_tokens or (self.is_trained and self.spec.task in ("continue", "respond"))

    @cached_property
    def ranks(self) -> dict[str, Pulls]:
        """The attributes that a condition's samples are judged by."""
        return {each.name: own for each, own in zip(self.spec.conditions, condition_pulls(self.spec)[1], strict=True)}

    @cached_property
    def prompts_by_condition(self) -> dict[str, list[int]]:
        return prompts_by_condition(self.spec)

    @property
    def has_sources(self) -> bool:
        """Whether its rows have a `source` or a `source_label`."""
        return self.spec.task != "continue" or any(prompt.source_label for prompt in self.spec.prompts)

    @cached_property
    def groups(self) -> list[str]:
        """For each prompt, a key that it shares with those that read the same, in any job. Empty ones go by id."""
        keys = sorted({key for each in self.spec.conditions for key in placeholders(each.template)} - {"text"})
        wordings = (
            [
                each.text or each.texts,
                [turn.content for turn in each.messages or ()],
                [each.metadata.get(key) for key in keys],
            ]
            for each in self.spec.prompts
        )
        return [
            json.dumps(parts if any(parts) else each.id)
            for parts, each in zip(wordings, self.spec.prompts, strict=True)
        ]


def labels_of(spec: DatasetSpec, sources: Sequence[Source]) -> list[str]:
    labels = (spec.label_of(condition) for source in sources for condition in source.prompts_by_condition)
    return list(dict.fromkeys(filter(None, labels)))


def check_sources(spec: DatasetSpec, sources: Sequence[Source]) -> None:
    conditions = {condition.name: None for source in sources for condition in source.spec.conditions}
    for name in spec.label_map:
        if name not in conditions:
            raise invalid(
                "spec.label_map", f"{quoted(name)} is no condition of these jobs. {suggest(name, conditions)}"
            )
    if not (labels := labels_of(spec, sources)):
        raise invalid("spec.label_map", "leaves out every condition. Give one a label.")
    if (rows := len(labels) * (spec.per_label or 0)) > limits.DATASET_SAMPLES:
        raise invalid(
            "spec.per_label", f"makes {rows:,} rows, and a dataset holds {limits.DATASET_SAMPLES:,}. Lower it."
        )
    if 0 < rows < len(spec.splits):
        raise too_few_to_split(spec, rows, "rows")
    if spec.split_by == "prompt" and (groups := len({key for each in sources for key in each.groups})) < len(
        spec.splits
    ):
        raise too_few_to_split(spec, groups, "prompts")


def too_few_to_split(spec: DatasetSpec, count: int, unit: str) -> InvalidInput:
    fix = 'Add more, or set "split_by": "sample".' if unit == "prompts" else "Add more, or ask for fewer splits."
    return invalid("spec.splits", f"{len(spec.splits)} splits need as many different {unit}, not {count}. {fix}")
