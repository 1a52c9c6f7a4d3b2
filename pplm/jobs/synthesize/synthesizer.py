"""A `synthesize` spec with a writer, one chunk at a time.

The first chunk labels the real texts and finds their personal details. The second has the writer prepare. Each later
one asks for drafts, and finds the faults that they have by themselves.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from random import Random

import torch

from pplm.datasets.worth import Labelled
from pplm.errors import PplmError
from pplm.jobs.synthesize.filters import drop_reasons, tidied
from pplm.jobs.synthesize.other import subjects_of_other
from pplm.jobs.synthesize.prompts import assign_keywords, demonstrations, keywords_a_prompt, signer, translated_answers
from pplm.jobs.synthesize.real_texts import RealTexts, texts_read
from pplm.jobs.synthesize.records import Record, StoredDraft
from pplm.jobs.synthesize.rounds import Round, Share, traits_of
from pplm.jobs.synthesize.selection import FEWEST_TO_LABEL, first_examples, select_labelled
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.labelling.languages import TaskLanguage
from pplm.privacy.masking import find_details
from pplm.spec.datasets.examples import different_texts
from pplm.spec.known_models import MULTILINGUAL_MODEL
from pplm.spec.model_options import ModelOptions
from pplm.spec.sample import Sample, Scores
from pplm.text.duplicates import sketch
from pplm.text.language import ENGLISH, language_names
from pplm.text.words import distinct
from pplm.writers.base import Demonstration, Draft, Plan, Request, Task, Writer
from pplm.writers.forms import form_of


def writer_task(spec: SynthesizeSpec, language: str = ENGLISH) -> Task:
    """What a writer is told of the spec, which is none of the user's texts."""
    options = ModelOptions.model_construct(**{name: getattr(spec, name) for name in ModelOptions.model_fields})
    form = form_of(spec.about, spec.constraints, [each.text for each in spec.real_texts()])
    asked = spec.about, spec.labels, spec.quotas(), language, form, spec.constraints
    return Task(*asked, options, spec.seed, spec.batch_size)


def unwritten_language(model: str, language: str, cause: str) -> PplmError:
    name, other = language_names()[language], "a larger multilingual model"
    fix = f"Use a model that can, such as {other if model == MULTILINGUAL_MODEL else MULTILINGUAL_MODEL}"
    wrong = "If the rows are to be in another language, set language."
    return PplmError(f"{model} cannot write this task in {name}: {cause}. {fix}. {wrong}", "wrong_language")


