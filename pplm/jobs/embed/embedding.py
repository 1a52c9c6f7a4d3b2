"""An `embed` job: each prompt's point in a VAE's latent space, and the prompts nearest to it."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.decode.batching import Ranges
from pplm.jobs.embed.spec import EmbedSpec
from pplm.jobs.generate.contexts import checked_context
from pplm.models.requests import PromptRequest
from pplm.models.trained.vae.backbone import LatentBackbone
from pplm.spec.sample import Neighbour, Sample, Scores

PROMPTS_A_CHUNK = 256


class Embedding:
    """Embeds a job's prompts in batches, shortest first, so that the work can stop and go on after any batch."""

    def __init__(self, backbone: LatentBackbone, spec: EmbedSpec) -> None:
        self._backbone, self._spec = backbone, spec
        self._requests = [
            PromptRequest("embed", prompt.wordings(None), source_label=prompt.source_label) for prompt in spec.prompts
        ]
        self._order = torch.tensor([len(request.texts[0]) for request in self._requests]).argsort(stable=True)

    def check_prompts(self, raise_if_cancelled: Callable[[], None]) -> None:
        for at, request in enumerate(self._requests):
            raise_if_cancelled()
            checked_context(self._backbone, self._spec, at, request)

    def batches(self, done: int = 0) -> Iterator[Tensor]:
        """Each batch's points, on the CPU. done: the prompts in the batches to skip."""
        for first in range(done, len(self._order), PROMPTS_A_CHUNK):
            batch = self._order[first : first + PROMPTS_A_CHUNK].tolist()
            yield self._backbone.embeddings([self._requests[at] for at in batch]).cpu()

    def in_order(self, batches: Iterable[Tensor]) -> Tensor:
        """All the batches' points, in the order of the prompts."""
        return torch.cat(list(batches))[self._order.argsort()]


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
