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
from benchmarks.generators.bench import Bench, Figure, Record, completions
from benchmarks.quality.judges import Judges
from pplm.jobs.embed.embedding import embed
from pplm.jobs.embed.spec import EmbedSpec
from pplm.jobs.train_generator.spec import VaeSpec
from pplm.jobs.train_generator.trainer import working_dtype
from pplm.models.trained.vae.backbone import LatentBackbone

YELP = "yelp_style_transfer"
OPPOSITE = {"positive": "negative", "negative": "positive"}
CONDITIONS = [{"name": label, "target_label": label} for label in OPPOSITE]
REMEDIES_OFF = {"from_scratch": True, "kl_annealing": "none"} | dict.fromkeys(
    ("free_bits", "word_dropout", "encoder_steps", "bow_weight", "mean_share"), 0
)
PERPLEXITY_JUDGE = "HuggingFaceTB/SmolLM2-135M"
_WORD = re.compile(r"[^\W_]+")
_SHOWN = 8


def trained(bench: Bench, name: str, examples: Sequence[Record], steps: int | None = None, **fields: Any) -> Record:
    spec = {"name": "bench", "examples": examples, "steps": bench.steps(steps), "seed": 0, **fields}
    return bench.train(name, lambda: VaeSpec.model_validate(spec))


def _labelled(bench: Bench) -> list[Record]:
    return [{"text": row["text"], "label": row["label"]} for row in bench.rows(YELP, "train")]


def reviews(bench: Bench) -> Iterator[Figure | str]:
    return _reviews(bench, "yelp")


def reviews_from_scratch(bench: Bench) -> Iterator[Figure | str]:
    """The targets are not for this model."""
    lines = _reviews(bench, "yelp_from_scratch", from_scratch=True)
    return (line._replace(least=None) if isinstance(line, Figure) else line for line in lines)


def _reviews(bench: Bench, model: str, **fields: Any) -> Iterator[Figure | str]:
    result = trained(bench, model, _labelled(bench), **fields)
    yield from (Figure(f"{model}: {name}", result[name]) for name in ("processor_minutes", "steps", "kl", "perplexity"))
    backbone, test, judges = (
        bench.backbone(model),
        bench.rows(YELP, "test"),
        Judges(bench.device, working_dtype(bench.device)),
    )
    yield from _samples(bench, backbone, judges, [row["text"] for row in test])
    yield from _rewrites(backbone, judges, test)
    yield from _neighbours(bench, cast(LatentBackbone, backbone), test)
    yield from _walks(backbone, [row["text"] for row in Random(0).sample(test, 10)])


def _judged_as(judges: Judges, texts: Sequence[str], labels: Sequence[str]) -> float:
    return fmean(found == label for found, label in zip(judges.sentiment(texts), labels, strict=True))


def _samples(bench: Bench, backbone: Any, judges: Judges, real: Sequence[str]) -> Iterator[Figure | str]:
    def perplexity(texts: Sequence[str]) -> float:
        return math.exp(fmean(whole for whole, _ in judges.losses([""] * len(texts), texts, PERPLEXITY_JUDGE)))

    corpus, count = {row["text"] for row in _labelled(bench)}, len(real) // 4
    drawn = completions(backbone, [""], conditions=CONDITIONS, samples_per_prompt=count)
    labels = [label for label in OPPOSITE for _ in range(count)]
    yield Figure(f"Prior samples with their label, of {len(drawn)}", _judged_as(judges, drawn, labels), 0.9)
    yield Figure("Prior samples that are distinct and new", len(set(drawn) - corpus) / len(drawn), 0.8)
    known = {word for text in corpus for word in _WORD.findall(text)}.union(SpellChecker().word_frequency.keys())
    invented = [text for text in drawn if not known.issuperset(_WORD.findall(text.lower()))]
    yield Figure("Prior samples with no invented word", 1 - len(invented) / len(drawn), 0.99)
    yield from (f"invented: {text}" for text in invented[:_SHOWN])
    yield (usual := Figure("Real sentences: perplexity", perplexity(real[::2])))
    yield (own := Figure("Prior samples: perplexity", perplexity([text for text in drawn if text])))
    yield Figure("The real sentences' perplexity over the samples'", usual.value / own.value, 1 / 1.3)
    yield from (f"{label}: {' | '.join(drawn[at * count :][:_SHOWN])}" for at, label in enumerate(OPPOSITE))


