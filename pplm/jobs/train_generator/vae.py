"""Trains a text VAE on its evidence lower bound, with the remedies for posterior collapse."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pplm.jobs.train_generator.objective import Objective
from pplm.jobs.train_generator.spec import VaeSpec
from pplm.models.trained.format import padded
from pplm.models.trained.vae.network import Gaussian, VaeNetwork

_ANNEALING = 0.3  # of the steps, for the linear ramp
_EXACT_NOISE = 0.15  # of the posterior's, in a text that is decoded from its mean. It keeps the space smooth.
_CYCLES = 4
_EARLY = 0.02  # of the steps, which extra encoder steps come before
_BLANKED_SHARE = 0.5  # of labelled texts, whose telling words the encoder does not see
_ACTIVE_VARIANCE = 0.01  # of a unit's mean over texts (Burda et al. 2016)
_IMPORTANCE_SAMPLES = 20
_COLLAPSED_NATS = 2.0
Row = tuple[list[int], list[int]]  # the tokens that the decoder reads first, and those that it writes


class _Encoded(NamedTuple):
    posterior: Gaussian
    prior: Gaussian
    labels: Tensor  # [rows, labels]


def kl_weight(schedule: str, done: float) -> float:
    """The KL term's weight after a share of the steps. A cycle climbs for its first half (Fu et al. 2019)."""
    return min(1, {"none": 1, "linear": done / _ANNEALING, "cyclical": done * _CYCLES % 1 * 2}[schedule])


