"""`method: original`: `reference` for many sequences at once, with the same equation numbers."""

import math
from typing import cast

import torch
from torch import Tensor

from pplm.models.base import Cache
from pplm.steering.attribute import AttributeModel
from pplm.steering.base import TINY, Group, Method, PlainPass
from pplm.steering.sequence import Sequence, term_columns
from pplm.steering.softmax import probabilities, through_softmax
from pplm.steering.state import PerSequence, by_row, column


class _TokenLoss(PerSequence):
    """Equation 4 for each sequence's own tokens: pull × −log Σ p[w]."""

    per_sequence = ("tokens", "pull")

    def __init__(self, models: list[AttributeModel], pulls: list[float]) -> None:
        self.tokens = by_row(models, lambda model: cast(Tensor, model.target_tokens()), -1)  # -1 for none
        self.pull = column(pulls, self.tokens.device)
        self.tokens.masked_fill_(self.pull[:, None] == 0, -1)

    def add_gradient(self, at_probs: Tensor, probs: Tensor) -> None:
        index, listed = self.tokens.clamp(min=0), self.tokens >= 0
        mass = (probs.gather(1, index) * listed).sum(-1, keepdim=True)
        at_probs.scatter_add_(1, index, torch.where(listed, -self.pull[:, None] / mass, 0))


class _StateLoss(PerSequence):
    """Equation 5 for one model, with each sequence's own pull."""

    per_sequence = ("pull",)

    def __init__(self, model: AttributeModel, sequences: list[Sequence]) -> None:
        pulls = (sum(term.pull for term in each.terms if term.model is model) for each in sequences)
        self.model, self.pull = model, column(pulls, model.backbone.device).float()


