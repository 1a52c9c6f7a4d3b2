"""What a job decodes for each of its samples, and which of those texts becomes the sample."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from pplm.decode.constraints.applying import JobConstraints
from pplm.decode.logprobs import token_logprobs
from pplm.decode.outputs import SequenceOutput
from pplm.decode.reasoning import thought_sequence
from pplm.jobs.generate import selection
from pplm.jobs.generate.attributes import JobAttributes
from pplm.jobs.generate.contexts import checked_context, request_of
from pplm.models.base import Backbone
from pplm.models.requests import Context
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.sample import Sample
from pplm.steering.sequence import Sequence


@dataclass(frozen=True)
class Place:
    """Where a sample stands in its job."""

    index: int
    prompt: int
    condition: int
    sample: int


class Candidates:
    def __init__(self, backbone: Backbone[Any], spec: GenerateSpec, attributes: JobAttributes) -> None:
        self.backbone, self.spec, self.attributes = backbone, spec, attributes
        self._ranks, self._constraints = attributes.ranks, JobConstraints(backbone, spec)
        self.starts = [0, *accumulate(map(spec.samples_of, spec.prompts))]  # each prompt's first index
        self._positions = {condition.name: at for at, condition in enumerate(spec.conditions)}
        self.may_think = spec.has_chats and (spec.asks_to_think or any("/think" in each for each in _systems(spec)))

    def place(self, index: int) -> Place:
        prompt = bisect_right(self.starts, index) - 1
        condition, sample = divmod(index - self.starts[prompt], self.spec.samples_per_prompt)
        if names := self.spec.prompts[prompt].conditions:
            condition = sorted(self._positions[name] for name in names)[condition]
        return Place(index, prompt, condition, sample)

    def numbers(self, place: Place, attempt: int) -> range:
        """The numbers of the candidates that a sample gets at this attempt. There are none after its last."""
        wanted = self.spec.conditions[place.condition].selection
        return range(attempt * wanted.best_of, min(attempt + 1, wanted.max_attempts) * wanted.best_of)

    def thought(self, place: Place) -> Sequence | None:
        """What a sample thinks before its answer, if it is asked to. Its candidates share that."""
        if not self.may_think:
            return None
        spec, condition, stream = self.spec, self.spec.conditions[place.condition], self._stream(place, 0)
        request = request_of(spec, place.prompt, condition, place.sample, stream)
        if not (context := checked_context(self.backbone, spec, place.prompt, request)).thought:
            return None
        decoding = spec.decoding_of(condition).for_model(self.backbone.sampling_defaults, 1)
        return thought_sequence(self.backbone, context, decoding, spec.reasoning_tokens, stream)

    def _stream(self, place: Place, candidate: int) -> str:
        spec, own_seed = self.spec, self.spec.prompts[place.prompt].seed
        origin = f"{spec.seed}/{place.prompt}" if own_seed is None else f"{own_seed}/0"
        return f"{origin}/{'shared' if spec.shared_seeds else place.condition}/{place.sample}/{candidate}"

    def sequences(self, draws: list[tuple[Place, int]], reasoning: Mapping[Place, str] | None = None) -> list[Sequence]:
        """A sequence for each draw, which is a sample and the number of one of its candidates."""
        spec, streams, requests, contexts = self.spec, [], [], []
        known: dict[tuple[Any, ...], Context] = {}
        for place, candidate in draws:
            condition, thought = spec.conditions[place.condition], (reasoning or {}).get(place, "")
            streams.append(self._stream(place, candidate))
            requests.append(request_of(spec, place.prompt, condition, place.sample, streams[-1], thought))
            is_own = spec.decoding.order != "forward" or spec.task == "interpolate"
            framing = condition.template, condition.system, condition.target_label
            key = place.prompt, framing, thought, is_own and streams[-1]
            known[key] = known.get(key) or checked_context(self.backbone, spec, place.prompt, requests[-1])
            contexts.append(known[key])
        conditioning, sequences = self.backbone.conditioning(requests, contexts), []
        for at, ((place, _), context) in enumerate(zip(draws, contexts, strict=True)):
            decoding = spec.decoding_of(spec.conditions[place.condition])
            if decoding.from_model:
                room = self.backbone.context_length - len(context.tokens) - self.attributes.extra_positions()
                decoding = decoding.for_model(self.backbone.sampling_defaults, room)
            if gaps := context.positions and len(context.positions) - len(context.tokens):
                decoding = decoding.model_copy(update={"min_new_tokens": gaps, "max_new_tokens": gaps})
            sequences.append(
                Sequence(
                    context.tokens,
                    decoding,
                    streams[at],
                    self.attributes.terms[place.condition],
                    spec.conditions[place.condition].steering,
                    request=requests[at],
                    is_reply=context.is_reply,
                    conditioning=None if conditioning is None else conditioning[at],
                    render=context.render,
                    fills_gaps=bool(gaps),
                )
            )
        places = (place for place, _ in draws)
        return [self._constraints.applied(s, p.prompt, p.condition) for s, p in zip(sequences, places, strict=True)]

    def best(self, place: Place, texts: list[SequenceOutput]) -> int:
        """The position of the best of a sample's candidates."""
        condition, ranks = self.spec.conditions[place.condition], self._ranks[place.condition]
        sound = [at for at, text in enumerate(texts) if not text.has_failed] or list(range(len(texts)))
        return sound[selection.choose([texts[at].scores for at in sound], condition, ranks)]

    def is_accepted(self, place: Place, text: SequenceOutput) -> bool:
        condition, ranks = self.spec.conditions[place.condition], self._ranks[place.condition]
        return not text.has_failed and selection.is_accepted(text.scores, condition, ranks)

    def sample(self, place: Place, sequence: Sequence, text: SequenceOutput, reasoning: str | None) -> Sample:
        prompt = self.spec.prompts[place.prompt]
        return Sample(
            index=place.index,
            prompt_index=place.prompt,
            prompt_id=prompt.id,
            prompt=prompt.wording(self.spec.conditions[place.condition].template),
            condition=self.spec.conditions[place.condition].name,
            sample_index=place.sample,
            completion=text.completion,
            reasoning=reasoning,
            token_ids=text.token_ids,
            finish_reason=text.finish_reason,
            accepted=self.is_accepted(place, text),
            metadata=prompt.metadata,
            scores=text.scores,
            prompt_tokens=len(sequence.context) if self.spec.count_prompt_tokens else None,
            logprobs=token_logprobs(self.backbone, sequence, text.token_ids, self.spec.logprobs),
        )


def _systems(spec: GenerateSpec) -> Iterator[str]:
    yield from (each.system or "" for each in spec.conditions)
    yield from (each.messages[0].content for each in spec.prompts if each.messages)
