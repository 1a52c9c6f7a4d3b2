"""The decoding loop. Sequences of any prompt, steering and settings share it, and more can join while it runs."""

from collections import abc
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pplm.attributes.base import AttributeModel
from pplm.backbones.base import Backbone
from pplm.engine.batch import Batch
from pplm.engine.cuda_graphs import GraphRunner, choose_policy
from pplm.engine.outputs import OutputRecorder, SequenceOutput
from pplm.steering.policy import StepPolicy
from pplm.steering.sequence import Sequence
from pplm.steering.subset import survivors


class Decoder:
    """Decodes `sequences` as one batch, and scores each text by every one of `scored`."""

    def __init__(
        self,
        backbone: Backbone[Any],
        sequences: abc.Iterable[Sequence],
        scored: abc.Mapping[str, AttributeModel] | None = None,
        policy: StepPolicy | None = None,
    ) -> None:
        self.backbone, self.policy = backbone, policy or choose_policy(backbone.device)
        self.recorder = OutputRecorder(backbone, scored or {})
        self.batch: Batch | None = None  # None while every sequence has finished
        self.add(sequences)

    @torch.no_grad()
    def add(self, sequences: abc.Iterable[Sequence]) -> None:
        """Prefill more sequences, which join the batch at its next step."""
        sequences = list(sequences)
        joining = Batch(self.backbone, sequences, self.recorder.add(sequences), self.policy)
        self.recorder.note_states(joining)
        if self.batch:
            self.batch.extend(joining)
        self.batch, self._runner = self.batch or joining, GraphRunner(self.policy)
        self._numbers: list[int] = self.batch.numbers.tolist()

    @torch.no_grad()
    def run(self, between_tokens: abc.Callable[[], None] = lambda: None) -> list[SequenceOutput]:
        """Every sequence's text, in the order that they were given."""
        while self.batch:
            between_tokens()
            self.step()
        return self.recorder.outputs(between_tokens)

    @torch.no_grad()
    def step(self) -> None:
        """Draw one more token for each sequence, and let those that have finished leave."""
        if not (batch := self.batch):
            return
        room = [most - step - 1 for step, most in zip(batch.steps, batch.most_steps, strict=True)]
        # Only a score needs the very last token's hidden state.
        feeds = self.recorder.needs_states or any(room)
        self._runner.run(partial(self._advance, batch, feeds), (feeds, *self._prepare(batch)))
        batch.steps = [step + 1 for step in batch.steps]
        going_on = self.recorder.add_tokens(self._numbers, batch.tokens.tolist())
        if not any(going_on):
            self.batch = None
        elif not all(room) or self.policy.is_worth_dropping(sum(going_on), len(going_on)):
            batch.keep(staying := survivors(going_on))
            self._numbers = [self._numbers[row] for row in staying]

    def _advance(self, batch: Batch, feeds: bool) -> None:
        """One token step on the device, which keeps to the rules in `pplm.steering.policy`."""
        log_q = self.backbone.logits(batch.hidden).log_softmax(-1)
        candidates, probs = batch.sampler.distribution(self._processed(batch, log_q), batch.history, batch.step)
        batch.tokens.copy_(batch.sampler.draw(candidates, probs, batch.step))
        batch.history.copy_(torch.cat([batch.history[:, 1:], batch.tokens[:, None]], 1))
        self.recorder.note_draw(batch, log_q, probs)
        batch.step += 1
        if feeds:
            batch.feed()
            self.recorder.note_states(batch)

    def _processed(self, batch: Batch, log_q: Tensor) -> Tensor:
        """The logits after each sequence's processors and its temperature."""
        logits = log_q
        for processor, members in batch.processors.items():
            own = processor.process(batch.plain(members), members.of(logits))
            if members.is_whole:
                logits = own
            else:
                logits = (log_q.clone() if logits is log_q else logits).index_copy_(0, members.index, own)
        return logits / batch.temperature if logits is log_q else logits.div_(batch.temperature)

    def _prepare(self, batch: Batch) -> abc.Iterator[abc.Hashable]:
        """Ready the caches, and yield whatever decides the next step's operations and their shapes."""
        batch.cache.expect(1 + self.policy.slots(max(batch.steps) + 1))
        yield len(batch.steps), batch.cache.width
        for processor, members in batch.processors.items():
            yield processor.prepare([batch.steps[row] for row in members.places])
