"""A described attribute: a few words that say what a text is like, which the language model itself interprets.

The model reads the text after the description, and again after a rival one. By Bayes' rule, the difference of the two
log-probabilities is the evidence for the attribute. That is classifier-free guidance.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from pplm.errors import invalid, quoted
from pplm.spec.attributes.base import AttributeModel, Definition, JobContext, Texts
from pplm.spec.fields import Request, refuse

if TYPE_CHECKING:
    from torch import Tensor

    from pplm.models.base import Backbone
    from pplm.spec.generation.steering import Steering
    from pplm.steering.adaptive.guide import Guide
    from pplm.steering.sequence import Sequence

MAX_CHARACTERS = 500
MAX_RIVALS = 8
BEFORE_TEXT = "The following is {}.\n\n"
AFTER_REQUEST = "\n\nYour reply must be this: {}."
NEUTRAL = "some text"  # The rival when none is given. It cancels the effect of the wording around a description.
# The score is the logistic function of (evidence − EVEN_NATS) / SCALE_NATS. With GPT-2, 40 tokens on another topic
# seldom reach 2 nats, and most of those on the topic pass 6.
EVEN_NATS = 2.0
SCALE_NATS = 2.0
_SPARE_POSITIONS = 8  # for a chat template's own tokens
_TOKENS_A_PASS = 2048
_LOGITS_A_PASS = 128


def _description(text: str) -> str:
    if not any(map(str.isalnum, text)):
        raise refuse("", 'is empty. Say what the text should be, such as "a sarcastic remark".')
    return " ".join(text.split())


Description = Annotated[str, Field(max_length=MAX_CHARACTERS), AfterValidator(_description)]


class DescribedFields(Request):
    description: Description = Field(description='What a text with the attribute is, such as "a sarcastic remark".')
    against: list[Description] = Field(
        default=[], max_length=MAX_RIVALS, description='What to tell it apart from, such as "a sincere remark".'
    )

    @model_validator(mode="after")
    def _check_rivals(self) -> Self:
        for at, rival in enumerate(self.against):
            if rival.casefold() == self.description.casefold():
                raise refuse(f"against[{at}]", "is the description itself, so the two would cancel. Change one.")
        return self


@dataclass(frozen=True)
class DescribedDefinition(Definition):
    kind, noun, Fields = "described", "a described attribute", DescribedFields
    takes_trained_models = False

    description: str
    against: tuple[str, ...] = ()

    def load(self, job: JobContext) -> Described:
        model = Described(job.backbone, self.description, self.against)
        needed, room = model.extra_positions(None), job.backbone.context_length - job.spec.most_new_tokens() - 1
        if needed > room:
            raise invalid(
                "spec.conditions",
                f"the description of {quoted(job.key)} takes {needed:,} tokens, but the context of {job.spec.model} "
                f"leaves room for {max(room, 0):,}. Shorten it or lower max_new_tokens.",
            )
        return model


class Described(AttributeModel):
    """Scores a completion by reading it once for the description and once for each rival."""

    extra_caches = 2

    def __init__(self, backbone: Backbone[Any], description: str, against: tuple[str, ...] = ()) -> None:
        super().__init__(backbone)
        self.description, self.rivals = description, against or (NEUTRAL,)

    def context(self, sequence: Sequence, description: str) -> list[int]:
        """The sequence's context with a description in it."""
        return with_note(
            self.backbone, sequence, *(_worded(form, description) for form in (BEFORE_TEXT, AFTER_REQUEST))
        )

    def evidence(self, texts: Texts) -> Tensor:
        """log p(completion | description) − log p(completion | a rival), in nats. The rivals are equally likely."""
        own, *others = (self._log_likelihoods(texts, each) for each in (self.description, *self.rivals))
        return self.tensor(own) - self.tensor(others).logsumexp(0) + math.log(len(others))

    def score(self, texts: Texts) -> list[float]:
        return ((self.evidence(texts) - EVEN_NATS) / SCALE_NATS).sigmoid().tolist()

    def guide(self, toward: bool) -> type[Guide]:
        from pplm.steering.adaptive.contrast_guide import ContrastGuide

        return ContrastGuide

    def extra_positions(self, steering: Steering | None) -> int:
        every = (self.description, *self.rivals)
        worded = [_worded(form, each) for form in (BEFORE_TEXT, AFTER_REQUEST) for each in every]
        return max(map(len, self.backbone.encode(worded))) + _SPARE_POSITIONS

    def _log_likelihoods(self, texts: Texts, description: str) -> list[float]:
        """Each completion's log-probability after a description, which a job's other attributes may have read too."""
        if (key := (Described, description)) not in texts.memo:
            pairs = zip(texts.sequences, texts.token_ids, strict=True)
            # The state at each token predicts the next, so the last is not read.
            inputs = [[*self.context(sequence, description), *tokens[:-1]] for sequence, tokens in pairs]
            size, totals = max(1, _TOKENS_A_PASS // max(map(len, inputs))), list[float]()
            for first in range(0, len(inputs), size):
                texts.raise_if_cancelled()
                states = self.backbone.read(inputs[first : first + size])
                totals += map(self._log_likelihood, states, texts.token_ids[first : first + size])
            texts.memo[key] = totals
        return list(texts.memo[key])

    def _log_likelihood(self, states: Tensor, tokens: list[int]) -> float:
        """The log-probability of `tokens`, which the last of `states` predict."""
        total, predicting = 0.0, states[len(states) - len(tokens) :]
        for first in range(0, len(tokens), _LOGITS_A_PASS):
            log_probs = self.backbone.logits(predicting[first : first + _LOGITS_A_PASS]).log_softmax(-1)
            total += log_probs.gather(1, self.tensor(tokens[first : first + _LOGITS_A_PASS])[:, None]).sum().item()
        return total


def with_note(backbone: Backbone[Any], sequence: Sequence, before_text: str, after_request: str) -> list[int]:
    """The sequence's context with a note in it: before a text, or after a chat's last request."""
    if not (sequence.request and sequence.request.messages):
        return [*backbone.context(before_text), *sequence.context[1:]]
    messages = list(sequence.request.messages)
    at = max((at for at, each in enumerate(messages) if each["role"] != "assistant"), default=0)
    messages[at] = {**messages[at], "content": messages[at]["content"] + after_request}
    return backbone.build_context(replace(sequence.request, messages=messages)).tokens


def _worded(form: str, description: str) -> str:
    return form.format(description.rstrip("."))
