"""A VAE's decoder as a backbone. A row's `given` is its z and its label."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pplm.backbones.asks import Ask, Context, Refused
from pplm.backbones.kv import attention
from pplm.generators.backbone import TrainedBackbone
from pplm.generators.vae.network import VaeNetwork

# A label is pushed this many times as far from the mean of all labels as in training, where many texts show none.
_EMPHASIS = 2.0
_TEXTS_A_BATCH = 64


class LatentBackbone(TrainedBackbone):
    def __init__(self, network: VaeNetwork, name: str, revision: str) -> None:
        self.network = network.eval().requires_grad_(False)
        head = network.decoder.get_output_embeddings()
        super().__init__(network.decoder, head, network.speller, network.end_id, name, revision)
        self.context_length, self._start_id = network.context_length, network.start_id
        self._take_over()

    def frame(self, ask: Ask) -> Context:
        if ask.task == "continue":
            return Context(self.context(ask.texts[0]))
        if ask.task == "respond":
            source, notes = self._source(ask, self.network.about["max_source_tokens"], marks=1)
            return Context([*source, self._start_id], is_reply=True, render=self.decode, notes=notes)
        if (longest := max(map(len, self.network.encoder_speller.encode(ask.texts)))) > self.network.encoder_length:
            raise Refused(f"has {longest:,} tokens, and the encoder takes {self.network.encoder_length:,}. Shorten it")
        return Context([self._start_id], is_reply=True, render=self.decode)

    @torch.no_grad()
    def given(self, asks: Sequence[Ask], contexts: Sequence[Context]) -> Tensor:
        """All of the asks have one task."""
        network = self.network
        is_drawn = asks[0].task in ("continue", "respond")
        z, own_labels = self._from_prior(asks) if is_drawn else self._from_texts(asks)
        wanted = self._numbers([ask.target_label for ask in asks])
        labels = torch.where(wanted[:, None] >= 0, network.one_hot(wanted.clamp(min=0)), own_labels)
        mean = labels.mean(1, keepdim=True)
        emphasised = mean + _EMPHASIS * (labels - mean)
        is_exact = torch.full((len(z), 1), not is_drawn and network.about["learns_means"], device=self.device)
        return network.given(z, torch.where(wanted[:, None] >= 0, emphasised, labels), is_exact)

    @torch.no_grad()
    def embeddings(self, asks: Sequence[Ask]) -> Tensor:
        """The posterior's centre for each ask's text. [rows, latent]."""
        return self._encoded([ask.texts[0] for ask in asks], [ask.source_label for ask in asks], [None] * len(asks))[0]

    def _from_prior(self, asks: Sequence[Ask]) -> tuple[Tensor, Tensor]:
        """z, and a label drawn as often as the examples had it."""
        network = self.network
        uniforms = torch.stack([ask.uniforms(1 + network.latent_size) for ask in asks])
        noise = torch.special.ndtri(uniforms[:, 1:].double() + 2**-25).float().to(self.device)
        totals = torch.tensor(network.about["label_counts"] or [1]).cumsum(0)
        condition = labels = network.one_hot((uniforms[:, :1] * totals[-1] >= totals[:-1]).sum(1).to(self.device))
        if network.has_pairs:
            most = min(network.about["max_source_tokens"], network.encoder_length)
            condition = self._pooled(
                [each[:most] for each in network.encoder_speller.encode([a.texts[0] for a in asks])]
            )
        return network.prior(condition).at(noise), labels

    def _from_texts(self, asks: Sequence[Ask]) -> tuple[Tensor, Tensor]:
        """z and the labels of each ask's texts, summed with the weights of its task."""
        each = [(text, ask.source_label, ask.target_label) for ask in asks for text in ask.texts]
        distinct = {key: at for at, key in enumerate(dict.fromkeys(each))}
        both = torch.cat(self._encoded(*zip(*distinct, strict=True)), 1)[[distinct[key] for key in each]]
        shares = [{"rewrite": [1], "interpolate": [1 - a.share, a.share], "analogy": [1, -1, 1]}[a.task] for a in asks]
        mixed = (both.new_tensor(shares)[..., None] * both.unflatten(0, (len(asks), -1))).sum(1)
        return mixed[:, : self.network.latent_size], mixed[:, self.network.latent_size :]

    def _encoded(
        self, texts: Sequence[str], labels: Sequence[str | None], targets: Sequence[str | None]
    ) -> tuple[Tensor, Tensor]:
        """z and the label of each text. The words that tell for its label are left out if its target is another."""
        network, tokens = self.network, self.network.encoder_speller.encode(texts)
        own, blanked = self._numbers(labels if network.labels else [None] * len(texts)), None
        if network.labels:
            own, wanted = torch.where(own >= 0, own, network.likeliest_labels(tokens)), self._numbers(targets)
            blanked = own.masked_fill((wanted < 0) | (wanted == own), -1)
        one_hot = network.one_hot(own.clamp(min=0))
        return network.through_flow(network.posterior(self._pooled(tokens, blanked), one_hot).mean)[0], one_hot

    def _pooled(self, texts: list[list[int]], blanked: Tensor | None = None) -> Tensor:
        batches = (slice(first, first + _TEXTS_A_BATCH) for first in range(0, len(texts), _TEXTS_A_BATCH))
        return torch.cat([self.network.pool(texts[at], None if blanked is None else blanked[at]) for at in batches])

    def _numbers(self, labels: Sequence[str | None]) -> Tensor:
        numbers = [-1 if label is None else self.network.labels.index(label) for label in labels]
        return torch.tensor(numbers, device=self.device)

    def _given_to_context(self, given: Tensor | None) -> Tensor | None:
        return None if self.network.has_pairs else given

    def _network(self, embeddings: Tensor, positions: Tensor, attend: attention.Pass, given: Tensor | None) -> Tensor:
        """With nothing given, z reaches no token: the decoder reads a source, or a finished text."""
        reached = given is not None
        given = embeddings.new_zeros(len(embeddings), self.network.lift.in_features) if given is None else given
        return self.network.forward(embeddings, positions, given, reached, pplm_pass=attend)
