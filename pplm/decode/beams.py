"""Beam search for one batch. Each sequence has `num_beams` neighbouring rows of the cache."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pplm.decode.batch import stacked_conditioning
from pplm.decode.outputs import SequenceOutput, overflowed
from pplm.decode.records import Record, Scored, scored_outputs
from pplm.decode.sampling import Sampler, prompt_history
from pplm.models.base import Backbone
from pplm.steering.sequence import Sequence
from pplm.steering.softmax import likeliest
from pplm.steering.state import PerSequence, column
from pplm.steering.subset import survivors


class _Searches(PerSequence):
    """The rows still being searched. Texts are [rows, beams, slots], with the latest token last."""

    per_sequence = ("numbers", "limits", "history", "log_probs", "totals", "ended", "best")

    def __init__(self, batch: list[Sequence], beams: int, steps: int, device: torch.device) -> None:
        self.numbers = torch.arange(len(batch), device=device)
        self.limits = column((row.decoding.max_new_tokens for row in batch), device)
        self.history = prompt_history(batch, steps, device)[:, None].repeat(1, beams, 1)
        self.log_probs = torch.zeros(len(batch), beams, steps, device=device)  # the plain model's
        self.totals = torch.full((len(batch), beams), -torch.inf, device=device)
        self.totals[:, 0] = 0  # the beams start alike, so one stands for all
        self.ended = torch.zeros_like(self.numbers)  # texts so far
        self.best = torch.full_like(self.totals[:, 0], -torch.inf)  # the score of the best of those


class BeamSearch:
    """Finds the text with the best log-probability over its length to the power `length_penalty`; an end counts."""

    @torch.no_grad()
    def __init__(self, backbone: Backbone[Any], batch: list[Sequence], scored: Scored) -> None:
        """scored: none may need mean states, since beams keep no hidden states."""
        self.backbone, self.batch, self.scored, settings = backbone, batch, scored, batch[0].decoding
        self.beams, self.penalty = settings.num_beams, settings.length_penalty
        self.steps = max(row.decoding.max_new_tokens for row in batch)
        self.ends = torch.tensor(backbone.eos_ids if settings.stop_at_eos else [], device=backbone.device).long()
        rows = [row for row in batch for _ in range(self.beams)]
        self.sampler = Sampler(rows, backbone.vocabulary_size, backbone.eos_ids, backbone.device)
        self.cache, _ = backbone.start([row.context for row in rows], self.steps, stacked_conditioning(rows))
        self.cache.most_rows = len(rows)
        self.live = _Searches(batch, self.beams, self.steps, backbone.device)
        self.found: dict[int, tuple[list[int], list[float]]] = {}  # each row's best tokens, and their log-probabilities

    @torch.no_grad()
    def run(self, between_tokens: Callable[[], None] = lambda: None) -> list[SequenceOutput]:
        live = self.live
        tokens = column((row.context[-1] for row in self.batch), live.numbers.device).repeat_interleave(self.beams)
        for step in range(self.steps):
            between_tokens()
            self.cache.expect(step + 1)
            self._advance(self.backbone.logits(self.backbone.step(self.cache, tokens)).log_softmax(-1), step)
            # With a length penalty a beam's score can still rise, so a row also waits for as many texts as beams.
            beaten = (live.ended >= self.beams) & (live.best >= live.totals[:, 0] / (step + 1) ** self.penalty)
            going_on = (~beaten & (live.limits > step + 1)).tolist()
            if not any(going_on):
                break
            if not all(going_on):
                live.keep(staying := survivors(going_on))
                for part in (self.sampler, self.cache):
                    part.keep([row * self.beams + beam for row in staying for beam in range(self.beams)])
            tokens = live.history[..., -1].flatten()
        return self._texts(between_tokens)

    def _advance(self, log_q: Tensor, step: int) -> None:
        live, rows = self.live, len(self.live.numbers)
        allowed = self.sampler.constrained(log_q, live.history.flatten(0, 1), live.numbers.new_tensor([step]))
        gains, tokens = likeliest(allowed, min(self.beams + len(self.ends), allowed.shape[1]))
        totals, plain = (live.totals.view(-1, 1) + gains).view(rows, -1), log_q.gather(1, tokens).view(rows, -1)
        tokens, own = tokens.view(rows, -1), torch.arange(rows, device=tokens.device)[:, None]

        def extended(chosen: Tensor) -> tuple[Tensor, Tensor]:
            parents = chosen // gains.shape[1]
            history = torch.cat([live.history[own, parents, 1:], tokens[own, chosen, None]], -1)
            return history, torch.cat([live.log_probs[own, parents, 1:], plain[own, chosen, None]], -1)

        is_end = torch.isin(tokens, self.ends)
        top = totals.topk(self.beams)
        ending = (is_end[own, top.indices] | (live.limits[:, None] == step + 1)) & top.values.isfinite()
        live.ended += ending.sum(1)
        best = top.values.masked_fill(~ending, -torch.inf).max(1, keepdim=True)
        self._note(best.values[:, 0] / (step + 1) ** self.penalty, *extended(top.indices[own, best.indices]), step + 1)

        live.totals, chosen = totals.masked_fill(is_end, -torch.inf).topk(self.beams)
        live.history, live.log_probs = extended(chosen)
        self.cache.reorder((own * self.beams + chosen // gains.shape[1]).flatten())

    def _note(self, scores: Tensor, history: Tensor, log_probs: Tensor, length: int) -> None:
        live, better = self.live, scores > self.live.best
        texts = zip(history[better, 0, -length:].tolist(), log_probs[better, 0, -length:].tolist(), strict=True)
        self.found.update(zip(live.numbers[better].tolist(), texts, strict=True))
        live.best = live.best.maximum(scores)

    def _texts(self, raise_if_cancelled: Callable[[], None]) -> list[SequenceOutput]:
        if len(self.found) < len(self.batch):
            raise overflowed()
        records = [Record(self.backbone, row, self.scored) for row in self.batch]
        for number, record in enumerate(records):
            for token, log_prob in zip(*self.found[number], strict=True):
                record.add(token, log_prob, stepped=False)
        return scored_outputs(records, raise_if_cancelled)
