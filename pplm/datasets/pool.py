"""The samples that may become rows, and a count of those that each step removed."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from random import Random

from pplm.datasets.candidates import Candidate
from pplm.datasets.quotas import allot
from pplm.datasets.sources import Source, labels_of
from pplm.spec.datasets.build import DatasetSpec
from pplm.spec.datasets.dataset import DatasetRow, LeftOut
from pplm.spec.datasets.review import is_edited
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


Cell = tuple[str | None, str]  # a label and a stratum


def losses(removed: Counter[str]) -> str:
    """The commonest reasons for which a label's samples were removed, in words."""
    return ", ".join(f"{count:,} to {step}" for step, count in removed.most_common(3)) or "none"


class Pool:
    def __init__(self, spec: DatasetSpec, sources: Sequence[Source], earlier: Sequence[Source] = ()) -> None:
        """sources: the jobs whose samples it reads. earlier: those of the dataset that it extends."""
        self.spec, self.sources, self.earlier = spec, sources, earlier
        self.candidates: list[Candidate] = []
        self.drawn: Counter[tuple[Cell, int]] = Counter()  # by round
        self.removed: dict[str | None, Counter[str]] = {None: Counter()}
        self.strata: dict[str, dict[str, None]] = {}  # of each label, as an ordered set
        self.homes: dict[str, str] = {}  # the splits that earlier versions gave to prompts
        self._thresholds = Selection(**spec.filters.model_dump(exclude={"min_words", "max_words"}))
        self._seen: set[tuple[str, int]] = set()  # samples that are old rows, or barred
        self._barred: list[str] = []  # their completions, if they are not old rows
        self._returning: dict[tuple[str, int], str] = {}  # the splits of samples that were rows once
        for label in labels_of(spec, [*earlier, *sources]):
            self._add_label(label)
        for source in sources:
            for condition, prompts in source.prompts_by_condition.items():
                if own := spec.label_of(condition):
                    self.strata[own] |= dict.fromkeys(source.stratum(at, spec.balance_by) for at in prompts)

    def add(self, source: Source, samples: Sequence[Sample], rescore: Rescore | None = None) -> None:
        samples = [each for each in samples if (source.id, each.index) not in self._seen]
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

    def add_old(self, old: Candidate, source: Source, sample: Sample, label: str | None) -> bool:
        """Take a row of the version before, unless the filters or a `label` of None remove it. Returns which."""
        old.group, old.completion = source.groups[sample.prompt_index], self._completion(source, sample)
        old.stratum = source.stratum(sample.prompt_index, self.spec.balance_by)
        self._seen.add((source.id, sample.index))
        self.homes.setdefault(old.group, old.split)
        self.drawn[(label, old.stratum), 0] += 1
        if not label:
            self.removed[None]["label_map"] += 1
            return False
        self._add_label(old.label)
        self._add_label(label)[old.stratum] = None
        row = old.row()
        faults = self._filtered(source, sample, None if is_edited(row) else row.scores, old.reviewed().text)
        if old.reviewed_label and (step := next(faults, None)):
            self.removed[old.label][step] += 1
            return False
        self.candidates.append(old)
        return True

    def recall(self, gone: LeftOut, source: Source, sample: Sample) -> None:
        """Note a row that some version left out. Its prompt keeps its split."""
        self.homes.setdefault(source.groups[sample.prompt_index], gone.split)
        self._returning[source.id, sample.index] = gone.split
        if gone.is_barred:
            self._seen.add((source.id, sample.index))
            self._barred.append(self._completion(source, sample))

    def dedupe(self, raise_if_cancelled: Callable[[], None]) -> None:
        """Remove repeats. The first of its kind stays, whatever its label, so a top-up never displaces a row."""

        def remove(find: Callable[[list[str]], set[int]], step: str) -> None:
            repeats = find([*self._barred, *(each.completion for each in self.candidates)])
            places = (at - len(self._barred) for at in repeats)
            self._remove({at for at in places if at >= 0 and self.candidates[at].id is None}, step)

        if self.spec.dedupe != "none":
            remove(exact_repeats, "duplicate")
        if self.spec.dedupe == "near":
            remove(lambda texts: near_repeats(texts, raise_if_cancelled), "near_duplicate")

    def counts(self, only_old: bool = False) -> dict[str, Counter[str]]:
        """Rows by label and stratum, as the review has them."""
        counts: dict[str, Counter[str]] = {label: Counter() for label in self.strata}
        for each in self.candidates:
            if (label := each.reviewed_label) and not (only_old and each.id is None):
                counts[label][each.stratum] += 1
        return counts

    def quotas(self, most: int | None) -> dict[str, Counter[str]]:
        """The rows that each label and stratum would keep, if a label had at most so many."""
        old, most = self.counts(only_old=True), len(self.candidates) if most is None else most
        return {label: Counter(allot(most, old[label], own)) for label, own in self.counts().items()}

    def cut_to_quota(self, draw: Random) -> None:
        """Remove each label's surplus. It shuffles first, so that the rows kept are from all over the jobs."""
        draw.shuffle(self.candidates)
        room = self.quotas(self.spec.per_label)
        if self.spec.balance:
            room = self.quotas(min(own.total() for own in room.values()))
        for label, own in self.counts(only_old=True).items():
            room[label].subtract(own)
        surplus = set()
        for at, each in enumerate(self.candidates):
            if each.id is None:
                room[each.label][each.stratum] -= 1
                if room[each.label][each.stratum] < 0:
                    surplus.add(at)
        self._remove(surplus, "surplus")

    def _add_label(self, label: str) -> dict[str, None]:
        self.removed.setdefault(label, Counter())
        return self.strata.setdefault(label, {})

    def _add(self, source: Source, sample: Sample, completion: str) -> None:
        label, text = self.spec.label_of(sample.condition), source.row_text(sample, completion, self.spec.text_from)
        stratum = source.stratum(sample.prompt_index, self.spec.balance_by)
        self.drawn[(label, stratum), source.round] += 1
        step = next(self._faults(source, sample, completion, text), None) if label else "label_map"
        if step or not label:
            self.removed[label][str(step)] += 1
            return
        origin = sample.model_dump(include=set(DatasetRow.model_fields))
        prompt = source.spec.prompts[sample.prompt_index]
        origin |= {"source_label": prompt.source_label}
        origin |= {} if source.spec.task == "continue" else {"source": prompt.wording(None)}
        row = DatasetRow(text=text, label=label, split="", job=source.id, model=source.spec.model, **origin)
        group, split = source.groups[sample.prompt_index], self._returning.get((source.id, sample.index), "")
        self.candidates.append(Candidate(label, source.round, group, completion, row.model_dump_json(), split, stratum))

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
        yield from self._filtered(source, sample, sample.scores, text)

    def _filtered(self, source: Source, sample: Sample, scores: Scores | None, text: str) -> Iterator[str]:
        if scores:
            yield from self._thresholds.missed(scores, source.ranks[sample.condition])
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
