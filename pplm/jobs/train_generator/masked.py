"""Trains a masked language model to predict each next token under the mask of its objective."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pplm.jobs.train_generator import vocabularies
from pplm.jobs.train_generator.objective import Objective
from pplm.jobs.train_generator.spec import MaskedLmSpec
from pplm.models.pretrained.files import load_masked
from pplm.models.trained import pointers
from pplm.models.trained.format import padded, saved_config
from pplm.models.trained.masked.network import MaskedNetwork
from pplm.models.trained.tokenizer import TextTokenizer

# Of the orders under `permutation`. Shuffling alone would almost never give the two that are most asked for.
_FORWARD_SHARE = 0.2
_BACKWARD_SHARE = 0.1


def new_masked_lm(spec: MaskedLmSpec) -> MaskedNetwork:
    """The base model, with the vocabulary and the pointers that the spec asks for."""
    base, base_tokenizer, revision = load_masked(spec.base, spec.revision)
    sources, outputs = [each.source or "" for each in spec.examples], [each.output for each in spec.examples]
    saved = vocabularies.pretrained(base_tokenizer, outputs)
    tokenizer, kept = TextTokenizer(saved), list(range(base.config.vocab_size))
    lengths = Counter(min(len(tokens), spec.max_text_tokens) for tokens in tokenizer.encode(outputs))
    if spec.keep_tokens:
        saved, kept = vocabularies.cut_down(saved, sources + outputs)
    if spec.pointers:
        kept = kept[: TextTokenizer(saved).size] + vocabularies.last_tokens(base_tokenizer, pointers.STAND_INS)
        saved["pointers"] = len(pointers.STAND_INS)
    # Dropout on attention's weights rules out the fused kernels.
    off = {name: 0.0 for name in ("attention_dropout", "attention_probs_dropout_prob") if hasattr(base.config, name)}
    about = {
        "kind": "masked_lm",
        "objective": spec.objective,
        "config": saved_config(base.config, vocab_size=len(kept), **off),
        "speller": saved,
        "tokens": {name: kept.index(getattr(base_tokenizer, f"{name}_token_id")) for name in ("cls", "sep", "mask")},
        "max_source_tokens": spec.max_source_tokens,
        "lengths": sorted(lengths.items()),
        "origin": {"model_revision": revision},
    }
    if spec.pointers:
        about["pointers"] = pointers.fitted(sources, outputs)
    network = MaskedNetwork(about)
    network.start_from(base, kept)
    return network


class MaskedLmObjective(Objective[MaskedNetwork, MaskedLmSpec]):
    def __init__(self, network: MaskedNetwork, spec: MaskedLmSpec) -> None:
        super().__init__(network, spec)
        self.check_room(network.context_length - 2 - spec.has_pairs)
        if spec.labels():
            self.warnings.append("A masked model takes no labels, so they are left out. train_vae uses them.")

    def loss(self, batch: Sequence[int], step: int) -> Tensor:
        return self._losses(batch).mean()

    def measure(self, examples: Sequence[int], raise_if_cancelled: Callable[[], None]) -> dict[str, float]:
        losses = torch.cat([self._losses(batch) for batch in self.in_batches(examples, raise_if_cancelled)])
        return {"loss": round(losses.mean().item(), 4)}

    def report(self, raise_if_cancelled: Callable[[], None]) -> tuple[dict[str, Any], list[str]]:
        result, warnings = super().report(raise_if_cancelled)
        perplexity = round(math.exp(min(result["loss"], 700)), 3)
        return result | {"perplexity": perplexity, "vocabulary_size": self.network.head.out_features}, warnings

    def _losses(self, batch: Sequence[int]) -> Tensor:
        """The loss of each token that is predicted."""
        network, sep = self.network, [self.network.end_id]
        sources = [self.sources[at] + sep if self.spec.has_pairs else [] for at in batch]
        rows = [[network.start_id, *source, *self.outputs[at], *sep] for source, at in zip(sources, batch, strict=True)]
        tokens, present = padded(rows, network.device)
        positions = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
        if network.objective == "permutation":
            positions = random_orders(present)
            tokens = tokens.gather(1, positions)
        hidden = network.read(tokens[:, :-1], present[:, :-1], positions[:, :-1], positions[:, 1:])
        predicted = (present & ~network.in_source(tokens, present) if self.spec.has_pairs else present)[:, 1:]
        return cross_entropy(network.head(hidden[predicted]).float(), tokens[:, 1:][predicted], reduction="none")


def random_orders(present: Tensor) -> Tensor:
    """Each row's positions in the order to predict them, with [CLS] first and padding last."""
    slots = torch.arange(present.shape[1], device=present.device) / present.shape[1]
    kind = torch.rand(len(present), 1, device=present.device)
    keys = torch.rand(present.shape, device=present.device)
    keys = torch.where(kind < _FORWARD_SHARE, slots, torch.where(kind > 1 - _BACKWARD_SHARE, 1 - slots, keys))
    keys[:, 0] = -1
    return keys.masked_fill(~present, 2).argsort(stable=True)
