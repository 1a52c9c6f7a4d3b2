"""A `synthesize` spec with a writer, one chunk at a time.

The first chunk labels the real texts and finds their personal details. The second has the writer prepare. Each later
one asks for a draft for some open rows, and keeps the sound ones. A chunk depends on the spec and the records of
earlier chunks alone, so any worker can make the next one.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from random import Random

import torch
from pydantic import AliasChoices, BaseModel, Field, JsonValue

from pplm.datasets.worth import Labelled
from pplm.jobs.synthesize.dataset import Tally
from pplm.jobs.synthesize.filters import drop_reasons, tidied
from pplm.jobs.synthesize.other import subjects_of_other
from pplm.jobs.synthesize.prompts import DEMONSTRATIONS, assign_keywords, demonstrations
from pplm.jobs.synthesize.real_texts import RealTexts, texts_read
from pplm.jobs.synthesize.rows import LabelRows, StoredDraft
from pplm.jobs.synthesize.selection import FEWEST_TO_LABEL, Selection, first_examples, select_labelled
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.labelling.languages import TaskLanguage
from pplm.privacy.details import Detail
from pplm.privacy.masking import find_details
from pplm.spec.datasets.examples import different_texts
from pplm.spec.model_options import ModelOptions
from pplm.spec.sample import Sample, Scores
from pplm.text.duplicates import SeenTexts
from pplm.text.language import ENGLISH, language_names
from pplm.text.words import distinct
from pplm.writers.base import Demonstration, Draft, Plan, Request, Task, Writer

_LEAST_CHUNKS = 5  # since a chunk is steered by those before it,
_SMALL_BATCH = 32  # unless that makes batches smaller than this
_BATCHES_A_CHUNK = 2  # at most. Texts of the second take the places of those that end early.
# Of a label in a chunk, since each label's chat costs a prefill, and one last row could take chunk after chunk.
_LEAST_DRAFTS = 4


@dataclass(frozen=True)
class Chunk:
    samples: list[Sample]  # final rows, and maybe none
    record: bytes
    warnings: list[str]


class _Record(BaseModel):
    """A chunk as it is stored, which a later release must still read."""

    selection: Selection | None = None
    details: list[list[Detail]] | None = None  # of the texts that are read
    notes: JsonValue = Field(default=None, validation_alias=AliasChoices("notes", "lexicons"))  # the writer's
    neighbours: list[str] = []
    candidates: list[StoredDraft] = []
    chosen: dict[str, dict[int, int]] = {}  # by label, the rows that it filled, each with its draft's position


def writer_task(spec: SynthesizeSpec, language: str = ENGLISH) -> Task:
    """What a writer is told of the spec, which is none of the user's texts."""
    options = ModelOptions.model_construct(**{name: getattr(spec, name) for name in ModelOptions.model_fields})
    name = None if language == ENGLISH else language_names()[language]
    return Task(spec.about, spec.labels, spec.quotas(), name, spec.constraints, options, spec.seed, spec.batch_size)


