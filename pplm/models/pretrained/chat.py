"""A conversation as tokens, through the model's own chat template."""

import json
import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from jinja2 import TemplateError

from pplm.errors import quoted
from pplm.models.requests import Refused

# No user's text holds a NUL.
_MARK = "\0"
_CLOCK = "strftime_now"
_CLOCK_CALL = re.compile(rf"""{_CLOCK}\(\s*(["'])(.*?)\1\s*\)""")


def chat_tokens(
    tokenizer: Any, messages: Sequence[Mapping[str, str]], variables: Mapping[str, Any] = MappingProxyType({})
) -> list[int]:
    """A chat's tokens, up to where the assistant is to speak or go on. The template alone decides what opens them.

    A special token that a user typed is text.
    """
    if not tokenizer.chat_template:
        raise Refused(
            'is a chat, and it has no chat template. Use plain "text" and no "system", or an instruction model'
        )
    special = "|".join(re.escape(token.content) for token in tokenizer.added_tokens_decoder.values() if token.special)
    marked = [
        {**each, "content": re.sub(special or "(?!)", rf"{_MARK}\g<0>{_MARK}", each["content"])} for each in messages
    ]
    begun = messages[-1]["role"] == "assistant"
    try:
        text = tokenizer.apply_chat_template(
            marked,
            tokenize=False,
            add_generation_prompt=not begun,
            continue_final_message=begun,
            **_options(tokenizer, variables),
        )
    except (ArithmeticError, TemplateError, TypeError, ValueError) as error:
        also = " or chat_template_kwargs" if _given(variables) else ""
        raise Refused(f"is a chat, and its chat template says: {error}. Change the messages{also}") from error
    pieces = (
        tokenizer(piece, add_special_tokens=False, split_special_tokens=at % 2 == 1, verbose=False)["input_ids"]
        for at, piece in enumerate(text.split(_MARK))
    )
    return [token for piece in pieces for token in piece]


def unused_variables(tokenizer: Any, variables: Mapping[str, Any]) -> tuple[str, ...]:
    """A note on each of the user's variables that the template never names."""
    unused = (name for name in _given(variables) if name not in str(tokenizer.chat_template))
    return tuple(f"are chats whose template ignores the chat_template_kwargs {quoted(name)}" for name in unused)


def _given(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if name != _CLOCK}


def _options(tokenizer: Any, variables: Mapping[str, Any]) -> dict[str, Any]:
    """transformers hands a template no function of ours, so each call of the clock is replaced by its result."""
    options = _given(variables)
    if clock := variables.get(_CLOCK):
        template = tokenizer.get_chat_template(tools=options.get("tools"))
        options["chat_template"] = _CLOCK_CALL.sub(lambda call: json.dumps(clock(call[2])), template)
    return options