class Synthesizer:
    def __init__(self, writer: Writer, spec: SynthesizeSpec, language: TaskLanguage, device: torch.device) -> None:
        """device: for the labeller."""
        self.writer, self._spec, self._language, self._device = writer, spec, language, device
        self.is_ready = False  # to write
        self._round: Round | None = None

    @property
    def memory_bytes(self) -> int:
        """Roughly what it holds, which beside the writer is an index of the real texts, and maybe an encoder."""
        indexed = len(self._spec.examples) + len(self._spec.texts) + len(self._spec.test)
        return self.writer.memory_bytes + 3_000 * indexed + 2**28 * self._labels_texts

    def plan(self, raise_if_cancelled: Callable[[], None]) -> Plan:
        """Refuses, before any text is drawn, whatever the model cannot do."""
        traits = {name: max(values, key=len) for name, values in self._spec.vary.items()}
        prompts = {label: self.writer.task.prompt(each, (), traits) for label, each in self._spec.labels.items()}
        return self.writer.plan([Request(*each) for each in prompts.items()], raise_if_cancelled)

    def read(self, raise_if_cancelled: Callable[[], None]) -> tuple[Record, list[str]]:
        """Also returns warnings."""
        spec, selection, warnings, start = self._spec, first_examples(self._spec), list[str](), time.perf_counter()
        if self._labels_texts:
            selection, warnings = select_labelled(spec, self._language.encoder, self._device, raise_if_cancelled)
        details = find_details(texts_read(spec, selection), spec.mask, raise_if_cancelled)
        return Record(selection=selection, details=details, seconds=time.perf_counter() - start), warnings

    def prepare(self, read: Record, batch_size: int, raise_if_cancelled: Callable[[], None]) -> Record:
        real, start = self._real_texts(read), time.perf_counter()
        notes = self.writer.prepare(real.with_surrogates, batch_size, raise_if_cancelled)
        neighbours = self.writer.neighbours(batch_size, raise_if_cancelled) if self._spec.other else []
        return Record(
            notes=notes,
            neighbours=neighbours,
            translations=translated_answers(self.writer, real, batch_size, raise_if_cancelled),
            masked=real.masking.count,
            masks=real.first_masks(),
            tokens=self.writer.tokens,
            seconds=time.perf_counter() - start,
        )

    def study(self, read: Record, prepared: Record) -> None:
        """Get ready to write."""
        spec, self._real, self._translations = self._spec, self._real_texts(read), prepared.translations
        self._subjects = subjects_of_other(list(spec.labels.values()), spec.about, prepared.neighbours, spec.seed)
        self._keywords = {
            label: {word: weight for word, weight in own.items() if self._may_be_keyword(word)}
            for label, own in self.writer.study(prepared.notes, self._real.redacted(), self._real.counted()).items()
        }
        self.is_ready = True

    def write(
        self, current: Round, at: int, batch_size: int, raise_if_cancelled: Callable[[], None]
    ) -> tuple[Record, list[str]]:
        """A chunk of a round, and warnings."""
        if current is not self._round:
            self.writer.observe(current.earlier)
            self._round = current
        start = time.perf_counter()
        rows, requests = zip(*self._requests(current.chunks[at]), strict=True)
        drafts, warnings = self.writer.write(requests, batch_size, raise_if_cancelled)
        drafts = self._judged(requests, drafts, raise_if_cancelled)
        faults = list(map(self._faults, requests, drafts))
        if not any(each.first for each in current.chunks[at].values()):
            self._refuse_other_language(faults)
        stored = list(map(self._stored, rows, requests, drafts, faults))
        sketches = sketch([each.sample.completion for each in stored if each.sample]).tobytes()
        spent = {"tokens": self.writer.tokens, "seconds": time.perf_counter() - start}
        return Record(candidates=stored, sketches=sketches, **spent), warnings

    @cached_property
    def _labels_texts(self) -> bool:
        are_many = bool(self._spec.texts) and different_texts(self._spec.real_texts()) >= FEWEST_TO_LABEL
        return are_many or not self.writer.takes_demonstrations

    def _real_texts(self, read: Record) -> RealTexts:
        spec, selection, details = self._spec, read.selection or first_examples(self._spec), read.details
        details = find_details(texts_read(spec, selection), spec.mask, lambda: None) if details is None else details
        return RealTexts(spec, selection, details, self.writer.is_common_word, self._device)

    def _may_be_keyword(self, word: str) -> bool:
        # Tried within a sentence, where a capital marks a name.
        return "exclude" not in self._spec.constraints.violated(word) and not self._real.masking.leak(f"a {word}")

    def _traits(self, label: str, row: int) -> dict[str, str]:
        return traits_of(row, self._spec.vary, f"{self._spec.seed}/{label}")

    def _requests(self, shares: Mapping[str, Share]) -> Iterator[tuple[int, Request]]:
        """Each with the row that it is for."""
        spec, task, real = self._spec, self.writer.task, self._real
        stream = f"{spec.seed}/{next(f'{label}/{each.first}' for label, each in shares.items())}"
        shown: dict[str, list[Demonstration]] = {label: [] for label in shares}
        if self.writer.takes_demonstrations:
            shown = demonstrations(spec, task, shares, real, self._keywords, self._translations, stream)
        for label, (first, rows) in shares.items():
            draw = Random(f"{stream}/{label}")
            assigned = assign_keywords(self._keywords[label], first, len(rows), draw, keywords_a_prompt(task.language))
            for number, (row, keywords) in enumerate(zip(rows, assigned, strict=True), first):
                meaning = spec.labels.get(label) or self._subjects[number % len(self._subjects)]
                prompt, own = task.prompt(meaning, keywords, self._traits(label, row)), f"{spec.seed}/{label}/{number}"
                if task.form.is_signed:
                    prompt = replace(prompt, signer=signer(task.language, own, real.masking.leak))
                yield row, Request(label, prompt, shown[label], own)

    def _judged(
        self, requests: Sequence[Request], drafts: Sequence[Draft], raise_if_cancelled: Callable[[], None]
    ) -> list[Draft]:
        """The drafts, tidied, and with the labeller's word on their labels in place of the writer's."""
        is_free = not self._spec.constraints.grammar()
        pairs, most = list(zip(requests, drafts, strict=True)), self._spec.constraints.max_words
        drafts = [
            tidied(draft, request.prompt, self.writer.task.form, most) if is_free else draft for request, draft in pairs
        ]
        labelled = [Labelled(draft.text, each.label) for draft, each in zip(drafts, requests, strict=True)]
        verdicts = self._real.are_off_label(labelled, raise_if_cancelled)
        return [
            each if verdict is None else replace(each, is_off_label=verdict)
            for each, verdict in zip(drafts, verdicts, strict=True)
        ]

    def _faults(self, request: Request, draft: Draft) -> list[str]:
        language = None if "language" in map(str.casefold, self._spec.vary) else self._language.code
        own = list(drop_reasons(draft, request.prompt, self._spec.constraints, language))
        return own or list(filter(None, [self._real.repeat(draft.text, request.demonstrations)]))

    def _refuse_other_language(self, faults: Sequence[Sequence[str]]) -> None:
        if (wrong := sum("wrong_language" in each for each in faults)) > len(faults) / 2:
            cause = f"{wrong} of its first {len(faults)} texts were in another language"
            raise unwritten_language(self._spec.model, self._language.code, cause)

    def _stored(self, row: int, request: Request, draft: Draft, faults: Sequence[str]) -> StoredDraft:
        if faults:
            return StoredDraft(label=request.label, fault=faults[0])
        is_telling = draft.reasoning and self._real.masking.leak(draft.reasoning)
        sample = Sample(
            index=0,
            prompt_index=0,
            prompt_id="",
            prompt=str(request.prompt),
            condition=request.label,
            sample_index=row,
            completion=draft.text,
            reasoning=None if is_telling else draft.reasoning,
            token_ids=draft.token_ids,
            finish_reason="stop",
            accepted=True,
            metadata=dict(self._traits(request.label, row)),
            scores=Scores(perplexity=draft.perplexity, distinct=distinct(draft.text), attributes={}),
        )
        return StoredDraft(label=request.label, fault=None, sample=sample)
