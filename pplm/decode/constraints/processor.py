"""The logits processor of constraints and token healing. Choices are made on the host, between steps."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from pplm.decode.constraints.draft import Choice
from pplm.decode.constraints.rules import Progress, Rules
from pplm.decode.constraints.tokens import TokenSet
from pplm.steering.base import Group, LogitsProcessor, PlainPass

_SHARPNESS = 2.0  # above 1, so that a favoured token is drawn where it fits and nowhere else
_MOST_LEAD = 8.0  # of a favoured token's logit over the best one's
_FAVOURED = 1.0  # a token whose logit rose by more was not the model's own choice
_NEVER = 1e4  # the level of a place in the table that holds no token


class ConstraintProcessor(LogitsProcessor):
    per_sequence = (
        *("_progress", "_choices", "_drawn", "_mask", "_tokens", "_levels", "_may_end", "_fits", "_gains"),
        *("_unhurried_mask", "_wanted", "_is_cut_short"),
    )

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        rules: list[Rules] = [each.rules for each in group.sequences if each.rules]
        rows, width, device = len(rules), max(each.most_favoured for each in rules), group.backbone.device
        self._progress = list(map(Progress, rules))
        self._choices: list[Choice | None] = [None] * rows
        self._size, self._end = group.backbone.vocabulary_size, group.backbone.eos_ids[0]
        self._drawn = torch.zeros(rows, dtype=torch.long, device=device)
        self._mask = torch.zeros(rows, (self._size + 7) // 8, dtype=torch.uint8, device=device)  # a bit for each token
        self._tokens = torch.zeros(rows, width, dtype=torch.long, device=device)
        self._levels, self._fits, self._gains = (torch.zeros(rows, width, device=device) for _ in range(3))
        self._may_end = torch.zeros(rows, dtype=torch.bool, device=device)
        # What would be allowed with tokens enough, and the model's best among that.
        self._unhurried_mask, self._wanted = torch.zeros_like(self._mask), torch.zeros_like(self._drawn)
        self._is_cut_short = [False] * rows
        bits = torch.arange(256, device=device)[:, None] >> torch.arange(8, device=device) & 1
        self._bias_of_byte = bits.float().log()  # [256, 8], each 0 or −∞
        self._is_idle = self._favours = self._hurries = False

    def observe(self, plain: PlainPass, is_new: bool) -> None:
        self._drawn.copy_(plain.tokens)

    def prepare(self, steps: list[int]) -> None:
        if self._is_idle:
            return
        self._take_drawn()
        self._choices = [each.choice() for each in self._progress]
        self._is_idle = not any(self._choices)
        self._favours = any(each.levels or each.ends_if_blocked for each in self._choices if each)
        if self._is_idle:
            return
        width = self._tokens.shape[1]
        choices = [each or Choice((1 << self._size) - 1) for each in self._choices]
        _pack([each.allowed for each in choices], self._mask)
        self._hurries = any(each.withheld or each.urged for each in choices)
        if self._hurries:
            _pack([each.allowed | each.withheld for each in choices], self._unhurried_mask)
        self._favours |= self._hurries
        if self._favours:
            self._tokens.copy_(torch.tensor([[*each.levels, *[0] * width][:width] for each in choices]))
            self._levels.copy_(torch.tensor([[*each.levels.values(), *[_NEVER] * width][:width] for each in choices]))
            self._may_end.copy_(torch.tensor([each.ends_if_blocked for each in choices]))

    def process(self, plain: PlainPass, logits: Tensor) -> Tensor:
        if self._is_idle:
            return logits
        # A method may have left −∞ on tokens that are now the only ones allowed.
        finite = logits.clamp(min=-_NEVER)
        allowed = self._masked(finite, self._mask)
        if not self._favours:
            return allowed
        best, best_allowed = logits.amax(1), allowed.amax(1)
        if self._hurries:
            best_unhurried, wanted = self._masked(finite, self._unhurried_mask).max(1)
            self._wanted.copy_(wanted.masked_fill(self._may_end & (best > best_unhurried), self._end))
        is_blocked = self._may_end & (best > best_allowed)
        allowed[:, self._end] = best.where(is_blocked, allowed[:, self._end])
        own = allowed.gather(1, self._tokens)
        self._fits.copy_(own - best[:, None])
        lead = (_SHARPNESS * (self._fits - self._levels)).clamp(max=_MOST_LEAD)
        raised = best.where(is_blocked, best_allowed)[:, None] + lead
        self._gains.copy_(raised - own)
        return allowed.scatter_reduce_(1, self._tokens, raised, "amax")

    def has_cut_short(self, row: int, last_token: int) -> bool:
        choice, progress = self._choices[row], self._progress[row]
        if choice and choice.withheld and progress.overrules(choice, last_token, 0, int(self._wanted[row])):
            return True
        return self._is_cut_short[row]

    def _masked(self, logits: Tensor, mask: Tensor) -> Tensor:
        return embedding(mask.int(), self._bias_of_byte).flatten(1)[:, : self._size] + logits

    def _take_drawn(self) -> None:
        drawn, wanted, fits, gains = (each.tolist() for each in (self._drawn, self._wanted, self._fits, self._gains))
        for row, (progress, choice) in enumerate(zip(self._progress, self._choices, strict=True)):
            if choice:
                gain = dict(zip(choice.levels, gains[row], strict=False)).get(drawn[row], 0)
                self._is_cut_short[row] |= progress.overrules(choice, drawn[row], gain, wanted[row])
                progress.add(drawn[row], dict(zip(choice.levels, fits[row], strict=False)), gain > _FAVOURED)


def _pack(sets: list[TokenSet], mask: Tensor) -> None:
    packed = bytearray(b"".join(each.to_bytes(mask.shape[1], "little") for each in sets))
    mask.copy_(torch.frombuffer(packed, dtype=torch.uint8).view(mask.shape))
