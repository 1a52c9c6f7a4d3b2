"""The decoding loop. Sequences of any prompt, steering and settings share it, and more can join while it runs."""

from collections import abc
from operator import sub
from typing import Any

import torch
from torch import Tensor

from pplm.decode.batch import Batch
from pplm.decode.outputs import SequenceOutput, overflowed
from pplm.decode.records import Record, Scored, scored_outputs
from pplm.models.base import Backbone
from pplm.steering.sequence import Sequence
from pplm.steering.subset import is_worth_dropping, survivors


class Decoder:
    """Decodes `sequences` as one batch, and scores each text by every one of `scored`.

    A `Scheduler` gives it no sequences, and calls `join` and `step` itself.
    """

    def __init__(
        self,
        backbone: Backbone[Any],
        sequences: abc.Iterable[Sequence] = (),
        scored: Scored | None = None,
    ) -> None:
        self.backbone = backbone
        self.batch: Batch | None = None  # None while every sequence has finished
        self._given = [Record(backbone, each, scored or {}) for each in sequences]
        if self._given:
            self.join(self._given)

    @torch.no_grad()
    def join(self, records: list[Record], prefix: int = 0, batch_size: int = 0) -> None:
        """Prefill more sequences, which join the batch at its next step. prefix: the tokens that all rows share."""
        self._drop_finished()
        joining = Batch(self.backbone, list(records), prefix, batch_size)
        _note_states(joining, records)
        if self.batch:
            self.batch.extend(joining)
        self.batch = self.batch or joining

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
        room = list(map(sub, batch.most_steps, batch.steps))
        self._draw(batch)
        # Read before the next pass begins, so that a GPU makes that while the host takes in the tokens.
        drawn = batch.tokens.tolist(), batch.log_prob.tolist(), batch.stepped.tolist()
        # Only a score needs the very last token's hidden state.
        if max(room) > 1 or any(each.needs_states for each in batch.records):
            batch.feed()
        batch.steps = [step + 1 for step in batch.steps]
        _note_states(batch, batch.records)
        staying = 0
        for row, (record, token, log_prob, stepped) in enumerate(zip(batch.records, *drawn, strict=True)):
            if not record.goes_on:
                continue
            record.add(token, log_prob, stepped)
            staying += record.goes_on
            if record.text.finish_reason == "eos" and batch.is_cut_short(row, token):
                record.text.cut_short()
        if not staying or min(room) == 1 or is_worth_dropping(staying, len(room), self.backbone.is_asynchronous):
            self._drop_finished()

    def _drop_finished(self) -> None:
        going_on = [each.goes_on for each in self.batch.records] if self.batch else []
        if not any(going_on):
            self.batch = None
        elif self.batch and not all(going_on):
            self.batch.keep(survivors(going_on))

    def _draw(self, batch: Batch) -> None:
        batch.cache.expect(max(batch.steps) + 2)
        for processor, members in batch.processors.items():
            processor.prepare(batch.steps if members.is_whole else [batch.steps[row] for row in members.places])
        log_q = self.backbone.logits(batch.hidden).log_softmax(-1)
        candidates, probs = batch.sampler.distribution(self._processed(batch, log_q), batch.history, batch.step)
        batch.take(batch.sampler.draw(candidates, probs, batch.step), log_q, probs)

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


def _note_states(batch: Batch, records: list[Record]) -> None:
    if any(each.needs_states for each in records):
        for record, state in zip(records, batch.mean_states(), strict=True):
            if record.needs_states and record.goes_on:
                record.states.append(state)
