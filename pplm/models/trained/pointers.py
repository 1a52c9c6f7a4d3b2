"""Copying from a source by pointers (Luong et al. 2015). A pointer is one token that stands for a span of the source.

In the source, each name or unknown word is followed by its pointer. In the target, the pointer takes the span's place.
So a name that the model has never seen comes out exactly as it went in.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from random import Random
from typing import Any, NamedTuple

from pplm.models.trained.tokenizer import Mark, TextTokenizer

Span = tuple[int, int]  # of characters
# Model-written. Each pointer's embedding starts as that of one of these, so it reads as a name from the first step.
STAND_INS = (
    *("Wilson", "Oxford", "Boston", "Jordan", "Murphy", "Dallas", "Lincoln", "Morgan"),
    *("Denver", "Parker", "Sydney", "Cooper", "Berlin", "Nelson", "Austin", "Turner"),
)
_WORD = re.compile(r"\w+(?:['’-]\w+)*")
_VALUE = re.compile(r'(?<=\[)\w[^\[\]\n]{0,60}(?=\])|(?<=: ")\w[^"\n]{0,60}(?=")')  # of a field, as in name[…] or JSON
_JOINING_WORDS = ("of", "the", "de", "la", "du", "van", "von", "&")
_WITHIN_A_NAME = re.compile(rf" (?:(?:{'|'.join(_JOINING_WORDS)}) ){{1,2}}")
_FEWEST_SOURCES = 3  # that a word is in, to be known
_COPIED_SHARE = 0.5  # of its sources' targets that repeat a capitalised word, for it to be a name
_KNOWN_VALUES_SHARE = 0.2  # of copied values that get a pointer in training though they need none


class Pointed(NamedTuple):
    tokens: list[int]
    spans: dict[int, str]  # by pointer


def fitted(sources: Sequence[str], targets: Sequence[str] = ()) -> dict[str, Any]:
    """What `Pointers` keeps of the examples. Without targets, a word needs a pointer only if it is rare."""
    counts = Counter(word for source in set(sources) for word in set(_WORD.findall(source)))
    known = {word for word, count in counts.items() if count >= _FEWEST_SOURCES}
    if not targets:
        return {"known": sorted(known), "leads": []}
    met, copied = Counter[str](), Counter[str]()
    for source, target in zip(sources, targets, strict=True):
        met.update(capitalised := {word for word in _WORD.findall(source) if word[0].isupper()})
        copied.update(capitalised.intersection(_WORD.findall(target)))
    known -= {word for word, count in copied.items() if count >= _COPIED_SHARE * met[word]}
    leads = Counter(
        _lead(source, start)
        for source in dict.fromkeys(sources)
        for start, _ in (*_unknown_spans(source, known), *(value.span() for value in _VALUE.finditer(source)))
    )
    return {"known": sorted(known), "leads": [lead for lead, _ in leads.most_common(len(STAND_INS) // 2)]}


class Pointers:
    """saved: the `known` words, which need no pointer, and the `leads`: words that often come just before a span.

    Each lead has a pointer of its own, so that in a record one pointer always means one field.
    """

    def __init__(self, saved: Mapping[str, Any], tokenizer: TextTokenizer) -> None:
        self._known, self._tokenizer = set(saved["known"]), tokenizer
        self._of_lead = dict(zip(saved["leads"], tokenizer.pointers, strict=False))

    def source(self, text: str, blanks: Sequence[Mark] = (), more: Iterable[Span] = ()) -> Pointed:
        """blanks: spans to hide. more: spans to point to, beside those that need it."""
        hidden = list(text)
        for blank in blanks:
            hidden[blank.start : blank.end] = "\n" * (blank.end - blank.start)
        spans: dict[int, str] = {}
        marks, shared = list(blanks), self._tokenizer.pointers[len(self._of_lead) :]
        for start, end in sorted({*_unknown_spans("".join(hidden), self._known), *more}):
            same = [pointer for pointer, span in spans.items() if span == text[start:end]]
            free = [each for each in (self._of_lead.get(_lead(text, start)), *shared) if each and each not in spans]
            if pointer := next(iter(same + free), None):
                spans[pointer] = text[start:end]
                marks.append(Mark(start, end, pointer, replaces=False))
        return Pointed(self._tokenizer.encode_marked(text, marks), spans)

    def target(self, text: str, spans: Mapping[int, str]) -> list[int]:
        """The text's tokens, with a pointer wherever it repeats a span."""
        marks: list[Mark] = []
        for pointer, span in sorted(spans.items(), key=lambda each: -len(each[1])):
            for start, end in _places(span, text):
                if not any(start < mark.end and mark.start < end for mark in marks):
                    marks.append(Mark(start, end, pointer, replaces=True))
        return self._tokenizer.encode_marked(text, marks)

    def pair(self, source: str, target: str, most: int, random: Random) -> tuple[list[int], list[int]]:
        """An example's tokens. The target points only into the first `most` of the source's."""
        values = (value.span() for value in _VALUE.finditer(source) if any(_places(value[0], target)))
        tokens, spans = self.source(source, more=[each for each in values if random.random() < _KNOWN_VALUES_SHARE])
        return tokens, self.target(target, {each: span for each, span in spans.items() if each in tokens[:most]})

    def render(self, spans: Mapping[int, str], tokens: Sequence[int]) -> str:
        text = ""
        for is_pointer, run in groupby(tokens, self._tokenizer.pointers.__contains__):
            if not is_pointer:
                text = self._tokenizer.continued(text, list(run))
                continue
            for span in filter(None, map(spans.get, run)):
                text += span if not text or text[-1] in " \n([{“‘/£$€#@" or text.endswith(' "') else f" {span}"
        return text


def _unknown_spans(text: str, known: set[str]) -> Iterator[Span]:
    """Each field's value that holds an unknown word, and each run of unknown words outside of those."""
    values = [value.span() for value in _VALUE.finditer(text) if not known.issuperset(_WORD.findall(value[0]))]
    runs: list[Span] = []
    for word in _WORD.finditer(text):
        if word[0] in known or word[0] in _JOINING_WORDS or any(start <= word.start() < end for start, end in values):
            continue
        between = text[runs[-1][1] : word.start()] if runs else ""
        are_names = runs and word[0][0].isupper() and text[runs[-1][0]].isupper()
        is_alike = runs and word[0][0].isupper() == text[runs[-1][0]].isupper()
        if (is_alike and between == " ") or (are_names and _WITHIN_A_NAME.fullmatch(between)):
            runs[-1] = runs[-1][0], word.end()
        else:
            runs.append(word.span())
    yield from values + runs


def _lead(text: str, start: int) -> str:
    return "".join(_WORD.findall(text[max(0, start - 40) : start])[-1:])


def _places(span: str, text: str) -> Iterator[Span]:
    """Where the text has the span as whole words, in any case."""
    return (found.span() for found in re.finditer(rf"(?<!\w){re.escape(span)}(?!\w)", text, re.IGNORECASE))
