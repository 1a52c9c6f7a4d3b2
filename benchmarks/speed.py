"""Tokens per second of the engine, the one-row loop and transformers' batched `generate`, interleaved in one run."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import pplm
from benchmarks.one_row import OneRow
from pplm.backbones.devices import choose_device, device_name
from pplm.catalog.builtin import builtin_heads, builtin_topics
from pplm.catalog.models import full_name
from pplm.spec.steering import Steering

PREFIXES = Path(__file__).parents[2] / "shared/data/pplm_prefixes.json"
TOPIC = "space"
HEAD = {"name": "sentiment", "label": "negative"}
LOOP_ROWS = 2
TARGET = 10
# Runs on some prompts for some new tokens, and returns how many tokens it made.
Contender = Callable[[list[str], int], int]


def contenders(name: str, device: torch.device) -> dict[str, Contender]:
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.to(device).requires_grad_(False)
    tokenizer: Any = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    spellings = [tokenizer.encode(f" {word}") for word in builtin_topics()[TOPIC].words]
    loop = OneRow(model, Steering(method="original"), [[ids[0] for ids in spellings if len(ids) == 1]])

    def one_row(prompts: list[str], tokens: int) -> int:
        contexts = [tokenizer.encode(tokenizer.bos_token + prompt) for prompt in prompts[:LOOP_ROWS]]
        return sum(len(loop.decode(context, tokens)[0]) for context in contexts)

    def engine(method: str, attribute: dict[str, str]) -> Contender:
        def run(prompts: list[str], tokens: int) -> int:
            spec = {
                "model": name,
                "prompts": prompts,
                "conditions": [{"name": "steered", "attributes": [attribute]}],
                "steering": {"method": method},
                "decoding": {"max_new_tokens": tokens, "min_new_tokens": tokens},
                "batch_size": len(prompts),
                "seed": 0,
            }
            return sum(len(sample.token_ids) for sample in pplm.generate(spec, device=str(device)))

        return run

    def unsteered(prompts: list[str], tokens: int) -> int:
        inputs = tokenizer([tokenizer.bos_token + prompt for prompt in prompts], return_tensors="pt", padding=True)
        lengths = {"max_new_tokens": tokens, "min_new_tokens": tokens, "pad_token_id": tokenizer.pad_token_id}
        output = model.generate(**inputs.to(device), do_sample=True, top_k=10, **lengths).cpu()
        return int(output.numel() - inputs["input_ids"].numel())

    return {
        "one-row loop": one_row,
        "one-row generate, unsteered": lambda prompts, tokens: unsteered(prompts[:1], tokens),
        "original": engine("original", {"name": TOPIC}),
        "adaptive, bag": engine("adaptive", {"name": TOPIC}),
        **({"adaptive, head": engine("adaptive", HEAD)} if name in builtin_heads()[HEAD["name"]] else {}),
        "batched generate, unsteered": unsteered,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prompts", type=Path, help="a text file, one a line (default: the PPLM paper's prefixes)")
    options = parser.parse_args()
    if not options.prompts and not PREFIXES.exists():
        print("Skipped: ../shared/data/pplm_prefixes.json is absent. Try --prompts examples/prompts.txt.")
        return
    texts = options.prompts.read_text().splitlines() if options.prompts else json.loads(PREFIXES.read_text())["topic"]
    prompts = list(islice(cycle(texts), options.rows))
    device = choose_device(options.device)
    running = contenders(full_name(options.model), device)

    for run in running.values():
        run(prompts, 2)
    rates: dict[str, list[float]] = {name: [] for name in running}
    for _ in range(options.rounds):
        for name, run in running.items():
            start = time.perf_counter()
            rates[name].append(run(prompts, options.tokens) / (time.perf_counter() - start))

    medians = {name: statistics.median(measured) for name, measured in rates.items()}
    print(
        f"{options.model}, float32, {device_name(device)}, {torch.get_num_threads()} threads, torch {torch.__version__}"
    )
    print(f"{options.rows} rows × {options.tokens} new tokens, median (range) of {options.rounds} rounds\n")
    print("| | Tokens per second | Against the one-row loop | Time against batched `generate` |\n|---|---|---|---|")
    for name, rate in medians.items():
        spread = f"{rate:.1f} ({min(rates[name]):.1f}–{max(rates[name]):.1f})"
        speed, time_taken = rate / medians["one-row loop"], medians["batched generate, unsteered"] / rate
        print(f"| {name} | {spread} | {speed:.1f}× | {time_taken:.2f}× |")
    if medians["original"] < TARGET * medians["one-row loop"]:
        raise SystemExit(f"\n`original` is below its target of {TARGET}× the one-row loop.")


if __name__ == "__main__":
    main()
