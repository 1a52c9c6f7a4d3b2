"""Trains sentiment classifiers on generated text alone, and tests them on sentences that people wrote.

One dataset is steered. The other is unsteered text, labelled by the same head's scores. It needs a running
`pplm serve`, and pandas and scikit-learn.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel, AutoTokenizer

import pplm

LABELS = ("positive", "negative")
SUBJECTS = ("The film", "This movie", "The acting", "The story", "The script", "The director", "The ending", "The cast")
PROMPTS = [f"{subject}{verb}" for subject in SUBJECTS for verb in ("", " is", " was", " has", " feels")]
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def make_dataset(client: pplm.Client, model: str, per_label: int, is_steered: bool) -> tuple[pd.DataFrame, int]:
    """The rows, and how many samples they took."""
    conditions = [
        {
            "name": label,
            "attributes": [{"name": "sentiment", "label": label}] if is_steered else [],
            "selection": {"rank_by": [f"sentiment:{label}"]},
        }
        for label in LABELS
    ]
    spec = {
        "model": model,
        "prompts": PROMPTS[:per_label],
        "conditions": conditions,
        "samples_per_prompt": max(per_label // len(PROMPTS), 1),
        "decoding": {"max_new_tokens": 24, "min_new_tokens": 12},
        "seed": 0,
    }
    build = client.build(
        name="steered" if is_steered else "unsteered",
        jobs=[client.submit({"spec": spec}).id],
        filters={"min_attribute_score": 0.5},
        dedupe="near",
        per_label=per_label,
        top_up=True,
    )
    dataset = client.dataset(client.wait(build))
    with TemporaryDirectory() as folder:
        client.export_dataset(dataset.id, Path(folder, "rows.parquet"))
        return pd.read_parquet(Path(folder, "rows.parquet")), dataset.report["samples"]


def real_sentences(path: Path) -> pd.DataFrame:
    """The positive and negative rows, of the test split if there is one. "very positive" counts as positive."""
    rows = pd.read_json(path, lines=True)
    rows = rows[rows["split"] == "test"] if "split" in rows else rows
    rows = rows.assign(label=rows["label"].str.removeprefix("very "))
    return rows[rows["label"].isin(LABELS)]


def frozen_encoder() -> Callable[[Sequence[str]], Any]:
    tokenizer, model = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER)

    @torch.inference_mode()
    def embed(texts: Sequence[str]) -> Any:
        sums = []
        for start in range(0, len(texts), 64):
            inputs = tokenizer(list(texts[start : start + 64]), padding=True, truncation=True, return_tensors="pt")
            sums.append((model(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1))
        return torch.nn.functional.normalize(torch.cat(sums)).numpy()

    return embed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sentences", type=Path, help="JSONL with a text and a label, positive or negative, on each line"
    )
    parser.add_argument("--per-label", type=int, default=1000)
    parser.add_argument("--model", default="gpt2")
    options = parser.parse_args()
    if not options.sentences.is_file():
        parser.error(
            f"there is no file {options.sentences}. The benchmark's is made from the Stanford Sentiment Treebank, "
            "data/sst in github.com/prrao87/fine-grained-sentiment, as docs/benchmarks.md describes."
        )
    test, embed = real_sentences(options.sentences), frozen_encoder()
    embedded = embed(test["text"].tolist())
    print(f"Accuracy on {len(test):,} real sentences\n")
    print(f"| Trained on | Rows | Samples generated | TF-IDF | MiniLM embeddings |\n{'|---' * 5}|")
    with pplm.Client() as client:
        for name, is_steered in (("Steered text", True), ("Unsteered text, labelled by its scores", False)):
            rows, samples = make_dataset(client, options.model, options.per_label, is_steered)
            words = TfidfVectorizer().fit(rows["text"]).transform
            features = ((words(rows["text"]), words(test["text"])), (embed(rows["text"].tolist()), embedded))
            scores = [LogisticRegression().fit(own, rows["label"]).score(real, test["label"]) for own, real in features]
            print(f"| {name} | {len(rows):,} | {samples:,} | {scores[0]:.3f} | {scores[1]:.3f} |", flush=True)


if __name__ == "__main__":
    main()
