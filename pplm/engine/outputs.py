"""What the decoder notes at each token, and the scored texts that come of it."""

from collections import abc
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pplm.attributes.base import AttributeModel, Texts
from pplm.backbones.base import Backbone
from pplm.engine.batch import Batch
from pplm.engine.detokenizer import Detokenizer
from pplm.engine.scoring import score
from pplm.errors import PplmError
from pplm.spec.sample import FinishReason, Scores
from pplm.steering.sequence import Sequence
from pplm.steering.state import column


@dataclass(frozen=True)
class SequenceOutput:
    completion: str
    token_ids: list[int]
    finish_reason: FinishReason
    scores: Scores
    gradient_steps: int  # tokens that took one


def overflowed() -> PplmError:
    return PplmError("The model's numbers overflowed. Lower stepsize or gamma, or set PPLM_DTYPE=float32.", "diverged")


class OutputRecorder:
    """Holds each sequence's tokens and what its scores need, by its number, also after it has left the batch."""

    def __init__(self, backbone: Backbone[Any], scored: abc.Mapping[str, AttributeModel]) -> None:
        self._backbone, self._scored = backbone, scored
        self.needs_states = any(model.needs_mean_states for model in scored.values())
        self._sequences: list[Sequence] = []
        self._texts: list[Detokenizer] = []
        self._log_probs = torch.zeros(0, 0, device=backbone.device)  # [sequences, steps], the plain model's
        self._stepped = torch.zeros_like(self._log_probs, dtype=torch.bool)
        # Entry i is the mean hidden state after i new tokens. A stop string can take tokens back, so all are kept.
        self._states = self._log_probs.new_zeros(0, 1, backbone.hidden_size * self.needs_states)

    def add(self, sequences: list[Sequence]) -> int:
        """Make room for more sequences, and return the first one's number."""
        first = len(self._sequences)
        self._sequences += sequences
        self._texts += [Detokenizer(self._backbone, each) for each in sequences]
        longer = max(0, max(each.decoding.max_new_tokens for each in sequences) - self._log_probs.shape[1])
        growth = (0, longer, 0, len(sequences))
        self._log_probs, self._stepped = pad(self._log_probs, growth), pad(self._stepped, growth)
        self._states = pad(self._states, (0, 0, *growth))
        return first

    def note_draw(self, batch: Batch, log_q: Tensor, probs: Tensor) -> None:
        """Note the tokens just drawn. log_q: the plain model's distribution. probs: those that they were drawn by."""
        stepped = torch.zeros_like(batch.tokens, dtype=torch.bool)
        for processor, members in batch.processors.items():
            stepped.index_copy_(0, members.index, members.of(stepped) | processor.stepped)
        self._stepped[batch.numbers, batch.step] = stepped
        # Adding 0 × probs carries a NaN from the steered distribution to where `outputs` finds it.
        self._log_probs[batch.numbers, batch.step] = log_q.gather(1, batch.tokens[:, None])[:, 0] + 0 * probs[:, 0]

    def note_states(self, batch: Batch) -> None:
        if self.needs_states:
            self._states[batch.numbers, batch.step] = batch.mean_states()

    def add_tokens(self, numbers: list[int], tokens: list[int]) -> list[bool]:
        """Give each of these sequences its token, and return whether each goes on."""
        texts = [self._texts[number] for number in numbers]
        for text, token in zip(texts, tokens, strict=True):
            if not text.finish_reason:
                text.add(token)
        return [not text.finish_reason for text in texts]

    def outputs(self, check: abc.Callable[[], None]) -> list[SequenceOutput]:
        tokens = [text.tokens for text in self._texts]
        kept = column(map(len, tokens), self._log_probs.device)
        steps = torch.arange(self._log_probs.shape[1], device=kept.device)
        if (self._log_probs.isnan() & (steps <= kept[:, None])).any():
            raise overflowed()
        states = self._states[torch.arange(len(tokens), device=kept.device), kept]
        scores = score(
            Texts(self._sequences, [text.text for text in self._texts], tokens, states, check),
            [log_probs[: len(own)] for log_probs, own in zip(self._log_probs.tolist(), tokens, strict=True)],
            self._scored,
        )
        stepped = (self._stepped & (steps < kept[:, None])).sum(1).tolist()
        return [
            SequenceOutput(text.text, text.tokens, text.finish_reason or "length", scored, count)
            for text, scored, count in zip(self._texts, scores, stepped, strict=True)
        ]
