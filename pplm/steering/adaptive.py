"""`method: adaptive`: PPLM under a KL budget, with fading bonuses on an attribute's words.

It takes one step of the paper's equation 3 for each token, and only until a sequence meets its goals. After that the
model mostly keeps to them by itself. A budget on the fusion stands in for the KL term of section 3.3.
"""

import math
from collections import abc
from functools import reduce
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.models.base import Probe
from pplm.steering.base import TINY, Group, Method, PlainPass
from pplm.steering.guides.base import Guide
from pplm.steering.guides.fusion import SHORTLIST, budgeted_fusion, divergence
from pplm.steering.kinds import guides_of
from pplm.steering.sequence import Sequence, Term, term_columns
from pplm.steering.softmax import likeliest
from pplm.steering.state import column
from pplm.steering.subset import Subset, is_worth_dropping, survivors

STEPSIZE = 0.3  # α in equation 3, where γ = 1. The budget, and not this, limits how far a text strays.
_STEPS_BETWEEN_READS = 4  # of which sequences are still active, on a device that the host would have to wait for


class _Wave(NamedTuple):
    """Sequences that joined the batch together, and their guides."""

    guides: tuple[Guide, ...]
    members: Subset

    def observe(self, plain: PlainPass, is_new: bool) -> Tensor:
        """Show the guides the latest tokens. Returns whether each sequence is short of some goal."""
        own = plain.of(self.members)
        for guide in self.guides:
            guide.observe(own, is_new)
        return torch.stack([guide.short for guide in self.guides]).any(0)

    def prepare(self, steps: list[int]) -> None:
        for context in (context for guide in self.guides for context in guide.contexts):
            context.prepare([steps[row] for row in self.members.places])

    def biased(self, plain: PlainPass, log_q: Tensor) -> Tensor:
        own, log_q = plain.of(self.members), self.members.of(log_q)
        logits = log_q.clone()
        for guide in self.guides:
            guide.add_bias(own, log_q, logits)
        return logits

    def budget(self) -> Tensor:
        return torch.stack([each.budget * each.amount * each.pressure * each.short for each in self.guides]).amax(0)

    def ascent(self, plain: PlainPass) -> Tensor:
        """Each attribute that is short of its goal pulls by its share, whatever its gradient's size."""
        own = plain.of(self.members)
        pulls = [normalize(guide.ascent(own)) * (guide.amount * guide.short)[:, None] for guide in self.guides]
        return torch.stack(pulls).sum(0)

    def resting(self, tokens: Tensor) -> Tensor:
        own = self.members.of(tokens)
        each = (guide.resting.among(own) & (guide.amount > 0)[:, None] for guide in self.guides if guide.resting)
        return reduce(torch.logical_or, each, torch.zeros_like(own, dtype=torch.bool))

    def neutral(self, vocabulary_size: int) -> Tensor:
        none = self.members.index.new_zeros(len(self.members), vocabulary_size, dtype=torch.bool)
        return reduce(torch.logical_or, (guide.neutral for guide in self.guides if guide.neutral is not None), none)


