"""A spec on a backbone: checks it, cuts it into chunks, and turns any chunk into samples."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from pplm.catalog.resolve import Pinned, check_room
from pplm.decode import batching
from pplm.decode.batching import Ranges
from pplm.decode.constraints.applying import JobConstraints
from pplm.decode.logprobs import token_logprobs
from pplm.decode.outputs import SequenceOutput
from pplm.decode.reasoning import reasoning_of, thought_sequence
from pplm.decode.scheduler import Scheduler, Ticket, last_warning
from pplm.errors import quoted
from pplm.jobs.generate import selection
from pplm.jobs.generate.attributes import JobAttributes
from pplm.jobs.generate.contexts import checked_context, checked_lengths, request_of
from pplm.models.base import Backbone
from pplm.models.requests import Context
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.prompts import placeholders
from pplm.spec.limits import RESERVED_TOKENS
from pplm.spec.sample import Sample
from pplm.steering.attribute import Load
from pplm.steering.sequence import Sequence

OnSamples = Callable[[list[Sample]], None]


@dataclass(frozen=True)
class Place:
    """Where a sample stands in its job."""

    index: int
    prompt: int
    condition: int
    sample: int


@dataclass(frozen=True)
class ChunkResult:
    samples: list[Sample]
    warnings: list[str]
    gradient_steps: int  # the samples' tokens that took one


@dataclass(frozen=True)
class Plan:
    batch_size: int
    chunks: list[Ranges]
    warnings: list[str]
    batch_bytes: int = 0


class Generation:
    def __init__(
        self,
        backbone: Backbone[Any],
        spec: GenerateSpec,
        attributes: Mapping[str, Pinned],
        load: Load | None = None,
    ) -> None:
        self.backbone, self.spec = backbone, spec
        self.attributes = JobAttributes(backbone, spec, attributes, load)
        self.ranks, self._constraints = self.attributes.ranks, JobConstraints(backbone, spec)
        self._starts = [0, *accumulate(map(spec.samples_of, spec.prompts))]
        self._positions = {condition.name: at for at, condition in enumerate(spec.conditions)}
        self.may_think = spec.has_chats and (spec.asks_to_think or any("/think" in each for each in _systems(spec)))

    def plan(self, between_prompts: Callable[[], None] = lambda: None) -> Plan:
        """The job's chunks, each of prompts of similar length. Refuses whatever the model cannot do."""
        spec = self.spec
        warnings = list(dict.fromkeys([*self._unused_texts(), *self.attributes.warnings()]))
        check_room(spec, self.backbone.context_length)
        lengths, notes = checked_lengths(self.backbone, spec, self.attributes.extra_positions(), between_prompts)
        warnings += notes

        is_open_ended = any(spec.decoding_of(each).is_open_ended for each in spec.conditions)
        tokens = max(lengths) + max(spec.most_new_tokens(), RESERVED_TOKENS * is_open_ended)
        copies, extra = self.attributes.cache_copies(), self.attributes.extra_cache_tokens(tokens)
        fitting = batching.rows_that_fit(self.backbone, tokens, copies, extra)
        batch_size, lowered = batching.fitted_size(spec.batch_size, batching.usual_rows(self.backbone), fitting)
        warnings += lowered
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        ranges = [(self._starts[prompt], self._starts[prompt + 1]) for prompt in order]
        most = max(1, batch_size // spec.decoding.num_beams // min(each.selection.best_of for each in spec.conditions))
        most = batching.chunk_size(self._starts[-1], most, self._can_refill())
        needed = min(batch_size, self._starts[-1]) * batching.row_bytes(self.backbone, tokens, copies, extra)
        return Plan(batch_size, list(batching.cut(ranges, most)), warnings, int(needed))

    def run(
        self,
        chunk: Ranges,
        batch_size: int,
        between_tokens: Callable[[], None] = lambda: None,
        on_samples: OnSamples | None = None,
    ) -> ChunkResult:
        """A chunk's samples, made in a batch of their own, so that making them again gives the same."""
        scheduler = Scheduler(self.backbone, batch_size)
        run = self.start(chunk, scheduler, on_samples)
        scheduler.run(between_tokens)
        return run.result()

    def start(self, chunk: Ranges, scheduler: Scheduler, on_samples: OnSamples | None = None) -> "Run":
        """Queue a chunk in a scheduler that others may share. on_samples: is handed the samples as they finish."""
        places = [self.place(index) for start, stop in chunk for index in range(start, stop)]
        return Run(self, places, scheduler, on_samples)

    def _can_refill(self) -> bool:
        """Whether some texts may end before others, and leave places that more can take."""
        spec, most = self.spec, self.spec.most_new_tokens()
        ends = (spec.decoding_of(condition) for condition in spec.conditions)
        may_end_early = any((each.stop_at_eos or each.stop) and each.min_new_tokens < most for each in ends)
        return may_end_early and spec.decoding.num_beams == 1 and self.backbone.can_join

    def _unused_texts(self) -> Iterator[str]:
        for condition in self.spec.conditions:
            if condition.template is not None and "text" not in placeholders(condition.template):
                own = (p for p in self.spec.prompts if not p.conditions or condition.name in p.conditions)
                if any(prompt.wording(None) for prompt in own):
                    yield f"The template of {quoted(condition.name)} has no {{text}}, so prompts' texts are left out."

    def place(self, index: int) -> Place:
        prompt = bisect_right(self._starts, index) - 1
        condition, sample = divmod(index - self._starts[prompt], self.spec.samples_per_prompt)
        if names := self.spec.prompts[prompt].conditions:
            condition = sorted(self._positions[name] for name in names)[condition]
        return Place(index, prompt, condition, sample)

    def candidates(self, place: Place, attempt: int) -> range:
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
        condition, ranks = self.spec.conditions[place.condition], self.ranks[place.condition]
        sound = [at for at, text in enumerate(texts) if not text.has_failed] or list(range(len(texts)))
        return sound[selection.choose([texts[at].scores for at in sound], condition, ranks)]

    def is_accepted(self, place: Place, text: SequenceOutput) -> bool:
        condition, ranks = self.spec.conditions[place.condition], self.ranks[place.condition]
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


class Run:
    """A chunk under way, which advances with its scheduler's steps. An error ends it, and `result` raises that.

    Each sample gets `best_of` candidates an attempt, while it misses thresholds and has attempts.
    """

    def __init__(
        self, generation: Generation, places: list[Place], scheduler: Scheduler, on_samples: OnSamples | None
    ) -> None:
        self._generation, self._scheduler, self._on_samples = generation, scheduler, on_samples
        self.samples: list[Sample] = []  # in the order that they finished
        self._order = {place.index: at for at, place in enumerate(places)}
        self._drawn: dict[Place, list[Ticket]] = {place: [] for place in places}  # of the unfinished samples
        self._attempts: Counter[Place] = Counter()
        self._unfinished: dict[Ticket, Place] = {}
        self._warnings: list[str] = []
        self._error: Exception | None = None
        self._gradient_steps = 0
        self._reasoning: dict[Place, str] = {}
        thoughts = {place: generation.thought(place) for place in places}
        self._thinking = {Ticket(each, {}, self._take): place for place, each in thoughts.items() if each}
        scheduler.submit(self._thinking)
        self._attempt([place for place, each in thoughts.items() if not each])

    @property
    def is_done(self) -> bool:
        return not (self._unfinished or self._thinking)

    def result(self) -> ChunkResult:
        """The finished samples, in the chunk's order."""
        if self._error:
            raise self._error
        samples = sorted(self.samples, key=lambda sample: self._order[sample.index])
        return ChunkResult(samples, self._warnings, self._gradient_steps)

    def cancel(self) -> None:
        self._scheduler.cancel(self._unfinished | self._thinking)
        self._unfinished, self._thinking, self._drawn = {}, {}, {}

    def texts_so_far(self) -> dict[int, str]:
        """By index, each finished completion, and the beginning of each that no other candidate can replace."""
        begun = {
            place.index: ticket.record.text.text_so_far()
            for ticket, place in self._unfinished.items()
            if ticket.record and self._is_only_candidate(ticket, place)
        }
        return begun | {sample.index: sample.completion for sample in self.samples}

    def _is_only_candidate(self, ticket: Ticket, place: Place) -> bool:
        is_in_order = not ticket.sequence.fills_gaps
        return is_in_order and len(self._drawn[place]) == 1 and not self._generation.candidates(place, 1)

    def _attempt(self, places: list[Place]) -> None:
        if not places:
            return
        generation = self._generation
        draws = [(place, each) for place in places for each in generation.candidates(place, self._attempts[place])]
        sequences = generation.sequences(draws, self._reasoning)
        tickets = [Ticket(each, generation.attributes.models, self._take) for each in sequences]
        for (place, _), ticket in zip(draws, tickets, strict=True):
            self._drawn[place].append(ticket)
            self._unfinished[ticket] = place
        self._attempts.update(places)
        self._scheduler.submit(tickets)

    def _take(self, tickets: list[Ticket]) -> None:
        if self.is_done:
            return
        if error := next((each.error for each in tickets if each.error), None):
            self._error = error
            self.cancel()
            return
        self._warnings = last_warning(tickets) or self._warnings
        generation, first, short = self._generation, len(self.samples), []
        for ticket in tickets:
            if ticket.output and ticket in self._thinking:
                short.append(place := self._thinking.pop(ticket))
                self._reasoning[place] = reasoning_of(
                    generation.backbone, ticket.output, generation.spec.reasoning_tokens
                )
        for place in dict.fromkeys([self._unfinished.pop(each) for each in tickets if each in self._unfinished]):
            drawn = self._drawn[place]
            if any(each in self._unfinished for each in drawn):
                continue
            texts = [each.output for each in drawn if each.output]
            best = generation.best(place, texts)
            if generation.candidates(place, self._attempts[place]) and not generation.is_accepted(place, texts[best]):
                short.append(place)
            else:
                self.samples.append(
                    generation.sample(place, drawn[best].sequence, texts[best], self._reasoning.get(place))
                )
                self._gradient_steps += texts[best].gradient_steps
                del self._drawn[place]
        self._attempt(short)
        if self._on_samples and len(self.samples) > first:
            self._on_samples(self.samples[first:])
