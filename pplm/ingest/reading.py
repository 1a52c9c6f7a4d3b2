"""The one way from a file to its rows, which jobs, word lists and previews all take."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from pplm.ingest import prompts
from pplm.ingest.columns import Columns, as_text
from pplm.ingest.examples import examples_from, texts_from, training_examples_from
from pplm.ingest.formats.by_extension import read_table
from pplm.ingest.formats.headers import Hints
from pplm.ingest.word_lists import is_plain_list, read_list, words_from
from pplm.spec.files import ROLES, Choices, FileUse, Layout, StoredFile
from pplm.spec.generation.prompts import placeholders


class Reader:
    """Opens a file as a table. `rows` then reads that in the layout, so a preview can show a table that has a fault.

    field: the path of the request's `columns`. spec: the job's, unchecked. trained: the names of the trained models.
    """

    def __init__(
        self,
        layout: Layout | Literal["words"] | None,
        file: StoredFile,
        use: FileUse,
        field: str,
        spec: Mapping[str, Any] | None = None,
        trained: Collection[str] = (),
    ) -> None:
        stored = file.choices if use.recall else Choices()
        stored = stored.changed(use.model_dump(exclude={"id", "columns", "recall"}, exclude_none=True))
        how = use.model_copy(update=stored.model_dump(exclude={"columns"}))
        self._layout, self._how, self._spec = layout, how, spec or {}
        self._is_trained = str(self._spec.get("model")) in trained

        named = [*filter(None, (stored.columns | how.columns).values())]
        self._is_list = layout == "words" and not named and is_plain_list(file.filename, file.content, how)
        if self._is_list:
            table = read_list(file.filename, file.content, how.encoding)
        else:
            hints = Hints(how.header, [*named, *self._expected_names()], how.encoding, how.delimiter)
            table = read_table(file.filename, file.content, how.sheet, hints)
        self.columns = Columns(table, field, {str(key): name for key, name in stored.columns.items()})

    def rows(self) -> list[Any]:
        columns, how = self.columns, self._how
        if self._layout == "prompts":
            columns.choose(how.columns, prompts.FIELDS)
            return prompts.prompts_from(columns, *_template_needs(self._spec), self._is_trained, how.last_reply)
        if self._layout == "words":
            columns.choose(how.columns, ["text"])
            return words_from(columns, how.header is not None, self._is_list)
        if self._layout == "labelled":
            columns.choose(how.columns, ["text", "label"])
            return examples_from(columns)
        if self._layout == "texts":
            columns.choose(how.columns, ["text", "label"])
            labels = self._spec.get("labels")
            names = [*(labels if isinstance(labels, dict | list) else ()), self._spec.get("other")]
            return texts_from(columns, [str(as_text(name)) for name in names if name is not None])
        columns.choose(how.columns, ROLES)
        has_pairs = self._spec["objective"] == "seq2seq" if self._spec.get("objective") else None
        return training_examples_from(columns, self._layout == "labelled_or_pairs", has_pairs)

    def _expected_names(self) -> list[str]:
        """The names that this use looks for in a header, beside the usual ones."""
        if self._layout == "prompts":
            return [*_template_needs(self._spec)[0], *("source", "texts") * self._is_trained]
        return ["source", "target"] if self._layout in ("labelled_or_pairs", "texts_or_pairs") else []


def _template_needs(spec: Mapping[str, Any]) -> tuple[set[str], bool]:
    """The metadata that the templates of an unchecked spec take, and whether any condition takes a prompt's text."""
    conditions = spec["conditions"] if isinstance(spec.get("conditions"), list) else []
    templates = [each.get("template") for each in conditions if isinstance(each, dict)] or [None]
    names = {name for each in templates for name in (placeholders(each) if isinstance(each, str) else ["text"])}
    return names - {"text"}, "text" in names
