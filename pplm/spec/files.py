"""An uploaded file as a request names it, and as it is reported."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from pplm.errors import quoted
from pplm.spec.fields import Name, Request, refuse

# What a file's rows are: prompts; texts with labels; texts to label; or, to train a generator on, texts or pairs.
Layout = Literal["prompts", "labelled", "texts", "labelled_or_pairs", "texts_or_pairs"]
LastReply = Literal["continue", "drop"]
Role = Literal["text", "label", "source", "target"]  # the fields whose column can stay with a file
ROLES = get_args(Role)
_NO_CHARACTER_SETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7")


@dataclass(frozen=True)
class FileField:
    """A field of a spec that names a file, whose rows stand in for a list."""

    name: str
    replaces: str
    layout: Layout
    recorded_as: str = "file"  # its key in `resolved`


def _known_encoding(name: str) -> str:
    try:
        known = codecs.lookup(name).name
        b"a".decode(known, "ignore")  # fails for a codec that gives no text, such as zlib
        if known not in _NO_CHARACTER_SETS:
            return known
    except (LookupError, ValueError):
        pass
    raise refuse("", f'{quoted(name)} is no encoding. Give one such as "utf-8", "cp1250" or "shift_jis".')


def _known_delimiter(given: str) -> str:
    if given in ("\t", "\\t", "tab"):
        return "tab"
    if given != "none" and (len(given) > 1 or given.isalnum() or given in '"\r\n'):
        raise refuse("", 'must be one mark, such as ";", or "tab", or "none" for whole lines.')
    return given


class FileOptions(Request):
    """How to read a file. Whatever is left out, and not stored with the file, is guessed."""

    sheet: Name | None = Field(default=None, description="Of a workbook. By default that is guessed.")
    header: bool | None = Field(default=None, description="Whether the table has one. By default that is guessed.")
    encoding: Annotated[Name, AfterValidator(_known_encoding)] | None = Field(
        default=None, description="Such as `utf-8` or `cp1250`. By default that is guessed."
    )
    delimiter: Annotated[Name, AfterValidator(_known_delimiter)] | None = Field(
        default=None, description="One mark, `tab`, or `none` for whole lines. By default that is guessed."
    )


class Choices(FileOptions):
    """How a user has said that a file is to be read. They stay with the file."""

    last_reply: LastReply | None = Field(
        default=None, description="What to do with the assistant's message at the end of a chat."
    )
    columns: dict[Role, Name | None] = Field(default={}, description="The column or dotted path for each field.")

    def changed(self, changes: dict[str, Any]) -> "Choices":
        """These with some changed. None has one guessed again. What was chosen for one sheet goes with it."""
        is_other_sheet = self.sheet and (changes.get("sheet", self.sheet) or "").casefold() != self.sheet.casefold()
        kept = Choices() if is_other_sheet else self
        columns = {key: name for key, name in (kept.columns | changes.get("columns", {})).items() if name}
        return kept.model_copy(update=changes | {"columns": columns})


class FileUse(FileOptions):
    """How one job or preview reads a file."""

    last_reply: LastReply | None = Field(
        default=None, description="What to do with the assistant's message at the end of a chat."
    )
    columns: dict[str, Name | None] = Field(
        default={}, description="The column or dotted path for a field, such as `text` or `label`; null for none."
    )
    recall: bool = Field(default=True, description="Whether the file's stored choices fill in what is left out here.")


class FileReference(FileUse):
    id: Name = Field(description="From `POST /v1/files`.")


class StoredFile(NamedTuple):
    filename: str
    content: bytes
    choices: Choices = Choices()


class FileSummary(BaseModel):
    id: str
    filename: str
    bytes: int
    created_at: datetime
    rows: int
    columns: list[str]


class ReadingError(BaseModel):
    field: str = Field(description="Such as `text` or `label` if that column must be chosen, and otherwise empty.")
    message: str


class Reading(BaseModel):
    """A file's rows as a job or a word list would get them."""

    columns: dict[str, str] = Field(description="The column or path that each field comes from.")
    count: int = 0
    rows: list[dict[str, Any]] = Field(default=[], description="The first ones.")
    labels: dict[str, int] = Field(default={}, description="The number of examples of each.")
    error: ReadingError | None = Field(default=None, description="Why the file cannot be read so.")


class File(FileSummary):
    preview: list[dict[str, Any]] = Field(description="The first rows.")
    sheet: str | None = Field(description="The sheet of a workbook that was read.")
    sheets: list[str]
    warnings: list[str] = Field(description="The guesses that could well be wrong.")
    left_out: int = Field(default=0, description="Rows that a labelling tool has as turned down or not yet labelled.")
    choices: Choices = Field(default=Choices(), description="What previews and jobs use in place of a guess.")
    encoding: str | None = Field(default=None, description="Of a text file.")
    delimiter: str | None = Field(default=None, description="Of CSV, TSV or plain text: a mark, `tab` or `none`.")
    header: bool | None = Field(default=None, description="Whether a table was read as having one.")
    paths: list[str] = Field(default=[], description="The dotted paths within nested columns that hold text.")
    reading: Reading | None = Field(default=None, description="Only with `read_as`.")


def refuse_unread(reference: Any) -> None:
    """Refuse a reference that is still there. The API puts a file's rows in its place before it checks a request."""
    if reference is not None:
        raise refuse("", "names an uploaded file, which only the API can read. Give its rows here, or use pplm.Client.")


FileInPlace = Annotated[FileReference | None, BeforeValidator(refuse_unread)]


def optional_in_schema(field: str) -> Callable[[dict[str, Any]], None]:
    """A schema's change that makes `field` optional, since a file may stand in for it."""
    return lambda schema: schema["required"].remove(field)
