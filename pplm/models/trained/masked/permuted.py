"""A masked language model trained as `permutation`, as a backbone.

A row's slots are in the order that its tokens come, and its `conditioning` holds each slot's position in the text.
A step adds the token to the cache, and then asks a [MASK] at the next position, which is not kept.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from pplm.models.kv import attention
from pplm.models.kv.cache import KVCache
from pplm.models.kv.probe import KVProbe, Trace
from pplm.models.requests import Context, PromptRequest, Refused
from pplm.models.trained import masks
from pplm.models.trained.masked.backbone import MaskedBackbone
from pplm.spec.generation.prompts import GAP


class PermutedBackbone(MaskedBackbone):
    _spare_slots = 1

    def build_context(self, request: PromptRequest) -> Context:
        if request.task == "infill":
            parts = request.texts[0].split(GAP)
            # A token holds the space before it, so that space is the gap's.
            pieces = self.encode([*(part.rstrip(" ") for part in parts[:-1]), parts[-1]])
            if len(parts) - 1 > request.new_tokens[-1]:
                raise Refused(f"has {len(parts) - 1:,} gaps, which is more than max_new_tokens. Raise that")
            text = [token for piece in pieces for token in (*piece, None)][:-1]
            return self._around_gaps(text, request, partial(self._filled, parts))
        if request.order == "forward":
            return super().build_context(request)
        prompt = self.encode(request.texts)[0]
        return self._around_gaps(
            [*prompt, *[None] * self._drawn_count(request, len(prompt))], request, partial(self._after, prompt)
        )

    def conditioning(self, requests: Sequence[PromptRequest], contexts: Sequence[Context]) -> Tensor | None:
        if not any(context.positions for context in contexts):
            return None
        orders = [context.positions or [] for context in contexts]
        width = max(map(len, orders))
        return torch.tensor([order + order[-1:] * (width - len(order)) for order in orders], device=self.device)

    def step(self, cache: KVCache, tokens: Tensor) -> Tensor:
        super().step(cache, tokens)
        return self._continue(self._queries(len(tokens)), attention.Step(cache))[:, 0]

    @torch.enable_grad()
    def probe(self, cache: KVCache, tokens: Tensor, mid_hidden: Tensor | None = None) -> KVProbe:
        super().step(cache, tokens)
        trace = Trace(cache, 0 if mid_hidden is None else self.layers // 2)
        hidden = self._continue(self._queries(len(tokens)), trace)[:, 0]
        cache.length.sub_(1)
        return KVProbe(hidden, trace)

    @torch.enable_grad()
    def look_ahead(self, cache: KVCache, probs: Tensor, steps: int) -> Tensor:
        inputs = torch.cat(
            [self._soft_embedding(probs)[:, None].expand(-1, steps, -1), self._queries(len(probs), steps)], 1
        )
        ahead = attention.LookAhead(cache, masks.with_queries(probs.new_ones(1, steps, dtype=torch.bool))[0, 0])
        places = self._next_places(cache, steps)
        return self._run(inputs, torch.cat([places, places + 1], 1), ahead, cache.conditioning)[:, steps:]

    def _resumes_at_middle(self) -> bool:
        return False

    def _queries(self, rows: int, count: int = 1) -> Tensor:
        return self._embed(torch.full((rows, count), self.network.mask_id, device=self.device))

    def _read_whole(
        self, tokens: Tensor, present: Tensor, positions: Tensor, conditioning: Tensor | None
    ) -> tuple[Tensor, attention.Prefill]:
        prefill = attention.Prefill(masks.with_queries(present))
        inputs = torch.cat([self._embed(tokens), self._queries(*tokens.shape)], 1)
        hidden = self._run(inputs, torch.cat([positions, positions + 1], 1), prefill, conditioning)
        return hidden[:, tokens.shape[1] :], prefill

    def _network(
        self, embeddings: Tensor, positions: Tensor, attend: attention.Pass, conditioning: Tensor | None
    ) -> Tensor:
        if conditioning is not None:
            positions = conditioning.gather(1, positions.clamp(max=conditioning.shape[1] - 1))
        return super()._network(embeddings, positions, attend, None)

    def _around_gaps(
        self, text: list[int | None], request: PromptRequest, render: Callable[[list[int]], str]
    ) -> Context:
        """A context of the known tokens and the end. render takes the gaps' tokens in the text's order."""
        whole = [self._start_id, *text, self.network.end_id]
        known = {at: token for at, token in enumerate(whole) if token is not None}
        gaps = [at for at in range(len(whole)) if at not in known]
        if request.order == "backward":
            gaps.reverse()
        elif request.order == "random":
            gaps = [gaps[at] for at in request.uniforms(1 + len(gaps))[1:].argsort(stable=True).tolist()]

        def in_order(drawn: Sequence[int]) -> str:
            return render([token for _, token in sorted(zip(gaps, drawn, strict=True))])

        tokens = list(known.values())
        return Context(tokens, positions=[*known, *gaps], render=in_order, notes=self._unknown(tokens))

    def _drawn_count(self, request: PromptRequest, prompt_length: int) -> int:
        """How many tokens to write, which must be known before the last is. A training text lends its length."""
        lengths = [(length - prompt_length, count) for length, count in self.network.about["lengths"]]
        allowed = [(new, count) for new, count in lengths if new in request.new_tokens] or [(request.new_tokens[0], 1)]
        totals = list(accumulate(count for _, count in allowed))
        drawn = request.uniforms(1).item() * totals[-1]
        return int(next(new for (new, _), total in zip(allowed, totals, strict=True) if drawn < total))

    def _after(self, prompt: list[int], tokens: list[int]) -> str:
        return self.decode(prompt + tokens)[len(self.decode(prompt)) :]

    def _filled(self, parts: list[str], tokens: list[int]) -> str:
        """The parts with a token in each gap. The user's own characters stay as they are."""
        text = parts[0]
        for token, part in zip(tokens, parts[1:], strict=True):
            text = self._tokenizer.continued(text.rstrip(" "), [token]) + part
        return text
