"""Labels with their meanings, and the labelled rows that a spec gives for them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from pplm.errors import quoted, suggest
from pplm.spec import limits
from pplm.spec.datasets.examples import Example, matching_label
from pplm.spec.fields import refuse, scalar_as_text
from pplm.text.words import dedup_key

# Two meanings that differ only in these words and endings say the same thing.
_FILLERS = frozenset({"a", "an", "the", "is", "are", "of", "about", "and", "or", "that", "very"})
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|s|e)$")


def meaning_of(name: str) -> str:
    """What a label that has no description is taken to mean."""
    return " ".join(re.sub(r"_|(?<=\w)-(?=\w)", " ", name).split()) or name


def described(given: Any, field: str = "") -> dict[str, str]:
    """Each label's meaning, from an unchecked object of meanings or list of names."""
    if not isinstance(given, dict | list):
        raise refuse(field, "must be an object that gives each label's meaning, or a list of names.")
    if len(given) > limits.LABELS:
        raise refuse(field, f"have {len(given):,} names, and a dataset at most {limits.LABELS} labels. Merge some.")
    labels: dict[str, str] = {}
    for key in given:
        if not (isinstance(name := scalar_as_text(key), str) and 0 < len(name) <= 200):
            shown = "null" if key is None else quoted(str(key))
            raise refuse(field, f"{shown} cannot name a label. Give 1 to 200 characters; in YAML, in quotes.")
        if twin := next((each for each in labels if label_key(each) == label_key(name)), None):
            raise refuse(field, f"{quoted(twin)} and {quoted(name)} are the same name. Remove or rename one.")
        meaning = scalar_as_text(given[key]) if isinstance(given, dict) else meaning_of(name)
        if not (isinstance(meaning, str) and meaning):
            raise refuse(name, "has no description. Say in a few words what a text with this label is like.")
        if len(meaning) > limits.DESCRIPTION_CHARACTERS:
            raise refuse(name, f"has more than {limits.DESCRIPTION_CHARACTERS:,} characters. Shorten it.")
        if twin := next((each for each in labels if label_key(labels[each]) == label_key(meaning)), None):
            raise refuse(name, f"means the same as {quoted(twin)}. Say what sets them apart, or remove one.")
        labels[name] = meaning
    return labels


def label_warnings(labels: Mapping[str, str], examples: Sequence[Example]) -> Iterator[str]:
    """Warnings of meanings that leave the model little to tell the labels apart by."""
    alike: dict[frozenset[str], list[str]] = defaultdict(list)
    for name, meaning in labels.items():
        alike[frozenset(_ENDING.sub("", word) for word in dedup_key(meaning).split() if word not in _FILLERS)] += [name]
    for names in alike.values():
        if names[1:]:
            yield f"The labels {listed(names)} mean nearly the same. Say what sets them apart, or merge them."
    shown = {example.label for example in examples}
    if mute := [name for name in labels if name not in shown and not any(map(str.isalpha, labels[name]))]:
        yield f"Nothing says what {listed(mute)} may mean. Give each label a description, or examples."


def refuse_other_labels(
    rows: Sequence[Example], labels: Collection[str], field: str, error: Callable[[str, str], Exception] = refuse
) -> None:
    """Refuse a row of another label, and spell the others' as `labels` does. error: `invalid`, outside a validator."""
    for at, row in enumerate(rows):
        if not row.label:  # a text that is still to be labelled
            continue
        if (label := matching_label(row.label, labels)) is None:
            fix = f"Change it, or remove the row. {suggest(row.label, labels)}"
            raise error(f"{field}[{at}].label", f"{quoted(row.label)} is not one of the labels. {fix}")
        row.label = label


def untested_warnings(test: Sequence[Example], labels: Collection[str]) -> Iterator[str]:
    tested = {row.label for row in test}
    if test and (lacking := [label for label in labels if label not in tested]):
        yield f"No test row has the label {listed(lacking)}, so the accuracy leaves that out. Add some."


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:10])) + (f" and {len(names) - 10} more" if names[10:] else "")


@lru_cache(2 * limits.LABELS)
def label_key(text: str) -> str:
    """A text without its case and spacing, but with the marks that set "C", "C#" and "C++" apart."""
    return meaning_of(unicodedata.normalize("NFKC", text).casefold()).rstrip(". ")
