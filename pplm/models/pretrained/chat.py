"""A conversation as tokens, through the model's own chat template."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from pplm.errors import quoted
from pplm.models.pretrained.thinking import Thinking, switched_by_system, thinking_of
from pplm.models.requests import Context, Refused, Thought
from pplm.spec.model_options import EFFORT, THINKING_SWITCHES, asks_to_think

# No user's text holds a NUL.
_MARK = "\0"
_CLOCK = "strftime_now"
_CLOCK_CALL = re.compile(rf"""{_CLOCK}\(\s*(["'])(.*?)\1\s*\)""")
_LIKELY = 0.05
Messages = Sequence[Mapping[str, str]]


class ChatTemplate:
    def __init__(self, tokenizer: Any, chance_of: Callable[[list[int], int], float] = lambda *_: 0) -> None:
        """chance_of: the model's, of a token after others."""
        self._tokenizer, self._chance_of = tokenizer, chance_of
        special = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")

    def context(self, messages: Messages, variables: Mapping[str, Any], reasoning: str = "") -> Context:
        """A chat's tokens, up to where the assistant is to answer or go on. The template decides what opens them.

        A special token that a user typed is text. reasoning: what the model has thought, if it is asked to think.
        """
        if not (template := str(self._tokenizer.chat_template or "")):
            raise Refused(
                'is a chat, and it has no chat template. Use plain "text" and no "system", or an instruction model'
            )
        marked = [{**each, "content": self._as_text(each["content"])} for each in messages]
        begun, thinking, notes = marked[-1]["role"] == "assistant", self._thinking, self._unused(template, variables)
        if not thinking:
            return Context(self._tokens(self._render(marked, variables, begun)), is_reply=True, notes=notes)
        thinks = asks_to_think(variables) if (switched := switched_by_system(template, messages)) is None else switched
        variables = dict.fromkeys(THINKING_SWITCHES, thinks) | dict(variables)
        text = self._render(marked[: len(marked) - begun], variables, False)
        answer = marked[-1]["content"] * begun
        if not thinks:
            return Context(self._tokens(text + thinking.skipping + answer), is_reply=True, notes=notes)
        opened = self._tokens(text + thinking.opening)
        tokens = opened + self._tokens(self._as_text(reasoning) + thinking.closing + answer)
        return Context(tokens, is_reply=True, notes=notes, thought=Thought(len(opened), thinking.end))

    @cached_property
    def _thinking(self) -> Thinking | None:
        def render(messages: Messages, thinks: bool) -> str:
            is_answered = messages[-1]["role"] == "assistant"
            switches = dict.fromkeys(THINKING_SWITCHES, thinks) | {"add_generation_prompt": not is_answered}
            return str(self._tokenizer.apply_chat_template(messages, tokenize=False, **switches))

        def would_write(text: str, mark: str) -> bool:
            return self._chance_of(self._tokens(text), self._tokens(mark)[0]) > _LIKELY

        with suppress(TemplateError):  # of one that takes no such chat
            return thinking_of(str(self._tokenizer.chat_template), render, would_write)
        return None

    def _as_text(self, content: str) -> str:
        return self._special.sub(rf"{_MARK}\g<0>{_MARK}", content.replace(_MARK, ""))

    def _render(self, messages: Messages, variables: Mapping[str, Any], begun: bool) -> str:
        options = _given(variables)
        # transformers hands a template no function of ours, so each call of the clock is replaced by its result.
        if clock := variables.get(_CLOCK):
            template = self._tokenizer.get_chat_template(tools=options.get("tools"))
            options["chat_template"] = _CLOCK_CALL.sub(lambda call: json.dumps(clock(call[2])), template)
        options |= {"add_generation_prompt": not begun, "continue_final_message": begun}
        try:
            return str(self._tokenizer.apply_chat_template(messages, tokenize=False, **options))
        except (ArithmeticError, IndexError, TemplateError, TypeError, ValueError) as error:
            also = " or chat_template_kwargs" if _given(variables).keys() - THINKING_SWITCHES else ""
            raise Refused(f"is a chat, and its chat template says: {error}. Change the messages{also}") from error

    def _tokens(self, text: str) -> list[int]:
        pieces = (
            self._tokenizer(piece, add_special_tokens=False, split_special_tokens=at % 2 == 1, verbose=False)
            for at, piece in enumerate(text.split(_MARK))
        )
        return [token for piece in pieces for token in piece["input_ids"]]

    def _unused(self, template: str, variables: Mapping[str, Any]) -> tuple[str, ...]:
        """A note on each of the user's variables that has no effect."""
        heeded = (*THINKING_SWITCHES, EFFORT) if self._thinking else ()
        unused = (name for name in _given(variables) if name not in template and name not in heeded)
        return tuple(f"are chats whose template ignores the chat_template_kwargs {quoted(name)}" for name in unused)


def _given(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if name != _CLOCK}
