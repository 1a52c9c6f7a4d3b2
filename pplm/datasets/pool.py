"""The samples that may become rows, and a count of those that each step removed."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from pplm.datasets.sources import Source, labels_of
from pplm.spec.datasets.build import DatasetSpec
from pplm.spec.datasets.dataset import DatasetRow
from pplm.spec.generation.selection import Selection
from pplm.spec.sample import Sample, Scores
from pplm.text.duplicates import exact_repeats, near_repeats
from pplm.text.sentences import whole_sentences
from pplm.text.words import count_words

Rescore = Callable[[Sequence[tuple[Sample, str]]], Sequence[Scores]]  # of samples, each with its trimmed completion

# In order. A sample counts for the first that removes it.
STEPS = (
    "label_map",
    "not_accepted",
    "empty",
    "no_sentence",
    "min_attribute_score",
    "max_perplexity",
    "min_distinct",
    "min_words",
    "max_words",
    "duplicate",
    "near_duplicate",
    "surplus",
)


@dataclass(slots=True)
class Candidate:
    label: str
    round: int
    group: str
    completion: str
    packed: str  # its row as JSON, which takes a fraction of the memory
    split: str = ""

    def row(self) -> DatasetRow:
        row = DatasetRow.model_validate_json(self.packed)
        row.split = self.split
        return row


def losses(removed: Counter[str]) -> str:
    """The commonest reasons for which a label's samples were removed, in words."""
    return ", ".join(f"{count:,} to {step}" for step, count in removed.most_common(3)) or "none"


class Pool:
    def __init__(self, spec: DatasetSpec, sources: Sequence[Source]) -> None:
        self.spec, self.sources, self.labels = spec, sources, labels_of(spec, sources)
        self.candidates: list[Candidate] = []
        self.drawn: Counter[tuple[str | None, int]] = Counter()  # by label and round
        self.removed: dict[str | None, Counter[str]] = {label: Counter() for label in (None, *self.labels)}
        self._thresholds = Selection(**spec.filters.model_dump(exclude={"min_words", "max_words"}))

    def add(self, source: Source, samples: Sequence[Sample], rescore: Rescore | None = None) -> None:
        completions = [self._completion(source, each) for each in samples]
        trimmed = [
            (sample, completion)
            for sample, completion in zip(samples, completions, strict=True)
            if sample.accepted and self.spec.label_of(sample.condition) and completion not in ("", sample.completion)
        ]
        found = zip(trimmed, rescore(trimmed), strict=True) if trimmed and rescore and self.spec.rescore else ()
        scores = {sample.index: own for (sample, _), own in found}
        for sample, completion in zip(samples, completions, strict=True):
            own = sample.model_copy(update={"scores": scores[sample.index]}) if sample.index in scores else sample
            self._add(source, own, completion)

    def dedupe(self, raise_if_cancelled: Callable[[], None]) -> None:
        """Remove repeats. The first of its kind stays, whatever its label, so a top-up never displaces a row."""
        if self.spec.dedupe != "none":
            self._remove(exact_repeats([each.completion for each in self.candidates]), "duplicate")
        if self.spec.dedupe == "near":
            self._remove(
                near_repeats([each.completion for each in self.candidates], raise_if_cancelled), "near_duplicate"
            )

    def cut_to_quota(self, draw: Random) -> None:
        """Remove each label's surplus. It shuffles first, so that the rows kept are from all over the jobs."""
        draw.shuffle(self.candidates)
        most = self.spec.per_label or len(self.candidates)
        quota = min(most, *self.counts().values()) if self.spec.balance else most
        seen: Counter[str] = Counter()
        surplus = set()
        for at, each in enumerate(self.candidates):
            seen[each.label] += 1
            if seen[each.label] > quota:
                surplus.add(at)
        self._remove(surplus, "surplus")

    def counts(self) -> dict[str, int]:
        return dict.fromkeys(self.labels, 0) | Counter(each.label for each in self.candidates)

    def _add(self, source: Source, sample: Sample, completion: str) -> None:
        label, text = self.spec.label_of(sample.condition), source.row_text(sample, completion, self.spec.text_from)
        self.drawn[label, source.round] += 1
        step = next(self._faults(source, sample, completion, text), None) if label else "label_map"
        if step or not label:
            self.removed[label][str(step)] += 1
            return
        origin = sample.model_dump(include=set(DatasetRow.model_fields))
        prompt = source.spec.prompts[sample.prompt_index]
        origin |= {"source_label": prompt.source_label}
        origin |= {} if source.spec.task == "continue" else {"source": prompt.wording(None)}
        row = DatasetRow(text=text, label=label, split="", job=source.id, model=source.spec.model, **origin)
        group = source.groups[sample.prompt_index]
        self.candidates.append(Candidate(label, source.round, group, completion, row.model_dump_json()))

    def _completion(self, source: Source, sample: Sample) -> str:
        """The completion as its row has it. Empty if trimming leaves no sentence, or breaks its constraints."""
        if not self.spec.trim_to_sentence:
            return sample.completion
        prompt = source.spec.prompts[sample.prompt_index]
        rules = source.spec.constraints_of(source.conditions[sample.condition], prompt)
        if rules and rules.grammar():
            return sample.completion
        whole = whole_sentences(sample.completion, sample.finish_reason != "length")
        return "" if not count_words(whole) or (rules and any(rules.violated(whole))) else whole

    def _faults(self, source: Source, sample: Sample, completion: str, text: str) -> Iterator[str]:
        if not sample.accepted:
            yield "not_accepted"
        if not sample.completion.strip():
            yield "empty"
        if not completion:
            yield "no_sentence"
        yield from self._thresholds.missed(sample.scores, source.ranks[sample.condition])
        filters = self.spec.filters
        words = count_words(text) if filters.min_words or filters.max_words else 0
        if words < (filters.min_words or 0):
            yield "min_words"
        if words > (filters.max_words or words):
            yield "max_words"

    def _remove(self, positions: Collection[int], step: str) -> None:
        for at in positions:
            self.removed[self.candidates[at].label][step] += 1
        self.candidates = [each for at, each in enumerate(self.candidates) if at not in positions]
