"""Trains VAEs and masked models, and measures what they write. A second run keeps the models already made."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks import data
from benchmarks.generators import augmentation, masked, vae
from benchmarks.generators.bench import Bench, Figure
from pplm.models.devices import choose_device
from pplm.models.memory import tune_process

_FILES = {
    vae.reviews: "yelp_style_transfer.jsonl",
    vae.reviews_from_scratch: "yelp_style_transfer.jsonl",
    vae.collapse: "yelp_style_transfer.jsonl",
    vae.responses: "pairs_e2e.jsonl",
    augmentation.worth: "yelp_style_transfer.jsonl",
    masked.descriptions: "pairs_e2e.jsonl",
    masked.titles: "pairs_scitldr.jsonl",
    masked.gaps: "yelp_style_transfer.jsonl",
    masked.vocabulary: "pairs_e2e.jsonl",
}
PARTS = {part.__name__: part for part in _FILES}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path("build/generators"), help="delete it to train afresh")
    parser.add_argument("--device", default="auto")
    data.add_option(parser)
    options = parser.parse_args(arguments)
    tune_process()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    data.require(options.data, *(_FILES[PARTS[name]] for name in options.parts or PARTS))
    bench = Bench(options.data, options.out, choose_device(options.device))
    for name in options.parts or PARTS:
        print(f"\n## {name}")
        for line in PARTS[name](bench):
            print(line if isinstance(line, Figure) else f"    {line}", flush=True)


if __name__ == "__main__":
    main()
