"""An uploaded file as a request names it, and as it is reported."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from pplm.spec.fields import Name, Request, refuse

# What a file's rows are: prompts; texts with labels; or, to train a generator on, texts or pairs, with labels or not.
Layout = Literal["prompts", "labelled", "labelled_or_pairs", "texts_or_pairs"]


@dataclass(frozen=True)
class FileField:
    """A field of a spec that names a file, whose rows stand in for a list."""

    name: str
    replaces: str
    layout: Layout
    recorded_as: str = "file"  # its key in `resolved`


class FileReference(Request):
    id: Name = Field(description="From `POST /v1/files`.")
    sheet: Name | None = Field(default=None, description="Of a workbook. By default that is guessed.")
    header: bool | None = Field(default=None, description="Whether the table has one. By default that is guessed.")
    columns: dict[str, Name | None] = Field(
        default={}, description="The column for a field, such as `text` or `label`; null for none."
    )


class FileSummary(BaseModel):
    id: str
    filename: str
    bytes: int
    created_at: datetime
    rows: int
    columns: list[str]


class File(FileSummary):
    preview: list[dict[str, Any]] = Field(description="The first rows.")
    sheet: str | None = Field(description="The sheet of a workbook that was read.")
    sheets: list[str]
    warnings: list[str] = Field(description="What was guessed or left out in reading it.")


def refuse_unread(reference: Any) -> None:
    """Refuse a reference that is still there. The API puts a file's rows in its place before it checks a request."""
    if reference is not None:
        raise refuse("", "names an uploaded file, which only the API can read. Give its rows here, or use pplm.Client.")


FileInPlace = Annotated[FileReference | None, BeforeValidator(refuse_unread)]


def optional_in_schema(field: str) -> Callable[[dict[str, Any]], None]:
    """A schema's change that makes `field` optional, since a file may stand in for it."""
    return lambda schema: schema["required"].remove(field)
