"""The user's examples as they may reach a prompt or a keyword, and what a draft may not repeat of them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.privacy import recognizer
from pplm.privacy.details import Detail, by_pattern, merged, redacted
from pplm.privacy.leaks import KnownDetails, KnownRuns
from pplm.privacy.scripts import by_script
from pplm.privacy.surrogates import Surrogates
from pplm.spec.datasets.examples import Example
from pplm.text.words import WORD_PART, folded

_READ = 200  # of each label
_CHARACTERS = 3200  # of each


@dataclass(frozen=True)
class MaskedExample:
    original: str
    details: Sequence[Detail]
    text: str  # with nothing in its details' places


def find_details(spec: SynthesizeSpec, raise_if_cancelled: Callable[[], None]) -> list[list[Detail]]:
    """The details of each example that is read."""
    texts = [each.text for each in _read(spec)]
    if not (spec.mask and texts):
        return [[] for _ in texts]
    found = zip(texts, recognizer.recognize(texts, raise_if_cancelled), strict=True)
    return [merged(text, [*own, *by_pattern(text), *by_script(text)]) for text, own in found]


class Examples:
    def __init__(
        self, spec: SynthesizeSpec, found: Sequence[Sequence[Detail]], is_common: Callable[[str], bool]
    ) -> None:
        """found: as `find_details` gives them. is_common: whether a word is too common to give anyone away."""
        self._is_common, self._is_private = is_common, spec.mask
        read = list(zip(_read(spec), found, strict=True))
        private = [each.text for each in (*spec.examples, *spec.test)] if spec.mask else []
        values = (value for own in spec.vary.values() for value in own)
        public = [spec.about, *spec.labels, *spec.labels.values(), *values, *spec.constraints.include]
        spans = [*((each.text, own) for each, own in read), *((text, by_pattern(text)) for text in private)]
        details = ((text[start:end], kind) for text, own in spans for start, end, kind in own)
        around = "\n".join(redacted(each.text, own) for each, own in read)
        self._details = KnownDetails(details, around, "\n".join(public), lambda word: is_common(word.lower()))
        self._runs, self._surrogates = KnownRuns(private, public), Surrogates(self._details.are_in)

        self.of_label: dict[str, list[MaskedExample]] = {label: [] for label in spec.labels}
        for example, own in read:
            # A detail that was recognized in one text is masked in all.
            own = merged(example.text, [*own, *self._details.find(example.text)])
            self.of_label[example.label].append(MaskedExample(example.text, own, redacted(example.text, own)))
        every = [each for own in self.of_label.values() for each in own]
        self.masked = sum(len(each.details) for each in every)
        self._all_texts = folded(" ".join(each.text for each in every))
        self._texts_with = Counter(word for each in every for word in set(WORD_PART.findall(each.text)))

    def with_surrogates(self, example: MaskedExample, stream: str) -> str:
        """As a prompt shows it. Each stream has other surrogates, or rows would learn to repeat one made-up name."""
        return self._surrogates.masked(example.original, example.details, f"{stream}/{example.text}")

    def may_be_keyword(self, word: str) -> bool:
        """Not a detail, nor a rare proper noun of a single example, in case it is a name that was not recognized."""
        is_rare = self._is_private and not (word.islower() or self._texts_with[word] > 1 or self._is_common(word))
        # Tried within a sentence, where a capital marks a name.
        return not (is_rare and folded(word) in self._all_texts) and not self.leak(f"a {word}", ())

    def leak(self, text: str, demonstrated: Iterable[str]) -> str | None:
        """The reason to drop a text that gives away something of the user's. demonstrated: the examples in its chat."""
        if self._details.are_in(text):
            return "personal_detail"
        return "copied_words" if self._is_private and self._runs.are_in(text, demonstrated) else None


def _read(spec: SynthesizeSpec) -> list[Example]:
    """The starts of each label's first examples."""
    return [
        each.model_copy(update={"text": each.text[:_CHARACTERS]})
        for label in spec.labels
        for each in [each for each in spec.examples if each.label == label][:_READ]
    ]
