"""A conditional text VAE (Bowman et al. 2016; Sohn et al. 2015) made of two stock Transformers."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

from pplm.models.pretrained.positions import plain_length
from pplm.models.trained.format import Network, built, padded
from pplm.models.trained.masked.network import first_position
from pplm.models.trained.tokenizer import TextTokenizer

_GATED_POSITIONS = 256
# Of z's weight at the input, where tokens' embeddings are small and its noise would drown them.
_INPUT_SHARE = 0.05
_USUAL_ROOT = 3.0  # of a text's length. Pooling divides by that root, so that z's size does not depend on it.
_EXACT_GAIN = 2.0  # a posterior's mean is about half the size of a draw
# A token tells for a label if it is so many times likelier there than under the others.
_TELLING_IN_TRAINING, _TELLING_IN_REWRITES = 4.0, 3.0


class Gaussian(NamedTuple):
    mean: Tensor  # [rows, latent]
    log_variance: Tensor

    def at(self, noise: Tensor) -> Tensor:
        return self.mean + noise * (self.log_variance / 2).exp()

    def log_density(self, z: Tensor) -> Tensor:
        """Each unit's log-density, up to a constant."""
        return -(self.log_variance + (z - self.mean).square() / self.log_variance.exp()) / 2

    def divergence(self, prior: "Gaussian") -> Tensor:
        """Each unit's KL divergence."""
        ratio = self.log_variance - prior.log_variance
        return (ratio.exp() - ratio - 1 + (self.mean - prior.mean).square() / prior.log_variance.exp()) / 2


class _Coupling(nn.Module):
    """Scales and shifts every other unit by a function of the rest (Dinh et al. 2017). It starts as the identity."""

    def __init__(self, size: int, parity: int) -> None:
        super().__init__()
        self._parity = parity
        self.inner, self.outer = nn.Linear(size, 2 * size), nn.Linear(2 * size, 2 * size)
        for weight in self.outer.parameters():
            nn.init.zeros_(weight)

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        moved = torch.arange(z.shape[-1], device=z.device) % 2 == self._parity
        shift, log_scale = self.outer(self.inner(z * ~moved).tanh()).float().chunk(2, -1)
        log_scale = log_scale.tanh() * moved
        return z * log_scale.exp() + shift * moved, log_scale


