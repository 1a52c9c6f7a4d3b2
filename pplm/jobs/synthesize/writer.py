"""Drawing one chunk's candidate texts from the model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from random import Random
from typing import Any

from pplm.decode.constraints.applying import constrained
from pplm.decode.constraints.rules import Compiled
from pplm.decode.constraints.tokens import token_table
from pplm.decode.outputs import SequenceOutput
from pplm.decode.scheduler import Scheduler
from pplm.errors import invalid
from pplm.jobs.synthesize import recipe
from pplm.jobs.synthesize.coverage import Coverage
from pplm.jobs.synthesize.faults import faults
from pplm.jobs.synthesize.prompts import DEMONSTRATIONS, Demonstration, TextRequest, text_context
from pplm.jobs.synthesize.recipe import Recipe
from pplm.jobs.synthesize.rows import Candidate
from pplm.jobs.synthesize.space import LabelSpace
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.steering import Aim, Form, RowSteering
from pplm.models.base import Backbone
from pplm.spec.generation.decoding import Decoding
from pplm.steering import sequence

_SHARED_EXAMPLES = 3  # that open every chat of a batch. One of the label's own follows.


@dataclass(frozen=True)
class Order:
    """One text to draw."""

    label: int
    words: list[str]
    traits: dict[str, str]


class Writer:
    def __init__(self, backbone: Backbone[Any], spec: SynthesizeSpec, settings: Recipe) -> None:
        self.backbone, self.spec, self.recipe = backbone, spec, settings
        self.form, self._labels = Form(backbone, spec), list(spec.labels)

    def write(
        self,
        orders: Sequence[Order],
        space: LabelSpace,
        coverage: Coverage,
        stream: str,
        batch_size: int,
        raise_if_cancelled: Callable[[], None],
    ) -> tuple[list[Candidate], list[str]]:
        """A candidate for each order, with the first fault that it has on its own, and warnings."""
        sequences = self.sequences(orders, space, coverage, stream)
        outputs, warnings = Scheduler(self.backbone, batch_size).decode(sequences, raise_if_cancelled)
        return list(map(self._candidate, orders, outputs)), warnings

    def sequences(
        self, orders: Sequence[Order], space: LabelSpace, coverage: Coverage, stream: str
    ) -> list[sequence.Sequence]:
        shown = self.demonstrations(orders, space, stream)
        labels = list(shown)
        required = dict.fromkeys(self.spec.constraints.include, recipe.INCLUDE_BONUS)
        aims = {
            f"{stream}/{at}": Aim(
                labels.index(each.label), dict.fromkeys(each.words, self.recipe.keyword_bonus) | required
            )
            for at, each in enumerate(orders)
        }
        steering = partial(RowSteering, aims, coverage.token_biases(labels), self.form, self.recipe)
        decoding = Decoding(
            max_new_tokens=self.form.most, top_k=recipe.SHORTLIST, repetition_penalty=1, stop=self.form.stops
        )
        rows = [
            sequence.Sequence(
                self.context(shown[order.label], self.request(order)),
                decoding,
                name,
                processors=[steering],
                is_reply=True,
                render=self.backbone.decode,
            )
            for name, order in zip(aims, orders, strict=True)
        ]
        return list(map(self._following_the_grammar, rows)) if self.spec.constraints.grammar() else rows

    def _following_the_grammar(self, row: sequence.Sequence) -> sequence.Sequence:
        row = replace(row, decoding=row.decoding.model_copy(update={"no_repeat_ngram_size": 0}))
        return constrained(self.backbone, row, self.spec.constraints, self._compiled)

    @cached_property
    def _compiled(self) -> Compiled:
        return Compiled(token_table(self.backbone), self.spec.constraints)

    def request(self, order: Order) -> TextRequest:
        rules, meaning = self.spec.constraints, self.spec.labels[self._labels[order.label]]
        bounds = [f"at {side} {n} words" for side, n in (("least", rules.min_words), ("most", rules.max_words)) if n]
        length = {"length": " and ".join(bounds)} if bounds else {}
        length |= {} if rules.json_schema is None else {"format": "JSON"}
        return TextRequest(self.spec.about, meaning, [*rules.include, *order.words], length | order.traits)

    def context(self, shown: Sequence[Demonstration], request: TextRequest) -> list[int]:
        """The chat's tokens, with as many of the last demonstrations as the model has room for."""
        room = self.backbone.context_length - self.form.most
        for first in range(len(shown) + 1):
            if len(tokens := text_context(self.backbone, self.spec, shown[first:], request)) <= room:
                return tokens
        raise invalid(
            "spec.about",
            f"with a label's meaning it takes {len(tokens):,} tokens, and a text up to {self.form.most:,} more, but "
            f"{self.spec.model} holds {self.backbone.context_length:,}. Shorten them, or use another model.",
        )

    def demonstrations(self, orders: Sequence[Order], space: LabelSpace, stream: str) -> dict[int, list[Demonstration]]:
        """The answered requests that open the chats of each label."""
        labels, draw = sorted({order.label for order in orders}), Random(stream)
        shared = self._shared_demonstrations(space, stream, draw)
        return {label: [*shared, *self._examples(space, [label], stream, draw)] for label in labels}

    def _shared_demonstrations(self, space: LabelSpace, stream: str, draw: Random) -> list[Demonstration]:
        """Real examples of several labels where there are any, since they show the register too."""
        if having := [label for label, examples in enumerate(space.examples.of_label) if examples]:
            labels = (draw.sample(having, min(len(having), _SHARED_EXAMPLES)) * _SHARED_EXAMPLES)[:_SHARED_EXAMPLES]
            by_text = {text: asked for asked, text in self._examples(space, labels, stream, draw)}
            return [(asked, text) for text, asked in by_text.items()]
        kept: Mapping[str, Any] = {} if self.spec.vary else {"traits": {}}
        words = self.recipe.keywords
        return [(replace(asked, words=asked.words[:words], **kept), text) for asked, text in DEMONSTRATIONS]

    def _examples(self, space: LabelSpace, labels: Sequence[int], stream: str, draw: Random) -> Iterator[Demonstration]:
        """One of each label's examples, as the answer to a request that names some of its words."""
        for label in filter(lambda label: space.examples.of_label[label], labels):
            example = draw.choice(space.examples.of_label[label])
            text = space.examples.with_surrogates(example, stream)
            words = space.telling_words(example.text, label, self.recipe.keywords)
            meaning = self.spec.labels[self._labels[label]]
            yield TextRequest(self.spec.about, meaning, draw.sample(words, len(words))), text

    def _candidate(self, order: Order, output: SequenceOutput) -> Candidate:
        text, request = " ".join(output.completion.split()), self.request(order)
        text = output.completion if self.spec.constraints.grammar() else text
        return Candidate(
            label=self._labels[order.label],
            words=order.words,
            traits=order.traits,
            request=str(request),
            text=text,
            token_ids=output.token_ids,
            perplexity=output.scores.perplexity or 1,
            fault=next(faults(text, output.finish_reason, request, self.spec.constraints), None),
        )
