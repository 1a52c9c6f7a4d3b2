"""The public data that the benchmarks read: the `--data` option, and where each file comes from."""

import argparse
import json
from pathlib import Path
from typing import Any

DEFAULT_FOLDER = Path(__file__).parents[1] / "data"
_SST = "the Stanford Sentiment Treebank, data/sst in github.com/prrao87/fine-grained-sentiment"
_CLINC = "CLINC150, data/data_full.json in github.com/clinc/oos-eval"
_WORD_LISTS = "paper_code/wordlists in github.com/uber-research/PPLM"
# By a file's path in the folder, less its extension, since a task has both a .json and a .jsonl.
SOURCES = {
    "pplm_prefixes": "the PPLM paper's prefixes, as listed under dataset/ in github.com/R1047/Air-Decoding",
    **{f"pplm_wordlists/{name}": _WORD_LISTS for name in ("kitchen", "legal", "military")},
    "toxicity_surge": "toxicity_en.csv in github.com/surge-ai/toxicity",
    "sentiment_uci": "UCI's Sentiment Labelled Sentences, doi:10.24432/C57604",
    "clickbait": "dataset/ in github.com/bhargaviparanjape/clickbait",
    "sst5": _SST,
    "yelp_style_transfer": "data/yelp in github.com/lijuncen/Sentiment-and-Style-Transfer "
    "and github.com/shentianxiao/language-style-transfer",
    "pairs_e2e": "devset.csv and testset_w_refs.csv in github.com/tuetschek/e2e-dataset",
    "pairs_scitldr": "SciTLDR-Data/SciTLDR-A in github.com/allenai/scitldr",
    "tasks/films": _SST,
    "tasks/news": "AG News, data/ag_news_csv/test.csv in github.com/mhjabreel/CharCnn_Keras",
    "tasks/banking": "Banking77, banking_data in github.com/PolyAI-LDN/task-specific-datasets",
    "tasks/tweets": "TweetEval, datasets/emotion in github.com/cardiffnlp/tweeteval",
    "tasks/kitchen": _CLINC,
    "tasks/headlines": "clickbait.jsonl",
    "more_tasks/travel": _CLINC,
    "more_tasks/german": "data/xSID-0.7 in github.com/mainlp/xsid",
}


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, default=DEFAULT_FOLDER, help="the folder of public data (default: data/ in the checkout)"
    )


def require(folder: Path, *names: str, advice: str = "") -> None:
    """Exit with status 1 unless the folder has these files, naming each missing one and its source."""
    lines = []
    for name in dict.fromkeys(names):
        if not (folder / name).is_file():
            source = SOURCES.get(name.rpartition(".")[0])
            lines.append(f"  {name}, made from {source}" if source else f"  {name}")
    if lines:
        fix = f"docs/benchmarks.md describes each file. Put them there, or name their folder with --data. {advice}"
        raise SystemExit("\n".join([f"{folder} lacks data that this needs:", *lines, fix.strip()]))


def read_json(folder: Path, name: str) -> Any:
    require(folder, name)
    return json.loads((folder / name).read_bytes())


def read_rows(folder: Path, name: str, split: str | None = None) -> list[dict[str, Any]]:
    """The objects of a JSONL file, or those of one split."""
    require(folder, name)
    with (folder / name).open(encoding="utf-8") as lines:
        return [row for row in map(json.loads, lines) if split is None or row["split"] == split]
