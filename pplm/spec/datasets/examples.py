"""A text with its label, and the spellings that one label may have."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, Field

from pplm.spec import limits
from pplm.spec.fields import Label, Request, refuse_blank


class Example(Request):
    text: Annotated[str, Field(max_length=limits.PROMPT_CHARACTERS), AfterValidator(refuse_blank)]
    label: Label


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
