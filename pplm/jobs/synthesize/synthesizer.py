"""A `synthesize` spec on a backbone, one chunk at a time.

The first chunk finds the examples' personal details and plans keywords. Every chunk draws some texts for the labels
with open rows, drops the faulty ones, and fills rows with the best of the rest. It depends on the spec and the records
of earlier chunks alone, so any worker can make the next one.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from random import Random
from typing import Any

import torch
from pydantic import BaseModel

from pplm.decode import batching
from pplm.decode.scoring import distinct
from pplm.errors import invalid
from pplm.jobs.generate.general_limits import general_warnings
from pplm.jobs.synthesize import recipe
from pplm.jobs.synthesize.coverage import Coverage, Herding
from pplm.jobs.synthesize.examples import Examples, find_details
from pplm.jobs.synthesize.keywords import Lexicon, plan_lexicons
from pplm.jobs.synthesize.prompts import DEMONSTRATIONS, Demonstration, keywords_context
from pplm.jobs.synthesize.recipe import Recipe
from pplm.jobs.synthesize.rows import Candidate, LabelRows, hands
from pplm.jobs.synthesize.space import LabelSpace
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.writer import Order, Writer
from pplm.models.base import Backbone
from pplm.privacy.details import Detail
from pplm.spec.sample import Sample, Scores
from pplm.text.duplicates import SeenTexts


@dataclass(frozen=True)
class Plan:
    batch_size: int
    warnings: list[str]


@dataclass(frozen=True)
class Chunk:
    samples: list[Sample]  # final rows, and maybe none
    record: bytes
    warnings: list[str]


class _Record(BaseModel):
    """A chunk as it is stored, which a later release must still read."""

    lexicons: list[Lexicon] | None  # in the first
    details: list[list[Detail]] | None = None  # of the examples, in the first
    candidates: list[Candidate]
    chosen: dict[str, dict[int, int]]  # by label, as `LabelRows.take_in` takes them


class Synthesizer:
    def __init__(self, backbone: Backbone[Any], spec: SynthesizeSpec, settings: Recipe | None = None) -> None:
        self.backbone, self.spec, self.recipe = backbone, spec, settings or Recipe()
        self._rows = {name: LabelRows(quota, spec.vary, f"{spec.seed}/{name}") for name, quota in spec.quotas().items()}
        self._numbers = {name: at for at, name in enumerate(self._rows)}
        self._planned: tuple[LabelSpace, Coverage] | None = None
        self._chunks = 0

    @cached_property
    def writer(self) -> Writer:
        return Writer(self.backbone, self.spec, self.recipe)

    @cached_property
    def _seen(self) -> SeenTexts:
        """The examples, and every sound text so far."""
        return SeenTexts([*(each.text for each in self.spec.examples), *(text for _, text in DEMONSTRATIONS)])

    @property
    def is_done(self) -> bool:
        return not self._unfinished()

    @property
    def drawn(self) -> dict[str, int]:
        return {name: rows.drawn for name, rows in self._rows.items()}

    @property
    def removed(self) -> dict[str, Counter[str]]:
        return {name: rows.removed for name, rows in self._rows.items()}

    @property
    def stopped(self) -> dict[str, str]:
        return {name: why for name, rows in self._rows.items() if (why := rows.given_up)}

    @property
    def masked(self) -> int:
        return self._planned[0].examples.masked if self._planned else 0

    @property
    def memory_bytes(self) -> int:
        """Roughly what it holds: a few tensors over the vocabulary for each label, and an index of the texts."""
        texts = len(self.spec.examples) + len(self.spec.test) + sum(self.drawn.values())
        return 16 * len(self._rows) * self.backbone.vocabulary_size + 3_000 * texts

    def plan(self, raise_if_cancelled: Callable[[], None]) -> Plan:
        """Refuses, before any text is drawn, whatever the model cannot do."""
        backbone, spec, longest = self.backbone, self.spec, 0
        traits = {name: max(values, key=len) for name, values in spec.vary.items()}
        for at, meaning in enumerate(spec.labels.values()):
            raise_if_cancelled()
            longest = max(longest, len(self.writer.context((), self.writer.request(Order(at, [], traits)))))
            if len(keywords_context(backbone, spec, meaning)) + 2 * recipe.LIST_WORDS >= backbone.context_length:
                cause = f"with a label's meaning it does not fit the {backbone.context_length:,} tokens of {spec.model}"
                raise invalid("spec.about", f"{cause}. Shorten them, or use another model.")
        # What all rows share is stored once. A row holds its request and text, after one of its label's examples.
        own = longest + self.writer.form.most + (longest + recipe.EXAMPLE_TOKENS) * bool(spec.examples)
        fitting = batching.rows_that_fit(backbone, min(own, backbone.context_length), takes_gradients=False)
        in_chunks = max(recipe.SMALL_BATCH, self.recipe.candidates * spec.total() // recipe.LEAST_CHUNKS)
        # Twice the usual, since these rows hold no perturbed cache and a step's time goes to reading the weights.
        usual = min(2 * batching.usual_rows(backbone), in_chunks)
        size, lowered = batching.fitted_size(spec.batch_size, usual, fitting)
        return Plan(size, [*general_warnings(backbone), *lowered])

    @torch.no_grad()
    def draw(self, batch_size: int, raise_if_cancelled: Callable[[], None]) -> Chunk:
        """The next chunk. It counts for nothing until its record is replayed."""
        details = None if self._planned else find_details(self.spec, raise_if_cancelled)
        lexicons = None if self._planned else plan_lexicons(self.backbone, self.spec, batch_size, raise_if_cancelled)
        space, coverage = self._planned or self._prepared(lexicons or [], details)
        stream, wanted = f"{self.spec.seed}/{self._chunks}", self._rows_to_fill(self._chunk_size(batch_size))
        orders = [order for name, rows in wanted.items() for order in self._orders(name, rows, space, stream)]
        candidates, warnings = self.writer.write(orders, space, coverage, stream, batch_size, raise_if_cancelled)
        self._find_more_faults(candidates, space, self.writer.demonstrations(orders, space, stream))
        chosen = self._choose(wanted, candidates, space, coverage)
        record = _Record(lexicons=lexicons, details=details, candidates=candidates, chosen=chosen)
        return Chunk(list(self._samples(record)), record.model_dump_json().encode(), warnings)

    @torch.no_grad()
    def replay(self, stored: bytes) -> None:
        """Take in a finished chunk. They must come in order."""
        record = _Record.model_validate_json(stored)
        _, coverage = self._planned = self._planned or self._prepared(record.lexicons or [], record.details)
        for name, _, candidate in self._filled(record):
            coverage.add(self._numbers[name], candidate.text)
        for name, chosen in record.chosen.items():
            self._rows[name].take_in(_of_label(record.candidates, name), chosen)
        self._seen.add(each.text for each in record.candidates if not each.fault)
        self._chunks += 1

    def _prepared(
        self, lexicons: Sequence[Lexicon], details: list[list[Detail]] | None = None
    ) -> tuple[LabelSpace, Coverage]:
        """details: None if the job's first record has none stored."""
        found = find_details(self.spec, lambda: None) if details is None else details
        space = LabelSpace(self.backbone, self.spec, lexicons, Examples(self.backbone, self.spec, found))
        return space, Coverage(self.backbone, space, self.recipe)

    def _unfinished(self) -> list[str]:
        return [name for name, rows in self._rows.items() if rows.open and not rows.given_up]

    def _chunk_size(self, batch_size: int) -> int:
        """The texts to draw. The first chunk is one batch, so that there is soon something to read."""
        share = self.recipe.candidates * self.spec.total() // recipe.LEAST_CHUNKS
        return max(batch_size, min(share, recipe.BATCHES_A_CHUNK * batch_size)) if self._chunks else batch_size

    def _rows_to_fill(self, texts: int) -> dict[str, list[int]]:
        """The first open rows of the labels that are furthest from their quotas, as many as so many texts can fill."""
        names = sorted(self._unfinished(), key=lambda name: -len(self._rows[name].open) / self._rows[name].quota)
        each_row, lacking = self.recipe.candidates, sum(len(self._rows[name].open) for name in names)
        # The chunks that remain are made equal, since a small last one would take nearly as long as a full one.
        room = math.ceil(lacking / max(1, round(lacking * each_row / max(texts, each_row))))
        wanted, given = {}, 0
        for name in names:
            rows = self._rows[name].open
            share = max(math.ceil(recipe.LEAST_SHARE / each_row), round(room * len(rows) / lacking))
            if given < room:
                wanted[name] = list(islice(rows, share))
                given += len(wanted[name])
        return wanted

    def _orders(self, name: str, rows: Sequence[int], space: LabelSpace, stream: str) -> Iterator[Order]:
        label, own, settings = self._numbers[name], self._rows[name], self.recipe
        # At least a few texts, or one last row could take chunk after chunk.
        each_row = max(settings.candidates, recipe.LEAST_SHARE // len(rows))
        traits = [own.traits(row) for row in rows] * each_row
        due = own.keywords_due(space.keywords[label], settings.keyword_power)
        words = sorted(islice(due, len(traits) * settings.keywords), key=space.keywords[label].__getitem__)
        for each, hand in zip(traits, hands(words, len(traits), Random(f"{stream}/{name}")), strict=True):
            yield Order(label, hand, each)

    def _find_more_faults(
        self, candidates: Sequence[Candidate], space: LabelSpace, shown: Mapping[int, Sequence[Demonstration]]
    ) -> None:
        """Mark the texts that belong to another label, and then those that repeat another text or a part of one."""
        labels = [self._numbers[each.label] for each in candidates]
        is_wrong = space.wrong_labels(space.embed([each.text for each in candidates]), labels)
        for candidate, wrong in zip(candidates, is_wrong, strict=True):
            candidate.fault = candidate.fault or ("wrong_label" if wrong else None)
        in_chunk = SeenTexts()
        for candidate, label in zip(candidates, labels, strict=True):
            candidate.fault = (
                candidate.fault
                or self._seen.repeat(candidate.text)
                or in_chunk.repeat(candidate.text)
                or space.examples.leak(candidate.text, (text for _, text in shown[label] if self.spec.examples))
            )
            in_chunk.add([] if candidate.fault else [candidate.text])

    def _choose(
        self, wanted: dict[str, list[int]], candidates: Sequence[Candidate], space: LabelSpace, coverage: Coverage
    ) -> dict[str, dict[int, int]]:
        """Labels take turns, since each choice moves the mean that the others are set against."""
        herding, chosen = Herding(coverage, space, self.recipe), {name: dict[int, int]() for name in wanted}
        pools = {name: self._rows[name].pool(_of_label(candidates, name)) for name in wanted}
        vectors = {name: space.embed([each.text for each in pool]) for name, pool in pools.items()}
        for _, name, row in sorted((turn, name, row) for name, rows in wanted.items() for turn, row in enumerate(rows)):
            pool, traits, taken = pools[name], self._rows[name].traits(row), set(chosen[name].values())
            if free := [at for at, each in enumerate(pool) if each.traits == traits and at not in taken]:
                perplexities = [pool[at].perplexity for at in free]
                chosen[name][row] = free[herding.choose(self._numbers[name], vectors[name][free], perplexities)]
        return chosen

    def _filled(self, record: _Record) -> list[tuple[str, int, Candidate]]:
        """The label, number and text of each row that a chunk fills, with the labels mixed. Before its replay."""
        pools = {name: self._rows[name].pool(_of_label(record.candidates, name)) for name in record.chosen}
        filled = [(name, row, pools[name][at]) for name, own in record.chosen.items() for row, at in own.items()]
        return sorted(filled, key=lambda each: (each[1], self._numbers[each[0]]))

    def _samples(self, record: _Record) -> Iterator[Sample]:
        first = sum(rows.quota - len(rows.open) for rows in self._rows.values())
        for index, (name, row, candidate) in enumerate(self._filled(record), first):
            yield Sample(
                index=index,
                prompt_index=index,
                prompt_id=str(index),
                prompt=candidate.request,
                condition=name,
                sample_index=row,
                completion=candidate.text,
                token_ids=candidate.token_ids,
                finish_reason="stop",
                accepted=True,
                metadata=dict(candidate.traits),
                scores=Scores(perplexity=candidate.perplexity, distinct=distinct(candidate.text), attributes={}),
            )


def _of_label(candidates: Sequence[Candidate], name: str) -> list[Candidate]:
    return [each for each in candidates if each.label == name]