class Original(Method):
    """PPLM as the authors' script computes it. ΔH goes straight into a cache of its own."""

    per_sequence = (
        *("cache", "token_losses", "state_losses", "largest_norms", "temperature", "settings", "stepsize", "gamma"),
        *("num_iterations", "grad_length", "window_length", "decay", "gm_scale", "kl_scale", "horizon_length"),
    )
    cache_copies = 2  # the perturbed one, and a plain one to look ahead on

    @staticmethod
    def variant(sequence: Sequence) -> bool:
        """Whether it has a loss that looks ahead, since that decides how gradients are normalised."""
        return any(term.model.looks_ahead for term in sequence.terms)

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        backbone, sequences = group.backbone, group.sequences
        self.cache = group.cache.select(group.rows)
        columns = term_columns(sequences, lambda term: term.model.target_tokens() is not None)
        self.token_losses = tuple(_TokenLoss(*each) for each in columns)
        looking = dict.fromkeys(term.model for each in sequences for term in each.terms if term.model.looks_ahead)
        self.state_losses = tuple(_StateLoss(model, sequences) for model in looking)
        self.settings = [each.steering for each in sequences]
        self.temperature = column((each.decoding.temperature for each in sequences), backbone.device)[:, None]

        def setting(name: str) -> Tensor:
            return column((getattr(each, name) for each in self.settings), backbone.device)[:, None]

        self.stepsize, self.gamma = setting("stepsize"), setting("gamma")
        self.num_iterations, self.grad_length = setting("num_iterations"), setting("grad_length")
        self.window_length, self.decay = setting("window_length"), setting("decay")
        self.gm_scale, self.kl_scale = setting("gm_scale"), setting("kl_scale")
        self.horizon_length = setting("horizon_length")
        self.iterations = 0  # the most that any sequence takes for the next token
        self.in_lanes = bool(self.state_losses) and backbone.device.type == "cpu"
        self.largest_norms = torch.full((len(sequences), backbone.layers), TINY, device=backbone.device)

    def prepare(self, steps: list[int]) -> None:
        wanted = (s.num_iterations for s, step in zip(self.settings, steps, strict=True) if step < s.grad_length)
        self.iterations = max(wanted, default=0)
        self.cache.expect(max(steps) + 1)

    def process(self, plain: PlainPass, logits: Tensor) -> Tensor:
        log_q = logits
        self.stepped.copy_((self.num_iterations[:, 0] > 0) & (plain.step < self.grad_length[:, 0]))
        if self.iterations:
            self._perturb(plain, log_q)
        steered = self.backbone.logits(self.backbone.step(self.cache, plain.tokens))  # equation 2, on H + ΔH
        # Section 3.3: p^gm · q^(1 − gm). The decoder divides by the temperature, which the script applies to p alone.
        return steered.mul_(self.gm_scale).addcmul_(log_q, (1 - self.gm_scale) * self.temperature)

    def _perturb(self, plain: PlainPass, log_q: Tensor) -> None:
        """Equation 3: ΔH ← ΔH − stepsize · ∇loss / ‖∇loss‖^gamma, for each layer."""
        mask = self._window(plain.past_count)
        anchor = probabilities(log_q).clamp_(min=TINY) if self.state_losses else log_q.clamp(min=math.log(TINY))
        clean = plain.cache() if self.state_losses else None
        for iteration in range(self.iterations):
            probe = self.backbone.probe(self.cache, plain.tokens)
            gradient = probe.gradient(self._loss_gradient(probe.hidden.detach(), plain, anchor, clean), mask)
            norms = gradient.norms() * ((iteration < self.num_iterations) & self.stepped[:, None])
            rates = self.stepsize / self._normaliser(norms) ** self.gamma
            gradient.descend(torch.where((norms > 0) & rates.isfinite(), rates, 0))

    def _window(self, past_count: Tensor) -> Tensor:
        """Each slot's weight. The script's window covers the oldest positions, though the paper says the newest."""
        window, positions = self.window_length, self.cache.positions()
        weights = torch.where(self.decay, (positions + 1) / window.clamp(min=1), 1)
        return torch.where((window > 0) & (window < past_count[:, None]), weights * (positions < window), 1)

    def _normaliser(self, norms: Tensor) -> Tensor:
        """The current norm with a loss that looks ahead, and otherwise the largest so far."""
        return norms + TINY if self.state_losses else self.largest_norms.clamp_(min=norms)

    @torch.enable_grad()
    def _loss_gradient(self, hidden: Tensor, plain: PlainPass, anchor: Tensor, clean: Cache | None) -> Tensor:
        """The gradient at the hidden state of equation 4 + equation 5 + kl_scale · KL(p‖q) (section 3.3).

        anchor: q with no zeros, or with no look-ahead its logarithm.
        """
        leaf = hidden.clone().requires_grad_()
        logits = self.backbone.logits(leaf)
        probs = probabilities(logits.detach(), self.in_lanes)
        if self.state_losses:
            gradient = torch.div(probs, anchor, out=logits.detach()).log_().add_(1).mul_(self.kl_scale)
        else:
            # The softmax's gradient cancels whatever is the same across a row, so logits serve for log p + 1.
            gradient = logits.detach().sub_(anchor).mul_(self.kl_scale)
        for loss in self.token_losses:
            loss.add_gradient(gradient, probs)
        if clean:
            soft = probs.detach().requires_grad_()
            ahead = self.backbone.look_ahead(clean, soft, max(s.horizon_length for s in self.settings))
            gradient += torch.autograd.grad(self._state_loss(ahead, hidden, plain).sum(), soft)[0]
        return torch.autograd.grad(logits, leaf, through_softmax(gradient, probs, self.in_lanes))[0]

    def _state_loss(self, ahead: Tensor, hidden: Tensor, plain: PlainPass) -> Tensor:
        """Equation 5, on the mean of the hidden states so far and those ahead. Only those ahead carry a gradient."""
        within = torch.arange(ahead.shape[1], device=ahead.device) < self.horizon_length
        total = plain.past_sum + hidden + (ahead * within[..., None]).sum(1)
        pooled = total / (plain.past_count[:, None] + 1 + self.horizon_length)
        return torch.stack([each.model.loss(pooled, each.pull) for each in self.state_losses])
