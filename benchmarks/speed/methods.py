"""Each method against the one-row loop, transformers' batched `generate` and the matrix products."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.speed.bench import TOPIC, Bench, Contender, Target, Work, print_table
from benchmarks.speed.products import matrix_products
from pplm.catalog.builtin import builtin_heads, builtin_topics
from pplm.models.devices import choose_dtype
from pplm.spec.generation.steering import Steering
from pplm.steering.reference import ReferencePplm

LOOP_ROWS = 2
LOOP, GENERATE, PRODUCTS = "One-row loop", "Batched `generate`, unsteered", "Matrix products of `original`"
ORIGINAL, BAG, HEAD = "`original`", "`adaptive`, bag", "`adaptive`, head"


def measure(bench: Bench) -> list[Target]:
    bench = with_a_head(bench)
    timings = bench.take_turns(_contenders(bench))
    rate = {name: timing.rate for name, timing in timings.items()}
    print_table(
        timings,
        {"Speed ÷ the loop's": lambda own: own / rate[LOOP], "Time ÷ `generate`'s": lambda own: rate[GENERATE] / own},
    )
    if bench.backbone.device.type == "cuda":
        return [
            Target(f"{ORIGINAL} against the loop's speed", rate[ORIGINAL] / rate[LOOP], least=200),
            Target(f"{BAG} against the time of `generate`", rate[GENERATE] / rate[BAG], most=3),
        ]
    return [
        Target(f"{ORIGINAL} against the loop's speed", rate[ORIGINAL] / rate[LOOP], least=22),
        Target(f"{BAG} against the time of `generate`", rate[GENERATE] / rate[BAG], most=1.5),
        Target(f"{HEAD} against the time of `generate`", rate[GENERATE] / rate[HEAD], most=2.5),
        Target(f"{ORIGINAL} against the time of its products", rate[PRODUCTS] / rate[ORIGINAL], most=1.25),
    ]


def with_a_head(bench: Bench) -> Bench:
    """The bench with a head to steer by: the built-in sentiment head, or a random one if the model has none."""
    if bench.model in builtin_heads()["sentiment"]:
        return bench
    size = AutoConfig.from_pretrained(bench.model).hidden_size
    weight = torch.randn(2, size, generator=torch.Generator().manual_seed(0)) / size**0.5
    head = {"name": "random", "model": bench.model, "labels": ["negative", "positive"], "bias": [0, 0]}
    return replace(bench, attributes=[{**head, "weight": weight.tolist()}])


def stock_model(bench: Bench) -> tuple[Any, Any]:
    """transformers' own model on the bench's device, and its tokenizer."""
    model: Any = AutoModelForCausalLM.from_pretrained(bench.model, dtype=choose_dtype(bench.dtype))
    tokenizer: Any = AutoTokenizer.from_pretrained(bench.model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return model.to(bench.device).requires_grad_(False), tokenizer


def batched_generate(bench: Bench, model: Any, tokenizer: Any, prompts: Sequence[str]) -> Contender:
    def unsteered(tokens: int) -> Work:
        inputs = tokenizer.pad({"input_ids": list(map(bench.backbone.context, prompts))}, return_tensors="pt")
        lengths = {"max_new_tokens": tokens, "min_new_tokens": tokens, "pad_token_id": tokenizer.pad_token_id}
        output = model.generate(**inputs.to(bench.device), do_sample=True, top_k=10, **lengths).cpu()
        return Work(int(output.numel() - inputs["input_ids"].numel()))

    return unsteered


def _contenders(bench: Bench) -> dict[str, Contender]:
    (model, tokenizer), steering = stock_model(bench), Steering(method="original")
    spellings = bench.backbone.encode([f" {word}" for word in builtin_topics()[TOPIC["name"]].words])
    loop = ReferencePplm(model, steering, [[ids[0] for ids in spellings if len(ids) == 1]])

    def one_row(tokens: int) -> Work:
        contexts = map(bench.backbone.context, bench.prompts[:LOOP_ROWS])
        return Work(sum(len(loop.decode(context, tokens)[0]) for context in contexts))

    return {
        "One-row `generate`, unsteered": batched_generate(bench, model, tokenizer, bench.prompts[:1]),
        LOOP: one_row,
        ORIGINAL: bench.engine(steering={"method": "original"}),
        PRODUCTS: matrix_products(model, len(bench.prompts), steering.num_iterations),
        BAG: bench.engine(),
        HEAD: bench.engine({"name": "random" if bench.attributes else "sentiment", "label": "negative"}),
        GENERATE: batched_generate(bench, model, tokenizer, bench.prompts),
        "`adaptive`, away from a bag": bench.engine({**TOPIC, "direction": "away"}),
        "The engine, unsteered": bench.engine(steering={"strength": 0}),
    }
