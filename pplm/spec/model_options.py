"""How a job sets up its pretrained model: an adapter, and what the chat template is told."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from pplm.errors import quoted
from pplm.spec import limits
from pplm.spec.fields import Metadata, Name, Request, is_none, refuse

# These would change how the template is run, or replace it.
_RESERVED = {
    *("add_generation_prompt", "chat_template", "continue_final_message", "conversation", "conversations", "dict"),
    *("max_length", "messages", "namespace", "padding", "raise_exception", "return_assistant_tokens_mask", "self"),
    *("return_dict", "return_tensors", "sanitize_control_tokens", "strftime_now", "tokenize", "tokenizer_kwargs"),
    "truncation",
}


THINKING_SWITCHES, EFFORT = ("enable_thinking", "thinking"), "reasoning_effort"


def asks_to_think(variables: Mapping[str, Any]) -> bool:
    """By a chat template's variables, under the names that templates give them."""
    given = [variables[name] for name in THINKING_SWITCHES if name in variables]
    return bool(given[0]) if given else variables.get(EFFORT) not in (None, "none")


def _date(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise refuse("", "is no date. Write it such as 2025-01-31.") from None


class AdapterOptions(Request):
    adapter: Name | None = Field(default=None, exclude_if=is_none, description="A LoRA adapter for the model.")
    adapter_revision: str | None = Field(
        default=None, exclude_if=is_none, pattern="^[0-9a-f]{40}$", description="Its commit, or a folder's digest."
    )


class ModelOptions(AdapterOptions):
    chat_template_kwargs: Metadata | None = Field(
        default=None, exclude_if=is_none, description='For the chat template, such as `{"enable_thinking": true}`.'
    )
    chat_date: Annotated[str, Field(max_length=10), AfterValidator(_date)] | None = Field(
        default=None, exclude_if=is_none, description="Today, to a chat template. By default the day of submission."
    )
    max_reasoning_tokens: int | None = Field(
        default=None, ge=1, le=limits.NEW_TOKENS, exclude_if=is_none, description="If it is asked to think. 1,024."
    )

    @field_validator("chat_template_kwargs")
    @classmethod
    def _refuse_reserved(cls, kwargs: dict[str, Any] | None) -> dict[str, Any] | None:
        if name := min(_RESERVED.intersection(kwargs or ()), default=None):
            raise refuse(name, f"{quoted(name)} is pplm's to set, and is no variable of a template. Remove it.")
        return kwargs

    @property
    def asks_to_think(self) -> bool:
        return asks_to_think(self.chat_template_kwargs or {})

    @property
    def reasoning_tokens(self) -> int:
        return self.max_reasoning_tokens or 1_024

    def template_variables(self) -> dict[str, Any]:
        """What the chat template gets beside the messages. Its clock stands still, so that a retry reads the same."""
        clock = {"strftime_now": datetime.fromisoformat(self.chat_date).strftime} if self.chat_date else {}
        return (self.chat_template_kwargs or {}) | clock
