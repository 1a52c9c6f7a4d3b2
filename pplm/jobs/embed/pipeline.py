"""The plan embeds every prompt, with checkpoints, and each chunk finds some prompts' neighbours."""

import time
from typing import cast

import safetensors.torch
import torch
from torch import Tensor

from pplm.decode.batching import Ranges, cut
from pplm.jobs.embed.embedding import PROMPTS_A_CHUNK, Embedding, with_neighbours
from pplm.jobs.embed.spec import EmbedSpec
from pplm.jobs.pipeline import Output, Pipeline, Plan, Result, Step, provenance
from pplm.models.trained.vae.backbone import LatentBackbone

CHECKPOINT_SECONDS = 10.0
_CHECKPOINT_BYTES = 4 * 2**20


class EmbedPipeline(Pipeline[EmbedSpec]):
    long_phases = ("prepare",)
    _embeddings: Tensor | None = None

    def plan(self, step: Step) -> Plan:
        backbone = cast(LatentBackbone, step.backbones.get(self.spec.model, self.spec.revision))
        state = safetensors.torch.save({"embeddings": _embed(Embedding(backbone, self.spec), step)})
        return Plan(provenance(backbone), list(cut([(0, self.spec.total())], PROMPTS_A_CHUNK)), state=state)

    def run(self, chunk: Ranges, step: Step) -> Output:
        if self._embeddings is None:
            self._embeddings = safetensors.torch.load(step.state() or b"")["embeddings"]
        return Output(with_neighbours(self.spec, self._embeddings, chunk))

    def finish(self, step: Step) -> Result:
        return Result({"samples": self.spec.total()})


def _embed(embedding: Embedding, step: Step) -> Tensor:
    """Every prompt's point, of which an earlier attempt may have stored the first."""
    stored = [safetensors.torch.load(each)["points"] for each in step.checkpoints()]
    if not stored:
        embedding.check_prompts(step.raise_if_cancelled)
    fresh, due = [], time.monotonic() + CHECKPOINT_SECONDS
    for points in embedding.batches(sum(map(len, stored))):
        fresh.append(points)
        if time.monotonic() >= due or len(fresh) * points.nbytes >= _CHECKPOINT_BYTES:
            stored.append(torch.cat(fresh))
            step.save_checkpoint(len(stored), safetensors.torch.save({"points": stored[-1]}))
            fresh, due = [], time.monotonic() + CHECKPOINT_SECONDS
        step.raise_if_cancelled()
    return embedding.in_order([*stored, *fresh])
