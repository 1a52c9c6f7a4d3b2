"""The decoding loop for one batch. Rows of any prompt, method and settings can share it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pplm.attributes.bag import Bag
from pplm.attributes.head import Head
from pplm.attributes.per_row import PerRow
from pplm.backbones.base import Backbone, Cache
from pplm.engine.adaptive import Adaptive
from pplm.engine.ledger import Ledger
from pplm.engine.original import Original
from pplm.engine.pace import Pace, Repeater, choose_pace
from pplm.engine.perturbation import Method, PlainPass
from pplm.engine.rows import Row, Text, column, prompt_history, stacked_given
from pplm.engine.sampling import Sampler
from pplm.engine.subset import Subset, survivors

METHODS: dict[str, Callable[[Backbone[Any], Sequence[Row], Cache, Tensor, Pace], Method]] = {
    "adaptive": Adaptive,
    "original": Original,
}


class _Live(PerRow):
    """The rows still being decoded. PlainPass says what the names that it shares mean."""

    def __init__(self, batch: Sequence[Row], past_sum: Tensor, steps: int) -> None:
        device = past_sum.device
        self.numbers = torch.arange(len(batch), device=device)
        self.temperature = column((row.decoding.temperature for row in batch), device)[:, None]
        self.tokens = column((row.context[-1] for row in batch), device)
        self.hidden, self.past_sum = torch.zeros_like(past_sum), past_sum
        self.history = prompt_history(batch, steps, device)
        self.past_count = (self.history >= 0).sum(1)


class Decoder:
    """Decodes `batch` and scores each text by every one of `scored`."""

    @torch.no_grad()
    def __init__(
        self, backbone: Backbone[Any], batch: Sequence[Row], scored: Mapping[str, Bag | Head], pace: Pace | None = None
    ) -> None:
        self.backbone, self.pace, device = backbone, pace or choose_pace(backbone.device), backbone.device
        self.ledger = Ledger(backbone, batch, scored)
        self.sampler = Sampler(batch, backbone.vocabulary_size, backbone.eos_ids, device)
        self.cache, before_last = backbone.start(
            [row.context for row in batch], self.ledger.steps, stacked_given(batch)
        )
        self.live = _Live(batch, before_last, self.ledger.steps)
        self.step = torch.zeros(1, dtype=torch.long, device=device)  # new tokens so far

        kinds: dict[tuple[str, bool], list[int]] = defaultdict(list)
        for number, row in enumerate(batch):
            if row.is_steered:
                name: str = row.steering.method
                kinds[name, row.has_head if name == "original" else row.is_primed].append(number)
        self.methods: dict[Method, Subset] = {}
        for (name, _), numbers in kinds.items():
            members, rows = Subset(numbers, len(batch), device), [batch[number] for number in numbers]
            self.methods[METHODS[name](backbone, rows, self.cache, members.index, self.pace)] = members
        self._feed_last_of_context(batch)

    @torch.no_grad()
    def run(self, between_tokens: Callable[[], None] = lambda: None) -> list[Text]:
        repeater, numbers = Repeater(self.pace), self.live.numbers.tolist()
        for step in range(self.ledger.steps):
            between_tokens()
            # Only a head's score needs the last token's hidden state.
            feeds = self.ledger.has_heads or step + 1 < self.ledger.steps
            repeater.run(partial(self._advance, feeds), (feeds, *self._prepare(step)))
            going_on = self.ledger.add_tokens(numbers, self.live.tokens.tolist())
            if not any(going_on):
                break
            if self.pace.is_worth_dropping(sum(going_on), len(going_on)):
                self._keep(survivors(going_on))
                numbers = self.live.numbers.tolist()
        return self.ledger.texts()

    def _prepare(self, step: int) -> list[Hashable]:
        """Returns whatever decides the next step's operations and their shapes."""
        self.cache.expect(1 + self.pace.slots(step + 1))
        return [len(self.live.tokens), self.cache.width, *(method.prepare(step) for method in self.methods)]

    def _advance(self, feeds: bool) -> None:
        """One token step, which keeps to the rules in `pace`."""
        live = self.live
        log_q = self.backbone.logits(live.hidden).log_softmax(-1)
        candidates, probs = self.sampler.distribution(self._steered(log_q), live.history, self.step)
        live.tokens.copy_(self.sampler.draw(candidates, probs, self.step))
        live.history.copy_(torch.cat([live.history[:, 1:], live.tokens[:, None]], 1))

        stepped = torch.zeros_like(live.tokens, dtype=torch.bool)
        for method, members in self.methods.items():
            stepped.index_copy_(0, members.index, method.stepped)
        # Adding 0 × probs carries a NaN from the steered distribution to where the ledger finds it.
        drawn = log_q.gather(1, live.tokens[:, None])[:, 0] + 0 * probs[:, 0]
        self.ledger.note_draw(live.numbers, self.step, drawn, stepped)
        self.step += 1
        if feeds:
            live.past_sum += live.hidden
            live.past_count += 1
            live.hidden.copy_(self.backbone.step(self.cache, live.tokens))
            self._observe(is_new=True)

    def _steered(self, log_q: Tensor) -> Tensor:
        for method, members in self.methods.items():
            if members.is_whole:
                return method.steer(self._plain(members), log_q)
        logits = log_q / self.live.temperature
        for method, members in self.methods.items():
            logits.index_copy_(0, members.index, method.steer(self._plain(members), members.of(log_q)))
        return logits

    def _feed_last_of_context(self, batch: Sequence[Row]) -> None:
        live = self.live
        self.cache.expect(1)
        live.hidden.copy_(self.backbone.step(self.cache, live.tokens))
        if replies := [number for number, row in enumerate(batch) if row.is_reply]:
            # A head reads a reply as it read its examples: a start token, and then the text.
            at = live.numbers.new_tensor(replies)
            live.past_sum[at] = self.backbone.read([self.backbone.context("")])[0, 0] - live.hidden[at]
        self._observe(is_new=False)

    def _observe(self, is_new: bool) -> None:
        live = self.live
        if self.ledger.has_heads:
            pooled = (live.past_sum + live.hidden) / (live.past_count[:, None] + 1)
            self.ledger.note_pooled(live.numbers, self.step, pooled)
        for method, members in self.methods.items():
            method.observe(self._plain(members), is_new)

    def _plain(self, members: Subset) -> PlainPass:
        live, own = self.live, members.of
        past = own(live.past_sum), own(live.past_count)
        return PlainPass(
            self.step, own(live.tokens), own(live.hidden), own(self.cache.midway), *past, self.cache, members
        )

    def _keep(self, rows: Sequence[int]) -> None:
        for part in (self.live, self.sampler, self.cache):
            part.keep(rows)
        for method, members in list(self.methods.items()):
            if own := members.follow(rows):
                method.keep(own)
            else:
                del self.methods[method]
