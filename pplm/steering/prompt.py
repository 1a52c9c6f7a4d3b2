"""A prompt in tokens, with what it was built from."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from pplm.models.base import Backbone
from pplm.models.requests import PromptRequest


@dataclass(frozen=True)
class TokenizedPrompt:
    context: Sequence[int]  # the tokens to continue
    _: KW_ONLY
    request: PromptRequest | None = None  # what the context was built from
    is_reply: bool = False  # to a chat or a source, so that the context is no part of the text

    @property
    def opening(self) -> str:
        """The part of the text that comes before its completion."""
        return self.request.texts[0] if self.request and self.request.task == "continue" and not self.is_reply else ""

    def with_note(self, backbone: Backbone[Any], before_text: str, after_request: str) -> list[int]:
        """The context with a note in it: before a text, or after a chat's last request."""
        if not (self.request and self.request.messages):
            return [*backbone.context(before_text), *self.context[1:]]
        messages = list(self.request.messages)
        at = max((at for at, each in enumerate(messages) if each["role"] != "assistant"), default=0)
        messages[at] = {**messages[at], "content": messages[at]["content"] + after_request}
        return backbone.build_context(replace(self.request, messages=messages)).tokens