class VaeObjective(Objective[VaeNetwork, VaeSpec]):
    weighted_examples = 500  # that the perplexity is of. Each takes a pass for every importance sample.

    def __init__(self, network: VaeNetwork, spec: VaeSpec) -> None:
        super().__init__(network, spec)
        self.check_room(network.context_length - 2)
        self._encoder_outputs = self._for_encoder([each.output for each in spec.examples], spec.max_text_tokens)
        self._encoder_sources = self._for_encoder([each.source or "" for each in spec.examples], spec.max_source_tokens)
        numbers = {label: at for at, label in enumerate(network.labels)}
        self._labels = [numbers.get(example.label or "", 0) for example in spec.examples]
        self._mean_length = fmean(len(tokens) + 1 for tokens in self.outputs)

    def fresh_matrices(self) -> list[nn.Parameter]:
        stacks = () if self.spec.decoder else (self.network.encoder.transformer, self.network.decoder.base_model.h)
        return [weight for stack in stacks for weight in stack.parameters() if weight.ndim == 2]

    def extra_updates(self, step: int) -> list[list[nn.Parameter]]:
        """More updates of the encoder alone, so that it does not lag behind the decoder (He et al. 2019)."""
        network = self.network
        if not self.spec.encoder_steps or step >= _EARLY * self.spec.steps:
            return []
        parts = (network.decoder, network.lift, network.gates, network.to_words)
        return [[weight for part in parts for weight in part.parameters()]] * self.spec.encoder_steps

    def loss(self, batch: Sequence[int], step: int) -> Tensor:
        spec, done = self.spec, step / self.spec.steps
        encoded = self._encode(batch, _BLANKED_SHARE)
        conditioning, kl, _ = self._draw(encoded, spec.mean_share)
        total = self._reconstruction(self._rows(batch), conditioning, step).sum()
        tokens = sum(len(self.outputs[at]) + 1 for at in batch)
        # A batch holds texts of like length, and longer ones need more of z.
        free = spec.free_bits * tokens / self._mean_length
        total = total + kl_weight(spec.kl_annealing, done) * kl.sum(0).clamp(min=free).sum()
        if spec.bow_weight:
            words, present = padded([self.outputs[at] for at in batch], conditioning.device)
            log_probs = self.network.head(self.network.to_words(conditioning)).float().log_softmax(-1)
            total = total - spec.bow_weight * (log_probs.gather(1, words) * present).sum()
        return total / tokens

    def measure(self, examples: Sequence[int], raise_if_cancelled: Callable[[], None]) -> dict[str, float]:
        """A point of the training curve, in nats a text."""
        reconstruction, divergence, means = 0.0, 0.0, []
        for batch in self.in_batches(examples, raise_if_cancelled):
            encoded = self._encode(batch)
            conditioning, kl, _ = self._draw(encoded)
            reconstruction += self._reconstruction(self._rows(batch), conditioning).sum().item() / len(examples)
            divergence += kl.sum().item() / len(examples)
            means.append(self.network.through_flow(encoded.posterior.mean)[0] - encoded.prior.mean)
        active = int((torch.cat(means).var(0, correction=0) > _ACTIVE_VARIANCE).sum())
        return {"reconstruction": round(reconstruction, 3), "kl": round(divergence, 3), "active_units": active}

    def held_out_loss(self, point: Mapping[str, float]) -> float:
        return point["reconstruction"] + point["kl"]

    def report(self, raise_if_cancelled: Callable[[], None]) -> tuple[dict[str, Any], list[str]]:
        result, warnings = super().report(raise_if_cancelled)
        result |= {"latent_size": self.spec.latent_size, "labels": self.network.labels}
        result["perplexity"] = round(self._perplexity(self.held_out[: self.weighted_examples], raise_if_cancelled), 3)
        result["collapsed"] = result["kl"] < _COLLAPSED_NATS or (len(self.held_out) > 1 and not result["active_units"])
        if result["collapsed"]:
            warnings.append(
                f"The posterior has collapsed: KL is {result['kl']:.2f} nats a text, with {result['active_units']} of "
                f"{self.spec.latent_size} units active. So z says next to nothing of a text, and rewrites will ignore "
                "their input. Raise free_bits, bow_weight or steps."
            )
        return result, warnings

    def _perplexity(self, examples: Sequence[int], raise_if_cancelled: Callable[[], None]) -> float:
        """The perplexity for each token, from the importance-weighted bound on log p(x|c)."""
        total = 0.0
        for batch in self.in_batches(examples, raise_if_cancelled):
            encoded, weights = self._encode(batch), []
            for _ in range(_IMPORTANCE_SAMPLES):
                raise_if_cancelled()
                conditioning, _kl, log_ratio = self._draw(encoded)
                weights.append(-self._reconstruction(self._rows(batch), conditioning) - log_ratio)
            total += (torch.stack(weights).logsumexp(0) - math.log(_IMPORTANCE_SAMPLES)).sum().item()
        return math.exp(min(-total / sum(len(self.outputs[at]) + 1 for at in examples), 700))

    def _for_encoder(self, texts: list[str], most: int) -> list[list[int]]:
        return [each[: min(most, self.network.encoder_length)] for each in self.network.encoder_tokenizer.encode(texts)]

    def _encode(self, batch: Sequence[int], blanked_share: float = 0) -> _Encoded:
        network = self.network
        numbers = torch.tensor([self._labels[at] for at in batch], device=network.device)
        blanked = numbers.masked_fill(torch.rand(len(batch), device=numbers.device) >= blanked_share, -1)
        pooled = network.pool([self._encoder_outputs[at] for at in batch], blanked if network.labels else None)
        labels = network.one_hot(numbers)
        condition = network.pool([self._encoder_sources[at] for at in batch]) if network.has_pairs else labels
        return _Encoded(network.posterior(pooled, condition), network.prior(condition), labels)

    def _draw(self, encoded: _Encoded, exact_share: float = 0) -> tuple[Tensor, Tensor, Tensor]:
        """What the decoder is given, each unit's KL, and log q(z) − log p(z)."""
        posterior, prior, labels = encoded
        noise = torch.randn_like(posterior.mean)
        base = posterior.at(noise)
        z, log_determinant = self.network.through_flow(base)
        log_ratio = posterior.log_density(base) - log_determinant - prior.log_density(z)
        # Exact without a flow. What a flow changes has no closed form, so that part is this draw's.
        kl = posterior.divergence(prior) + prior.log_density(base) - prior.log_density(z) - log_determinant
        is_exact = torch.rand(len(z), 1, device=z.device) < exact_share
        if exact_share:
            z = torch.where(is_exact, self.network.through_flow(posterior.at(noise * _EXACT_NOISE))[0], z)
        return self.network.conditioning(z, labels, is_exact), kl, log_ratio.sum(-1)

    def _rows(self, batch: Sequence[int]) -> list[Row]:
        return [(self.sources[at], self.outputs[at]) for at in batch]

    def _reconstruction(self, rows: Sequence[Row], conditioning: Tensor, step: int | None = None) -> Tensor:
        """−log p(x|z,c) of each row. In a training step, some inputs are blanked and some are the model's guesses."""
        network, spec, device = self.network, self.spec, conditioning.device
        dropout, guessed = (0, 0) if step is None else (spec.word_dropout, spec.scheduled_sampling * step / spec.steps)
        texts = [[*read, network.start_id, *written, network.end_id] for read, written in rows]
        tokens, present = padded(texts, device)
        inputs, positions = tokens[:, :-1], torch.arange(tokens.shape[1] - 1, device=device)[None]
        starts = torch.tensor([len(read) for read, _ in rows], device=device)[:, None]
        reached, is_text = (positions >= starts)[..., None], positions > starts
        if guessed:
            with torch.no_grad():
                logits = network.head(network(network.embed(inputs), positions, conditioning, reached))
            guesses = logits.float().softmax(-1).flatten(0, 1).multinomial(1).view_as(inputs).roll(1, 1)
            inputs = torch.where(is_text & (torch.rand(inputs.shape, device=device) < guessed), guesses, inputs)
        kept = ~(is_text & (torch.rand(inputs.shape, device=device) < dropout))
        hidden = network(network.embed(inputs) * kept[..., None], positions, conditioning, reached)
        predicted = present[:, 1:] & reached[..., 0]
        losses = cross_entropy(network.head(hidden[predicted]).float(), tokens[:, 1:][predicted], reduction="none")
        return losses.new_zeros(predicted.shape).masked_scatter(predicted, losses).sum(1)
