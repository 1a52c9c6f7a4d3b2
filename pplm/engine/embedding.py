"""An `embed` job: each prompt's point in a VAE's latent space, and the prompts nearest to it."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.backbones.requests import PromptRequest
from pplm.engine.batching import Ranges
from pplm.engine.contexts import checked_context
from pplm.generators.vae.backbone import LatentBackbone
from pplm.kinds.embed import EmbedSpec
from pplm.spec.sample import Neighbour, Sample, Scores

PROMPTS_A_CHUNK = 256


def embed(backbone: LatentBackbone, spec: EmbedSpec, check: Callable[[], None] = lambda: None) -> Tensor:
    """Each prompt's point in the latent space. [prompts, latent], on the CPU."""
    requests = [
        PromptRequest("embed", prompt.wordings(None), source_label=prompt.source_label) for prompt in spec.prompts
    ]
    for at, request in enumerate(requests):
        check()
        checked_context(backbone, spec, at, request)
    order = torch.tensor([len(request.texts[0]) for request in requests]).argsort(stable=True)
    parts = []
    for batch in order.split(PROMPTS_A_CHUNK):
        check()
        parts.append(backbone.embeddings([requests[at] for at in batch.tolist()]).cpu())
    return torch.cat(parts)[order.argsort()]


def with_neighbours(spec: EmbedSpec, embeddings: Tensor, chunk: Ranges) -> list[Sample]:
    own, directions = [at for each in chunk for at in range(*each)], normalize(embeddings)
    cosines = directions[own] @ directions.T
    cosines[range(len(own)), own] = -torch.inf
    similarities, nearest = (each.tolist() for each in cosines.topk(min(spec.neighbours, len(embeddings) - 1)))
    return [
        Sample(
            index=at,
            prompt_index=at,
            prompt_id=spec.prompts[at].id,
            prompt=spec.prompts[at].wording(None),
            condition="",
            sample_index=0,
            completion="",
            token_ids=[],
            finish_reason="eos",
            accepted=True,
            metadata=spec.prompts[at].metadata,
            scores=Scores(perplexity=None, distinct=None, attributes={}),
            embedding=[round(value, 6) for value in embeddings[at].tolist()],
            neighbours=[
                Neighbour(prompt_index=other, prompt_id=spec.prompts[other].id, similarity=round(cosine, 5))
                for other, cosine in zip(nearest[row], similarities[row], strict=True)
            ],
        )
        for row, at in enumerate(own)
    ]
