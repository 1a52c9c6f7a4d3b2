"""Whether a chat asks its model to think before it answers, and how the model's template marks a thought."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

# For the templates that never write an earlier thought out.
_MARKS = {
    "</think>": ("<think>\n", "\n</think>\n\n"),
    "<think>": ("<think>\n", "\n</think>\n\n"),
    "<|channel>thought": ("<|channel>thought\n", "\n<channel|>"),
    "[THINK]": ("[THINK]", "[/THINK]"),
}
_TAG = re.compile(r"<[^>]+>|\[[^]]+\]")
_THOUGHT, _ANSWER = "\1", "\2"
Render = Callable[[Sequence[Mapping[str, str]], bool], str]  # a chat's text, with thinking on or off


class Thinking(NamedTuple):
    """What follows the template's own text where the assistant is to speak."""

    opening: str  # with thinking on, to be within a thought
    closing: str  # from there to the answer
    skipping: str  # with thinking off, to be at the answer

    @property
    def end(self) -> str:
        """What the model writes to end a thought."""
        return _first_tag(self.closing)


def switched_by_system(template: str, messages: Sequence[Mapping[str, str]]) -> bool | None:
    """Whether a system message turns thinking on or off, for a template that lets it."""
    system = messages[0]["content"] if messages[0]["role"] == "system" else ""
    return not switch[1] if "/no_think" in template and (switch := re.search("/(no_)?think", system)) else None


def thinking_of(template: str, render: Render, would_write: Callable[[str, str], bool]) -> Thinking | None:
    """None for a model that cannot think. would_write: whether the model may well go on from a text with a mark."""
    asked = [{"role": "user", "content": "What is 17 times 23?"}]
    answer = {"role": "assistant", "content": _ANSWER}
    thought = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)
    on, off = render(asked, True), render(asked, False)
    before, _, after = render([*asked, answer | thought], True).partition(_THOUGHT)
    if _TAG.search(closing := after.partition(_ANSWER)[0]):
        opening = before[len(list(takewhile(bool, map(str.__eq__, on, before)))) :]
    elif marks := next((marks for name, marks in _MARKS.items() if name in template), None):
        opening, closing = "" if on.rstrip().endswith(marks[0].strip()) else marks[0], marks[1]
    else:
        return None
    if on != off:  # so the template's own switch has seen to it
        return Thinking(opening, closing, "")
    if not opening.strip():
        return Thinking(opening, closing, closing)
    if len(_TAG.findall(closing)) > 1:  # the answer has a channel of its own
        return Thinking(opening, closing, render([*asked, answer], False).partition(_ANSWER)[0].removeprefix(off))
    return Thinking(opening, closing, opening + closing if would_write(off, _first_tag(opening)) else "")


def _first_tag(text: str) -> str:
    return found[0] if (found := _TAG.search(text)) else text
