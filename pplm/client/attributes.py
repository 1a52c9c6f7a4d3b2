"""The client's calls on built-in and stored attributes."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pplm.client import paths
from pplm.client.calls import Calls
from pplm.spec.attributes.references import Attribute
from pplm.spec.attributes.stored import AttributeDetail, AttributeSummary
from pplm.spec.parsing import check_plain, parse


class AttributeCalls:
    _calls: Calls

    def attributes(self) -> Iterator[AttributeSummary]:
        """The built-in attributes, and then the stored ones."""
        return map(AttributeSummary.model_validate, self._calls.json("GET", "/v1/attributes")["items"])

    def attribute(self, name: str, *, version: int | None = None) -> AttributeDetail:
        """A version of an attribute with its words or description, by default the newest."""
        return AttributeDetail.model_validate(self._calls.json("GET", _path(name), params={"version": version}))

    def store_attribute(self, body: Mapping[str, Any]) -> AttributeDetail:
        """Store the body of `POST /v1/attributes`. It is tried once, since every call makes a version."""
        check_plain(body := dict(body))
        return AttributeDetail.model_validate(self._calls.json("POST", "/v1/attributes", may_repeat=False, json=body))

    def export_attribute(self, name: str, path: str | os.PathLike[str], *, version: int | None = None) -> None:
        """Write an attribute as .json, which can be stored again, or a bag's words as .txt."""
        form = paths.checked_output(Path(path), (".json", ".txt"), "path").removeprefix(".")
        with paths.whole_or_not_at_all(Path(path)) as file:
            self._calls.download(f"{_path(name)}/export", {"format": form, "version": version}, file)

    def delete_attribute(self, name: str, *, version: int | None = None) -> None:
        """Delete a version of a stored attribute, by default every one. Jobs that have it keep it."""
        self._calls.json("DELETE", _path(name), may_repeat=False, params={"version": version})


def _path(name: str) -> str:
    parse(Attribute, {"name": name})
    return f"/v1/attributes/{quote(name)}"