class Adaptive(Method):
    """Perturbs the upper half of the cache, and leaves the lower half to the plain pass."""

    per_sequence = ("active",)
    cache_copies = 0.5

    @staticmethod
    def variant(sequence: Sequence) -> bool | None:
        return True if sequence.steering.strength > 0 else None

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        backbone, count = group.backbone, len(group.sequences)
        self._waves = [_Wave(tuple(_guides(group)), Subset(range(count), count, backbone.device))]
        self.runs_separate_passes = any(guide.contexts for guide in self.guides)
        self.active = torch.ones_like(self.stepped)  # whether each has been short of a goal at every token
        # The sequences that have a perturbed cache: the active ones, and those about to leave.
        wanting = [at for at, each in enumerate(group.sequences) if any(map(_has_gradient, each.terms))]
        self.cached = Subset([] if backbone.provenance.general_backbone else wanting, count, backbone.device)
        self.cache = backbone.upper_half(group.cache, self.cached.of(group.rows))
        self._has_cached = bool(self.cached)  # so that its cache has memory for later rows

    @property
    def guides(self) -> list[Guide]:
        return [guide for wave in self._waves for guide in wave.guides]

    def take_in(self, other: Self) -> bool:
        """The guides stay apart. The perturbed caches are joined, so that one pass serves all."""
        first, total, device = len(self.active), len(self.active) + len(other.active), self.backbone.device

        def placed(members: Subset, offset: int) -> list[int]:
            return [offset + row for row in members.places]

        self._waves = [
            _Wave(wave.guides, Subset(placed(wave.members, offset), total, device))
            for offset, owner in ((0, self), (first, other))
            for wave in owner._waves
        ]
        if other.cached:
            self.cache = self.cache.joined(other.cache) if self._has_cached else other.cache
            self._has_cached = True
        self.cached = Subset(self.cached.places + placed(other.cached, first), total, device)
        self.active, self.stepped = torch.cat([self.active, other.active]), torch.cat([self.stepped, other.stepped])
        self.runs_separate_passes |= other.runs_separate_passes
        return True

    def observe(self, plain: PlainPass, is_new: bool) -> None:
        self.active &= self._merged(lambda wave: wave.observe(plain, is_new))

    def prepare(self, steps: list[int]) -> None:
        for wave in self._waves:
            wave.prepare(steps)
        is_asynchronous = self.backbone.is_asynchronous
        if self.cached and not (is_asynchronous and max(steps) % _STEPS_BETWEEN_READS):
            flags = self.cached.of(self.active).tolist()
            if is_worth_dropping(sum(flags), len(flags), is_asynchronous):
                self.cached.keep(staying := survivors(flags))
                self.cache.keep(staying)
        if self.cached:
            self.cache.expect(max(steps[row] for row in self.cached.places) + 1)

    def keep(self, rows: abc.Sequence[int]) -> None:
        super().keep(rows)
        self.cache.keep(self.cached.follow(rows))
        for guides, members in self._waves:
            count, own = len(members), members.follow(rows)
            for guide in guides if 0 < len(own) < count else ():
                guide.keep(own)
        self._waves = [wave for wave in self._waves if wave.members]
        self.runs_separate_passes = any(guide.contexts for guide in self.guides)

    def process(self, plain: PlainPass, logits: Tensor) -> Tensor:
        log_q = logits
        logits = self._merged(lambda wave: wave.biased(plain, log_q))
        self.stepped.zero_()
        if self.cached:
            likely, tokens = likeliest(self.cached.of(logits), min(SHORTLIST, logits.shape[1]))
            fused = self._perturb(plain, tokens, likely.log_softmax(-1)) + likely.logsumexp(-1, keepdim=True)
            logits[self.cached.index[:, None], tokens] = fused.where(self._may_move(tokens), likely)
        return logits

    def _may_move(self, tokens: Tensor) -> Tensor:
        """Whether the perturbation may move each of these tokens of the cached rows."""
        active = self.cached.of(self.active)[:, None]
        if all(guide.neutral is None for guide in self.guides):
            return active
        neutral = self._merged(lambda wave: wave.neutral(self.backbone.vocabulary_size))
        return active & ~self.cached.of(neutral).gather(1, tokens)

    def _merged(self, read: abc.Callable[[_Wave], Tensor]) -> Tensor:
        """One tensor for all rows, from each wave's for its own."""
        parts = list(map(read, self._waves))
        if self._waves[0].members.is_whole:
            return parts[0]
        whole = parts[0].new_empty(len(self.active), *parts[0].shape[1:])
        for wave, own in zip(self._waves, parts, strict=True):
            whole.index_copy_(0, wave.members.index, own)
        return whole

    def _perturb(self, plain: PlainPass, tokens: Tensor, log_q: Tensor) -> Tensor:
        """Fused log-probabilities of `tokens`. The same pass gives the gradient, whose step acts on the next token."""
        own = self.cached.of
        budget = own(self._merged(_Wave.budget))
        probe = self.backbone.probe(self.cache, own(plain.tokens), own(plain.mid_hidden))  # equation 2, on H + ΔH
        moved = self.backbone.output_vectors(tokens) @ (probe.hidden.detach() - own(plain.hidden))[..., None]
        log_p = (log_q + moved[..., 0]).log_softmax(-1)
        if any(guide.resting for guide in self.guides):
            every = tokens.new_zeros(len(self.active), tokens.shape[1]).index_copy_(0, self.cached.index, tokens)
            resting = own(self._merged(lambda wave: wave.resting(every)))
            log_p = torch.where(resting, log_p.minimum(log_q), log_p).log_softmax(-1)
        # No step while the perturbation that a sequence carries fills its budget.
        stepping = (divergence(log_p, log_q) < budget) & (budget > 0) & own(self.active)
        self.stepped.index_copy_(0, self.cached.index, stepping)
        if self.backbone.is_asynchronous or stepping.any():
            self._descend(plain, probe, stepping)
        probe.commit()
        self.backbone.expect_probe(self.cache, plain.batch_cache, own(plain.members.index))
        return budgeted_fusion(log_p, log_q, budget)

    def _descend(self, plain: PlainPass, probe: Probe, stepping: Tensor) -> None:
        """Equation 3. A backbone may skip the rows that take no step, since their gradient is 0."""
        ascent = self._merged(lambda wave: wave.ascent(plain))
        gradient = probe.gradient(-normalize(self.cached.of(ascent)) * stepping[:, None], None)
        norms = gradient.norms()
        gradient.descend(torch.where(stepping[:, None] & (norms > 0), STEPSIZE / (norms + TINY), 0))


def _has_gradient(term: Term) -> bool:
    return any(guide.has_gradient for guide in guides_of(term))


def _guides(group: Group) -> abc.Iterator[Guide]:
    """A guide for each column of terms. Weights share out the steering; only `strength` changes how much there is."""
    sequences = group.sequences
    scales = [each.steering.strength / math.hypot(*(term.pull for term in each.terms)) for each in sequences]
    types = {guide for each in sequences for term in each.terms for guide in guides_of(term)}
    # The order of a sum decides its rounding, so the guides' order must not depend on the batch.
    for guide in sorted(types, key=lambda guide: guide.__name__):
        for models, pulls in term_columns(sequences, lambda term: guide in guides_of(term)):  # noqa: B023
            amounts = (max(s * abs(pull), TINY) if pull else 0.0 for s, pull in zip(scales, pulls, strict=True))
            yield guide(group, models, column(amounts, group.backbone.device), [pull > 0 for pull in pulls])
