"""DistilBERT under each mask."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from random import Random
from statistics import fmean, median
from typing import Any

import torch
from rouge_score.rouge_scorer import RougeScorer

from benchmarks.generators import e2e
from benchmarks.generators.bench import Bench, Figure, Record
from pplm.jobs.train_generator.spec import DEFAULT_BASE, MaskedLmSpec
from pplm.jobs.train_generator.trainer import Run
from pplm.models.pretrained.files import load_masked
from pplm.spec.generation.prompts import GAP

# Model-written, before any title was generated.
BAG = ["efficient", "fast", "scalable", "sparse", "compact", "faster", "compression", "lightweight"]
_SHOWN = 4


def _spec(name: str, examples: Sequence[Any], **fields: Any) -> MaskedLmSpec:
    usual = {"name": name, "steps": 1000, "keep_tokens": True, "seed": 0}
    return MaskedLmSpec.model_validate({"examples": examples, **usual, **fields})


def descriptions(bench: Bench) -> Iterator[Figure | str]:
    result = bench.train(_spec("e2e", e2e.examples(bench), steps=400))
    yield from (Figure(f"e2e: {name}", result[name]) for name in ("processor_minutes", "steps"))
    yield from e2e.figures("e2e", bench, num_beams=4)


def titles(bench: Bench) -> Iterator[Figure | str]:
    examples = [{"source": row["source"], "target": row["title"]} for row in bench.rows("pairs_scitldr", "train")]
    result = bench.train(_spec("titles", examples, max_source_tokens=128, batch_size=12, pointers=False))
    yield Figure("titles: minutes", result["minutes"])
    test, scorer = bench.rows("pairs_scitldr", "test"), RougeScorer(["rougeL"])

    def rouge(texts: Sequence[str]) -> float:
        return fmean(scorer.score(row["title"], text)["rougeL"].fmeasure for row, text in zip(test, texts, strict=True))

    def write(attributes: list[Record], **decoding: Any) -> list[str]:
        fields = {
            "decoding": {"no_repeat_ngram_size": 2, "no_repeat_unit": "tokens", **decoding},
            "conditions": [{"name": "c", "attributes": attributes}],
        }
        return bench.write("titles", [row["source"] for row in test], **fields)

    yield Figure("First ten words: ROUGE-L", rouge([" ".join(row["source"].split()[:10]) for row in test]))
    yield Figure("Titles, 4 beams: ROUGE-L", rouge(beamed := write([], num_beams=4)))
    plain, steered = write([], greedy=True), write([{"words": BAG}], greedy=True)
    for name, texts in (("Greedy titles", plain), ("Steered titles", steered)):
        yield Figure(f"{name}: ROUGE-L", rouge(texts))
        has_word = [not set(BAG).isdisjoint(re.findall(r"\w+", text.lower())) for text in texts]
        yield Figure(f"{name}: with a word of the bag", fmean(has_word))
    yield from (
        f"{row['title']} → {one} → steered: {other}"
        for row, one, other in zip(test[:_SHOWN], beamed, steered, strict=False)
    )


def gaps(bench: Bench) -> Iterator[Figure | str]:
    examples = [row["text"] for row in bench.rows("yelp_style_transfer", "train")]
    yield Figure("gaps: minutes", bench.train(_spec("gaps", examples, objective="permutation"))["minutes"])
    (base, tokenizer, _), draw, cases = load_masked(DEFAULT_BASE), Random(0), []
    for words in (row["text"].split() for row in bench.rows("yelp_style_transfer", "test")):
        is_token = [word.isalpha() and word in tokenizer.vocab for word in words] if len(words) > 3 else []
        if places := [at for at in range(len(is_token) - 1) if is_token[at] and is_token[at + 1]]:
            at = draw.choice(places)
            cases.append((" ".join([*words[:at], GAP, GAP, *words[at + 2 :]]), words, at))
    ours = bench.write("gaps", [text for text, _, _ in cases], task="infill", decoding={"greedy": True})
    filled = {
        "Base model": [_filled_by_base(base, tokenizer, text) for text, _, _ in cases],
        "Permutation": [text.split()[at : at + 2] for text, (_, _, at) in zip(ours, cases, strict=True)],
    }
    for name, guesses in filled.items():
        right = [guess == words[at : at + 2] for guess, (_, words, at) in zip(guesses, cases, strict=True)]
        yield Figure(f"{name}: both tokens right, of {len(cases)} gaps", fmean(right))
    yield from (f"{text} → {whole}" for (text, _, _), whole in zip(cases[:_SHOWN], ours, strict=False))
    for order in ("forward", "backward", "random"):
        yield f"{order}: " + " | ".join(bench.write("gaps", [""], samples_per_prompt=3, decoding={"order": order}))


@torch.no_grad()
def _filled_by_base(base: Any, tokenizer: Any, text: str) -> list[str]:
    """One gap and then the other, the surer first."""
    tokens = tokenizer(text, return_tensors="pt").input_ids
    places = (tokens[0] == tokenizer.mask_token_id).nonzero()[:, 0]
    for _ in places:
        best = base(tokens).logits[0].softmax(-1).max(-1)
        at = best.values.masked_fill(tokens[0] != tokenizer.mask_token_id, 0).argmax()
        tokens[0, at] = best.indices[at]
    return list(tokenizer.convert_ids_to_tokens(tokens[0, places]))


def vocabulary(bench: Bench) -> Iterator[Figure | str]:
    """What `keep_tokens` gains on E2E: medians of interleaved rounds, which differ only in the vocabulary."""
    specs = (_spec(name, e2e.examples(bench), keep_tokens=name == "kept") for name in ("whole", "kept"))
    runs = [Run.begin(spec, bench.device) for spec in specs]
    for run in runs:
        bench.save(run)
    sources, decoding = list(e2e.references(bench))[:64], {"min_new_tokens": 30, "max_new_tokens": 30}
    works: dict[str, Callable[[int], Any]] = {
        "Training": lambda at: runs[at].advance(0),
        "Generation": lambda at: bench.write(runs[at].spec.name, sources, decoding=decoding),
    }
    yield f"Tokens: {runs[0].network.head.out_features:,}, and {runs[1].network.head.out_features:,} kept"
    for name, work in works.items():
        seconds: list[list[float]] = [[], []]
        for at in [0, 1] * 5:
            start = time.perf_counter()
            work(at)
            seconds[at].append(time.perf_counter() - start)
        yield Figure(f"{name}: times as fast with keep_tokens", median(seconds[0]) / median(seconds[1]))
