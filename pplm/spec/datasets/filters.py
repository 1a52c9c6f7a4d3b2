"""Which jobs, datasets, samples or rows to read, and in what order."""

import unicodedata
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from pplm.errors import invalid, quoted, suggest
from pplm.spec.fields import Name, Request, refuse
from pplm.spec.generation.prompts import as_text

Search = Annotated[
    str | None, Field(max_length=200, description="Words that must all be in the text, in any letter case.")
]
_REVERSED = "A leading `-` puts the highest first."


def search_key(text: str) -> str:
    """A text as a search reads it. It is stored with each row, so a change here needs a migration."""
    # A model can write a NUL, which PostgreSQL does not store.
    return unicodedata.normalize("NFKC", text).casefold().replace("\0", " ")


def search_terms(search: str | None) -> list[str]:
    return list(dict.fromkeys(search_key(search or "").split()))


def _key_and_value(pair: str) -> str:
    if "=" not in pair:
        raise refuse("", f'{quoted(pair)} has no "=". Write KEY=VALUE, such as team=search.')
    return pair


def check_among(field: str, name: str | None, names: Collection[str], what: str) -> None:
    """Refuse a name that is given and is not one of these. what: such as "label of this dataset"."""
    if name is not None and name not in names:
        raise invalid(field, f"{quoted(name)} is no {what}. {suggest(name, names) if names else 'It has none.'}")


class ListFilter(Request):
    """Which jobs or datasets to list."""

    name: Name | None = Field(default=None, description="The whole name.")
    q: Search = Field(default=None, description="Words that must all be in the name, in any letter case.")
    kind: Name | None = Field(default=None, description="Of a dataset, that of the job that made its first version.")
    metadata: list[Annotated[str, Field(max_length=1000), AfterValidator(_key_and_value)]] = Field(
        default=[], max_length=20, description="KEY=VALUE. Repeat it to ask for several."
    )

    def matches(self, name: str | None, metadata: Mapping[str, Any]) -> bool:
        """Whether it passes `q` and `metadata`."""
        has_words = all(term in search_key(name or "") for term in search_terms(self.q))
        return has_words and set(self.metadata) <= {f"{key}={as_text(value)}" for key, value in metadata.items()}


class SampleFilter(Request):
    """A sample's score is the lowest of those that its own condition ranks by, with 1 - score for `away`."""

    q: Search = None
    index: int | None = Field(default=None, ge=0, lt=2**31, description="Only the sample with this index.")
    prompt_id: Name | None = None
    condition: Name | None = None
    accepted: bool | None = None
    attribute: str | None = Field(default=None, max_length=500, description="Use this one's score for every sample.")
    min_score: float | None = Field(default=None, ge=0, le=1)
    max_score: float | None = Field(default=None, ge=0, le=1)
    max_perplexity: float | None = Field(default=None, ge=1)
    sort: Literal["index", "-index", "score", "-score", "perplexity", "-perplexity", "distinct", "-distinct"] | None = (
        Field(default=None, description=_REVERSED)
    )


class RowFilter(Request):
    row: int | None = Field(default=None, ge=0, lt=2**31, description="Only the one with this id.")
    q: Search = None
    label: Name | None = None
    suggested: Name | None = None
    split: str | None = Field(default=None, description="By default all of them.")
    status: Literal["undecided", "kept", "rejected", "changed"] | None = Field(
        default=None, description="`changed` is relabelled or edited."
    )
    sort: Literal["row", "-row", "doubt", "-doubt", "perplexity", "-perplexity", "length", "-length"] = Field(
        default="row", description=_REVERSED
    )


class ExportFilter(RowFilter):
    reviewed: bool = Field(default=True, description="False gives the rows as they were built, rejected ones too.")
