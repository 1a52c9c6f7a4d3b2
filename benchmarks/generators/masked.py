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
from benchmarks.generators.bench import Bench, Figure, Record, completions
from pplm.jobs.train_generator.spec import DEFAULT_BASE, MaskedLmSpec
from pplm.jobs.train_generator.trainer import Run
from pplm.models.loading import trained_backbone
from pplm.models.pretrained.files import load_masked
from pplm.spec.generation.prompts import GAP

# Model-written, before any title was generated.
BAG = ["efficient", "fast", "scalable", "sparse", "compact", "faster", "compression", "lightweight"]
_SHOWN = 4


def _spec(bench: Bench, examples: Sequence[Any], **fields: Any) -> MaskedLmSpec:
    usual = {"name": "bench", "base": DEFAULT_BASE, "steps": bench.steps(1000), "keep_tokens": True, "seed": 0}
    return MaskedLmSpec.model_validate({"examples": examples, **usual, **fields})


def descriptions(bench: Bench) -> Iterator[Figure | str]:
    result = bench.train("e2e", lambda: _spec(bench, e2e.examples(bench), steps=bench.steps(400)))
    yield from (Figure(f"e2e: {name}", result[name]) for name in ("processor_minutes", "steps"))
    yield from e2e.figures("e2e", bench, 58, num_beams=4)


def titles(bench: Bench) -> Iterator[Figure | str]:
    examples = [{"source": row["source"], "target": row["title"]} for row in bench.rows("pairs_scitldr", "train")]
    result = bench.train("titles", lambda: _spec(bench, examples, max_source_tokens=128, batch_size=12, pointers=False))
    yield Figure("titles: minutes", result["minutes"])
    test, backbone, scorer = bench.rows("pairs_scitldr", "test"), bench.backbone("titles"), RougeScorer(["rougeL"])

    def rouge(texts: Sequence[str]) -> float:
        return fmean(scorer.score(row["title"], text)["rougeL"].fmeasure for row, text in zip(test, texts, strict=True))

    def write(attributes: list[Record], **decoding: Any) -> list[str]:
        fields = {
            "decoding": {"no_repeat_ngram_size": 2, "no_repeat_unit": "tokens", **decoding},
            "conditions": [{"name": "c", "attributes": attributes}],
        }
        return completions(backbone, [row["source"] for row in test], **fields)

    yield (lead := Figure("First ten words: ROUGE-L", rouge([" ".join(row["source"].split()[:10]) for row in test])))
    yield Figure("Titles, 4 beams: ROUGE-L", rouge(beamed := write([], num_beams=4)), lead.value)
    plain, steered = write([], greedy=True), write([{"words": BAG}], greedy=True)
    shares = [
        fmean(bool(set(re.findall(r"\w+", text.lower())) & set(BAG)) for text in texts) for texts in (plain, steered)
    ]
    yield from (Figure("Greedy titles: ROUGE-L", rouge(plain)), Figure("Steered: ROUGE-L", rouge(steered)))
    yield Figure("Greedy titles with a word of the bag", shares[0])
    yield Figure("Steered titles with one", shares[1], 2 * shares[0])
    yield from (
        f"{row['title']} → {one} → steered: {other}"
        for row, one, other in zip(test[:_SHOWN], beamed, steered, strict=False)
    )


def gaps(bench: Bench) -> Iterator[Figure | str]:
    examples = [row["text"] for row in bench.rows("yelp_style_transfer", "train")]
    yield Figure(
        "gaps: minutes", bench.train("gaps", lambda: _spec(bench, examples, objective="permutation"))["minutes"]
    )
    (base, tokenizer, _), draw, cases = load_masked(DEFAULT_BASE), Random(0), []
    for words in (row["text"].split() for row in bench.rows("yelp_style_transfer", "test")):
        is_token = [word.isalpha() and word in tokenizer.vocab for word in words] if len(words) > 3 else []
        if places := [at for at in range(len(is_token) - 1) if is_token[at] and is_token[at + 1]]:
            at = draw.choice(places)
            cases.append((" ".join([*words[:at], GAP, GAP, *words[at + 2 :]]), words, at))
    backbone = bench.backbone("gaps")
    ours = completions(backbone, [text for text, _, _ in cases], task="infill", decoding={"greedy": True})
    filled = {
        "Base model": [_filled_by_base(base, tokenizer, text) for text, _, _ in cases],
        "Permutation": [text.split()[at : at + 2] for text, (_, _, at) in zip(ours, cases, strict=True)],
    }
    shares: list[float] = []
    for name, guesses in filled.items():
        right = [guess == words[at : at + 2] for guess, (_, words, at) in zip(guesses, cases, strict=True)]
        yield Figure(f"{name}: both tokens right, of {len(cases)} gaps", fmean(right), shares[0] if shares else None)
        shares.append(fmean(right))
    yield from (f"{text} → {whole}" for (text, _, _), whole in zip(cases[:_SHOWN], ours, strict=False))
    for order in ("forward", "backward", "random"):
        yield f"{order}: " + " | ".join(completions(backbone, [""], samples_per_prompt=3, decoding={"order": order}))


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
    runs = [
        Run.begin(_spec(bench, e2e.examples(bench), keep_tokens=keep, steps=1000), bench.device)
        for keep in (False, True)
    ]
    backbones = [trained_backbone(run.network.to_bytes(), "bench", "0" * 40, bench.device) for run in runs]
    sources, decoding = list(e2e.references(bench))[:64], {"min_new_tokens": 30, "max_new_tokens": 30}
    works: dict[str, Callable[[int], Any]] = {
        "Training": lambda at: runs[at].advance(0),
        "Generation": lambda at: completions(backbones[at], sources, decoding=decoding),
    }
    yield f"Tokens: {backbones[0].vocabulary_size:,}, and {backbones[1].vocabulary_size:,} kept"
    for name, work in works.items():
        seconds: list[list[float]] = [[], []]
        for at in [0, 1] * (1 if bench.quick else 5):
            start = time.perf_counter()
            work(at)
            seconds[at].append(time.perf_counter() - start)
        yield Figure(f"{name}: times as fast with keep_tokens", median(seconds[0]) / median(seconds[1]))
