"""What all backbones share: running a Transformer one token at a time over a cache that can be steered."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pplm.models.base import Probe, Provenance
from pplm.models.devices import device_name
from pplm.models.graphs.passes import GraphedPasses
from pplm.models.int8.first_tokens import FirstTokens
from pplm.models.int8.fused_llama import FusedLlama, fused_llama
from pplm.models.int8.quantization import Int8Output, quantized_bytes, unrounded
from pplm.models.kv import attention
from pplm.models.kv.cache import KVCache
from pplm.models.kv.continuation import Continuation
from pplm.models.kv.layers import wrap_layers
from pplm.models.kv.layout import Nodes, common_length, laid_out, shared_ends
from pplm.models.kv.prefixes import KeptPrefixes
from pplm.models.kv.probe import KVProbe, Trace
from pplm.models.kv.shared_prompts import Shared, Span
from pplm.models.kv.trie import Trie, TriePrefill
from pplm.models.linear import float32_linear, freeze_layers
from pplm.models.memory import total_memory
from pplm.models.requests import Context, PromptRequest
from pplm.models.soft_embedding import SoftEmbedding
from pplm.models.trained import masks
from pplm.models.vocabulary import Vocabulary

CHECKED_TEXT = "A short text to check by."
_WORDS_A_BATCH = 256
PREFILL_TOKENS = 4096  # in one pass, unless a single context is longer
_CPU_TRIE_TOKENS = 384  # in one pass, since a CPU's products gain nothing from more
# Sharing takes more operations, so it has to save reading at least this many slots.
SLOTS_WORTH_SHARING = 384
# A trie has to save so many tokens, unless a context is so long that a mask over all of it would be large.
TOKENS_WORTH_A_TRIE, _LONG_CONTEXT = 128, 512
SLOTS_WORTH_FACTORS = 96  # that a row shares. With fewer, its perturbation goes into a copy of them.


def uses_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class _Prefilled(NamedTuple):
    hidden: Tensor  # [contexts, width, hidden], with zeros for padding
    tables: list[Tensor]  # each layer's keys and then its values, padded on the left
    group: int  # the most query heads that share a key head


class CachedBackbone(ABC):
    """A backbone made of a stock model, whose attention and linear layers it replaces."""

    context_length: int
    eos_ids: Sequence[int]
    sampling_defaults: Mapping[str, float] = MappingProxyType({})
    can_join = True
    _start_id: int
    _spare_slots = 0  # that a step uses beyond its token's
    _is_causal = False  # whether a token's keys and values depend on the tokens before it, and on nothing else

    def __init__(self, model: Any, weight: Tensor, bias: Tensor | None, name: str, revision: str | None) -> None:
        """weight and bias: of the output layer. A subclass calls `_take_over` once it can run."""
        self._model = model.eval().requires_grad_(False)
        self.passes = 0
        self._dtype: torch.dtype = model.dtype
        self.device: torch.device = model.device
        int8_bytes = quantized_bytes(model)
        dtype = "int8" if int8_bytes else str(self._dtype).removeprefix("torch.")
        self.provenance = Provenance(name, revision, self.device.type, device_name(self.device), dtype)
        self._output_vectors = weight
        self._project = (Int8Output if int8_bytes else float32_linear)(weight, bias)
        self.vocabulary_size, self.hidden_size = weight.shape
        self.weight_bytes = int8_bytes + sum(each.nbytes for each in model.parameters())
        self._lower_layers = 0  # those that an upper half leaves out
        self._fused: FusedLlama | None = None  # runs in the stock model's place where no autograd is needed
        self._first_tokens: FirstTokens | None = None
        self._prefixes = KeptPrefixes()
        self.is_asynchronous = self.device.type != "cpu"
        # Widening int8 weights is all of their step's time, and a CPU's attention is fastest in float32.
        has_graphs = self._is_causal and uses_graphs(self.device) and not int8_bytes
        self.graphs = GraphedPasses(self, total_memory(self.device) - self.weight_bytes) if has_graphs else None
        self.cache_dtype = self._dtype if has_graphs else torch.float32
        self.cache_bytes_per_token = 0
        self._is_checked = False  # its checks are not worth a graph
        self._step = attention.Step

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str: ...

    @abstractmethod
    def build_context(self, request: PromptRequest) -> Context: ...

    @abstractmethod
    def _spellings(self) -> list[str]:
        """Each token's text within a sentence."""

    @abstractmethod
    def _network(
        self, embeddings: Tensor, positions: Tensor, attend: attention.Pass, conditioning: Tensor | None
    ) -> Tensor:
        """One pass. positions: each input's place among its row's, [rows, tokens]."""

    def context(self, prompt: str) -> list[int]:
        return [self._start_id, *self.encode([prompt])[0]]

    def conditioning(self, requests: Sequence[PromptRequest], contexts: Sequence[Context]) -> Tensor | None:
        return None

    @torch.no_grad()
    def _take_over(self) -> None:
        self._model.set_attn_implementation(attention.IMPLEMENTATION)
        freeze_layers(self._model.base_model)
        cache, _ = self.start([self.context("")], 1)
        self.layers, self._group = len(cache.keys), self._prefill([self.context("")]).group
        self.cache_bytes_per_token = sum(table[0, :, 0].nbytes for table in cache.tables)
        wrap_layers(self._model.base_model, self.layers)
        self._lower_layers = self.layers // 2
        if not self._resumes_at_middle():
            self._lower_layers = 0
        if self.graphs:  # only now, since it rounds otherwise than a probe
            self._step = attention.FusedStep
        if self.provenance.dtype == "int8":
            self._first_tokens = self._read_unrounded(self._opening_tokens())
            self._fused = fused_llama(self._model.base_model)

    def _opening_tokens(self) -> list[int]:
        """Those that a context may begin with."""
        return [self._start_id]

    def _read_unrounded(self, tokens: list[int]) -> FirstTokens:
        with unrounded(self._model):
            hidden, tables, _ = self._prefill([[token] for token in tokens])
        embeddings = self._embed(torch.tensor(tokens, device=self.device))
        return FirstTokens(embeddings, [table[:, :, 0] for table in tables], hidden[:, 0])

    def _resumes_at_middle(self) -> bool:
        """Whether a pass can skip the lower layers. It cannot if they hand on more than a hidden state."""
        context = self.context(CHECKED_TEXT)
        cache, _ = self.start([context], 1)
        upper, last = self.upper_half(cache, cache.length.new_zeros(1)), cache.length.new_tensor(context[-1:])
        try:
            expected = self.step(cache, last)
            return torch.allclose(self.probe(upper, last, cache.mid_hidden).hidden, expected, rtol=0.02, atol=0.02)
        except (AttributeError, LookupError, RuntimeError, ValueError):
            return False

    def read(self, contexts: Sequence[Sequence[int]]) -> Tensor:
        if not (trie := self._trie(contexts)):
            return self._prefill(contexts).hidden
        nodes = trie.nodes(self.device)
        return self._read_trie(trie, TriePrefill(trie, self.device, self.cache_dtype))[nodes] * (nodes >= 0)[..., None]

    def start(
        self, contexts: Sequence[Sequence[int]], new_tokens: int, conditioning: Tensor | None = None, prefix: int = 0
    ) -> tuple[KVCache, Tensor]:
        # The last tokens are left to `step`.
        openings, own = [tuple(each[:-1]) for each in contexts], self._context_conditioning(conditioning)
        distinct, numbers = openings, list(range(len(contexts)))
        if own is None:
            places = {opening: at for at, opening in enumerate(dict.fromkeys(openings))}
            distinct, numbers = list(places), [places[opening] for opening in openings]
        if self.graphs:
            tokens = len(contexts) * (max(map(len, contexts)) + new_tokens)
            self.graphs.caches.make_room(tokens * self.cache_bytes_per_token)
        prefix = self._prefix_length(openings, prefix)
        shared = None
        if prefix:
            known = self._prefixes.get(openings[0][:prefix], lambda tokens: self._prefill_trie(Trie([tokens])))
            shared = Shared(
                [table[None] for table in known.tables], [Span(0, openings[0][:prefix])], [0] * len(openings)
            )
            nodes = self._prefill_trie(Trie(distinct), known)
        else:
            nodes = (
                self._prefill_trie(trie) if (trie := self._trie(distinct)) else self._prefill_in_pieces(distinct, own)
            )
        paths = [nodes.paths[number] for number in numbers]
        if self.graphs:  # whose shapes leave no room for sharing
            shared, prefix, ends = None, 0, [0] * len(paths)
        else:
            saved, ends = shared_ends(paths, prefix)
            ends = ends if own is None and saved >= SLOTS_WORTH_SHARING else [prefix] * len(ends)
        spans = [Span(prefix, opening[:end]) for opening, end in zip(openings, ends, strict=True)]
        tables, levels = laid_out(nodes.tables, paths, spans, shared, 1 + new_tokens + self._spare_slots)
        lengths = [len(opening) - end for opening, end in zip(openings, ends, strict=True)]
        length, hidden_size = (
            torch.tensor(lengths, device=self.device),
            self._model.config.get_text_config().hidden_size,
        )
        cache = KVCache(
            tables,
            length,
            mid_hidden=torch.zeros(len(length), hidden_size, dtype=self._dtype, device=self.device),
            openings=lengths,
            reach=tables[0].shape[2],
            levels=levels,
            conditioning=conditioning,
            spare=self._spare_slots,
        )
        return cache, nodes.sums[length.new_tensor(numbers)]

    def _prefix_length(self, openings: Sequence[Sequence[int]], asked: int) -> int:
        """How many of the first tokens to read apart, and to keep."""
        common = common_length(openings) if self._is_causal else 0
        return min(asked, common) or common * ((len(openings) - 1) * common >= SLOTS_WORTH_SHARING)

    def _trie(self, contexts: Sequence[Sequence[int]]) -> Trie | None:
        """The contexts' trie, if reading that is better than reading them padded to one length."""
        longest = max(map(len, contexts))
        if not (self._is_causal and longest):
            return None
        trie = Trie(contexts)
        saved = longest * len(contexts) - len(trie.tokens)
        return trie if saved >= TOKENS_WORTH_A_TRIE or longest > _LONG_CONTEXT else None

    def _read_trie(self, trie: Trie, prefill: TriePrefill) -> Tensor:
        """The hidden state of each node that the prefill does not know yet."""
        tokens, positions = torch.tensor([[trie.tokens], [trie.positions]], device=self.device)
        size = min(PREFILL_TOKENS, _CPU_TRIE_TOKENS) if tokens.is_cpu else PREFILL_TOKENS
        pieces = [self._run(self._embed(tokens[:, at]), positions[:, at], prefill, None) for at in prefill.pieces(size)]
        return torch.cat(pieces, 1)[0] if pieces else torch.zeros(0, self.hidden_size, device=self.device)

    def _prefill_trie(self, trie: Trie, prefix: Nodes | None = None) -> Nodes:
        """prefix: what all of the contexts begin with, already read."""
        prefill = TriePrefill(trie, self.device, self.cache_dtype, prefix.tables if prefix else ())
        hidden, first = self._read_trie(trie, prefill), len(prefix.paths[0]) if prefix else 0
        nodes = torch.tensor([node for path in trie.paths for node in path[first:]], device=self.device).long() - first
        starts = nodes.new_tensor([0, *accumulate(len(path) - first for path in trie.paths[:-1])])
        sums = embedding_bag(nodes, hidden, starts, mode="sum")
        return Nodes(prefill.tables, trie.paths, sums + prefix.sums if prefix else sums)

    def _context_conditioning(self, conditioning: Tensor | None) -> Tensor | None:
        """The conditioning of the prefill. None if only later tokens depend on it, so that rows can share theirs."""
        return conditioning

    def upper_half(self, cache: KVCache, rows: Tensor) -> KVCache:
        if rows.is_cpu and cache.shared and cache.shared_slots >= SLOTS_WORTH_FACTORS:
            return cache.select_sharing(rows, self._lower_layers, self._group)
        return cache.select(rows, self._lower_layers)

    def _prefill_in_pieces(self, contexts: Sequence[Sequence[int]], conditioning: Tensor | None) -> Nodes:
        """Each context by itself. They are all given the nodes of the longest."""
        width = max(1, *map(len, contexts))
        size = max(1, PREFILL_TOKENS // width)
        sums: list[Tensor] = []
        tables: list[Tensor] = []
        for first in range(0, len(contexts), size):
            hidden, pieces, _ = self._prefill(
                contexts[first : first + size], None if conditioning is None else conditioning[first : first + size]
            )
            sums.append(hidden.sum(1))
            tables = tables or [each.new_zeros(each.shape[1], len(contexts), width, each.shape[3]) for each in pieces]
            for table, piece in zip(tables, pieces, strict=True):
                table[:, first : first + size, -piece.shape[2] :] = piece.transpose(0, 1)
        paths = [list(range(at * width - len(context), at * width)) for at, context in enumerate(contexts, 1)]
        return Nodes([table.flatten(1, 2) for table in tables], paths, torch.cat(sums))

    def _prefill(self, contexts: Sequence[Sequence[int]], conditioning: Tensor | None = None) -> _Prefilled:
        """One pass over whole contexts."""
        width = max(1, *map(len, contexts))
        padded = [[self._start_id] * (width - len(context)) + list(context) for context in contexts]
        padding = torch.tensor([width - len(context) for context in contexts], device=self.device)
        positions = torch.arange(width, device=self.device) - padding[:, None]
        tokens, present = torch.tensor(padded, device=self.device), positions >= 0
        hidden, prefill = self._read_whole(tokens, present, positions, conditioning)
        tables = [table[:, :, :width] for table in prefill.tables]
        return _Prefilled(hidden.masked_fill(~present[..., None], 0), tables, prefill.group)

    def _read_whole(
        self, tokens: Tensor, present: Tensor, positions: Tensor, conditioning: Tensor | None
    ) -> tuple[Tensor, attention.Prefill]:
        """Hidden states and the pass, whose keys may go on past the slots. All [rows, slots], padded on the left."""
        prefill = attention.Prefill(masks.triangular(present), self.cache_dtype)
        return self._run(self._embed(tokens), positions, prefill, conditioning), prefill

    def step(self, cache: KVCache, tokens: Tensor) -> Tensor:
        # Many caches take one step alone, such as that of rows which then join a batch.
        if self.graphs and self._is_checked and cache.has_stepped:
            self.passes += 1
            hidden = self.graphs.step(cache, tokens)
        else:
            hidden = self.eager_step(cache, tokens)
        cache.length.add_(1)
        cache.has_stepped = True
        return hidden

    def eager_step(self, cache: KVCache, tokens: Tensor) -> Tensor:
        """A step that leaves the cache's lengths as they were."""
        step = self._step(cache)
        if self._fused and cache.follower:
            (upper, rows), cache.follower, self.passes = cache.follower, None, self.passes + 1
            inputs = self._embed(tokens[:, None]), self._next_places(cache, 1)
            hidden, upper.early_probe = self._fused.step_and_probe(*inputs, step, rows, Trace(upper, 0))
        else:
            hidden = self._continue(self._embed(tokens[:, None]), step)
        if self._lower_layers:
            cache.mid_hidden.copy_(step.mid_hidden[:, 0])
        return hidden[:, 0]

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._project(hidden)
        return logits

    def output_vectors(self, tokens: Tensor) -> Tensor:
        return torch.nn.functional.embedding(tokens, self._output_vectors).float()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self._spellings(), self._output_vectors, self._read_alone)

    def _read_alone(self, tokens: Tensor) -> Tensor:
        batches = tokens.split(_WORDS_A_BATCH)
        return torch.cat(
            [self.step(self.start([[*self.context(""), self._start_id]] * len(some), 0)[0], some) for some in batches]
        )

    def expect_probe(self, upper: KVCache, cache: KVCache, rows: Tensor) -> None:
        if self._fused and upper.first_layer:
            upper.reach = min(upper.reach + 1, upper.tables[0].shape[2])
            cache.follower = upper, rows

    def probe(self, cache: KVCache, tokens: Tensor, mid_hidden: Tensor | None = None) -> Probe:
        if self.graphs and self._is_checked:
            self.passes += 1
            return self.graphs.probe(cache, tokens, mid_hidden)
        return self.eager_probe(cache, tokens, mid_hidden)

    @torch.enable_grad()
    def eager_probe(self, cache: KVCache, tokens: Tensor, mid_hidden: Tensor | None) -> Probe:
        if early := cache.early_probe:
            cache.early_probe = None
            return early.of_rows(cache, early.rows)
        trace = Trace(cache, 0 if mid_hidden is None else self.layers // 2 - cache.first_layer)
        if mid_hidden is not None and cache.first_layer:
            trace.mid_hidden, trace.resumes = mid_hidden[:, None], True
        if not self._fused:
            return KVProbe(self._continue(self._embed(tokens[:, None]), trace)[:, 0], trace)
        self.passes += 1
        inputs = self._embed(tokens[:, None]), self._next_places(cache, 1)
        trace.replacements = self._first_tokens and self._first_tokens.among(*inputs, cache.first_layer)
        probe = self._fused.probe(*inputs, trace)
        return (
            replace(probe, hidden=trace.replacements.in_hidden(probe.hidden[:, None])[:, 0])
            if trace.replacements
            else probe
        )

    @torch.enable_grad()
    def look_ahead(self, cache: KVCache, probs: Tensor, steps: int) -> Tensor:
        expected = self._soft_embedding(probs)
        ahead = attention.LookAhead(cache, probs.new_ones(steps, steps, dtype=torch.bool).tril())
        return self._continue(expected[:, None].expand(-1, steps, -1), ahead)

    def read_after(self, cache: KVCache, texts: Sequence[Sequence[int]]) -> Tensor:
        attend = Continuation(cache.tables, cache.length, list(map(len, texts)))
        embeddings = self._embed(cache.length.new_tensor([[token for text in texts for token in text]]))
        return self._run(embeddings.requires_grad_(torch.is_grad_enabled()), attend.positions, attend, None)[0]

    @cached_property
    def _soft_embedding(self) -> SoftEmbedding:
        return SoftEmbedding(self._embed(torch.arange(self.vocabulary_size, device=self.device)))

    def _embed(self, tokens: Tensor) -> Tensor:
        embeddings: Tensor = self._model.get_input_embeddings()(tokens)
        return embeddings

    def _continue(self, embeddings: Tensor, read: attention.CachedPass) -> Tensor:
        return self._run(embeddings, self._next_places(read.cache, embeddings.shape[1]), read, read.cache.conditioning)

    def _next_places(self, cache: KVCache, count: int) -> Tensor:
        return cache.lengths()[:, None] + torch.arange(count, device=self.device)

    def _run(
        self, embeddings: Tensor, positions: Tensor, attend: attention.Pass, conditioning: Tensor | None
    ) -> Tensor:
        self.passes += 1
        # Only padding and tokens that no text keeps fall outside the model's positions.
        positions = positions.clamp(0, self.context_length - 1)
        first_layer = attend.cache.first_layer if isinstance(attend, attention.CachedPass) else 0
        attend.replacements = self._first_tokens and self._first_tokens.among(embeddings, positions, first_layer)
        if self._fused and not embeddings.requires_grad:
            hidden = self._fused.run(embeddings, positions, attend)
        else:
            hidden = self._network(embeddings, positions, attend, conditioning).float()
        return attend.replacements.in_hidden(hidden) if attend.replacements else hidden