class Synthesizer:
    def __init__(
        self,
        writer: Writer,
        spec: SynthesizeSpec,
        language: TaskLanguage,
        device: torch.device,
        earlier: Sequence[Labelled] = (),
    ) -> None:
        """device: for the labeller. earlier: the texts of the dataset that it extends."""
        self._earlier = earlier
        self._writer, self._spec, self._language, self._device = writer, spec, language, device
        self._rows = {name: LabelRows(quota, spec.vary, f"{spec.seed}/{name}") for name, quota in spec.quotas().items()}
        self._chunks, self._is_prepared = 0, False

    @property
    def is_done(self) -> bool:
        return not self._unfinished()

    @property
    def memory_bytes(self) -> int:
        """Roughly what it holds, which beside the writer is an index of the texts, and maybe an encoder."""
        spec = self._spec
        indexed = len(spec.examples) + len(spec.texts) + len(spec.test) + len(self._earlier) + self._drawn()
        return self._writer.memory_bytes + 3_000 * indexed + 2**28 * self._labels_texts

    def plan(self, raise_if_cancelled: Callable[[], None]) -> Plan:
        """Refuses, before any text is drawn, whatever the model cannot do."""
        traits = {name: max(values, key=len) for name, values in self._spec.vary.items()}
        longest = [
            Request(label, self._writer.task.prompt(each, (), traits)) for label, each in self._spec.labels.items()
        ]
        return self._writer.plan(longest, max(_SMALL_BATCH, self._spec.total() // _LEAST_CHUNKS), raise_if_cancelled)

    def draw(self, batch_size: int, raise_if_cancelled: Callable[[], None]) -> Chunk:
        """The next chunk. It counts for nothing until its record is replayed."""
        if not self._chunks:
            return self._read(raise_if_cancelled)
        if not self._is_prepared:
            notes = self._writer.prepare(self._real.with_surrogates, batch_size, raise_if_cancelled)
            neighbours = self._writer.neighbours(batch_size, raise_if_cancelled) if self._spec.other else []
            return Chunk([], _Record(notes=notes, neighbours=neighbours).model_dump_json().encode(), [])

        rows, keywords, requests = zip(*self._requests(self._rows_to_fill(batch_size)), strict=True)
        drafts, warnings = self._writer.write(requests, batch_size, raise_if_cancelled)
        drafts = self._judged(requests, drafts, raise_if_cancelled)
        record, in_chunk = _Record(chosen={each.label: {} for each in requests}), SeenTexts()
        for at, (row, words, request, draft) in enumerate(zip(rows, keywords, requests, drafts, strict=True)):
            fault = self._drop_reason(request, draft, in_chunk)
            record.candidates.append(StoredDraft(label=request.label, words=words, text=draft.text, fault=fault))
            if not fault:
                in_chunk.add([draft.text])
                record.chosen[request.label].setdefault(row, at)
        return Chunk(list(self._samples(record, requests, drafts)), record.model_dump_json().encode(), warnings)

    def replay(self, stored: bytes) -> None:
        """Take in a finished chunk. They must come in order."""
        record = _Record.model_validate_json(stored)
        if not self._chunks:
            self._take_texts(record)
        if not self._is_prepared and (self._chunks or record.notes is not None):
            self._study(record)
        for label, filled in record.chosen.items():
            self._rows[label].add([each for each in record.candidates if each.label == label], filled)
        sound = [each for each in record.candidates if not each.fault]
        self._seen.add(each.text for each in sound)
        for each in sound:
            self._writer.observe(each.label, each.text)
        self._chunks += 1

    def tally(self) -> Tally:
        return Tally(
            drawn={label: rows.drawn for label, rows in self._rows.items()},
            removed={label: rows.removed for label, rows in self._rows.items()},
            stopped={label: why for label, rows in self._rows.items() if (why := rows.given_up)},
            masked=self._real.masking.count,
            held_out=self._real.held_out(),
        )

    @cached_property
    def _labels_texts(self) -> bool:
        are_many = bool(self._spec.texts) and different_texts(self._spec.real_texts()) >= FEWEST_TO_LABEL
        return are_many or not self._writer.takes_demonstrations

    def _read(self, raise_if_cancelled: Callable[[], None]) -> Chunk:
        spec, selection, warnings = self._spec, first_examples(self._spec), list[str]()
        if self._labels_texts:
            selection, warnings = select_labelled(spec, self._language.encoder, self._device, raise_if_cancelled)
        details = find_details(texts_read(spec, selection), spec.mask, raise_if_cancelled)
        return Chunk([], _Record(selection=selection, details=details).model_dump_json().encode(), warnings)

    def _take_texts(self, record: _Record) -> None:
        spec, selection = self._spec, record.selection or first_examples(self._spec)
        read = texts_read(spec, selection)
        details = find_details(read, spec.mask, lambda: None) if record.details is None else record.details
        self._real = RealTexts(spec, selection, details, self._writer.is_common_word, self._device)
        self._seen = SeenTexts([*read, *(each.text for each in spec.examples), *(text for _, text in DEMONSTRATIONS)])

    def _study(self, record: _Record) -> None:
        spec, self._is_prepared = self._spec, True
        self._subjects = subjects_of_other(list(spec.labels.values()), spec.about, record.neighbours, spec.seed)
        self._keywords = {
            label: {word: weight for word, weight in own.items() if self._may_be_keyword(word)}
            for label, own in self._writer.study(record.notes, self._real.redacted(), self._real.counted()).items()
        }
        self._seen.add(each.text for each in self._earlier)
        for each in self._earlier:
            self._writer.observe(each.label, each.text)

    def _may_be_keyword(self, word: str) -> bool:
        # Tried within a sentence, where a capital marks a name.
        return "exclude" not in self._spec.constraints.violated(word) and not self._real.masking.leak(f"a {word}")

    def _drawn(self) -> int:
        return sum(rows.drawn for rows in self._rows.values())

    def _unfinished(self) -> list[str]:
        return [label for label, rows in self._rows.items() if rows.open and not rows.given_up]

    def _rows_to_fill(self, batch_size: int) -> dict[str, list[int]]:
        """The first open rows of the labels that are furthest from their quotas."""
        size = max(batch_size, min(self._spec.total() // _LEAST_CHUNKS, _BATCHES_A_CHUNK * batch_size))
        size = size if self._drawn() else batch_size  # so that there is soon something to read
        labels = sorted(self._unfinished(), key=lambda label: -len(self._rows[label].open) / self._rows[label].quota)
        lacking = sum(len(self._rows[label].open) for label in labels)
        # The chunks that remain are made equal, since a small last one would take nearly as long as a full one.
        size = math.ceil(lacking / max(1, round(lacking / size)))
        wanted, room = {}, size
        for label in labels:
            if room > 0:
                rows = self._rows[label].open
                wanted[label] = list(islice(rows, max(_LEAST_DRAFTS, round(size * len(rows) / lacking))))
                room -= len(wanted[label])
        return wanted

    def _requests(self, wanted: Mapping[str, list[int]]) -> Iterator[tuple[int, list[str], Request]]:
        """Each with the row that it is for, and its keywords."""
        stream = f"{self._spec.seed}/{self._chunks}"
        shown: dict[str, list[Demonstration]] = {label: [] for label in wanted}
        if self._writer.takes_demonstrations:
            shown = demonstrations(self._spec, wanted, self._real, self._keywords, stream)
        for label, rows in wanted.items():
            own, rows = self._rows[label], rows * max(1, _LEAST_DRAFTS // len(rows))
            assigned = assign_keywords(self._keywords[label], own.keywords_used, len(rows), Random(f"{stream}/{label}"))
            for at, (row, keywords) in enumerate(zip(rows, assigned, strict=True)):
                meaning = self._spec.labels.get(label) or self._subjects[(own.drawn + at) % len(self._subjects)]
                prompt = self._writer.task.prompt(meaning, keywords, own.traits(row))
                yield row, keywords, Request(label, prompt, shown[label], f"{stream}/{label}/{at}")

    def _judged(
        self, requests: Sequence[Request], drafts: Sequence[Draft], raise_if_cancelled: Callable[[], None]
    ) -> list[Draft]:
        """The drafts, tidied, and with the labeller's word on their labels in place of the writer's."""
        is_free = not self._spec.constraints.grammar()
        texts = [tidied(each.text) if is_free else each.text for each in drafts]
        labelled = [Labelled(text, each.label) for text, each in zip(texts, requests, strict=True)]
        verdicts = self._real.are_off_label(labelled, raise_if_cancelled)
        return [
            replace(each, text=text, is_off_label=each.is_off_label if verdict is None else verdict)
            for each, text, verdict in zip(drafts, texts, verdicts, strict=True)
        ]

    def _drop_reason(self, request: Request, draft: Draft, in_chunk: SeenTexts) -> str | None:
        return (
            next(drop_reasons(draft, request.prompt, self._spec.constraints, self._language.code), None)
            or self._seen.repeat(draft.text)
            or in_chunk.repeat(draft.text)
            or self._real.repeat(draft.text, request.demonstrations)
        )

    def _samples(self, record: _Record, requests: Sequence[Request], drafts: Sequence[Draft]) -> Iterator[Sample]:
        """The rows that a chunk fills, with the labels mixed."""
        first = sum(rows.quota - len(rows.open) for rows in self._rows.values())
        filled = sorted(each for own in record.chosen.values() for each in own.items())
        for index, (row, at) in enumerate(filled, first):
            request, draft = requests[at], drafts[at]
            yield Sample(
                index=index,
                prompt_index=index,
                prompt_id=str(index),
                prompt=str(request.prompt),
                condition=request.label,
                sample_index=row,
                completion=draft.text,
                token_ids=draft.token_ids,
                finish_reason="stop",
                accepted=True,
                metadata=dict(self._rows[request.label].traits(row)),
                scores=Scores(perplexity=draft.perplexity, distinct=distinct(draft.text), attributes={}),
            )
