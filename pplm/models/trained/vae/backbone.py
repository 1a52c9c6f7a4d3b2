"""A VAE's decoder as a backbone. A row's `conditioning` is its z and its label."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pplm.models.kv import attention
from pplm.models.requests import Context, PromptRequest, Refused
from pplm.models.trained.backbone import TrainedBackbone
from pplm.models.trained.vae.network import VaeNetwork

# A label is pushed this many times as far from the mean of all labels as in training, where many texts show none.
_EMPHASIS = 2.0
_TEXTS_A_BATCH = 64


class LatentBackbone(TrainedBackbone):
    network: VaeNetwork

    def build_context(self, request: PromptRequest) -> Context:
        if request.task == "continue":
            return Context(self.context(request.texts[0]))
        if request.task == "respond":
            return self._reply_to(request, [], self._start_id)
        longest = max(map(len, self.network.encoder_tokenizer.encode(request.texts)))
        if longest > self.network.encoder_length:
            raise Refused(f"has {longest:,} tokens, and the encoder takes {self.network.encoder_length:,}. Shorten it")
        return Context([self._start_id], is_reply=True, render=self.decode)

    @torch.no_grad()
    def conditioning(self, requests: Sequence[PromptRequest], contexts: Sequence[Context]) -> Tensor:
        """Each row's z and label. All of the requests have one task."""
        network = self.network
        is_drawn = requests[0].task in ("continue", "respond")
        z, own_labels = self._from_prior(requests) if is_drawn else self._from_texts(requests)
        wanted = self._numbers([request.target_label for request in requests])
        labels = torch.where(wanted[:, None] >= 0, network.one_hot(wanted.clamp(min=0)), own_labels)
        mean = labels.mean(1, keepdim=True)
        emphasised = mean + _EMPHASIS * (labels - mean)
        is_exact = torch.full((len(z), 1), not is_drawn and network.about["learns_means"], device=self.device)
        return network.conditioning(z, torch.where(wanted[:, None] >= 0, emphasised, labels), is_exact)

    @torch.no_grad()
    def embeddings(self, requests: Sequence[PromptRequest]) -> Tensor:
        """The posterior's centre for each request's text. [rows, latent]."""
        texts, labels = [each.texts[0] for each in requests], [each.source_label for each in requests]
        return self._encoded(texts, labels, [None] * len(requests))[0]

    def _from_prior(self, requests: Sequence[PromptRequest]) -> tuple[Tensor, Tensor]:
        """z, and a label drawn as often as the examples had it."""
        network = self.network
        uniforms = torch.stack([request.uniforms(1 + network.latent_size) for request in requests])
        noise = torch.special.ndtri(uniforms[:, 1:].double() + 2**-25).float().to(self.device)
        totals = torch.tensor(network.about["label_counts"] or [1]).cumsum(0)
        condition = labels = network.one_hot((uniforms[:, :1] * totals[-1] >= totals[:-1]).sum(1).to(self.device))
        if network.has_pairs:
            most = min(network.about["max_source_tokens"], network.encoder_length)
            sources = network.encoder_tokenizer.encode([request.texts[0] for request in requests])
            condition = self._pooled([tokens[:most] for tokens in sources])
        return network.prior(condition).at(noise), labels

    def _from_texts(self, requests: Sequence[PromptRequest]) -> tuple[Tensor, Tensor]:
        """z and the labels of each request's texts, summed with the weights of its task."""
        each = [(text, request.source_label, request.target_label) for request in requests for text in request.texts]
        distinct = {key: at for at, key in enumerate(dict.fromkeys(each))}
        both = torch.cat(self._encoded(*zip(*distinct, strict=True)), 1)[[distinct[key] for key in each]]
        shares = [
            {"rewrite": [1], "interpolate": [1 - a.share, a.share], "analogy": [1, -1, 1]}[a.task] for a in requests
        ]
        mixed = (both.new_tensor(shares)[..., None] * both.unflatten(0, (len(requests), -1))).sum(1)
        return mixed[:, : self.network.latent_size], mixed[:, self.network.latent_size :]

    def _encoded(
        self, texts: Sequence[str], labels: Sequence[str | None], targets: Sequence[str | None]
    ) -> tuple[Tensor, Tensor]:
        """z and the label of each text. The words that tell for its label are left out if its target is another."""
        network, tokens = self.network, self.network.encoder_tokenizer.encode(texts)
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

    def _context_conditioning(self, conditioning: Tensor | None) -> Tensor | None:
        return None if self.network.has_pairs else conditioning

    def _network(
        self, embeddings: Tensor, positions: Tensor, attend: attention.Pass, conditioning: Tensor | None
    ) -> Tensor:
        """One pass. With no conditioning, z reaches no token: the decoder reads a source, or a finished text."""
        reached = conditioning is not None
        if conditioning is None:
            conditioning = embeddings.new_zeros(len(embeddings), self.network.lift.in_features)
        return self.network.forward(embeddings, positions, conditioning, reached, pplm_pass=attend)
