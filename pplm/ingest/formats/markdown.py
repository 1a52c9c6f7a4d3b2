"""Tables and tasks that were pasted from a chat."""

import re

# A code block with a few lines of talk around it. A quote in those would make it part of a cell.
_OPENING_FENCE = re.compile(r'(?:[^\n"`]*+\n){0,6}?```[a-zA-Z]*+[ \t]*+\n')
_CLOSING_FENCE = re.compile(r"\n```[ \t]*+(?:\n[^\n`]*+){0,8}+\s*+\Z")
RULE = re.compile(r"\|?(?: *+:?-++:? *+\|)++(?: *+:?-++:? *+)?")  # under a table's header


def unfenced(text: str) -> str:
    """What stands within the code block, if the text is one. Its lines keep their numbers."""
    opening = _OPENING_FENCE.match(text)
    closing = opening and _CLOSING_FENCE.match(text, max(text.rfind("\n```"), opening.end()))
    if not opening or not closing or text.count("\n```", opening.end(), closing.start()):
        return text
    return "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
