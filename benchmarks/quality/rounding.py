"""How far each number format moves a model's next-token distribution from that of float32, on real news openings."""

import argparse
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from benchmarks import data
from pplm.jobs.synthesize.spec import DEFAULT_CHAT_MODEL
from pplm.models.base import Backbone
from pplm.models.loading import LoadedBackbones
from pplm.spec.known_models import full_name

_TEXTS, _FILE = 24, "tasks/news.jsonl"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["gpt2", DEFAULT_CHAT_MODEL])
    parser.add_argument("--dtypes", nargs="+", default=["int8", "bfloat16", "float16"])
    parser.add_argument("--device", default="auto")
    data.add_option(parser)
    options = parser.parse_args(arguments)
    data.require(options.data, _FILE)
    texts = [row["text"] for row in data.read_rows(options.data, _FILE, "train")[:_TEXTS]]
    backbones = LoadedBackbones(options.device)
    print("| Model | Format | Tokens | KL, nats a token | Perplexity ÷ float32's |\n|---|---|---|---|---|")
    for model in map(full_name, options.models):
        exact, exact_loss = _read(backbones.get(model, dtype="float32"), texts)
        for dtype in options.dtypes:
            rounded, loss = _read(backbones.get(model, dtype=dtype), texts)
            kl = (exact.exp() * (exact - rounded)).sum(-1).mean()
            print(f"| {model} | {dtype} | {len(exact)} | {kl:.2g} | {(loss - exact_loss).exp():.3f} |", flush=True)


@torch.no_grad()
def _read(backbone: Backbone[Any], texts: Sequence[str]) -> tuple[Tensor, Tensor]:
    """The log-probabilities before each token of the texts, and those tokens' mean loss."""
    contexts = list(map(backbone.context, texts))
    hidden = [own[-len(context) : -1] for own, context in zip(backbone.read(contexts), contexts, strict=True)]
    log_probs = backbone.logits(torch.cat(hidden)).log_softmax(-1).cpu()
    tokens = torch.tensor([token for context in contexts for token in context[1:]])
    return log_probs, torch.nn.functional.nll_loss(log_probs, tokens)


if __name__ == "__main__":
    main()
