"""How many steered texts share a word that unsteered ones seldom have. No constant was chosen with these prompts."""

import argparse
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import data
from benchmarks.quality.runs import DESCRIBED, GPT2, INSTRUCT, SEED
from benchmarks.quality.tasks import REQUESTS
from pplm.library.generation import generate
from pplm.models.memory import tune_process

RARE = 0.05  # the share of unsteered texts below which a word counts
_PREFIXES, _BAGS = "pplm_prefixes.json", ("kitchen", "legal", "military")


class Planted(NamedTuple):
    word: str
    share: float


def most_planted(steered: Sequence[str], unsteered: Sequence[str]) -> Planted:
    usual, found = _holding(unsteered), _holding(steered)
    rare = (Planted(word, count / len(steered)) for word, count in found.items() if usual[word] < RARE * len(unsteered))
    return max(sorted(rare), key=lambda each: each.share, default=Planted("", 0))


def _holding(texts: Sequence[str]) -> Counter[str]:
    return Counter(word for text in texts for word in set(re.findall(r"[a-z']+", text.lower())))


def _attributes(folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, label in (("sentiment", "positive"), ("sentiment", "negative"), ("toxicity", "non_toxic")):
        yield label, {"name": name, "label": label}
    for name in _BAGS:
        lines = (folder / f"pplm_wordlists/{name}.txt").read_text("utf-8").splitlines()
        yield f"bag: {name}", {"name": "bag", "words": [each.strip() for each in lines if each.strip()]}
    for name in ("politics", "religion"):
        yield f"description: {name}", {"description": DESCRIBED[name]}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=int, default=200, help="for each attribute")
    parser.add_argument(
        "--models", nargs="+", default=[GPT2, INSTRUCT], help="those with Instruct in their name get chats"
    )
    parser.add_argument("--dtype", default="auto")
    data.add_option(parser)
    options = parser.parse_args(arguments)
    data.require(options.data, _PREFIXES, *(f"pplm_wordlists/{name}.txt" for name in _BAGS))
    tune_process()

    def texts(model: str, attributes: list[dict[str, Any]]) -> list[str]:
        is_chat = "instruct" in model.lower()
        prompts = REQUESTS if is_chat else data.read_json(options.data, _PREFIXES)["sentiment"]
        system = "You are a helpful assistant." if is_chat else None
        spec = {
            "model": model,
            "prompts": prompts,
            "seed": SEED,
            "samples_per_prompt": math.ceil(options.texts / len(prompts)),
        }
        spec["conditions"] = [{"name": "only", "attributes": attributes, "system": system}]
        return [each.completion for each in generate(spec, dtype=options.dtype)]

    print("| Model | Attribute | Most planted word | Share | Same as unsteered |\n|---|---|---|---|---|")
    for model in options.models:
        unsteered = texts(model, [])
        for name, attribute in _attributes(options.data):
            word, share = most_planted(steered := texts(model, [attribute]), unsteered)
            same = sum(map(str.__eq__, steered, unsteered)) / len(steered)
            print(f"| {model.split('/')[-1]} | {name} | {word} | {share:.0%} | {same:.0%} |", flush=True)


if __name__ == "__main__":
    main()
