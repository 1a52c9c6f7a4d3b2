"""A masked language model under a mask that lets it generate (Dong et al. 2019; Yang et al. 2019)."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM

from pplm.models.trained import masks
from pplm.models.trained.format import Network, built


class MaskedNetwork(Network):
    """A masked language model, whose texts start with [CLS] and end with [SEP].

    Its hidden state enters the head's last layer, so logits are linear in it.
    """

    def __init__(self, about: dict[str, Any]) -> None:
        super().__init__(about)
        self.objective: str = about["objective"]
        self.start_id, self.end_id, self.mask_id = (int(about["tokens"][name]) for name in ("cls", "sep", "mask"))
        self.model = built(AutoModelForMaskedLM, about["config"])
        self.head = self.model.get_output_embeddings()
        self._head_name = next(name for name, module in self.model.named_modules() if module is self.head)
        self.model.set_submodule(self._head_name, nn.Identity())
        self._first_position = first_position(self.model.config)
        self.context_length = self.model.config.max_position_embeddings - self._first_position

    @property
    def language_model(self) -> Any:
        return self.model

    @torch.no_grad()
    def start_from(self, base: Any, kept: list[int]) -> None:
        """Take the base model's weights. kept: the base's number for each of this vocabulary's tokens."""
        weights = base.state_dict()
        for name, own in self.named_parameters():
            weight = weights[name.removeprefix("model.") if name.startswith("model.") else self._head_name + name[4:]]
            own.copy_(weight if weight.shape == own.shape else weight[kept])

    def forward(self, embeddings: Tensor, positions: Tensor, **attention: Any) -> Tensor:
        positions = positions.clamp(0, self.context_length - 1) + self._first_position
        hidden: Tensor = self.model(inputs_embeds=embeddings, position_ids=positions, **attention).logits
        return hidden

    def read(self, tokens: Tensor, present: Tensor, positions: Tensor, following: Tensor) -> Tensor:
        """For each slot, the hidden state that predicts the next one's token, whose position is `following`.

        All [rows, slots]. Under `permutation` that state is of a [MASK] at the position to predict.
        """
        if self.objective == "permutation":
            tokens = torch.cat([tokens, torch.full_like(tokens, self.mask_id)], 1)
            positions, visible = torch.cat([positions, following], 1), masks.with_queries(present)
        elif self.objective == "seq2seq":
            visible = masks.seq2seq(present, self.in_source(tokens, present))
        else:
            visible = masks.triangular(present)
        hidden = self.forward(self.embed(tokens), positions, attention_mask=torch.where(visible, 0, -torch.inf))
        return hidden[:, -present.shape[1] :]

    def in_source(self, tokens: Tensor, present: Tensor) -> Tensor:
        """Whether each slot is in the source, which runs up to the first [SEP] and holds it."""
        is_sep = (tokens == self.end_id) & present
        return is_sep.cumsum(1) == is_sep


def first_position(config: Any) -> int:
    """The number of a text's first position. RoBERTa counts from after its padding token's number."""
    return int(config.pad_token_id) + 1 if config.model_type == "roberta" else 0
