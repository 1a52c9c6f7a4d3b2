"""Built-in and stored attributes as the API describes them."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from pplm.spec.attributes.references import add_kind_fields


class AttributeSummary(BaseModel):
    name: str
    kind: str = Field(description="`bag`, `head`, `described` or `style`.")
    builtin: bool
    version: int = Field(description="The newest, unless another was asked for. A built-in is version 0.")
    versions: list[int]
    model: str | None = Field(default=None, description="The one that `labels` and `metrics` are for.")
    models: list[str] = Field(
        default=[],
        description="All that some version of it is for. A built-in also suits any other pretrained model.",
    )
    labels: list[str] = []
    metrics: dict[str, Any] = Field(default={}, description="A trained head's, on held-out examples.")
    created_at: datetime | None = None


class AttributeDetail(AttributeSummary):
    """With the fields that define it, for each kind that a condition could also hold inline."""

    model_config = ConfigDict(extra="allow", json_schema_extra=lambda schema: add_kind_fields(schema, only_inline=True))

    words: list[str] | None
    warnings: list[str] = Field(default=[], description="That it hides a built-in, and of a POST, about its `file`.")
