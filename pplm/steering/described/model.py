"""The evidence that a text is as described.

The model reads the text after the description, and again after a rival one. By Bayes' rule, the difference of the two
log-probabilities is the evidence for the attribute. That is classifier-free guidance.
"""

import math
from typing import Any

from torch import Tensor

from pplm.errors import invalid, quoted
from pplm.models.base import Backbone
from pplm.spec.attributes.described import DescribedDefinition
from pplm.spec.generation.steering import Steering
from pplm.steering.attribute import AttributeModel, JobContext, Texts
from pplm.steering.prompt import TokenizedPrompt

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


class Described(AttributeModel):
    """Scores a completion by reading it once for the description and once for each rival."""

    def __init__(self, backbone: Backbone[Any], description: str, against: tuple[str, ...] = ()) -> None:
        super().__init__(backbone)
        self.description, self.rivals = description, against or (NEUTRAL,)

    def context(self, prompt: TokenizedPrompt, description: str) -> list[int]:
        """The prompt's context with a description in it."""
        return prompt.with_note(self.backbone, *_notes(description))

    def evidence(self, texts: Texts) -> Tensor:
        """log p(completion | description) − log p(completion | a rival), in nats. The rivals are equally likely."""
        own, *others = (self._log_likelihoods(texts, each) for each in (self.description, *self.rivals))
        return self.tensor(own) - self.tensor(others).logsumexp(0) + math.log(len(others))

    def score(self, texts: Texts) -> list[float]:
        return ((self.evidence(texts) - EVEN_NATS) / SCALE_NATS).sigmoid().tolist()

    def extra_positions(self, steering: Steering | None) -> int:
        notes = [note for each in (self.description, *self.rivals) for note in _notes(each)]
        return max(map(len, self.backbone.encode(notes))) + _SPARE_POSITIONS

    def _log_likelihoods(self, texts: Texts, description: str) -> list[float]:
        """Each completion's log-probability after a description, which a job's other attributes may have read too."""
        if (key := (Described, description)) not in texts.memo:
            pairs = zip(texts.prompts, texts.token_ids, strict=True)
            # The state at each token predicts the next, so the last is not read.
            inputs = [[*self.context(prompt, description), *tokens[:-1]] for prompt, tokens in pairs]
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


def load_described(definition: DescribedDefinition, job: JobContext) -> Described:
    model = Described(job.backbone, definition.description, definition.against)
    needed, room = model.extra_positions(None), job.backbone.context_length - job.spec.most_new_tokens() - 1
    if needed > room:
        raise invalid(
            "spec.conditions",
            f"the description of {quoted(job.key)} takes {needed:,} tokens, but the context of {job.spec.model} "
            f"leaves room for {max(room, 0):,}. Shorten it or lower max_new_tokens.",
        )
    return model


def _notes(description: str) -> list[str]:
    """The description in the words that come before a text, and in those that follow a request."""
    return [form.format(description.rstrip(".")) for form in (BEFORE_TEXT, AFTER_REQUEST)]
