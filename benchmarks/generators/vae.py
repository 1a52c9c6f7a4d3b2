"""VAEs with their defaults, on Yelp sentences and on E2E."""

import math
import re
from collections.abc import Iterator, Sequence
from random import Random
from statistics import fmean
from typing import Any, cast

import torch
from sacrebleu import BLEU
from sklearn.feature_extraction.text import TfidfVectorizer
from spellchecker import SpellChecker
from torch.nn.functional import normalize

from benchmarks.generators import e2e
from benchmarks.generators.bench import Bench, Figure, Record
from benchmarks.quality.judges import Judges
from pplm.jobs.train_generator.spec import VaeSpec
from pplm.jobs.train_generator.trainer import working_dtype
from pplm.models.requests import PromptRequest
from pplm.models.trained.loading import trained_backbone
from pplm.models.trained.vae.backbone import LatentBackbone

YELP = "yelp_style_transfer"
OPPOSITE = {"positive": "negative", "negative": "positive"}
CONDITIONS = [{"name": label, "target_label": label} for label in OPPOSITE]
REMEDIES_OFF = {"from_scratch": True, "kl_annealing": "none"} | dict.fromkeys(
    ("free_bits", "word_dropout", "encoder_steps", "bow_weight", "mean_share"), 0
)
PERPLEXITY_JUDGE = "HuggingFaceTB/SmolLM2-135M"
_WORD = re.compile(r"[^\W_]+")
_GREEDY = {"greedy": True}
_SHOWN = 8


def trained(bench: Bench, name: str, examples: Sequence[Record], **fields: Any) -> Record:
    return bench.train(VaeSpec.model_validate({"name": name, "examples": examples, "seed": 0, **fields}))


def _labelled(bench: Bench) -> list[Record]:
    return [{"text": row["text"], "label": row["label"]} for row in bench.rows(YELP, "train")]


def reviews(bench: Bench) -> Iterator[Figure | str]:
    return _reviews(bench, "yelp")


def reviews_from_scratch(bench: Bench) -> Iterator[Figure | str]:
    return _reviews(bench, "yelp_from_scratch", from_scratch=True)


def _reviews(bench: Bench, model: str, **fields: Any) -> Iterator[Figure | str]:
    result = trained(bench, model, _labelled(bench), **fields)
    yield from (Figure(f"{model}: {name}", result[name]) for name in ("processor_minutes", "steps", "kl", "perplexity"))
    test, judges = bench.rows(YELP, "test"), Judges(bench.device, working_dtype(bench.device))
    yield from _samples(bench, model, judges, [row["text"] for row in test])
    yield from _rewrites(bench, model, judges, test)
    yield from _neighbours(bench, model, test)
    yield from _walks(bench, model, [row["text"] for row in Random(0).sample(test, 10)])


def _judged_as(judges: Judges, texts: Sequence[str], labels: Sequence[str]) -> float:
    return fmean(found == label for found, label in zip(judges.sentiment(texts), labels, strict=True))


def _samples(bench: Bench, model: str, judges: Judges, real: Sequence[str]) -> Iterator[Figure | str]:
    def perplexity(texts: Sequence[str]) -> float:
        return math.exp(fmean(whole for whole, _ in judges.losses([""] * len(texts), texts, PERPLEXITY_JUDGE)))

    corpus, count = {row["text"] for row in _labelled(bench)}, len(real) // 4
    drawn = bench.write(model, [""], conditions=CONDITIONS, samples_per_prompt=count)
    labels = [label for label in OPPOSITE for _ in range(count)]
    yield Figure(f"Prior samples with their label, of {len(drawn)}", _judged_as(judges, drawn, labels))
    yield Figure("Prior samples that are distinct and new", len(set(drawn) - corpus) / len(drawn))
    known = {word for text in corpus for word in _WORD.findall(text)}.union(SpellChecker().word_frequency.keys())
    invented = [text for text in drawn if not known.issuperset(_WORD.findall(text.lower()))]
    yield Figure("Prior samples with no invented word", 1 - len(invented) / len(drawn))
    yield from (f"invented: {text}" for text in invented[:_SHOWN])
    yield Figure("Real sentences: perplexity", perplexity(real[::2]))
    yield Figure("Prior samples: perplexity", perplexity([text for text in drawn if text]))
    yield from (f"{label}: {' | '.join(drawn[at * count :][:_SHOWN])}" for at, label in enumerate(OPPOSITE))


