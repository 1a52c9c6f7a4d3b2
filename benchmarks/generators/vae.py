"""The small VAE with its defaults, on Yelp sentences and on E2E."""

from collections.abc import Iterator, Sequence
from random import Random
from statistics import fmean
from typing import Any, cast

import torch
from sacrebleu import BLEU
from sklearn.feature_extraction.text import TfidfVectorizer
from torch.nn.functional import normalize

from benchmarks.generators import e2e
from benchmarks.generators.bench import Bench, Figure, Record, completions
from benchmarks.quality.judges import Judges
from pplm.engine.embedding import embed
from pplm.generators.vae.backbone import LatentBackbone
from pplm.kinds.embed import EmbedSpec
from pplm.kinds.training import VaeSpec

YELP = "yelp_style_transfer"
OPPOSITE = {"positive": "negative", "negative": "positive"}
CONDITIONS = [{"name": label, "target_label": label} for label in OPPOSITE]
REMEDIES_OFF = {"kl_annealing": "none"} | dict.fromkeys(
    ("free_bits", "word_dropout", "encoder_steps", "bow_weight", "mean_share"), 0
)
BAG = ["pizza", "pasta", "cheese", "salad", "bread", "wine"]  # model-written
_RESPONSES = 5


def _trained(bench: Bench, name: str, examples: Sequence[Record], steps: int | None = None, **fields: Any) -> Record:
    spec = {"name": "bench", "examples": examples, "steps": bench.steps(steps), "seed": 0, **fields}
    return bench.train(name, lambda: VaeSpec.model_validate(spec))


def _labelled(bench: Bench) -> list[Record]:
    return [{"text": row["text"], "label": row["label"]} for row in bench.rows(YELP, "train")]


def reviews(bench: Bench) -> Iterator[Figure | str]:
    result = _trained(bench, "yelp", _labelled(bench))
    targets = {"kl": 5, "active_units": result["latent_size"] / 2}
    for name in ("minutes", "steps", "reconstruction", "kl", "active_units", "perplexity"):
        yield Figure(f"yelp: {name}", result[name], targets.get(name))
    backbone, test, judges = bench.backbone("yelp"), bench.rows(YELP, "test"), Judges(bench.device, torch.float32)

    def judged_as(texts: Sequence[str], labels: Sequence[str]) -> float:
        return fmean(found == label for found, label in zip(judges.sentiment(texts), labels, strict=True))

    drawn = completions(backbone, [""], conditions=CONDITIONS, samples_per_prompt=len(test) // 2)
    yield Figure(
        "Prior samples with their label",
        judged_as(drawn, [each for each in OPPOSITE for _ in test[::2][: len(drawn) // 2]]),
        0.9,
    )
    yield Figure(
        "Prior samples that are distinct and new",
        len(set(drawn) - {row["text"] for row in _labelled(bench)}) / len(drawn),
        0.8,
    )
    yield from (
        f"{label}: {' | '.join(drawn[first : first + 3])}"
        for label, first in zip(OPPOSITE, (0, len(drawn) // 2), strict=True)
    )

    wanted, human = [OPPOSITE[row["label"]] for row in test], [row["reference"] for row in test]
    prompts = [
        {"text": row["text"], "source_label": row["label"], "conditions": [OPPOSITE[row["label"]]]} for row in test
    ]
    rewrites = completions(backbone, prompts, task="rewrite", conditions=CONDITIONS, decoding={"greedy": True})
    for name, texts, least in (
        ("Rewrites", rewrites, (0.75, 12)),
        ("Copies", [row["text"] for row in test], (None, None)),
    ):
        yield Figure(f"{name}: flipped", judged_as(texts, wanted), least[0])
        yield Figure(f"{name}: BLEU", BLEU(force=True).corpus_score(texts, [human]).score, least[1])
    yield Figure("Human rewrites: flipped", judged_as(human, wanted))
    yield from (f"{test[at]['text']} → {rewrites[at]}" for at in Random(0).sample(range(len(test)), 4))

    steered = [{"name": "plain"}, {"name": "steered", "attributes": [{"words": BAG}]}]
    texts = completions(backbone, [""], conditions=steered, samples_per_prompt=(count := len(test) // 2))
    for name, own in (("Plain", texts[:count]), ("Steered", texts[count:])):
        yield Figure(
            f"{name} prior samples with a word of the bag", fmean(bool(set(text.split()) & set(BAG)) for text in own)
        )
    yield f"steered: {' | '.join(texts[count : count + 3])}"
    yield from _neighbours(bench, cast(LatentBackbone, backbone), test)
    yield from _walks(backbone, [row["text"] for row in Random(0).sample(test, 10)])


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
    result = _trained(bench, "yelp_collapsed", _labelled(bench), 600, **REMEDIES_OFF)
    yield from (
        Figure(f"No remedies: {name}", result[name]) for name in ("steps", "reconstruction", "kl", "active_units")
    )
    yield from result["warnings"]


def responses(bench: Bench) -> Iterator[Figure | str]:
    result, wanted = _trained(bench, "e2e_vae", e2e.examples(bench)), e2e.references(bench)
    yield from (Figure(f"e2e_vae: {name}", result[name]) for name in ("minutes", "steps", "kl", "active_units"))
    decoding = {"greedy": True, "max_new_tokens": e2e.NEW_TOKENS}
    texts = completions(bench.backbone("e2e_vae"), list(wanted), samples_per_prompt=_RESPONSES, decoding=decoding)
    groups = [texts[first : first + _RESPONSES] for first in range(0, len(texts), _RESPONSES)]
    yield Figure("Responses: BLEU", fmean(e2e.bleu(texts[at::_RESPONSES], wanted) for at in range(_RESPONSES)))
    yield Figure(f"Different responses among {_RESPONSES}, greedy", fmean(len(set(group)) for group in groups))
    others = [texts[at::_RESPONSES] for at in range(1, _RESPONSES)]
    yield Figure(
        "Self-BLEU of one against the others", BLEU(lowercase=True).corpus_score(texts[::_RESPONSES], others).score
    )
    yield from (
        f"{source} → {' | '.join(group[:3])}"
        for source, group in Random(0).sample(list(zip(wanted, groups, strict=True)), 2)
    )
