"""What both backbones of a stock causal model share: its tokenizer, its chat template and its last step to logits."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.models.pretrained.chat import ChatTemplate
from pplm.models.pretrained.files import unsupported_model
from pplm.models.pretrained.output import OutputLayer
from pplm.models.pretrained.token_bytes import token_bytes
from pplm.models.requests import Context, PromptRequest, Refused

# What a tokenizer adds to the start of a text goes to this instead. No word's token begins with it.
_OPENER = "\n"
_EXACT_ERROR = 1e-3  # that float32's rounding explains, relative to the spread of the logits
_SAMPLING = ("temperature", "top_p", "top_k", "repetition_penalty")


class StockModel:
    eos_ids: Sequence[int]
    vocabulary_size: int
    sampling_defaults: Mapping[str, float]
    _start_id: int
    read: Any
    logits: Any

    def _take_tokenizer(self, model: Any, tokenizer: Any, output: OutputLayer, name: str) -> None:
        self._tokenizer, self._output, self._embedded = tokenizer, output, len(model.get_input_embeddings().weight)
        declared = model.generation_config.eos_token_id
        ends = {tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])} - {None}
        self.eos_ids = sorted(end for end in ends if end < len(output.weight))
        # A configuration that was made from a class's defaults names an ordinary token.
        named = {model.generation_config.bos_token_id} & tokenizer.added_tokens_decoder.keys()
        starts = (tokenizer.bos_token_id, *named, tokenizer.eos_token_id, *self.eos_ids, tokenizer.pad_token_id)
        if (start := next((each for each in starts if each is not None), None)) is None:
            raise unsupported_model(name, "has a tokenizer with no token that starts or ends a text")
        self._start_id, self._chat = start, ChatTemplate(tokenizer, self._chance_of)
        given = model.generation_config.to_diff_dict()
        self.sampling_defaults = {name: given[name] for name in _SAMPLING if given.get(name)}
        letter = self._encode_opening(["a"])[0]
        # SentencePiece puts a space before a text, which would make two tokens of " moon".
        self._opener = self._encode_opening([_OPENER])[0] if " " in self.decode(2 * letter) else []

    def context(self, prompt: str) -> list[int]:
        return [self._start_id, *self._encode_opening([prompt])[0]]

    def build_context(self, request: PromptRequest) -> Context:
        if request.messages is None:
            context = Context(self.context(request.texts[0]))
        else:
            context = self._chat.context(request.messages, request.variables, request.reasoning)
        if (last := max(context.tokens, default=0)) >= self._embedded:
            raise Refused(f"holds {self.decode([last])}, which only its tokenizer knows. Remove that")
        return context

    @torch.no_grad()
    def _chance_of(self, tokens: list[int], following: int) -> float:
        is_known = max(*tokens, following) < min(self._embedded, self.vocabulary_size)
        return float(self.logits(self.read([tokens])[:, -1]).softmax(-1)[0, following]) if is_known else 0

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The tokens that spell each text within a longer one."""
        if not (skipped := len(self._opener)):
            return self._encode_opening(texts)
        encoded = self._encode_opening([_OPENER + text for text in texts])
        return [
            tokens[skipped:] if tokens[:skipped] == self._opener else self._encode_opening([text])[0]
            for text, tokens in zip(texts, encoded, strict=True)
        ]

    def _encode_opening(self, texts: Sequence[str]) -> list[list[int]]:
        # A user's "<|endoftext|>" is text, not the token.
        encoded = self._tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False)
        return list(encoded["input_ids"])

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def token_bytes(self) -> list[bytes]:
        special = {token for token, added in self._tokenizer.added_tokens_decoder.items() if added.special}
        return token_bytes(self._spellings(), self._tokenizer.convert_ids_to_tokens, special)

    def _spellings(self) -> list[str]:
        # After another token, because some tokenizers drop the space that opens a text.
        first = self._encode_opening(["a"])[0]
        pairs = [[*first, token] for token in range(self.vocabulary_size)]
        opening = len(self.decode(first))
        return [text[opening:] for text in self._tokenizer.batch_decode(pairs, clean_up_tokenization_spaces=False)]

    def output_vectors(self, tokens: Tensor) -> Tensor:
        return self._output.vectors(tokens)


def agree(logits: Tensor, expected: Tensor, dtype: str, rounded_error: float) -> bool:
    """Whether two ways to compute some tokens' logits differ by rounding alone. [tokens, vocabulary].

    rounded_error: what is allowed in a narrower format than float32. There the median token decides, since rounding
    can send a token to another expert.
    """
    errors = (logits - expected).std(-1) / expected.std(-1).clamp(min=1e-6)
    return bool(errors.max() < _EXACT_ERROR if dtype == "float32" else torch.median(errors) < rounded_error)
