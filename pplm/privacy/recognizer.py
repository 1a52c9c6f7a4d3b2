"""Finding personal details by their context, with a pretrained token classifier."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import regex
import torch
from torch import Tensor

from pplm.errors import PplmError
from pplm.models.pretrained.files import load_token_classifier
from pplm.privacy.details import Detail, Kind, merged
from pplm.text.words import UNSPACED

MODEL = "openai/privacy-filter"
# The model passes over people and places that it takes to be public, so it reads each text again as a private one.
_PREFIXES = ("", "Customer record (confidential, personal data):\n")
_THRESHOLD = 0.05  # a detail that is missed costs more than a word that is replaced for nothing
_BATCH_TOKENS = 2048
_KINDS: dict[str, Kind] = {
    "private_person": "name",
    "private_address": "address",
    "private_email": "email",
    "private_url": "url",
    "private_phone": "number",
    "account_number": "number",
    "private_date": "date",
    "secret": "secret",
}
_SPACED_WORD = rf"[\w--[{UNSPACED}]]"
_WORD_START, _WORD_END = regex.compile(rf"(?rV1){_SPACED_WORD}*"), regex.compile(rf"(?V1){_SPACED_WORD}*\p{{M}}*")
_CORE = regex.compile(r"(?s)[\w@+(](?:.*\w)?")
# What a span must hold, since the model also marks "PIN" and "yesterday".
_NEEDED: dict[Kind, str] = {
    "number": r"\d|(\w+ ){4}",
    "date": r"(?=.*\d{4}).*(?<!\d)\d\d?(?!\d)",
    "secret": r"\d|\w{8}",
    "name": r"\p{L}",
}


@torch.no_grad()
def recognize(texts: Sequence[str], raise_if_cancelled: Callable[[], None]) -> list[list[Detail]]:
    """Each text's details. The model runs on the CPU, and is let go afterwards."""
    model, tokenizer = _load()
    readings = [_read(model, tokenizer, prefix, texts, raise_if_cancelled) for prefix in _PREFIXES]
    return [merged(text, chain(*found)) for text, *found in zip(texts, *readings, strict=True)]


def _read(
    model: Any, tokenizer: Any, prefix: str, texts: Sequence[str], raise_if_cancelled: Callable[[], None]
) -> list[list[Detail]]:
    kinds = [_KINDS.get(model.config.id2label[at][2:]) for at in range(model.config.num_labels)]
    prefixed, found = [prefix + text for text in texts], {}
    for batch in _batches([len(each) for each in tokenizer(prefixed, split_special_tokens=True).input_ids]):
        raise_if_cancelled()
        options = {"padding": True, "return_offsets_mapping": True, "split_special_tokens": True}
        encoded = tokenizer([prefixed[at] for at in batch], return_tensors="pt", **options)
        embedded = model.get_input_embeddings()(encoded.input_ids).float()
        probabilities = model(inputs_embeds=embedded, attention_mask=encoded.attention_mask).logits.softmax(-1)
        for at, offsets, own in zip(batch, encoded.offset_mapping - len(prefix), probabilities, strict=True):
            found[at] = _details(texts[at], offsets, own, kinds)
    return [found[at] for at in range(len(texts))]


def _load() -> tuple[Any, Any]:
    try:
        model, tokenizer, _ = load_token_classifier(MODEL)
    except PplmError as error:
        cause = f"Masking the examples' personal details takes {MODEL}. For public texts, set mask to false. {error}"
        raise PplmError(cause, error.code) from error
    # Many CPUs are slow in bfloat16. The experts and embeddings are large, so they are widened only as they are used.
    model.set_experts_implementation("eager")
    for name, weight in model.named_parameters():
        if "experts" not in name and "embed" not in name:
            weight.data = weight.data.float()
    return model, tokenizer


def _batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    batch: list[int] = []
    for at in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[at] > _BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(at)
    yield batch


def _details(text: str, offsets: Tensor, probabilities: Tensor, kinds: Sequence[Kind | None]) -> list[Detail]:
    """offsets: [tokens, 2]. probabilities: [tokens, classes], of which the first is that of no detail."""
    marked = (1 - probabilities[:, 0] > _THRESHOLD) & (offsets[:, 1] > 0)
    classes = (probabilities[marked, 1:].argmax(-1) + 1).tolist()
    spans = zip(offsets[marked].clamp(min=0).tolist(), classes, strict=True)
    tokens = (Detail(start, end, kind) for (start, end), at in spans if (kind := kinds[at]))
    words = merged(text, filter(None, (_whole_words(text, each) for each in merged(text, tokens))))
    return [each for each in words if regex.search(_NEEDED.get(each.kind, ""), text[each.start : each.end])]


def _whole_words(text: str, detail: Detail) -> Detail | None:
    """The span without the marks around it, and with the rest of any word that it cuts."""
    if not (core := _CORE.search(text, detail.start, detail.end)):
        return None
    before, after = _WORD_START.match(text, 0, core.start()), _WORD_END.match(text, core.end())
    start, end = before.start() if before else core.start(), after.end() if after else core.end()
    return Detail(start, end, detail.kind)
