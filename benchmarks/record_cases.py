"""Records the output of `pplm.steering.reference` on DistilGPT2 as tests/steering/own_cases.json."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pplm.spec.generation.steering import Steering
from pplm.steering.reference import Discriminator, ReferencePplm

MODEL = "distilbert/distilgpt2"
LENGTH = 8
GARDEN = ["garden", "flowers", "tree", "seeds", "soil", "roses", "roses", "wheelbarrow"]
TRAINS = ["train", "railway", "station", "track", "ticket"]
# A name, a prompt, bags, the seed of a random head, and settings.
CASES: list[tuple[str, str, list[list[str]], int | None, dict[str, Any]]] = [
    ("bag", "On Sunday morning she walked to the", [GARDEN], None, {"stepsize": 0.08}),
    ("two-bags-empty-prompt", "", [GARDEN, TRAINS], None, {"stepsize": 0.1, "gamma": 1.0, "grad_length": 5}),
    ("window-decay", "The letter was about a", [TRAINS], None, {"stepsize": 0.1, "window_length": 4, "decay": True}),
    ("head-and-bag", "My uncle says that", [TRAINS], 1, {"stepsize": 0.05, "gamma": 1.0, "horizon_length": 2}),
]


def main() -> None:
    model: Any = AutoModelForCausalLM.from_pretrained(MODEL).requires_grad_(False)
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    cases = []
    for name, prompt, bags, seed, given in CASES:
        settings = Steering(method="original", **given)
        context = [tokenizer.bos_token_id, *tokenizer.encode(prompt)]
        singles = [[ids[0] for word in bag if len(ids := tokenizer.encode(f" {word}")) == 1] for bag in bags]
        head = None
        if seed is not None:
            random = np.random.RandomState(seed)
            weight, bias = random.normal(0, 0.3, (2, 768)), random.normal(0, 0.1, 2)
            head = Discriminator(torch.tensor(weight).float(), torch.tensor(bias).float(), 1)
        tokens, fused = ReferencePplm(model, settings, singles, head).decode(context, LENGTH)
        unsteered, _ = ReferencePplm(model, Steering(method="original", num_iterations=0)).decode(context, LENGTH)
        cases.append(
            {
                "name": name,
                "model": MODEL,
                "prompt": prompt,
                "context_ids": context,
                "bags": bags,
                "head": head and {"seed": seed, "labels": ["no", "yes"], "label": "yes"},
                "settings": {**given, "temperature": 1.0, "top_k": 10, "length": LENGTH},
                "token_ids": tokens,
                "completion": tokenizer.decode(tokens),
                "unsteered_token_ids": unsteered,
                "top5": [[[token, round(float(p[token]), 6)] for token in p.topk(5).indices.tolist()] for p in fused],
            }
        )
    lines = ",\n".join(map(json.dumps, cases))
    Path("tests/steering/own_cases.json").write_text(
        f'{{"source": "benchmarks.record_cases", "cases": [\n{lines}\n]}}\n'
    )


if __name__ == "__main__":
    main()
