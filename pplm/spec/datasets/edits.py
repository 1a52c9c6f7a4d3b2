"""What an edit took out of a row's text, so that it does not stay behind in the row's other fields."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

import regex

from pplm.spec.datasets.dataset import DatasetRow
from pplm.text.words import UNSPACED, folded

REDACTED = "[…]"
# Where a name has no space around it, each pair of letters counts as a word.
_WORD = regex.compile(rf"(?V1)(?P<word>\d+|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+)|(?=(?P<word>[{UNSPACED}]{{2}})).")
_ADDRESS = regex.compile(r"(?<![\w.+-])[\w.+-]++@[\w.-]*\w")


class Edit:
    def __init__(self, old: str, new: str) -> None:
        self._old, self._folded = old.strip(), (folded(old), folded(new))
        self._gone = set(_words(folded(old))) - set(_words(folded(new)))
        self._lower_case = set(filter(str.islower, _words(_ADDRESS.sub(" ", old))))

    def scrubbed(self, row: DatasetRow) -> DatasetRow:
        """The row without the fields that repeat what was taken out. Its `source` is data, so is only redacted."""
        changes: dict[str, Any] = {
            "prompt": "" if self._took_from(row.prompt) else row.prompt,
            "prompt_id": "" if row.prompt_id[3:] and self._took_from(row.prompt_id) else row.prompt_id,
            "metadata": {key: value for key, value in row.metadata.items() if not self._took_from(value)},
        }
        if row.source:
            began_with_it = self._old.startswith(row.source.strip()) and self._took_from(row.source)
            changes["source"] = REDACTED if began_with_it else self.redacted(row.source)
        return row.model_copy(update=changes)

    def redacted(self, text: str) -> str:
        """A request without the names, numbers and addresses that were taken out of its answer.

        Ordinary words stay, or a rewritten answer would leave nothing of its question.
        """
        if self._took_from(self._old):
            text = text.replace(self._old, REDACTED)
        marks: list[str | None] = list(_ADDRESS.sub(lambda at: REDACTED if self._took_from(at[0]) else at[0], text))
        for found in _WORD.finditer("".join(filter(None, marks))):
            word, (start, end) = found["word"], found.span("word")
            is_ordinary = word.islower() or word.lower() in self._lower_case or len(word) < 2 + word.isdigit()
            if not is_ordinary and self._is_gone(folded(word)):
                marks[start:end] = [None] * (end - start)
        runs = groupby(marks, lambda mark: mark is None)
        return "".join(REDACTED if is_gone else "".join(filter(None, run)) for is_gone, run in runs)

    def _took_from(self, value: Any) -> bool:
        if isinstance(value, dict | list):
            return any(map(self._took_from, chain(value, value.values()) if isinstance(value, dict) else value))
        return any(map(self._is_gone, _words(folded(str(value)))))

    def _is_gone(self, word: str) -> bool:
        """A prompt's last word may have run on into its completion, so a part of a word counts too."""
        old, new = self._folded
        return word in self._gone or (len(word) > 2 and word in old and word not in new)


def _words(text: str) -> Iterator[str]:
    return (found["word"] for found in _WORD.finditer(text))
