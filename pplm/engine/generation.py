"""A spec on a backbone: checks it, cuts it into chunks, and turns any chunk into samples."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from typing import Any

from pplm.attributes.bag import Bag
from pplm.attributes.head import Head
from pplm.backbones.protocol import Backbone
from pplm.catalog.definitions import BagDefinition
from pplm.catalog.resolve import Pinned, check_room
from pplm.catalog.uses import condition_pulls, uses
from pplm.engine import batching, selection
from pplm.engine.batching import Batches, Ranges
from pplm.engine.contexts import Context, checked_lengths, context
from pplm.engine.decoder import Decoder
from pplm.engine.pace import choose_pace
from pplm.engine.rows import Row, Term, Text
from pplm.errors import invalid, quoted
from pplm.spec.generate import GenerateSpec
from pplm.spec.prompts import placeholders
from pplm.spec.sample import Sample

_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Plan:
    batch_size: int
    chunks: list[Ranges]
    warnings: list[str]


@dataclass(frozen=True)
class Made:
    samples: list[Sample]
    warnings: list[str]
    gradient_steps: int  # the samples' tokens that took one


@dataclass(frozen=True)
class Place:
    """Where a sample stands in its job."""

    index: int
    prompt: int
    condition: int
    sample: int


class Generation:
    def __init__(
        self, backbone: Backbone[Any], spec: GenerateSpec, attributes: Mapping[str, Pinned], cuda_graphs: bool = False
    ) -> None:
        self.backbone, self.spec, self.pace = backbone, spec, choose_pace(backbone.device, cuda_graphs)
        self.models = {key: self._attribute_model(key, pinned) for key, pinned in attributes.items()}
        self.pulls, self.ranks = condition_pulls(spec)
        self._starts = [0, *accumulate(map(spec.samples_of, spec.prompts))]
        self._positions = {condition.name: at for at, condition in enumerate(spec.conditions)}

    def plan(self, between_prompts: Callable[[], None] = lambda: None) -> Plan:
        """Refuses, before any generation, whatever the model cannot do. Prompts of similar length share a chunk."""
        spec = self.spec
        warnings = list(dict.fromkeys(self._check_conditions()))
        lengths = checked_lengths(self.backbone, spec, self._room(), between_prompts)

        fitting = batching.rows_that_fit(self.backbone, max(lengths) + spec.decoding.max_new_tokens)
        batch_size = min(spec.batch_size or batching.usual_rows(self.backbone), fitting)
        if spec.batch_size and batch_size < spec.batch_size:
            warnings.append(f"batch_size {spec.batch_size} does not fit this device's memory; {batch_size} is used.")
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        ranges = [(self._starts[prompt], self._starts[prompt + 1]) for prompt in order]
        most = max(1, batch_size // min(condition.selection.best_of for condition in spec.conditions))
        return Plan(batch_size, list(batching.cut(ranges, most)), warnings)

    def run(self, chunk: Ranges, batch_size: int, between_tokens: Callable[[], None] = lambda: None) -> Made:
        """Draws `best_of` candidates a round, for as long as a sample misses its thresholds and has attempts left."""
        places = [self._place(index) for start, stop in chunk for index in range(start, stop)]
        contexts = cache(partial(context, self.backbone, self.spec))
        drawn: dict[Place, list[Text]] = {place: [] for place in places}
        batches = Batches(partial(self._decode, between_tokens), batch_size)
        attempt, short = 0, places
        while short:
            draws = [(place, candidate) for place in short for candidate in self._candidates(place, attempt)]
            rows = []
            for place, candidate in draws:
                framing = self.spec.conditions[place.condition]
                rows.append(self._row(place, candidate, contexts(place.prompt, framing.template, framing.system)))
            for (place, _), text in zip(draws, batches.decode(rows), strict=True):
                drawn[place].append(text)
            attempt += 1
            short = [
                p for p in short if self._candidates(p, attempt) and not self._is_accepted(p, self._best(p, drawn[p]))
            ]
        best = [self._best(place, drawn[place]) for place in places]
        return Made(list(map(self._sample, places, best)), batches.warnings, sum(text.gradient_steps for text in best))

    def _decode(self, between_tokens: Callable[[], None], rows: Sequence[Row]) -> list[Text]:
        return Decoder(self.backbone, rows, self.models, self.pace).run(between_tokens)

    def _attribute_model(self, key: str, pinned: Pinned) -> Bag | Head:
        definition, backbone = pinned.definition, self.backbone
        if isinstance(definition, BagDefinition):
            return Bag(definition.words, backbone.encode, backbone.device)
        if definition.weight.shape[1] != backbone.hidden_size:
            raise invalid(
                "spec.conditions",
                f"the head {quoted(key)} has rows of {definition.weight.shape[1]} numbers, but the hidden size of "
                f"{self.spec.model} is {backbone.hidden_size}. Store a head made for that model.",
            )
        return Head(definition, str(pinned.label), backbone.device)

    def _check_conditions(self) -> Iterator[str]:
        """Yields a warning for whatever will not be done as asked."""
        for condition in self.spec.conditions:
            if condition.template is not None and "text" not in placeholders(condition.template):
                own = (p for p in self.spec.prompts if not p.conditions or condition.name in p.conditions)
                if any(prompt.wording(None) for prompt in own):
                    yield f"The template of {quoted(condition.name)} has no {{text}}, so prompts' texts are left out."
        for use in filter(lambda use: use.steers, uses(self.spec)):
            key, steering, bag = use.key, self.spec.conditions[use.condition].steering, self.models[use.key]
            if steering.decay and not steering.window_length:
                yield "decay does nothing without a window_length."
            if steering.method == "original" and isinstance(bag, Bag) and (dropped := bag.longer_words()):
                if len(dropped) == len(bag.words):
                    raise invalid(
                        use.field,
                        'every word takes several tokens, and "original" steers by single tokens only. '
                        'Add shorter words, or use method "adaptive".',
                    )
                shown = ", ".join(map(quoted, dropped[:_NAMES_SHOWN])) + (", …" if len(dropped) > _NAMES_SHOWN else "")
                yield f'"original" takes single tokens, so {quoted(key)} loses {len(dropped)} of its words: {shown}.'

    def _room(self) -> int:
        """The tokens that a context may hold."""
        spec, limit = self.spec, self.backbone.context_length
        check_room(spec, limit)
        horizons = [
            condition.steering.horizon_length
            for condition, pulls in zip(spec.conditions, self.pulls, strict=True)
            if any(isinstance(self.models[key], Head) for key in pulls)
        ]
        return limit - spec.decoding.max_new_tokens - (max(horizons, default=1) - 1)

    def _place(self, index: int) -> Place:
        prompt = bisect_right(self._starts, index) - 1
        condition, sample = divmod(index - self._starts[prompt], self.spec.samples_per_prompt)
        if names := self.spec.prompts[prompt].conditions:
            condition = sorted(self._positions[name] for name in names)[condition]
        return Place(index, prompt, condition, sample)

    def _candidates(self, place: Place, attempt: int) -> range:
        wanted = self.spec.conditions[place.condition].selection
        return range(attempt * wanted.best_of, min(attempt + 1, wanted.max_attempts) * wanted.best_of)

    def _row(self, place: Place, candidate: int, context: Context) -> Row:
        spec = self.spec
        terms = [Term(self.models[key], pull) for key, pull in self.pulls[place.condition].items()]
        condition = "shared" if spec.shared_seeds else place.condition
        stream = f"{spec.seed}/{place.prompt}/{condition}/{place.sample}/{candidate}"
        return Row(
            context.tokens, terms, spec.conditions[place.condition].steering, spec.decoding, stream, context.is_chat
        )

    def _best(self, place: Place, texts: list[Text]) -> Text:
        condition, ranks = self.spec.conditions[place.condition], self.ranks[place.condition]
        return texts[selection.choose([text.scores for text in texts], condition, ranks)]

    def _is_accepted(self, place: Place, text: Text) -> bool:
        return selection.is_accepted(text.scores, self.spec.conditions[place.condition], self.ranks[place.condition])

    def _sample(self, place: Place, text: Text) -> Sample:
        prompt = self.spec.prompts[place.prompt]
        return Sample(
            index=place.index,
            prompt_index=place.prompt,
            prompt_id=prompt.id,
            prompt=prompt.wording(self.spec.conditions[place.condition].template),
            condition=self.spec.conditions[place.condition].name,
            sample_index=place.sample,
            completion=text.completion,
            token_ids=text.token_ids,
            finish_reason=text.finish_reason,
            accepted=self._is_accepted(place, text),
            metadata=prompt.metadata,
            scores=text.scores,
        )
