"""A conversation as tokens, through the model's own chat template."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

from pplm.backbones.requests import Refused

# No user's text holds a NUL.
_MARK = "\0"


def chat_tokens(tokenizer: Any, messages: Sequence[Mapping[str, str]]) -> list[int]:
    """A chat's tokens, up to where the assistant is to speak or go on. A special token that a user typed is text."""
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
            marked, tokenize=False, add_generation_prompt=not begun, continue_final_message=begun
        )
    except (TemplateError, ValueError) as error:
        raise Refused(f"is a chat, and its chat template says: {error}. Change the messages") from error
    pieces = (
        tokenizer(piece, add_special_tokens=False, split_special_tokens=at % 2 == 1, verbose=False)["input_ids"]
        for at, piece in enumerate(text.split(_MARK))
    )
    return [token for piece in pieces for token in piece]
