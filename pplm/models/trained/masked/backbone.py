"""A masked language model trained as `seq2seq` or `causal`, as a backbone."""

from torch import Tensor
from torch.nn.functional import pad

from pplm.models.kv import attention
from pplm.models.requests import Context, PromptRequest
from pplm.models.trained import masks
from pplm.models.trained.backbone import TrainedBackbone
from pplm.models.trained.masked.network import MaskedNetwork


class MaskedBackbone(TrainedBackbone):
    network: MaskedNetwork

    def build_context(self, request: PromptRequest) -> Context:
        tokens = self.context(request.texts[0])
        return Context(tokens, notes=self._unknown(tokens))

    def _network(
        self, embeddings: Tensor, positions: Tensor, attend: attention.Pass, conditioning: Tensor | None
    ) -> Tensor:
        return self.network.forward(embeddings, positions, pplm_pass=attend)


class Seq2seqBackbone(MaskedBackbone):
    def context(self, prompt: str) -> list[int]:
        """A prompt's tokens as the target of an empty source."""
        return [self._start_id, self.network.end_id, *self.encode([prompt])[0]]

    def build_context(self, request: PromptRequest) -> Context:
        return self._reply_to(request, [self._start_id], self.network.end_id)

    def _read_whole(
        self, tokens: Tensor, present: Tensor, positions: Tensor, conditioning: Tensor | None
    ) -> tuple[Tensor, attention.Prefill]:
        # A source sees its [SEP], though that token is left to the first step. After a target this one changes nothing.
        tokens, present = pad(tokens, (0, 1), value=self.network.end_id), pad(present, (0, 1), value=True)
        positions = pad(positions, (0, 1))
        positions[:, -1] = positions[:, -2] + 1
        prefill = attention.Prefill(masks.seq2seq(present, self.network.in_source(tokens, present)))
        return self._run(self._embed(tokens), positions, prefill, conditioning)[:, :-1], prefill
