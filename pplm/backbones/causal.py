"""Stock Hugging Face causal language models as a backbone."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pplm.backbones import attention
from pplm.backbones.chat import chat_tokens
from pplm.backbones.devices import device_name
from pplm.backbones.kv_cache import KVCache
from pplm.backbones.linear import freeze_linears
from pplm.backbones.protocol import Provenance
from pplm.backbones.soft_embedding import SoftEmbedding
from pplm.backbones.vocabulary import Vocabulary
from pplm.errors import PplmError

_WORDS_A_BATCH = 256


def unsupported_model(name: str, architecture: str) -> PplmError:
    return PplmError(
        f"{name} is a {architecture}, whose cache cannot be steered. Use a GPT-2, Llama, Qwen or GPT-NeoX style model.",
        "unsupported_model",
    )


class CausalBackbone:
    """Takes the model over: its attention and linear layers are replaced."""

    def __init__(self, model: Any, tokenizer: Any, name: str, revision: str | None = None) -> None:
        self._model = model.eval().requires_grad_(False)
        self._tokenizer = tokenizer
        self._dtype: torch.dtype = model.dtype
        self.device: torch.device = model.device
        dtype = str(self._dtype).removeprefix("torch.")
        self.provenance = Provenance(name, revision, self.device.type, device_name(self.device), dtype)

        self._output_vectors: Tensor = model.get_output_embeddings().weight
        self.vocabulary_size, self.hidden_size = self._output_vectors.shape
        self.weight_bytes = sum(weight.nbytes for weight in model.parameters())
        # Within a sliding window, attention is plain causal attention.
        lengths = (getattr(model.config, field, None) for field in ("max_position_embeddings", "sliding_window"))
        self.context_length: int = min(filter(None, lengths), default=2048)
        declared = model.generation_config.eos_token_id
        ends = {tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])}
        self.eos_ids: Sequence[int] = sorted(ends - {None})
        self._start_id: int = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        self.cache_bytes_per_token = self._take_over()

    @torch.no_grad()
    def _take_over(self) -> int:
        """Swap in our layers, check that the logits are still the model's own, and measure the cache."""
        unsupported = unsupported_model(self.provenance.model, type(self._model).__name__)
        if not self._model.is_backend_compatible() or self._start_id is None:
            raise unsupported
        context = self.context("A short text to check by.")
        tokens = torch.tensor([context], device=self.device)
        expected = self._model(tokens, attention_mask=torch.ones_like(tokens)).logits[0, -1].float().log_softmax(-1)

        self._model.set_attn_implementation(attention.IMPLEMENTATION)
        freeze_linears(self._model)
        try:
            cache, _ = self.start([context], 1)
            actual = self.logits(self.step(cache, tokens[:, -1]))[0].log_softmax(-1)
        except (AttributeError, RuntimeError, TypeError) as error:
            raise unsupported from error
        if not (expected.exp() * (expected - actual).abs()).sum() < (2e-3 if self._dtype == torch.float32 else 0.5):
            raise unsupported
        return sum(stored[0, :, 0].nbytes for stored in cache.keys + cache.values)

    def context(self, prompt: str) -> list[int]:
        return [self._start_id, *self.encode([prompt])[0]]

    def chat_context(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        return chat_tokens(self._tokenizer, messages)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        # A user's "<|endoftext|>" is text, not the token.
        encoded = self._tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False)
        return list(encoded["input_ids"])

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def read(self, contexts: Sequence[Sequence[int]]) -> Tensor:
        return self._prefill(contexts)[0]

    def start(self, contexts: Sequence[Sequence[int]], new_tokens: int) -> tuple[KVCache, Tensor]:
        distinct = {context: at for at, context in enumerate(dict.fromkeys(map(tuple, contexts)))}
        rows = torch.tensor([distinct[tuple(context)] for context in contexts], device=self.device)
        # The last tokens are left to `step`.
        hidden, filled = self._prefill([context[:-1] for context in distinct])

        def allocate(prefilled: Tensor) -> Tensor:
            _, heads, width, size = prefilled.shape
            stored = prefilled.new_empty(len(rows), heads, width + 1 + new_tokens, size)
            stored[:, :, :width] = prefilled[rows]
            return stored

        keys, values = list(map(allocate, filled.keys)), list(map(allocate, filled.values))
        return KVCache(keys, values, filled.padding[rows], filled.length, filled.primed[rows]), hidden.sum(1)[rows]

    def prime(self, cache: KVCache, primers: Sequence[Sequence[int]]) -> KVCache:
        if not any(primers):
            return cache
        primers = [primer[: self.context_length - 1] for primer in primers]
        counts = torch.tensor(list(map(len, primers)), device=self.device)
        # A primer shares the positions of the text's last tokens, so it is near at hand and uses none of the context.
        shift = (cache.length - cache.padding - 1 - counts).clamp(min=0)
        _, filled = self._prefill([[self._start_id, *primer] for primer in primers], shift[:, None])
        return cache.after(filled, counts)

    def _prefill(self, contexts: Sequence[Sequence[int]], shift: Tensor | int = 0) -> tuple[Tensor, KVCache]:
        """Hidden states, with zeros for padding, and a full cache. `shift` moves every position but the first."""
        width = max(1, *map(len, contexts))
        padded = [[self._start_id] * (width - len(context)) + list(context) for context in contexts]
        padding = torch.tensor([width - len(context) for context in contexts], device=self.device)
        positions = torch.arange(width, device=self.device) - padding[:, None]
        prefill = attention.Prefill(padding, width)
        embeddings = self._embed(torch.tensor(padded, device=self.device))
        hidden = self._run(embeddings, positions + shift * (positions > 0), prefill)
        cache = KVCache(prefill.keys, prefill.values, padding, width, torch.zeros_like(padding))
        return hidden.masked_fill((positions < 0)[..., None], 0), cache

    def step(self, cache: KVCache, tokens: Tensor) -> Tensor:
        hidden = self._continue(self._embed(tokens[:, None]), attention.Append(cache))
        cache.length += 1
        return hidden[:, 0]

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._model.get_output_embeddings()(hidden.to(self._dtype))
        return logits.float()

    def output_vectors(self, tokens: Tensor) -> Tensor:
        return torch.nn.functional.embedding(tokens, self._output_vectors).float()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        # After another token, because some tokenizers drop the space that opens a text.
        first = self.encode(["a"])[0]
        pairs = [[*first, token] for token in range(min(self.vocabulary_size, len(self._tokenizer)))]
        texts = self._tokenizer.batch_decode(pairs, clean_up_tokenization_spaces=False)
        opening = len(self.decode(first))
        return Vocabulary([text[opening:] for text in texts], self._output_vectors, self._read_alone)

    def _read_alone(self, tokens: Tensor) -> Tensor:
        batches = tokens.split(_WORDS_A_BATCH)
        return torch.cat([self.step(self.start([[self._start_id] * 2] * len(some), 0)[0], some) for some in batches])

    @torch.enable_grad()
    def probe(self, cache: KVCache, tokens: Tensor, depth: float = 1.0) -> attention.Trace:
        layers = len(cache.keys)
        trace = attention.Trace(cache, layers - math.ceil(depth * layers))
        trace.hidden = self._continue(self._embed(tokens[:, None]), trace)[:, 0]
        return trace

    @torch.enable_grad()
    def look_ahead(self, cache: KVCache, probs: Tensor, steps: int) -> Tensor:
        expected = self._soft_embedding(probs)
        return self._continue(expected[:, None].expand(-1, steps, -1), attention.Read(cache, steps))

    @cached_property
    def _soft_embedding(self) -> SoftEmbedding:
        return SoftEmbedding(self._embed(torch.arange(self.vocabulary_size, device=self.device)))

    def _embed(self, tokens: Tensor) -> Tensor:
        embeddings: Tensor = self._model.get_input_embeddings()(tokens)
        return embeddings

    def _continue(self, embeddings: Tensor, read: attention.Read | attention.Append) -> Tensor:
        slots = read.cache.length + torch.arange(embeddings.shape[1], device=self.device)
        return self._run(embeddings, slots - (read.cache.padding + read.cache.primed)[:, None], read)

    def _run(self, embeddings: Tensor, positions: Tensor, attend: attention.Pass) -> Tensor:
        # Only padding and tokens that no text keeps fall outside the model's positions.
        positions = positions.clamp(0, self.context_length - 1)
        output = self._model.base_model(
            inputs_embeds=embeddings, position_ids=positions, use_cache=False, pplm_pass=attend
        )
        hidden: Tensor = output.last_hidden_state
        return hidden.float()
