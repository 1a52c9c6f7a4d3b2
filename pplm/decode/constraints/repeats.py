"""The tokens that would repeat a run of tokens, or of words."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

# What a token is to a run of words. A token of MARK goes along with one, and a token of STRUCTURE ends it.
STRUCTURE, LABEL_END, LINE_BREAK, MARK, WORD_START, WORD_PART, IDEOGRAPH = range(7)
_REACH = 16  # the most tokens that are compared
_LABEL_TOKENS = 6
_STRUCTURE = re.compile(rb'[0-9\n\t"#$%*+/:<=>@\[\\\]_`{|}]')
_LABEL_END = re.compile(rb'[ "*]*[:=|]')
_LETTER = re.compile(rb"[A-Za-z\x80-\xff]")
_PUNCTUATION = re.compile(rb" ?(\xe2[\x80-\x9f].?|\xe3\x80.?|\xef\xbc.?)+", re.DOTALL)
_IDEOGRAPH = re.compile(rb"[\xe3-\xe9]")  # the first byte of kana and Chinese characters


def token_kinds(spellings: Sequence[bytes]) -> Tensor:
    return torch.tensor(list(map(_kind, spellings)), dtype=torch.uint8)


def _kind(spelling: bytes) -> int:
    if spelling.isspace() and b"\n" in spelling:
        return LINE_BREAK
    if not spelling or _STRUCTURE.search(spelling):
        return LABEL_END if _LABEL_END.match(spelling) else STRUCTURE
    if not _LETTER.search(spelling) or _PUNCTUATION.fullmatch(spelling):
        return MARK
    return IDEOGRAPH if _IDEOGRAPH.search(spelling) else WORD_START if spelling[:1] == b" " else WORD_PART


def repeating_tokens(history: Tensor, size: int) -> Tensor:
    """For each n-gram so far, its last token if the text now ends with the rest of it, else -1."""
    if history.shape[1] < size:
        return history[:, :0]
    ngrams = history.unfold(1, size, 1)
    ending = history[:, None, history.shape[1] - size + 1 :]
    return torch.where((ngrams[..., :-1] == ending).all(-1) & (ngrams[..., 0] >= 0), ngrams[..., -1], -1)


def repeating_words(history: Tensor, size: int, kinds: Tensor) -> Tensor:
    """Each token of the history that would now begin the last of `size` repeated words, else -1.

    Runs that hold digits or structure may repeat, and so may labels, such as a key in JSON. But no run with a word in
    it comes four times in a row, and nor does a line break. Any other token may come 17 times.
    """
    reach, slots = max(_REACH, 2 * size), history.shape[1]
    kind = kinds[history.clamp(min=0)].masked_fill(history < 0, STRUCTURE)
    is_word = kind >= WORD_START
    opens = is_word & ((kind == WORD_START) | ~pad(is_word, (1, 0))[:, :-1])
    words = torch.where(kind == IDEOGRAPH, 0.5, opens.float())

    def last(values: Tensor, filler: int) -> Tensor:
        """The text's last values, the latest first. [rows, reach]."""
        return pad(values[:, -reach:], (max(0, reach - slots), 0), value=filler).flip(-1)

    # For each slot, how many of the tokens before it are those that the text now ends with. [rows, slots].
    earlier, ending = pad(history, (reach, 0), value=-2), last(history, -1)
    matched, goes_on = torch.zeros_like(kind), torch.ones_like(is_word)
    for back in range(reach):
        goes_on &= earlier[:, reach - 1 - back :][:, :slots] == ending[:, back, None]
        matched += goes_on
    matched = matched.long()
    in_run = matched.minimum((last(kind, STRUCTURE) >= MARK).cumprod(-1).sum(-1, keepdim=True))
    repeated = pad(last(words, 0).cumsum(-1), (1, 0)).gather(1, in_run) + words

    is_label = kind == LABEL_END  # and then the words before that
    for _ in range(_LABEL_TOKENS):
        is_label |= is_word & pad(is_label, (0, 1))[:, 1:]
    lags = torch.arange(slots, 0, -1, device=history.device)
    is_run, is_loop = ((repeated >= size) | (in_run == reach)) & ~is_label, matched >= 2 * lags
    is_stuck = ((matched == reach) | (kind == LINE_BREAK)) & (lags == 1)
    return torch.where(is_word & (is_run | is_loop) | is_stuck & is_loop, history, -1)
