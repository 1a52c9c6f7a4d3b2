"""An uploaded file as a request names it, and as it is reported."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from pplm.spec.fields import Name, Request, refuse

# The field of a spec that names a file, and the one that the file stands in for, by kind of job.
FILE_FIELDS = {
    **dict.fromkeys(("generate", "embed"), ("prompts_file", "prompts")),
    **dict.fromkeys(("train_classifier", "train_vae", "train_masked_lm"), ("file", "examples")),
}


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
    """The API puts a file's rows in the place of its reference before it checks a request."""
    if reference is not None:
        raise refuse("", "names an uploaded file, which only the API can read. Give its rows here, or use pplm.Client.")


FileInPlace = Annotated[FileReference | None, BeforeValidator(refuse_unread)]


def optional_in_schema(field: str) -> Callable[[dict[str, Any]], None]:
    """For a field that a file may stand in for."""
    return lambda schema: schema["required"].remove(field)
