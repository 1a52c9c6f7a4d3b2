"""Stock Hugging Face causal language models as a backbone."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pplm.backbones import attention
from pplm.backbones.chat import chat_tokens
from pplm.backbones.devices import device_name
from pplm.backbones.halves import split_layers
from pplm.backbones.kv_cache import KVCache
from pplm.backbones.linear import freeze_layers, frozen_linear
from pplm.backbones.probe import KVProbe, Trace
from pplm.backbones.protocol import Provenance
from pplm.backbones.shared_prompts import SharedPrompts, seating
from pplm.backbones.soft_embedding import SoftEmbedding
from pplm.backbones.vocabulary import Vocabulary
from pplm.errors import PplmError

_CHECKED_TEXT = "A short text to check by."
_WORDS_A_BATCH = 256
PREFILL_TOKENS = 4096  # in one pass, unless a single context is longer
# Sharing prompts takes more operations, so it has to save reading at least this many slots.
SLOTS_WORTH_SHARING = 1024


class _Prefilled(NamedTuple):
    hidden: Tensor  # [contexts, width, hidden], with zeros for padding
    keys: list[Tensor]
    values: list[Tensor]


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
        self.passes = 0
        self._dtype: torch.dtype = model.dtype
        self.device: torch.device = model.device
        dtype = str(self._dtype).removeprefix("torch.")
        self.provenance = Provenance(name, revision, self.device.type, device_name(self.device), dtype)

        head = model.get_output_embeddings()
        self._output_vectors: Tensor = head.weight
        # In float32 whatever the weights: GPT-2's logits lie near −100, where bfloat16 counts in halves.
        self._project = frozen_linear(head.weight.float(), None if head.bias is None else head.bias.float())
        self.vocabulary_size, self.hidden_size = self._output_vectors.shape
        self.weight_bytes = sum(weight.nbytes for weight in model.parameters())
        # Within a sliding window, attention is plain causal attention.
        lengths = (getattr(model.config, field, None) for field in ("max_position_embeddings", "sliding_window"))
        self.context_length: int = min(filter(None, lengths), default=2048)
        declared = model.generation_config.eos_token_id
        ends = {tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])}
        self.eos_ids: Sequence[int] = sorted(ends - {None})
        self._start_id: int = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        self._lower_layers = 0  # those that an upper half leaves out
        cache = self._take_over()
        self.layers = len(cache.keys)
        self.cache_bytes_per_token = sum(stored[0, :, 0].nbytes for stored in cache.keys + cache.values)
        split_layers(model.base_model, self.layers)
        self._lower_layers = self.layers // 2
        if not self._resumes_midway():
            self._lower_layers = 0

    @torch.no_grad()
    def _take_over(self) -> KVCache:
        """Swap in our layers, and check that the logits are still the model's own. Returns the check's cache."""
        unsupported = unsupported_model(self.provenance.model, type(self._model).__name__)
        if not self._model.is_backend_compatible() or self._start_id is None:
            raise unsupported
        context = self.context(_CHECKED_TEXT)
        tokens = torch.tensor([context], device=self.device)
        expected = self._model(tokens, attention_mask=torch.ones_like(tokens)).logits[0, -1].float().log_softmax(-1)

        self._model.set_attn_implementation(attention.IMPLEMENTATION)
        freeze_layers(self._model.base_model)
        try:
            cache, _ = self.start([context], 1)
            actual = self.logits(self.step(cache, tokens[:, -1]))[0].log_softmax(-1)
        except (AttributeError, RuntimeError, TypeError) as error:
            raise unsupported from error
        if not (expected.exp() * (expected - actual).abs()).sum() < (2e-3 if self._dtype == torch.float32 else 0.5):
            raise unsupported
        return cache

    @torch.no_grad()
    def _resumes_midway(self) -> bool:
        """Not if the model's layers hand on more than a hidden state."""
        context = self.context(_CHECKED_TEXT)
        cache, _ = self.start([context], 1)
        upper, last = self.upper_half(cache, cache.padding.new_zeros(1)), cache.padding.new_tensor(context[-1:])
        try:
            expected = self.step(cache, last)
            return torch.allclose(self.probe(upper, last, cache.midway).hidden, expected, rtol=0.02, atol=0.02)
        except (AttributeError, LookupError, RuntimeError, ValueError):
            return False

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
        return self._prefill(contexts).hidden

    def start(self, contexts: Sequence[Sequence[int]], new_tokens: int) -> tuple[KVCache, Tensor]:
        # The last tokens are left to `step`.
        distinct = {context: at for at, context in enumerate(dict.fromkeys(tuple(each[:-1]) for each in contexts))}
        prompts = [distinct[tuple(context[:-1])] for context in contexts]
        sums, keys, values = self._prefill_in_pieces(list(distinct))
        width, seats = keys[0].shape[2], seating(prompts)
        padding = torch.tensor([width + 1 - len(context) for context in contexts], device=self.device)
        rows, shared, opening = padding.new_tensor(prompts), None, width
        if (len(contexts) - len(seats.prompts)) * width >= SLOTS_WORTH_SHARING:
            copies, opening = padding.new_tensor(seats.prompts), 0
            tables = [stored[copies] for stored in keys], [stored[copies] for stored in values]
            shared = SharedPrompts(*tables, seats.size, rows.new_tensor(seats.groups), rows.new_tensor(seats.seats))
        for layers in (keys, values):
            for layer, stored in enumerate(layers):
                layers[layer] = pad(stored[:, :, :opening][rows], (0, 0, 0, 1 + new_tokens)).contiguous()
        midway = torch.zeros(
            len(rows), self._model.config.get_text_config().hidden_size, dtype=self._dtype, device=self.device
        )
        counts = torch.zeros_like(padding), midway, padding.new_tensor([width]), opening, opening + 1 + new_tokens
        return KVCache(keys, values, padding, *counts, shared), sums[rows]

    def upper_half(self, cache: KVCache, rows: Tensor) -> KVCache:
        return cache.select(rows, self._lower_layers)

    def prime(self, cache: KVCache, rows: Tensor, primers: Sequence[Sequence[int]]) -> KVCache:
        primers = [primer[: self.context_length - 1] for primer in primers]
        primed, counts = cache.select(rows), rows.new_tensor(list(map(len, primers)))
        # A primer shares the positions of the text's last tokens, so it is near at hand and uses none of the context.
        shift = (primed.length - primed.padding - 1 - counts).clamp(min=0)
        _, keys, values = self._prefill([[self._start_id, *primer] for primer in primers], shift[:, None])
        primed.prepend(keys, values, counts)
        return primed

    def _prefill_in_pieces(self, contexts: Sequence[Sequence[int]]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The sum of each context's hidden states, and each layer's keys and values."""
        width = max(1, *map(len, contexts))
        size = max(1, PREFILL_TOKENS // width)
        sums: list[Tensor] = []
        tables: list[Tensor] = []
        for first in range(0, len(contexts), size):
            hidden, keys, values = self._prefill(contexts[first : first + size])
            sums.append(hidden.sum(1))
            tables = tables or [
                piece.new_zeros(len(contexts), piece.shape[1], width, piece.shape[3]) for piece in keys + values
            ]
            for table, piece in zip(tables, keys + values, strict=True):
                table[first : first + size, :, -piece.shape[2] :] = piece
        return torch.cat(sums), tables[: len(tables) // 2], tables[len(tables) // 2 :]

    def _prefill(self, contexts: Sequence[Sequence[int]], shift: Tensor | int = 0) -> _Prefilled:
        """`shift` moves every position but the first."""
        width = max(1, *map(len, contexts))
        padded = [[self._start_id] * (width - len(context)) + list(context) for context in contexts]
        padding = torch.tensor([width - len(context) for context in contexts], device=self.device)
        positions = torch.arange(width, device=self.device) - padding[:, None]
        prefill = attention.Prefill(padding, width)
        embeddings = self._embed(torch.tensor(padded, device=self.device))
        hidden = self._run(embeddings, positions + shift * (positions > 0), prefill)
        return _Prefilled(hidden.masked_fill((positions < 0)[..., None], 0), prefill.keys, prefill.values)

    def step(self, cache: KVCache, tokens: Tensor) -> Tensor:
        step = attention.Step(cache)
        hidden = self._continue(self._embed(tokens[:, None]), step)
        cache.length.add_(1)
        if self._lower_layers:
            cache.midway.copy_(step.midway[:, 0])
        return hidden[:, 0]

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._project(hidden)
        return logits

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
    def probe(self, cache: KVCache, tokens: Tensor, midway: Tensor | None = None) -> KVProbe:
        trace = Trace(cache, 0 if midway is None else self.layers // 2 - cache.first_layer)
        if midway is not None and cache.first_layer:
            trace.midway, trace.resumes = midway[:, None], True
        return KVProbe(self._continue(self._embed(tokens[:, None]), trace)[:, 0], trace)

    @torch.enable_grad()
    def look_ahead(self, cache: KVCache, probs: Tensor, steps: int) -> Tensor:
        expected = self._soft_embedding(probs)
        return self._continue(expected[:, None].expand(-1, steps, -1), attention.LookAhead(cache, steps))

    @cached_property
    def _soft_embedding(self) -> SoftEmbedding:
        return SoftEmbedding(self._embed(torch.arange(self.vocabulary_size, device=self.device)))

    def _embed(self, tokens: Tensor) -> Tensor:
        embeddings: Tensor = self._model.get_input_embeddings()(tokens)
        return embeddings

    def _continue(self, embeddings: Tensor, read: attention.CachedPass) -> Tensor:
        slots = read.cache.length + torch.arange(embeddings.shape[1], device=self.device)
        return self._run(embeddings, slots - (read.cache.padding + read.cache.primed)[:, None], read)

    def _run(self, embeddings: Tensor, positions: Tensor, attend: attention.Pass) -> Tensor:
        self.passes += 1
        # Only padding and tokens that no text keeps fall outside the model's positions.
        positions = positions.clamp(0, self.context_length - 1)
        output = self._model.base_model(
            inputs_embeds=embeddings, position_ids=positions, use_cache=False, pplm_pass=attend
        )
        hidden: Tensor = output.last_hidden_state
        return hidden.float()
