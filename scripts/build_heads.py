"""Rebuilds the built-in heads in pplm/catalog/heads, for the models that have them."""

import argparse
import json
import random
from dataclasses import replace
from pathlib import Path

from benchmarks.data import add_option, require
from pplm.catalog.builtin import builtin_examples, builtin_heads
from pplm.jobs.train_classifier.fitting import train
from pplm.jobs.train_classifier.spec import ClassifierSpec
from pplm.models.loading import LoadedBackbones
from pplm.models.memory import tune_process
from pplm.spec.known_models import full_name
from pplm.training.few_shot import fit_few
from scripts import own_text

ROOT = Path(__file__).parents[1]
HEADS = ROOT / "pplm/catalog/heads"
# Their licences allow shipping weights. heads/NOTICE.md has the credit that they ask for.
FILES = {"sentiment": "sentiment_uci.jsonl", "toxicity": "toxicity_surge.jsonl", "clickbait": "clickbait.jsonl"}
MOST_ROWS = 4000


def examples(name: str, data: Path, own_text_file: Path) -> list[dict[str, str]]:
    with (data / FILES[name]).open(encoding="utf-8") as lines:
        rows = [{"text": row["text"], "label": row["label"]} for row in map(json.loads, lines)]
    if len(rows) > MOST_ROWS:
        rows = random.Random(0).sample(rows, MOST_ROWS)
    if name == "sentiment":
        if not own_text_file.exists():
            own_text_file.parent.mkdir(parents=True, exist_ok=True)
            own_text_file.write_text(json.dumps(own_text.labelled_texts()))
        rows += json.loads(own_text_file.read_bytes())
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_option(parser)
    parser.add_argument("--own-text", type=Path, default=ROOT / "build/own_text.json", help="made if it is absent")
    parser.add_argument("--models", nargs="+", default=list(builtin_heads()["sentiment"]))
    parser.add_argument("--names", nargs="+", default=list(FILES), choices=FILES)
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    tune_process()
    require(options.data, *(FILES[name] for name in options.names))

    backbones = LoadedBackbones(dtype=options.dtype)
    for model in map(full_name, options.models):
        backbone = backbones.get(model)
        for name in options.names:
            spec = {"name": name, "model": model, "examples": examples(name, options.data, options.own_text), "seed": 0}
            given = builtin_examples(name)
            trained = train(backbone, ClassifierSpec.model_validate(spec), given.counterfactuals)
            head = trained.head
            if name != "clickbait":
                # The weights point to what the data is about: names of groups of people, or outages and illnesses.
                head = replace(head, cues=fit_few(backbone, given, model).cues)
            file = f"{name}-{model.split('/')[-1]}.safetensors"
            (HEADS / file).write_bytes(head.to_bytes())
            index = json.loads((HEADS / "index.json").read_bytes())
            built = {"model_revision": backbone.provenance.model_revision, "dtype": backbone.provenance.dtype}
            index[name].setdefault(model, {}).update(file=file, **built, metrics=trained.metrics)
            (HEADS / "index.json").write_text(json.dumps(index, indent=1, sort_keys=True) + "\n")
            print(f"{model} {name}: accuracy {trained.metrics['accuracy']:.3f}", flush=True)


if __name__ == "__main__":
    main()
