"""Prompts, and what a condition's `template` and `system` make of one."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pplm.spec import limits
from pplm.spec.constraints.rules import Phrases
from pplm.spec.fields import Label, Metadata, Name, Request, is_none, refuse

GAP = "[MASK]"  # one token for `infill` to write
# {name} is a placeholder and {{name}} is the text "{name}". Any other brace is text, so a template may show JSON.
_PLACEHOLDER = re.compile(r"\{(\{\w[\w .-]*\})\}|\{(\w[\w .-]*)\}")


class Message(Request):
    role: Literal["system", "user", "assistant"]
    content: str = Field(max_length=limits.PROMPT_CHARACTERS)


class Prompt(Request):
    text: str | None = Field(
        default=None,
        max_length=limits.PROMPT_CHARACTERS,
        description="What the `task` works on. To `continue`, it may be empty.",
    )
    messages: list[Message] | None = Field(
        default=None, min_length=1, max_length=limits.MESSAGES, description="For a chat model, in place of `text`."
    )
    texts: list[Annotated[str, Field(max_length=limits.PROMPT_CHARACTERS)]] | None = Field(
        default=None,
        max_length=3,
        exclude_if=is_none,
        description="For `interpolate` and `analogy`, in place of `text`.",
    )
    source_label: Label | None = Field(default=None, exclude_if=is_none, description="The label that its text has now.")
    id: Name = Field(default_factory=str, description="Unique in the job; by default the prompt's position.")
    metadata: Metadata = Field(default_factory=dict, description="Copied to each of the prompt's samples.")
    conditions: list[Name] | None = Field(
        default=None, min_length=1, max_length=limits.CONDITIONS, description="Run it under these conditions only."
    )
    seed: int | None = Field(
        default=None, ge=0, le=2**53 - 1, exclude_if=is_none, description="Draw as if alone in a job with this seed."
    )
    include: Phrases | None = Field(default=None, exclude_if=is_none, description="Adds to `constraints.include`.")

    @field_validator("id", mode="before", json_schema_input_type=str | int)
    @classmethod
    def _number_as_text(cls, value: Any) -> Any:
        return str(value) if type(value) is int else value

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.texts is not None:
            if self.text is not None or self.messages is not None:
                raise refuse("texts", 'takes the place of "text" and "messages". Keep one.')
        elif self.messages is None:
            if self.text is None:
                raise refuse("text", 'is required. Add it, or "messages" for a chat model.')
        elif self.text is not None:
            raise refuse("messages", 'takes the place of "text". Remove one.')
        elif not any(message.role == "user" for message in self.messages):
            raise refuse("messages", 'has none with the role "user". Add one.')
        elif sum(len(message.content) for message in self.messages) > limits.PROMPT_CHARACTERS:
            raise refuse("messages", f"hold more than {limits.PROMPT_CHARACTERS:,} characters. Shorten them.")
        return self

    def wording(self, template: str | None) -> str:
        """The text, or the last user message, within the template. Several texts get a line each."""
        return "\n".join(self.wordings(template))

    def wordings(self, template: str | None) -> tuple[str, ...]:
        own = self.texts or [self.messages[self._last_user()].content if self.messages else self.text or ""]
        return tuple(self._within(template, text) for text in own)

    def _within(self, template: str | None, text: str) -> str:
        values = {**self.metadata, "text": text}
        return text if template is None else _PLACEHOLDER.sub(lambda at: at[1] or as_text(values[at[2]]), template)

    def conversation(self, template: str | None, system: str | None) -> list[dict[str, str]] | None:
        """What to give a chat template, or None if this is plain text."""
        if self.messages is None and system is None:
            return None
        messages = [message.model_dump() for message in self.messages or [Message(role="user", content="")]]
        messages[self._last_user()]["content"] = self.wording(template)
        if system is not None:
            own = [messages.pop(0)["content"]] if messages[0]["role"] == "system" else []
            messages.insert(0, {"role": "system", "content": "\n\n".join([system, *own])})
        return messages

    def _last_user(self) -> int:
        return max((at for at, message in enumerate(self.messages or ()) if message.role == "user"), default=0)


def placeholders(template: str | None) -> list[str]:
    return [name for _, name in _PLACEHOLDER.findall(template or "") if name]


def text_as_prompt(value: Any) -> Any:
    if not isinstance(value, str | dict):
        raise refuse("", 'must be a string, or an object with a "text".')
    return {"text": value} if isinstance(value, str) else value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
