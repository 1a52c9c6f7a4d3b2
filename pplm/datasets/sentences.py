"""Where a text's last whole sentence ends."""

import re

_END = re.compile(r"""(?<![.!?…])[.!?…]++["'”’»)\]]*+(?=\s|$)|[。！？]++[」』”）]*+""")
# A full stop after one of these, after an initial or after the number of a list's item ends no sentence.
_SHORT = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|Sen|Rep|Gov|Gen|Lt|Col|Sgt|Rev|Jr|Sr|vs|e\.g|i\.e|Jan|Feb|Aug|Sept?|Oct|Nov|Dec"
    r"|(?<!['’])[A-HJ-Z])|\n\d\d?)\Z"
)


def whole_sentences(text: str) -> str:
    """The text up to the end of its last whole sentence; empty if it has none."""
    for end in reversed(list(_END.finditer(text))):
        if end[0] != "." or not _SHORT.search(text, max(end.start() - 8, 0), end.start()):
            return text[: end.end()]
    return ""
