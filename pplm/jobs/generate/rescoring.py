"""The scores of samples that have been cut short. The decoder is made to draw their own tokens again."""

from bisect import bisect_left
from collections import abc
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pplm.decode.decoder import Decoder
from pplm.jobs.generate.generation import Generation
from pplm.spec.generation.decoding import Decoding
from pplm.spec.sample import Sample, Scores
from pplm.steering.base import Group, LogitsProcessor, PlainPass
from pplm.steering.sequence import Sequence
from pplm.steering.state import stacked


@dataclass(frozen=True)
class _Forced(Sequence):
    tokens: abc.Sequence[int] = ()


class _TeacherForcing(LogitsProcessor):
    per_sequence = ("_tokens",)

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        own = [torch.tensor([*each.tokens, 0]) for each in group.sequences if isinstance(each, _Forced)]
        self._tokens = stacked(own).to(group.rows.device)  # [rows, steps]

    def process(self, plain: PlainPass, logits: Tensor) -> Tensor:
        due = self._tokens.gather(1, plain.step.clamp(max=self._tokens.shape[1] - 1)[:, None])
        return torch.full_like(logits, -1e9).scatter_(1, due, 0.0)


def rescored(generation: Generation, trimmed: abc.Sequence[tuple[Sample, str]]) -> list[Scores]:
    """What one batch of a job's samples would have scored, had each ended with this beginning of its completion."""
    places = [generation.candidates.place(sample.index) for sample, _ in trimmed]
    reasoning = {place: sample.reasoning or "" for place, (sample, _) in zip(places, trimmed, strict=True)}
    drawn = generation.candidates.sequences([(place, 0) for place in places], reasoning)
    forced = [_forced(generation, own, *each) for own, each in zip(drawn, trimmed, strict=True)]
    outputs = Decoder(generation.backbone, forced, generation.attributes.models).run()
    for place, sequence, (sample, _), output in zip(places, drawn, trimmed, outputs, strict=True):
        choice = generation.spec.conditions[place.condition].selection
        if sequence.conditioning is not None and choice.best_of * choice.max_attempts > 1:
            output.scores.perplexity = sample.scores.perplexity  # the latent of the candidate that won is not stored
    return [output.scores for output in outputs]


def _forced(generation: Generation, drawn: Sequence, sample: Sample, text: str) -> _Forced:
    """The sample's sequence with the fewest of its tokens that hold the text. The last may run on, as at a stop."""
    spell, tokens = drawn.render or generation.backbone.decode, sample.token_ids
    count = 1 + bisect_left(range(1, len(tokens)), True, key=lambda count: text.strip() in spell(tokens[:count]))
    plain: dict[str, Any] = {"greedy": True, "stop_at_eos": False, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
    return _Forced(
        drawn.context,
        Decoding.model_construct(None, **plain, max_new_tokens=count, order=drawn.decoding.order),
        drawn.stream,
        processors=(_TeacherForcing,),
        request=drawn.request,
        is_reply=drawn.is_reply,
        conditioning=drawn.conditioning,
        render=lambda _: text,
        tokens=tokens[:count],
    )
