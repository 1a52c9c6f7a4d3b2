"""The general backbone: any causal model that transformers runs, on its own attention and cache, with no gradient."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from threading import Lock
from typing import Any, NoReturn

import torch
from torch import Tensor
from transformers import Cache

from pplm.models.base import Provenance
from pplm.models.cached import CHECKED_TEXT
from pplm.models.devices import device_name
from pplm.models.int8.quantization import Int8Output, quantized_bytes
from pplm.models.linear import float32_linear
from pplm.models.memory import is_out_of_memory
from pplm.models.pretrained.compatibility import MISMATCHES
from pplm.models.pretrained.files import unsupported_model
from pplm.models.pretrained.output import OutputLayer, hidden_states, whole_states
from pplm.models.pretrained.own_cache import OwnCache, Part, held_bytes
from pplm.models.pretrained.positions import context_length, padded_length, short_length
from pplm.models.pretrained.stock import StockModel, agree
from pplm.models.requests import Context, PromptRequest
from pplm.models.vocabulary import Vocabulary

_CPU_PART_TOKENS, _GPU_PART_TOKENS = 8192, 65_536  # that one pass reads, unless a single context is longer
_WORDS_A_BATCH = 64
_PADDED_ERROR, _ROUNDED_ERROR = 0.05, 0.15  # The first is strict, since a false alarm only costs speed.
_TOKENS_A_STATE = 128  # A recurrent state does not grow. For a batch's size, it is spread over so many tokens.


class GeneralBackbone(StockModel):
    can_join = False

    @torch.no_grad()
    def __init__(self, model: Any, tokenizer: Any, name: str, revision: str | None = None) -> None:
        self._model, self._lock, self.passes = model.eval().requires_grad_(False), Lock(), 0
        output, int8_bytes = OutputLayer.of(model, tokenizer, name), quantized_bytes(model)
        self._take_tokenizer(model, tokenizer, output, name)
        self.device: torch.device = model.device
        self.is_asynchronous, self.cache_dtype = self.device.type != "cpu", model.dtype
        dtype = "int8" if int8_bytes else str(model.dtype).removeprefix("torch.")
        self.provenance = Provenance(
            name, revision, self.device.type, device_name(self.device), dtype, general_backbone=True
        )
        self._project = (Int8Output if int8_bytes else float32_linear)(output.weight, output.bias)
        self.vocabulary_size, self.hidden_size = output.weight.shape
        self.weight_bytes = int8_bytes + sum(each.nbytes for each in model.parameters())
        self.layers = 0  # that a gradient reaches
        self.context_length, self._short_length = context_length(model.config), short_length(model.config)
        self._choose_passes()
        short, long = (self._held_bytes(tokens) for tokens in (2, 3))
        self.cache_bytes_per_token = long - short + short // _TOKENS_A_STATE

    def _choose_passes(self) -> None:
        """Take the fastest way to run the model that gives the logits of a whole pass over each text alone."""
        text = self.context(CHECKED_TEXT)[: self._short_length or self.context_length]
        texts = [text, [text[0], *text[:-5:-1]]]
        states = [whole_states(self._model, torch.tensor([each], device=self.device))[0, -3:] for each in texts]
        expected = self.logits(torch.stack(states))
        for pads, self._keeps_cache in ((True, True), (False, True), (False, False)):
            self._padded_length = padded_length(self._model) if pads else 0
            allowed = _PADDED_ERROR if pads else _ROUNDED_ERROR
            try:
                found = zip(self._last_logits(texts), expected, strict=True)
                if all(agree(own, whole, self.provenance.dtype, allowed) for own, whole in found):
                    return
            except MISMATCHES as error:
                if is_out_of_memory(error) or not self._keeps_cache:
                    raise
        raise unsupported_model(self.provenance.model, "reads the tokens after each one too, so it is not causal")

    def _last_logits(self, texts: list[list[int]]) -> Tensor:
        """The logits after two texts' last three tokens, while their rows change places beside another batch."""
        cache, _ = self.start([texts[1][:-2], texts[0][:-2], texts[1][:-2]], 3)
        self.start([texts[0][:2]], 1)
        cache = cache.select(torch.tensor([1, 2], device=self.device))
        columns = torch.tensor([each[-3:] for each in texts], device=self.device).T
        return self.logits(torch.stack([self.step(cache, tokens) for tokens in columns], 1))

    def _held_bytes(self, tokens: int) -> int:
        return held_bytes(self.start([[self._start_id] * (tokens + 1)], 0)[0].parts[0].state)

    def conditioning(self, requests: Sequence[PromptRequest], contexts: Sequence[Context]) -> Tensor | None:
        return None

    @torch.no_grad()
    def read(self, contexts: Sequence[Sequence[int]]) -> Tensor:
        states = torch.zeros(len(contexts), max(1, *map(len, contexts)), self.hidden_size, device=self.device)
        for rows, part in self._parts(contexts, 0):
            if width := part.tokens.shape[1]:
                states[rows, -width:] = self._run(part)
        return states

    @torch.no_grad()
    def start(
        self, contexts: Sequence[Sequence[int]], new_tokens: int, conditioning: Tensor | None = None, prefix: int = 0
    ) -> tuple[OwnCache, Tensor]:
        distinct = {opening: at for at, opening in enumerate(dict.fromkeys(tuple(each[:-1]) for each in contexts))}
        sums = torch.zeros(len(distinct), self.hidden_size, device=self.device)
        cache = OwnCache([(0, 0)] * len(distinct), [], sums[:, :0])
        for rows, part in self._parts(list(distinct), 1 + new_tokens):
            if part.tokens.shape[1]:
                sums[rows] = self._run(part).sum(1)
            for at, row in enumerate(rows):
                cache.places[row] = len(cache.parts), at
            cache.parts.append(part)
        cache.keep(own := [distinct[tuple(each[:-1])] for each in contexts])
        return cache, sums[own]

    def _parts(self, contexts: Sequence[Sequence[int]], later_tokens: int) -> Iterator[tuple[list[int], Part]]:
        """The contexts as parts, longest first. Different lengths share one only where padding changes nothing."""

        def kind(row: int) -> int:
            length = len(contexts[row])
            return -1 if length and length + later_tokens <= self._padded_length else length

        budget = _CPU_PART_TOKENS if self.device.type == "cpu" else _GPU_PART_TOKENS
        for _, alike in groupby(sorted(range(len(contexts)), key=lambda row: -len(contexts[row])), kind):
            waiting = list(alike)
            while waiting:
                width = len(contexts[waiting[0]])
                size = max(1, budget // max(1, width))
                rows, waiting = waiting[:size], waiting[size:]
                padding = [width - len(contexts[row]) for row in rows]
                tokens = [[self._start_id] * n + list(contexts[row]) for n, row in zip(padding, rows, strict=True)]
                present = [[0] * n + [1] * (width - n) for n in padding]
                tables = (torch.tensor(each, dtype=torch.long, device=self.device) for each in (tokens, present))
                yield rows, Part(next(tables), next(tables), {})

    @torch.no_grad()
    def step(self, cache: OwnCache, tokens: Tensor) -> Tensor:
        order = tokens.new_tensor(cache.in_part_order())
        states = []
        for part, own in zip(cache.parts, tokens[order].split([len(each.tokens) for each in cache.parts]), strict=True):
            if part.tokens.shape[1] == self._short_length:
                part.state = {}
            # A finished row may stay in its batch for longer than the model has positions.
            if part.tokens.shape[1] >= self.context_length:
                part.tokens, part.present, part.state = part.tokens[:, -1:], part.present[:, -1:], {}
            part.tokens = torch.cat([part.tokens, own[:, None]], 1)
            part.present = torch.cat([part.present, torch.ones_like(own[:, None])], 1)
            states.append(self._run(part)[:, -1])
        return torch.cat(states)[order.argsort()]

    def _run(self, part: Part) -> Tensor:
        """The hidden states of the tokens that its cache lacks: the last, or all. Padding's are zeros."""
        self.passes += 1
        if not self._keeps_cache:
            with self._lock:
                return whole_states(self._model, part.tokens)
        new = slice(-1 if part.state else 0, None)
        options = {"attention_mask": part.present, "use_cache": True, "is_first_iteration": not part.state}
        if self._padded_length:
            options["position_ids"] = (part.present.cumsum(1) - 1).clamp(min=0)[:, new]
        inputs = self._model.prepare_inputs_for_generation(part.tokens[:, new], **part.state, **options)
        with self._lock, hidden_states(self._model) as entered:
            output = self._model(**inputs)
        part.state = {name: each for name, each in output.items() if isinstance(each, Cache)}
        return entered[-1].masked_fill(part.present[:, new, None] == 0, 0)

    def logits(self, hidden: Tensor) -> Tensor:
        return self._output.finished(self._project(hidden))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self._spellings(), self._output.weight, self._read_alone)

    def _read_alone(self, tokens: Tensor) -> Tensor:
        batches = tokens.split(_WORDS_A_BATCH)
        return torch.cat([self.read([[self._start_id, token] for token in some.tolist()])[:, -1] for some in batches])

    def upper_half(self, cache: OwnCache, rows: Tensor) -> OwnCache:
        return cache.select(rows)

    def _needs_gradient(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(f"No gradient reaches the cache of {self.provenance.model}.")

    probe = expect_probe = look_ahead = read_after = _needs_gradient
