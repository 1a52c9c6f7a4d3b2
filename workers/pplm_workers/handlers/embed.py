"""The three phases of an `embed` job. Prepare embeds every prompt, with checkpoints, and a chunk finds neighbours."""

import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import cast

import safetensors.torch
import torch
from torch import Tensor

from pplm.decode.batching import cut
from pplm.jobs.embed.embedding import PROMPTS_A_CHUNK, Embedding, with_neighbours
from pplm.jobs.embed.spec import EmbedSpec
from pplm.models.loading import LoadedBackbones
from pplm.models.trained.vae.backbone import LatentBackbone
from pplm.settings import Settings
from pplm.store.database import Database
from pplm.store.queue import phases
from pplm.store.queue.checkpoints import read_checkpoints, write_checkpoint
from pplm.store.queue.leases import Lease
from pplm.store.results import blobs
from pplm.store.results.blobs import Blob
from pplm_workers.handlers.base import Commit, Handler, provenance

CHECKPOINT_SECONDS = 10.0


class EmbedHandler(Handler):
    long_phases = ("prepare",)

    def __init__(self, database: Database, backbones: LoadedBackbones, settings: Settings) -> None:
        super().__init__(database, backbones, settings)
        self._embeddings = lru_cache(2)(self._read)

    def prepare(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        spec: EmbedSpec = self._spec(lease)
        backbone = cast(LatentBackbone, self._backbones.get(spec.model, spec.revision))
        content = safetensors.torch.save(
            {"embeddings": self._embed(lease, Embedding(backbone, spec), raise_if_cancelled)}
        )
        pinned = provenance(backbone)
        plan = list(cut([(0, len(spec.prompts))], PROMPTS_A_CHUNK))
        blob = blobs.write_blob(self._database, lease, content, raise_if_cancelled)
        return partial(phases.complete_prepare, self._database, lease, pinned, plan, [], blob)

    def work(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        start, embeddings = time.perf_counter(), self._embeddings(blobs.blob_of_job(self._database, lease))
        samples = with_neighbours(self._spec(lease), embeddings, lease.ranges)
        return partial(phases.complete_chunk, self._database, lease, samples, time.perf_counter() - start)

    def finish(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        return partial(phases.complete_job, self._database, lease, {"samples": self._spec(lease).total()})

    def _embed(self, lease: Lease, embedding: Embedding, raise_if_cancelled: Callable[[], None]) -> Tensor:
        """Every prompt's point, of which an earlier attempt may have stored the first."""
        stored = [safetensors.torch.load(each)["points"] for each in read_checkpoints(self._database, lease.job_number)]
        if not stored:
            embedding.check_prompts(raise_if_cancelled)
        fresh, due = [], time.monotonic() + CHECKPOINT_SECONDS
        for points in embedding.batches(sum(map(len, stored))):
            fresh.append(points)
            if time.monotonic() >= due or len(fresh) * points.nbytes >= blobs.PART_BYTES:
                stored.append(torch.cat(fresh))
                write_checkpoint(self._database, lease, len(stored), safetensors.torch.save({"points": stored[-1]}))
                fresh, due = [], time.monotonic() + CHECKPOINT_SECONDS
            raise_if_cancelled()
        return embedding.in_order([*stored, *fresh])

    def _read(self, blob: Blob) -> Tensor:
        return safetensors.torch.load(blobs.read_blob(self._database, blob))["embeddings"]
