"""The decoding loop for one batch. Rows of any prompt, method and settings can share it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.attributes.bag import Bag
from pplm.attributes.head import Head
from pplm.backbones.protocol import Backbone, Cache
from pplm.engine.adaptive import Adaptive
from pplm.engine.completion import Completion
from pplm.engine.original import Original
from pplm.engine.perturbation import Method, PlainPass
from pplm.engine.rows import Row, Text, column
from pplm.engine.sampling import Sampler
from pplm.engine.scoring import score
from pplm.errors import PplmError

METHODS: dict[str, Callable[[Backbone[Any], Sequence[Row], Sequence[int], Cache], Method]] = {
    "adaptive": Adaptive,
    "original": Original,
}
# Dropping rows copies the caches, so it waits until this share of them has finished.
_DROP_SHARE = 1 / 8


class Decoder:
    """Decodes `batch` and scores each text by every one of `scored`."""

    @torch.no_grad()
    def __init__(self, backbone: Backbone[Any], batch: Sequence[Row], scored: Mapping[str, Bag | Head]) -> None:
        self.backbone, self.scored, device = backbone, scored, backbone.device
        steps = max(row.decoding.max_new_tokens for row in batch)
        self.sampler = Sampler(batch, backbone.vocabulary_size, backbone.eos_ids, device)
        self.temperature = column((row.decoding.temperature for row in batch), device)
        self.completions = [Completion(backbone, row) for row in batch]

        # These hold the rows still being decoded.
        self.rows = torch.arange(len(batch), device=device)
        self.tokens = column((row.context[-1] for row in batch), device)
        self.cache, before_last = backbone.start([row.context for row in batch], steps)
        groups: dict[tuple[str, bool], list[int]] = defaultdict(list)
        for number, row in enumerate(batch):
            if row.is_steered:
                groups[row.steering.method, row.steering.method == "original" and row.has_head].append(number)
        self.methods = [METHODS[name](backbone, batch, members, self.cache) for (name, _), members in groups.items()]

        # These hold every row.
        self.is_reply = column((row.is_reply for row in batch), device)
        prompts = [[] if row.is_reply else list(row.context[1:]) for row in batch]
        self.prompt_lengths = column(map(len, prompts), device)
        self.width = 1 + max(map(len, prompts))
        padded = [[-1] * (self.width - len(prompt)) + prompt for prompt in prompts]
        self.history = torch.nn.functional.pad(torch.tensor(padded, device=device), (0, steps))
        self.log_probs = torch.zeros(len(batch), steps, device=device)
        # Entry i sums the plain hidden states of the prompt but its last token, and the i tokens fed since.
        self.hidden_sums = before_last[:, None].repeat(1, steps + 2, 1)

    @torch.no_grad()
    def run(self, between_tokens: Callable[[], None] = lambda: None) -> list[Text]:
        step, hidden = 0, self._feed(0)
        if self.is_reply.any():
            # A head reads a reply as it read its examples: a start token, and then the text.
            start = self.backbone.read([self.backbone.context("")])[0, 0]
            self.hidden_sums[self.is_reply, 0] = start - hidden[self.is_reply]
            self.hidden_sums[self.is_reply, 1] = start
        while len(self.rows):
            between_tokens()
            self._draw(self._plain_pass(step, hidden))
            step += 1
            unfinished = self._record_tokens()
            if not any(unfinished) and not any(isinstance(model, Head) for model in self.scored.values()):
                break  # only a head's score needs the last token's hidden state
            hidden = self._feed(step)
            if unfinished.count(False) >= _DROP_SHARE * len(unfinished):
                hidden = hidden[self._keep(unfinished)]
        return self._texts()

    def _draw(self, plain: PlainPass) -> None:
        """Advance every row by one token."""
        rows, step = plain.rows, plain.step
        logits = plain.log_probs / self.temperature[rows, None]
        for method in self.methods:
            logits[torch.searchsorted(rows, method.rows)] = method.steer(plain.select(method.rows))
        candidates, probs = self.sampler.distribution(logits, rows, self.history[rows, : self.width + step], step)
        self.tokens = self.sampler.draw(candidates, probs, rows, step)
        self.history[rows, self.width + step] = self.tokens
        # Adding 0 × probs carries a NaN from the steered distribution to where `_texts` finds it.
        self.log_probs[rows, step] = plain.log_probs.gather(1, self.tokens[:, None])[:, 0] + 0 * probs[:, 0]

    def _feed(self, step: int) -> Tensor:
        hidden = self.backbone.step(self.cache, self.tokens)
        self.hidden_sums[self.rows, step + 1] = self.hidden_sums[self.rows, step] + hidden
        return hidden

    def _plain_pass(self, step: int, hidden: Tensor) -> PlainPass:
        log_probs = self.backbone.logits(hidden).log_softmax(-1)
        past = self.hidden_sums[self.rows, step], self.prompt_lengths[self.rows] + step
        return PlainPass(step, self.rows, self.tokens, hidden, log_probs, *past, lambda: self.cache)

    def _record_tokens(self) -> list[bool]:
        """Whether each row goes on."""
        completions = [self.completions[row] for row in self.rows.tolist()]
        for completion, token in zip(completions, self.tokens.tolist(), strict=True):
            if not completion.finish_reason:
                completion.add(token)
        return [not completion.finish_reason for completion in completions]

    def _keep(self, flags: Sequence[bool]) -> Tensor:
        at = column(flags, self.backbone.device).nonzero()[:, 0]
        self.rows, self.tokens, self.cache = self.rows[at], self.tokens[at], self.cache.select(at)
        live = torch.isin(torch.arange(len(self.completions), device=at.device), self.rows)
        for method in self.methods:
            method.keep(live)
        self.methods = [method for method in self.methods if len(method.rows)]
        return at

    def _texts(self) -> list[Text]:
        counts = [len(completion.tokens) for completion in self.completions]
        kept = column(counts, self.backbone.device)
        if self.log_probs.isnan().any():
            raise PplmError(
                "The model's numbers overflowed. Lower stepsize or gamma, or set PPLM_DTYPE=float32.", "diverged"
            )
        sums = self.hidden_sums[torch.arange(len(counts), device=kept.device), kept + 1]
        scores = score(
            [completion.text for completion in self.completions],
            [log_probs[:count] for log_probs, count in zip(self.log_probs.tolist(), counts, strict=True)],
            sums / (self.prompt_lengths + kept + 1)[:, None],
            self.scored,
        )
        return [
            Text(completion.text, completion.tokens, completion.finish_reason or "length", scored)
            for completion, scored in zip(self.completions, scores, strict=True)
        ]
