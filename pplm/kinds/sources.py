"""A job that a dataset is built from, and what follows from its spec alone."""

import json
from dataclasses import dataclass
from functools import cached_property

from pplm.catalog.uses import Pulls, condition_pulls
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
        """Whether another seed gives other texts. A trained model may draw a latent or a length first."""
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