def _rewrites(bench: Bench, model: str, judges: Judges, test: Sequence[Record]) -> Iterator[Figure | str]:
    wanted, human = [OPPOSITE[row["label"]] for row in test], [row["reference"] for row in test]
    rewrites = flipped(bench, model, test)
    for name, texts in (("Rewrites", rewrites), ("Copies", [row["text"] for row in test])):
        yield Figure(f"{name}: flipped", _judged_as(judges, texts, wanted))
        yield Figure(f"{name}: BLEU", BLEU(force=True).corpus_score(texts, [human]).score)
    yield Figure("Human rewrites: flipped", _judged_as(judges, human, wanted))
    yield from (f"{test[at]['text']} → {rewrites[at]}" for at in Random(0).sample(range(len(test)), _SHOWN))


def flipped(bench: Bench, model: str, rows: Sequence[Record]) -> list[str]:
    """Each row's greedy rewrite under the other label."""
    prompts = [
        {"text": row["text"], "source_label": row["label"], "conditions": [OPPOSITE[row["label"]]]} for row in rows
    ]
    return bench.write(model, prompts, task="rewrite", conditions=CONDITIONS, decoding=_GREEDY)


def _neighbours(bench: Bench, model: str, test: Sequence[Record]) -> Iterator[Figure]:
    """Among the other rows and all of the human rewrites. Neither method is told the labels."""
    texts = [row["text"] for row in test] + [row["reference"] for row in test]
    tf_idf = TfidfVectorizer().fit([row["text"] for row in _labelled(bench)]).transform(texts).toarray()
    backbone = cast(LatentBackbone, trained_backbone(bench.file(model).read_bytes(), model, "", bench.device))
    ours = backbone.embeddings([PromptRequest("embed", (text,)) for text in texts]).cpu()
    for name, vectors in (("VAE", normalize(ours)), ("TF-IDF", torch.from_numpy(tf_idf))):
        nearest = (vectors[: len(test)] @ vectors.T).fill_diagonal_(-1).argmax(1)
        yield Figure(
            f"{name}: the human rewrite is nearest",
            (nearest == torch.arange(len(test), len(texts))).float().mean().item(),
        )


def _walks(bench: Bench, model: str, texts: list[str]) -> Iterator[str]:
    for ends in (texts[0:2], texts[2:4]):
        steps = bench.write(model, [{"texts": ends}], task="interpolate", samples_per_prompt=5, decoding=_GREEDY)
        yield f"From {ends[0]} to {ends[1]}: {' | '.join(steps)}"
    written = [
        ["the pizza was great .", "the pizza was bad .", "the staff was bad ."],
        ["i love this place !", "i love this place .", "the food is good ."],
    ]
    for three in (*written, texts[4:7], texts[7:10]):
        (text,) = bench.write(model, [{"texts": three}], task="analogy", decoding=_GREEDY)
        yield f"{three[0]} − {three[1]} + {three[2]} = {text}"


def collapse(bench: Bench) -> Iterator[Figure | str]:
    result = trained(bench, "yelp_collapsed", _labelled(bench), steps=600, **REMEDIES_OFF)
    yield from (
        Figure(f"No remedies: {name}", result[name]) for name in ("steps", "reconstruction", "kl", "active_units")
    )
    yield from result["warnings"]


def responses(bench: Bench) -> Iterator[Figure | str]:
    result = trained(bench, "e2e_vae", e2e.examples(bench))
    yield from (Figure(f"e2e_vae: {name}", result[name]) for name in ("processor_minutes", "steps"))
    yield from e2e.figures("e2e_vae", bench, greedy=True)
