"""A user's text, with or without its label, and the spellings that one label may have."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from pplm.spec import limits
from pplm.spec.fields import Label, Metadata, Request, is_none, refuse, refuse_blank
from pplm.spec.files import FileField
from pplm.spec.generation.prompts import text_as_prompt
from pplm.text.words import dedup_key

FEWEST_TEXTS = 5
TEXTS_FILE = FileField("texts_file", "texts", "texts", recorded_as="texts_file")


class Example(Request):
    text: Annotated[str, Field(max_length=limits.PROMPT_CHARACTERS), AfterValidator(refuse_blank)]
    label: Label


class OwnText(Request):
    text: str = Field(default="", max_length=limits.PROMPT_CHARACTERS, description="One that is blank is skipped.")
    label: Label | None = Field(default=None, exclude_if=is_none, description="It is kept, and learnt from.")
    metadata: Metadata = Field(default_factory=dict, exclude_if=lambda metadata: not metadata)


OwnTexts = Annotated[
    list[Annotated[OwnText, BeforeValidator(text_as_prompt, json_schema_input_type=str | OwnText)]],
    Field(max_length=limits.FILE_ROWS, fail_fast=True, description="Real texts, which need no labels."),
]


def different_texts(texts: Iterable[Example | OwnText]) -> int:
    return len({dedup_key(each.text) for each in texts} - {""})


def refuse_few_texts(texts: Iterable[Example | OwnText], fewest: int) -> None:
    if (count := different_texts(texts)) < fewest:
        cause = f"has too few different texts to learn from: {count}"
        raise refuse("texts", f"{cause}. Give at least {fewest}, and if you can, hundreds.")


def matching_label(label: str, labels: Collection[str]) -> str | None:
    """The one of `labels` that is meant. Programs save 1 as 1.0, true as TRUE, and é as one character or two."""
    if label in labels:
        return label
    value = _value(label)
    found = [each for each in labels if _value(each) == value]
    return found[0] if len(found) == 1 else None


def _value(label: str) -> str | Decimal:
    if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", label):
        return Decimal(label)
    return label.lower() if label.lower() in ("true", "false") else unicodedata.normalize("NFC", label)