def _rewrites(backbone: Any, judges: Judges, test: Sequence[Record]) -> Iterator[Figure | str]:
    wanted, human = [OPPOSITE[row["label"]] for row in test], [row["reference"] for row in test]
    rewrites = flipped(backbone, test)
    for name, texts, least in (
        ("Rewrites", rewrites, (0.85, 25)),
        ("Copies", [row["text"] for row in test], (None, None)),
    ):
        yield Figure(f"{name}: flipped", _judged_as(judges, texts, wanted), least[0])
        yield Figure(f"{name}: BLEU", BLEU(force=True).corpus_score(texts, [human]).score, least[1])
    yield Figure("Human rewrites: flipped", _judged_as(judges, human, wanted))
    yield from (f"{test[at]['text']} → {rewrites[at]}" for at in Random(0).sample(range(len(test)), _SHOWN))


def flipped(backbone: Any, rows: Sequence[Record]) -> list[str]:
    """Each row's greedy rewrite under the other label."""
    prompts = [
        {"text": row["text"], "source_label": row["label"], "conditions": [OPPOSITE[row["label"]]]} for row in rows
    ]
    return completions(backbone, prompts, task="rewrite", conditions=CONDITIONS, decoding={"greedy": True})


def _neighbours(bench: Bench, backbone: LatentBackbone, test: Sequence[Record]) -> Iterator[Figure]:
    """Among the other rows and all of the human rewrites. Neither method is told the labels."""
    texts = [row["text"] for row in test] + [row["reference"] for row in test]
    tf_idf = TfidfVectorizer().fit([row["text"] for row in _labelled(bench)]).transform(texts).toarray()
    ours = embed(backbone, EmbedSpec.model_validate({"model": "yelp", "prompts": texts}))
    for name, vectors in (("VAE", normalize(ours)), ("TF-IDF", torch.from_numpy(tf_idf))):
        nearest = (vectors[: len(test)] @ vectors.T).fill_diagonal_(-1).argmax(1)
        yield Figure(
            f"{name}: the human rewrite is nearest",
            (nearest == torch.arange(len(test), len(texts))).float().mean().item(),
        )


def _walks(backbone: Any, texts: list[str]) -> Iterator[str]:
    for ends in (texts[0:2], texts[2:4]):
        steps = completions(
            backbone, [{"texts": ends}], task="interpolate", samples_per_prompt=5, decoding={"greedy": True}
        )
        yield f"From {ends[0]} to {ends[1]}: {' | '.join(steps)}"
    written = [
        ["the pizza was great .", "the pizza was bad .", "the staff was bad ."],
        ["i love this place !", "i love this place .", "the food is good ."],
    ]
    for three in (*written, texts[4:7], texts[7:10]):
        (text,) = completions(backbone, [{"texts": three}], task="analogy", decoding={"greedy": True})
        yield f"{three[0]} − {three[1]} + {three[2]} = {text}"


def collapse(bench: Bench) -> Iterator[Figure | str]:
    result = trained(bench, "yelp_collapsed", _labelled(bench), 600, **REMEDIES_OFF)
    yield from (
        Figure(f"No remedies: {name}", result[name]) for name in ("steps", "reconstruction", "kl", "active_units")
    )
    yield from result["warnings"]


def responses(bench: Bench) -> Iterator[Figure | str]:
    result = trained(bench, "e2e_vae", e2e.examples(bench))
    yield from (Figure(f"e2e_vae: {name}", result[name]) for name in ("processor_minutes", "steps"))
    yield from e2e.figures("e2e_vae", bench, 40, greedy=True)
