"""The vocabulary of a trained generator: learnt from its examples, or a pretrained one cut down to them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from pplm.models.trained.tokenizer import WORD, TextTokenizer

START, BLANK = "<|start|>", "<|blank|>"
_LEARNT_TOKENS = 4096


def learnt(texts: Iterable[str]) -> dict[str, Any]:
    """Byte-level BPE, which can spell any text."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=True), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=_LEARNT_TOKENS,
        min_frequency=2,
        special_tokens=[START, BLANK],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return {"tokenizer": json.loads(tokenizer.to_str())}


def pretrained(tokenizer: Any, outputs: Sequence[str] = ()) -> dict[str, Any]:
    """A pretrained tokenizer as it is saved. If it lower-cases, with how `outputs` most often write each word."""
    backend = tokenizer.backend_tokenizer
    saved = {"tokenizer": json.loads(backend.to_str()) | {"post_processor": None}}
    if not (outputs and backend.normalizer and backend.normalizer.normalize_str("A") == "a"):
        return saved
    forms: dict[str, Counter[str]] = defaultdict(Counter)
    for text in outputs:
        for word in WORD.finditer(text):
            if word.start() and text[word.start() - 2 : word.start()] not in (". ", "! ", "? "):
                forms[word[0].lower()][word[0]] += 1
    usual = {word: counts.most_common(1)[0][0] for word, counts in forms.items()}
    return saved | {
        "capitals": {word: form for word, form in usual.items() if form != word and len(form) == len(word)},
        "capitalises_sentences": 2 * sum(text[0].isupper() for text in outputs) > len(outputs),
    }


def last_tokens(tokenizer: Any, words: Sequence[str]) -> list[int]:
    """The last of each word's tokens in a pretrained vocabulary. A common word has only one."""
    return [tokenizer.encode(f" {word}", add_special_tokens=False)[-1] for word in words]


def cut_down(saved: dict[str, Any], texts: Iterable[str], commonest: int = 0) -> tuple[dict[str, Any], list[int]]:
    """A vocabulary that spells these texts as before, and the old number of each of its tokens.

    It also keeps the single letters, so that any other word is spelt in smaller pieces, and BPE's `commonest` tokens.
    """
    used = set[int]().union(*TextTokenizer(saved).encode(list(set(texts))))
    tokenizer = saved["tokenizer"]
    model, added = dict(tokenizer["model"]), tokenizer["added_tokens"]
    kept = {piece for piece, number in model["vocab"].items() if number in used}
    kept |= {each["content"] for each in added}
    if model["type"] == "WordPiece":
        kept |= {piece for piece in model["vocab"] if len(piece.removeprefix("##")) == 1 and piece.isascii()}
    else:
        kept |= {piece for piece in model["vocab"] if len(piece) == 1}
        kept.update(list(dict.fromkeys(map("".join, model["merges"])))[:commonest])  # which were learnt in that order
        for left, right in sorted(model["merges"], key=lambda pair: -len("".join(pair))):
            if left + right in kept:
                kept |= {left, right}
        model["merges"] = [pair for pair in model["merges"] if "".join(pair) in kept]
    old = model["vocab"] | {each["content"]: each["id"] for each in added}
    model["vocab"] = {piece: number for number, piece in enumerate(sorted(kept, key=old.__getitem__))}
    added = [each | {"id": model["vocab"][each["content"]]} for each in added]
    return saved | {"tokenizer": tokenizer | {"model": model, "added_tokens": added}}, [old[p] for p in model["vocab"]]
