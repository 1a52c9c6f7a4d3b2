"""The sequences that are being decoded together, each with its own position, step count and processors."""

from collections import abc, defaultdict
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pplm.decode.records import Record
from pplm.decode.sampling import Sampler, prompt_history
from pplm.models.base import Backbone
from pplm.spec.limits import RESERVED_TOKENS
from pplm.steering.base import Group, LogitsProcessor, PlainPass
from pplm.steering.methods import Stage, stages
from pplm.steering.sequence import Sequence
from pplm.steering.state import PerSequence, column, stacked
from pplm.steering.subset import Subset

_TENSORS = ("step", "temperature", "tokens", "log_prob", "stepped", "hidden", "past_sum", "past_count")


class Batch(PerSequence):
    """The live sequences' state, with a row for each. `PlainPass` says what the names that it shares mean."""

    per_sequence = (*_TENSORS, "history", "records", "steps", "most_steps", "sampler", "cache")

    def __init__(self, backbone: Backbone[Any], records: list[Record], prefix: int, most_rows: int) -> None:
        """Prefills the contexts. prefix: as the backbone's `start` takes it."""
        self.backbone, self.records, count, device = backbone, records, len(records), backbone.device
        sequences = [each.sequence for each in records]
        new_tokens = max(each.decoding.max_new_tokens for each in sequences)
        reserved = max(each.decoding.reserved_tokens for each in sequences)
        contexts = [each.context for each in sequences]
        self.cache, self.past_sum = backbone.start(contexts, reserved, stacked_conditioning(sequences), prefix)
        self.cache.most_rows = most_rows
        if deltas := [each.perturbation for each in sequences if each.perturbation is not None]:
            every = [0 * deltas[0] if each.perturbation is None else each.perturbation for each in sequences]
            self.cache = self.cache.perturbed(stacked(every))
        self.step = torch.zeros(count, dtype=torch.long, device=device)
        self.log_prob = torch.zeros(count, device=device)  # the plain model's, of the latest token
        self.stepped = torch.zeros_like(self.step, dtype=torch.bool)  # whether that token took a gradient step
        self.steps = [0] * count  # the same on the host, which must not wait to read it
        self.most_steps = [new_tokens] * count
        self.temperature = column((each.decoding.temperature for each in sequences), device)[:, None]
        self.tokens = column((context[-1] for context in contexts), device)
        self.history = prompt_history(sequences, min(new_tokens, RESERVED_TOKENS), device)
        self.past_count = (self.history >= 0).sum(1)
        self.sampler = Sampler(sequences, backbone.vocabulary_size, backbone.eos_ids, device)

        groups: dict[Stage, list[int]] = defaultdict(list)
        for row, sequence in enumerate(sequences):
            for stage in stages(sequence):
                groups[stage].append(row)
        self.processors: dict[LogitsProcessor, Subset] = {}
        self._stages: dict[LogitsProcessor, Stage] = {}
        for stage in sorted(groups, key=lambda stage: stage.order):
            members, own = Subset(groups[stage], count, device), [sequences[row] for row in groups[stage]]
            processor = stage.factory(Group(backbone, own, self.cache, members.index, reserved))
            self.processors[processor], self._stages[processor] = members, stage

        self.cache.expect(1)
        self.hidden = backbone.step(self.cache, self.tokens).clone()
        if replies := [row for row, sequence in enumerate(sequences) if sequence.is_reply]:
            # A reply's mean state is that of a text on its own: a start token, and then the reply.
            rows = self.step.new_tensor(replies)
            self.past_sum[rows] = backbone.read([backbone.context("")])[0, 0] - self.hidden[rows]
        self._observe(is_new=False)

    def take(self, tokens: Tensor, log_q: Tensor, probs: Tensor) -> None:
        """Note the tokens just drawn. log_q: the plain model's distribution. probs: those that they were drawn by."""
        self.tokens.copy_(tokens)
        self.history = torch.cat([self.history[:, int(max(self.steps) < RESERVED_TOKENS) :], tokens[:, None]], 1)
        # Adding 0 × probs carries a NaN from the steered distribution to where a record finds it.
        self.log_prob.copy_(log_q.gather(1, tokens[:, None])[:, 0] + 0 * probs[:, 0])
        self.stepped.zero_()
        for processor, members in self.processors.items():
            self.stepped.index_copy_(0, members.index, members.of(self.stepped) | processor.stepped)
        self.step += 1

    def feed(self) -> None:
        """Run the plain model on the tokens just drawn, and show them to the processors."""
        self.past_sum += self.hidden
        self.past_count += 1
        self.hidden.copy_(self.backbone.step(self.cache, self.tokens))
        self._observe(is_new=True)

    def is_cut_short(self, row: int, last_token: int) -> bool:
        """Whether a processor brought this sequence to an early end for lack of tokens."""
        own = ((each, members.places) for each, members in self.processors.items() if row in members.places)
        return any(processor.has_cut_short(places.index(row), last_token) for processor, places in own)

    def plain(self, members: Subset) -> PlainPass:
        tensors = self.step, self.tokens, self.hidden, self.cache.mid_hidden, self.past_sum, self.past_count
        step, tokens, hidden, mid_hidden, past_sum, past_count = map(members.of, tensors)
        return PlainPass(step, tokens, hidden, mid_hidden, past_sum, past_count, self.cache, members)

    def mean_states(self) -> Tensor:
        return (self.past_sum + self.hidden) / (self.past_count[:, None] + 1)

    def keep(self, rows: abc.Sequence[int]) -> None:
        super().keep(rows)
        for processor, members in list(self.processors.items()):
            if own := members.follow(rows):
                processor.keep(own)
            else:
                del self.processors[processor], self._stages[processor]

    def extend(self, other: Self) -> None:
        """Take in the other's sequences after these."""
        backbone, offset = self.backbone, len(self.records)
        for name in _TENSORS:
            setattr(self, name, torch.cat([getattr(self, name), getattr(other, name)]))
        histories = self.history, other.history
        width = max(each.shape[1] for each in histories)
        self.history = torch.cat([pad(each, (width - each.shape[1], 0), value=-1) for each in histories])
        self.records = self.records + other.records
        self.steps, self.most_steps = self.steps + other.steps, self.most_steps + other.most_steps
        sequences = [each.sequence for each in self.records]
        self.sampler = Sampler(sequences, backbone.vocabulary_size, backbone.eos_ids, backbone.device)
        self.cache = self.cache.joined(other.cache)
        places = {processor: members.places for processor, members in self.processors.items()}
        # A later stage that took the rows in might run before an earlier one that did not.
        takers = {stage: processor for processor, stage in self._stages.items() if stage.order == 0}
        for processor, members in other.processors.items():
            stage, own = other._stages[processor], [offset + row for row in members.places]
            if stage in takers and takers[stage].take_in(processor):
                places[takers[stage]] = places[takers[stage]] + own
            else:
                places[processor], self._stages[processor] = own, stage
        self.processors = {processor: Subset(own, len(sequences), backbone.device) for processor, own in places.items()}

    def _observe(self, is_new: bool) -> None:
        for processor, members in self.processors.items():
            processor.observe(self.plain(members), is_new)


def stacked_conditioning(sequences: list[Sequence]) -> Tensor | None:
    own = [each.conditioning for each in sequences if each.conditioning is not None]
    return stacked(own) if own else None