class VaeNetwork(Network):
    """A conditional VAE of texts. The condition is nothing, a label, or a source that the decoder reads first."""

    def __init__(self, about: dict[str, Any]) -> None:
        super().__init__(about)
        self.labels: list[str] = about["labels"]
        self.has_pairs: bool = about["has_pairs"]
        self.latent_size: int = about["latent_size"]
        self.encoder_tokenizer = TextTokenizer(about.get("encoder_speller", about["speller"]))
        self.start_id, self.end_id = int(about["tokens"]["start"]), int(about["tokens"]["end"])
        self._build(about)
        self.head = self.decoder.get_output_embeddings()
        self.context_length = plain_length(self.decoder.config)

    @property
    def language_model(self) -> Any:
        return self.decoder

    def _build(self, about: dict[str, Any]) -> None:
        self.encoder = built(AutoModelForMaskedLM, about["encoder"]).base_model
        self.decoder = built(AutoModelForCausalLM, about["decoder"])
        if about["shares_embeddings"]:
            self.encoder.set_input_embeddings(self.decoder.get_input_embeddings())
        self.encoder_length: int = self.encoder.config.max_position_embeddings - first_position(self.encoder.config) - 1

        read, written = self.encoder.config.hidden_size, self.decoder.config.hidden_size
        self.to_posterior = nn.Linear(2 * read * (1 + self.has_pairs) + len(self.labels), 2 * self.latent_size)
        self.to_prior = nn.Linear(2 * read, 2 * self.latent_size) if self.has_pairs else None
        self.flow = nn.ModuleList(_Coupling(self.latent_size, at % 2) for at in range(about["flow_steps"]))
        self.lift = nn.Linear(self.latent_size + len(self.labels) + 1, 4 * written)
        # A vector for each position, which binds a word to its place on the way into z and finds it there again.
        self.gates = nn.Embedding(_GATED_POSITIONS, written)
        self.encoder_gates = nn.Embedding(_GATED_POSITIONS, read)
        if about["shares_embeddings"]:
            self.encoder_gates.weight = self.gates.weight
        self.to_words = nn.Linear(self.lift.in_features, written)
        # Of the encoder's tokens under each label. Counted, not learnt.
        self.word_log_probs = nn.Parameter(torch.zeros(len(self.labels), self.encoder_tokenizer.size), False)
        nn.init.normal_(self.lift.weight, std=0.3 / math.sqrt(self.latent_size))
        # Little noise at first, so that the decoder finds something in z before it learns to do without.
        nn.init.constant_(self.to_posterior.bias[self.latent_size :], -2)
        nn.init.zeros_(self.lift.bias)

    def pool(self, texts: Sequence[list[int]], blanked_for: Tensor | None = None) -> Tensor:
        """The encoder's pooled hidden states. It does not see a text's words that tell for its label in `blanked_for`.

        What z never held, the decoder takes from the label, which is how a rewrite comes to change it. -1 blanks none.
        """
        tokens, present = padded([[self.about["tokens"]["cls"], *text] for text in texts], self.device)
        if blanked_for is not None:
            telling = self._telling()[blanked_for[:, None], tokens] & (blanked_for >= 0)[:, None]
            tokens = tokens.masked_fill(telling, self.about["tokens"]["blank"])
        hidden: Tensor = self.encoder(tokens, attention_mask=present).last_hidden_state
        places = (torch.arange(tokens.shape[1], device=self.device) - 1).clamp(0, _GATED_POSITIONS - 1)
        hidden = torch.cat([hidden, hidden * self.encoder_gates(places)], -1)
        return (hidden * present[..., None]).sum(1) / present.sum(1, keepdim=True).sqrt() / _USUAL_ROOT

    def likeliest_labels(self, texts: Sequence[list[int]]) -> Tensor:
        """Each text's label by naive Bayes, for texts that come without one."""
        tokens, present = padded([[*text, -1] for text in texts], self.device)
        return (self.word_log_probs[:, tokens] * present).sum(-1).argmax(0)

    def one_hot(self, labels: Tensor) -> Tensor:
        """The labels as [rows, labels], which is empty for a model that has none."""
        return one_hot(labels, max(1, len(self.labels)))[:, : len(self.labels)].float()

    def posterior(self, pooled: Tensor, condition: Tensor) -> Gaussian:
        """q(z|x,c) before the flow. condition: the label, or the pooled source."""
        return _gaussian(self.to_posterior(torch.cat([pooled, condition], -1)))

    def prior(self, condition: Tensor) -> Gaussian:
        if self.to_prior:
            return _gaussian(self.to_prior(condition))
        zeros = condition.new_zeros(len(condition), self.latent_size)
        return Gaussian(zeros, zeros)

    def through_flow(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """z after the flow, with each unit's share of the log-determinant."""
        log_determinant = torch.zeros_like(z)
        for layer in self.flow:
            z, log_scale = layer(z)
            log_determinant = log_determinant + log_scale
        return z, log_determinant

    def conditioning(self, z: Tensor, labels: Tensor, is_exact: Tensor) -> Tensor:
        """What the decoder takes. is_exact: [rows, 1], whether z is a posterior's mean and not a draw.

        A mean holds far more of a text than the KL lets through the noise, and the decoder is told when to trust it.
        """
        return torch.cat([z * torch.where(is_exact, _EXACT_GAIN, 1), labels, is_exact], -1)

    def forward(
        self, embeddings: Tensor, positions: Tensor, conditioning: Tensor, reached: Tensor | float = 1, **attention: Any
    ) -> Tensor:
        """The decoder's hidden states. reached: [rows, slots, 1], the slots that `conditioning` reaches.

        It is added to each input and each output, once plainly and once through the gate of its position.
        """
        plain, gated = self.lift(conditioning)[:, None].chunk(2, -1)
        gates = self.gates(positions.clamp(max=_GATED_POSITIONS - 1)).repeat(1, 1, 2)
        first, last = ((plain + gated * gates) * reached).chunk(2, -1)
        inputs = embeddings + first * _INPUT_SHARE
        output = self.decoder.base_model(inputs_embeds=inputs, position_ids=positions, use_cache=False, **attention)
        hidden: Tensor = output.last_hidden_state + last
        return hidden

    def _telling(self) -> Tensor:
        """Which tokens tell for each label. [labels, tokens]."""
        probs = self.word_log_probs.exp()
        ratio = _TELLING_IN_TRAINING if self.training else _TELLING_IN_REWRITES
        return (probs * (len(probs) - 1) > ratio * (probs.sum(0) - probs)) & (len(probs) > 1)


def _gaussian(both: Tensor) -> Gaussian:
    mean, log_variance = both.float().chunk(2, -1)
    return Gaussian(mean, log_variance.clamp(-12, 6))
