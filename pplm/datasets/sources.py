"""A job that a dataset is built from, and what follows from its spec alone."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pplm.spec.datasets.build import DatasetSpec
from pplm.spec.generation.conditions import Condition
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.narrowing import prompts_by_condition
from pplm.spec.generation.prompts import Prompt, as_text, placeholders
from pplm.spec.generation.uses import Pulls, condition_pulls
from pplm.spec.sample import Sample


@dataclass(frozen=True)
class Source:
    id: str
    spec: GenerateSpec
    round: int = 0  # of top-ups
    is_trained: bool = False  # its model

    @cached_property
    def conditions(self) -> dict[str, Condition]:
        return {each.name: each for each in self.spec.conditions}

    def may_vary(self, condition: str) -> bool:
        """Whether another seed gives other texts. A trained model may draw a latent or a length first."""
        draws_tokens = self.spec.decoding_of(self.conditions[condition]).is_random
        return draws_tokens or (self.is_trained and self.spec.task in ("continue", "respond"))

    def is_reply(self, prompt: Prompt, condition: str) -> bool:
        """Whether its completions answer the prompt, and do not continue it."""
        return (
            self.conditions[condition].system is not None or prompt.messages is not None or self.spec.task != "continue"
        )

    def row_text(self, sample: Sample, completion: str, text_from: str | None) -> str:
        prompt = self.spec.prompts[sample.prompt_index]
        if prompt.messages and prompt.messages[-1].role == "assistant":
            completion = prompt.messages[-1].content + completion
        if not (own := self.opening(sample, text_from)):
            return completion.lstrip()
        return f"{own}\n\n{completion}" if self.is_reply(prompt, sample.condition) else own + completion

    def opening(self, sample: Sample, text_from: str | None) -> str:
        """The prompt's own words, if the sample's row begins with them."""
        prompt = self.spec.prompts[sample.prompt_index]
        usual = "completion" if self.is_reply(prompt, sample.condition) else "full"
        return prompt.wording(None) if (text_from or usual) == "full" else ""

    def stratum(self, prompt: int, key: str | None) -> str:
        """A prompt's value of `balance_by`. Those that have none are a stratum of their own."""
        value = self.spec.prompts[prompt].metadata.get(key) if key else None
        return "" if value is None else as_text(value)

    def avoided_names(self) -> Iterator[str]:
        """The conditions that are named for what they steer away from."""
        for condition in self.spec.conditions:
            names: dict[str, set[str]] = {"toward": set(), "away": set()}
            for each in condition.attributes:
                names[each.direction] |= {each.label, f"{each.name}:{each.label}"} if each.label else {str(each.name)}
            if condition.name in names["away"] - names["toward"]:
                yield condition.name

    def first_with_examples(self) -> Prompt | None:
        """A prompt to continue that looks like examples or instructions, and not like the opening of a text."""
        plain = next((each.name for each in self.spec.conditions if each.system is None), None)
        own = (each for each in self.spec.prompts if plain and each.text and not self.is_reply(each, plain))
        return next((each for each in own if _has_examples(each.text or "")), None)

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


def _has_examples(text: str) -> bool:
    """Whether it has several lines, or ends with a cue such as "Review:" that it has had before."""
    cue = text.rsplit(None, 1)[-1] if text.strip() else ""
    return len([line for line in text.splitlines() if line.strip()]) > 2 or (
        cue.endswith((":", "：")) and text.count(cue) > 1
    )


def labels_of(spec: DatasetSpec, sources: Sequence[Source]) -> list[str]:
    labels = (spec.label_of(condition) for source in sources for condition in source.prompts_by_condition)
    return list(dict.fromkeys(filter(None, labels)))
