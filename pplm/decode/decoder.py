"""The decoding loop. Sequences of any prompt, steering and settings share it, and more can join while it runs."""

from collections import abc
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pplm.decode.batch import Batch
from pplm.decode.cuda_graphs import GraphRunner, choose_policy
from pplm.decode.outputs import SequenceOutput, overflowed
from pplm.decode.records import Record, Scored, scored_outputs
from pplm.models.base import Backbone
from pplm.steering.policy import StepPolicy
from pplm.steering.sequence import Sequence
from pplm.steering.subset import survivors


class Decoder:
    """Decodes `sequences` as one batch, and scores each text by every one of `scored`.

    A `Scheduler` gives it no sequences, and calls `join` and `step` itself.
    """

    def __init__(
        self,
        backbone: Backbone[Any],
        sequences: abc.Iterable[Sequence] = (),
        scored: Scored | None = None,
        policy: StepPolicy | None = None,
    ) -> None:
        self.backbone, self.policy = backbone, policy or choose_policy(backbone.device)
        self.batch: Batch | None = None  # None while every sequence has finished
        self._given = [Record(backbone, each, scored or {}) for each in sequences]
        if self._given:
            self.join(self._given)

    @torch.no_grad()
    def join(self, records: list[Record], prefix: int = 0) -> None:
        """Prefill more sequences, which join the batch at its next step. prefix: the tokens that all rows share."""
        self._drop_finished()
        joining = Batch(self.backbone, list(records), self.policy, prefix)
        _note_states(joining, records)
        if self.batch:
            self.batch.extend(joining)
        self.batch, self._runner = self.batch or joining, GraphRunner(self.backbone, self.policy)

    def run(self, between_tokens: abc.Callable[[], None] = lambda: None) -> list[SequenceOutput]:
        """The text of each of `sequences`, in order."""
        while self.batch:
            between_tokens()
            self.step()
        if any(each.has_overflowed for each in self._given):
            raise overflowed()
        return scored_outputs(self._given, between_tokens)

    @torch.no_grad()
    def step(self) -> None:
        """Draw one more token for each sequence, and let those that have finished leave."""
        if not (batch := self.batch):
            return
        room = [most - step - 1 for step, most in zip(batch.steps, batch.most_steps, strict=True)]
        # Only a score needs the very last token's hidden state.
        feeds = any(room) or any(each.needs_states for each in batch.records)
        self._runner.run(partial(self._advance, batch, feeds), (feeds, *self._prepare(batch)))
        batch.steps = [step + 1 for step in batch.steps]
        _note_states(batch, batch.records)
        drawn = batch.tokens.tolist(), batch.log_prob.tolist(), batch.stepped.tolist()
        for row, (record, token, log_prob, stepped) in enumerate(zip(batch.records, *drawn, strict=True)):
            if record.goes_on:
                record.add(token, log_prob, stepped)
                if record.text.finish_reason == "eos" and batch.is_cut_short(row, token):
                    record.text.cut_short()
        staying = sum(each.goes_on for each in batch.records)
        if not staying or not all(room) or self.policy.is_worth_dropping(staying, len(room)):
            self._drop_finished()

    def _drop_finished(self) -> None:
        going_on = [each.goes_on for each in self.batch.records] if self.batch else []
        if not any(going_on):
            self.batch = None
        elif self.batch and not all(going_on):
            self.batch.keep(survivors(going_on))

    def _advance(self, batch: Batch, feeds: bool) -> None:
        """One token step on the device, which keeps to the rules in `pplm.steering.policy`."""
        log_q = self.backbone.logits(batch.hidden).log_softmax(-1)
        candidates, probs = batch.sampler.distribution(self._processed(batch, log_q), batch.history, batch.step)
        batch.take(batch.sampler.draw(candidates, probs, batch.step), log_q, probs)
        if feeds:
            batch.feed()

    def _processed(self, batch: Batch, log_q: Tensor) -> Tensor:
        """The logits after each sequence's processors and its temperature."""
        logits = log_q
        for processor, members in batch.processors.items():
            own = processor.process(batch.plain(members), members.of(logits))
            if members.is_whole:
                logits = own
            else:
                logits = (log_q.clone() if logits is log_q else logits).index_copy_(0, members.index, own)
        if all(each.sequence.decoding.temperature == 1 for each in batch.records):
            return logits
        return logits / batch.temperature if logits is log_q else logits.div_(batch.temperature)

    def _prepare(self, batch: Batch) -> abc.Iterator[abc.Hashable]:
        """Ready the caches, and yield whatever decides the next step's operations and their shapes."""
        batch.cache.expect(1 + self.policy.slots(max(batch.steps) + 1))
        yield len(batch.steps), batch.cache.width
        for processor, members in batch.processors.items():
            yield processor.prepare([batch.steps[row] for row in members.places])


def _note_states(batch: Batch, records: list[Record]) -> None:
    if any(each.needs_states for each in records):
        for record, state in zip(records, batch.mean_states(), strict=True):
            if record.needs_states and record.goes_on:
                record.states.append(state)
