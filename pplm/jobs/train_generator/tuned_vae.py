"""Tunes the default VAE's decoder. With texts, every other step writes from templates and not from z."""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from pplm.jobs.train_generator.spec import VaeSpec
from pplm.jobs.train_generator.tuned_vae_start import encoder_text
from pplm.jobs.train_generator.vae import Row, VaeObjective
from pplm.models.trained.pointers import Span
from pplm.models.trained.tuned import cues
from pplm.models.trained.tuned.network import TunedNetwork

_TELLING_SHARE = 0.75  # of labelled templates, whose blanks are the words that give the label away
_ALLOWED_EVIDENCE = (-1.0, 2.0)  # the range of what those leave
_WHOLE_SHARE = 0.1  # of the other templates, which have no blank
_LONGEST_BLANK = 4  # words


class TunedObjective(VaeObjective):
    network: TunedNetwork
    weighted_examples = 50

    def __init__(self, network: TunedNetwork, spec: VaeSpec) -> None:
        super().__init__(network, spec)
        self._encoder_outputs = self._for_encoder(list(map(encoder_text, spec.examples)), spec.max_text_tokens)
        # The feed-forward layers hold most of the weights, and most of what the model knows.
        for name, weight in network.decoder.named_parameters():
            weight.requires_grad_(not (".mlp." in name and weight.ndim == 2))

    def loss(self, batch: Sequence[int], step: int) -> Tensor:
        spec, encoded = self.spec, self._encode(batch)
        if spec.has_pairs or step % 2 == 0:
            rows, conditioning = self._rows(batch), self._draw(encoded, spec.mean_share)[0]
        else:
            rows = [self._from_template(at, Random(f"{spec.seed}/{step}/{at}")) for at in batch]
            no_z = torch.zeros_like(encoded.posterior.mean)
            conditioning = self.network.conditioning(no_z, encoded.labels, no_z[:, :1].bool())
        return self._reconstruction(rows, conditioning, step).sum() / sum(len(output) + 1 for _, output in rows)

    def _from_template(self, at: int, random: Random) -> Row:
        """The tokens of a template of the example, and of the text."""
        network, example = self.network, self.spec.examples[at]
        most = min(self.spec.max_text_tokens, network.context_length // 2 - 1)
        text = example.output if len(self.outputs[at]) < most else network.tokenizer.decode(self.outputs[at][:most])
        if example.label and random.random() < _TELLING_SHARE:
            blanks = cues.telling_spans(network.about["cues"][example.label], text, random.uniform(*_ALLOWED_EVIDENCE))
        else:
            blanks = _random_blank(text, random)
        tokens, spans = network.template(text, blanks)
        return tokens[: network.context_length - most - 2], network.pointers.target(text, spans)[:most]


def _random_blank(text: str, random: Random) -> list[Span]:
    if not (words := list(cues.WORD.finditer(text))) or random.random() < _WHOLE_SHARE:
        return []
    first = random.randrange(len(words))
    blanked = words[first : first + random.randint(1, _LONGEST_BLANK)]
    return [(blanked[0].start(), blanked[-1].end())]
