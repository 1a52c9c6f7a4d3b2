"""A task's language, and the encoder that reads it."""

from typing import NamedTuple

from pplm.errors import quoted
from pplm.spec.datasets.task import TaskSpec
from pplm.spec.known_models import ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from pplm.text.language import ENGLISH, language_named, language_of_description, language_shares

_MOST, _ALL_BUT_A_FEW = 0.6, 0.9


class TaskLanguage(NamedTuple):
    code: str
    encoder: str
    warnings: list[str]


def task_language(task: TaskSpec) -> TaskLanguage:
    """The one that it gives, or else that of most of its texts, or that which `about` names or is in."""
    shares = language_shares([each.text for each in task.real_texts()])
    found = next((code for code, share in shares.items() if share >= _MOST), None)
    named, described = language_named(task.about), language_of_description(task.about)
    code, asked, warnings = task.language or found or named or described, task.language or named, []
    if asked and found and asked != found:
        cause = f"The task's language is {quoted(asked)}, but the texts seem to be in {quoted(found)}"
        warnings.append(f"{cause}. It runs as {quoted(code)}. If that is wrong, set language.")
    is_english = code == described == ENGLISH and (not shares or shares.get(ENGLISH, 0) >= _ALL_BUT_A_FEW)
    return TaskLanguage(code, ENGLISH_ENCODER if is_english else MULTILINGUAL_ENCODER, warnings)
