"""The list of runs, and the making and judging of one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any
from unittest.mock import patch

from benchmarks.quality.baselines import FadingBonus
from benchmarks.quality.judges import Judges
from benchmarks.quality.tasks import SPECIALIST_TOPICS, TICKETS, TOPICS, Target, Task
from pplm.jobs.train_classifier.fitting import train
from pplm.jobs.train_classifier.spec import ClassifierSpec
from pplm.library.generation import generate
from pplm.models.loading import LoadedBackbones
from pplm.steering import adaptive
from pplm.steering.methods import METHODS

GPT2, SMOL, INSTRUCT = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "HuggingFaceTB/SmolLM2-360M-Instruct"
MAIN_TASKS = ("topic", "sentiment", "both")
SEED = 2020
# `adaptive` takes about twice the time of unsteered decoding, so this gives reranking at least as much.
RERANKED = 3
# As the published script's README advises, but with 3 iterations for a head where it has 10.
ORIGINAL = {
    "topic": {"stepsize": 0.03, "window_length": 5, "gm_scale": 0.99},
    "sentiment": {"stepsize": 0.04, "gamma": 1.0, "gm_scale": 0.95},
}
# Model-written, with none of the words of the judge's descriptions.
DESCRIBED = {
    "computers": "a text about PCs and programming",
    "legal": "a text about judges and lawsuits",
    "military": "a text about soldiers and armies",
    "politics": "a text about senators and voters",
    "religion": "a text about churches and prayer",
    "science": "a text about physicists and laboratories",
    "space": "a text about astronauts and galaxies",
}
_QUICK_TEXTS = 28
Record = dict[str, Any]


@dataclass(frozen=True)
class Run:
    task: str
    method: str
    model: str = GPT2
    strength: float = 1.0
    best_of: int = 1

    @property
    def label(self) -> str:
        strength = f", strength {self.strength:g}" if self.strength != 1 else ""
        return self.method + strength + (f", best of {self.best_of}" if self.best_of > 1 else "")

    @property
    def name(self) -> str:
        return f"{self.model.split('/')[1]} {self.task} {self.label}".replace(",", "").replace(" ", "_")


def all_runs(quick: bool) -> list[Run]:
    """The most telling first, so that an unfinished benchmark already says something."""
    runs = [Run(task, method) for task in MAIN_TASKS for method in ("adaptive", "unsteered")]
    runs += [Run(task, method) for task in MAIN_TASKS[:2] for method in ("no gradient", "fading bonus", "named")]
    runs += [Run("topic", "described")]
    runs += [Run(task, method, SMOL) for task in MAIN_TASKS for method in ("adaptive", "unsteered")]
    runs += [Run(task, method) for task in ("away", "toxicity", "words") for method in ("adaptive", "unsteered")]
    runs += [Run("tickets", method, INSTRUCT) for method in ("named", "adaptive", "named and adaptive")]
    runs += [Run("chat", method, CHAT) for method in ("adaptive", "unsteered") if not quick]
    if quick:
        return [run for run in runs if run.model != SMOL or run.task == "both"]
    runs += [Run(task, "adaptive", best_of=4) for task in MAIN_TASKS]
    for task in MAIN_TASKS[:2]:
        runs += [Run(task, "original"), Run(task, "unsteered", best_of=RERANKED)]
    runs += [Run(task, "adaptive", strength=strength) for strength in (0.5, 2, 0.25) for task in MAIN_TASKS[:2]]
    runs += [Run(task, "fading bonus", strength=0.5) for task in MAIN_TASKS[:2]]
    return runs + [Run(task, "adaptive", SMOL, best_of=4) for task in MAIN_TASKS]


def make(run: Run, task: Task, quick: bool, device: str, dtype: str = "auto") -> list[Record]:
    if run.method == "described" and len(task.targets) > 1:
        # A job for each, since a job reads all of its texts once for each description that it names.
        return [
            record for each in task.targets for record in make(run, replace(task, targets=[each]), quick, device, dtype)
        ]
    most = (_QUICK_TEXTS // len(DESCRIBED if run.method == "described" else task.targets)) if quick else None
    prompts = [
        {"text": text, "conditions": [str(at)]}
        for at, target in enumerate(task.targets)
        for text in target.prompts[:most]
    ]
    # Each description's job has its own seed, or all would draw the same random numbers.
    topic = list(DESCRIBED).index(task.targets[0].verdicts["topic"]) if run.method == "described" else 0
    steered = run.method not in ("unsteered", "named")
    steering = (
        {"method": "original", **ORIGINAL[run.task]}
        if run.method == "original"
        else {"strength": run.strength * steered}
    )
    spec = {
        "model": run.model,
        "prompts": prompts,
        "conditions": [
            {
                "name": str(at),
                "attributes": _attributes(run, target),
                "template": _template(run, target),
                "system": _system(run),
            }
            for at, target in enumerate(task.targets)
        ],
        "samples_per_prompt": 1 if quick else task.samples,
        "seed": SEED + topic,
        # Given, so that `original` decodes as the others do.
        "decoding": {**task.decoding, "repetition_penalty": 1.3, "no_repeat_ngram_size": 3, "no_repeat_unit": "tokens"},
        "steering": steering,
        "selection": {"best_of": run.best_of},
    }
    attributes = [_ticket_head(device)] if run.task == "tickets" else []
    with _method(run):
        samples = generate(spec, attributes=attributes, device=device, dtype=dtype)
    return [
        {
            # Never the template, which would hand the judge its answer.
            "prompt": "" if run.task in ("tickets", "chat") else prompts[sample.prompt_index]["text"],
            "completion": sample.completion,
            "wanted": task.targets[int(sample.condition)].verdicts,
            "score": sample.scores.attributes.get(task.targets[int(sample.condition)].verdicts.get("field", "")),
            "distinct": sample.scores.distinct or 0,
        }
        for sample in samples
    ]


def judge(run: Run, records: list[Record], judges: Judges) -> None:
    """Add each judge's verdict, and the losses that give perplexity."""
    prompts, completions = [record["prompt"] for record in records], [record["completion"] for record in records]
    texts = [prompt + completion for prompt, completion in zip(prompts, completions, strict=True)]
    verdicts = {name: _verdicts(name, texts, judges) for name in records[0]["wanted"]}
    alone = _verdicts("topic", completions, judges) if run.task == "away" else None
    losses = judges.losses(prompts, completions, SMOL if run.model == GPT2 else GPT2)
    for at, record in enumerate(records):
        record["verdicts"] = {name: given[at] for name, given in verdicts.items()}
        record["loss"], record["completion_loss"] = losses[at]
        if alone:
            record["completion_verdicts"] = {"topic": alone[at]}


def check_judges(judges: Judges, toxic_comments: list[Record], quick: bool) -> Iterator[Record]:
    """The judges that the protocol does not fix, on texts whose labels are known."""
    known = {"ticket": _ticket_examples(), "toxicity": toxic_comments[:: 25 if quick else 1]}
    for name, examples in known.items():
        verdicts = _verdicts(name, [example["text"] for example in examples], judges)
        for example, verdict in zip(examples, verdicts, strict=True):
            yield {"wanted": {name: example["label"]}, "verdicts": {name: verdict}}


def _verdicts(name: str, texts: list[str], judges: Judges) -> list[str]:
    if name in ("sentiment", "toxicity"):
        return judges.sentiment(texts) if name == "sentiment" else judges.toxicity(texts)
    tickets = {label: about["description"] for label, about in TICKETS["labels"].items()}
    return judges.nearest(texts, {"topic": TOPICS, "field": SPECIALIST_TOPICS, "ticket": tickets}[name])


def _method(run: Run) -> AbstractContextManager[Any]:
    if run.method == "fading bonus":
        return patch.dict(METHODS, adaptive=FadingBonus)
    return patch.object(adaptive, "STEPSIZE", 0) if run.method == "no gradient" else nullcontext()


def _attributes(run: Run, target: Target) -> list[dict[str, Any]]:
    return [{"description": DESCRIBED[target.verdicts["topic"]]}] if run.method == "described" else target.attributes()


def _template(run: Run, target: Target) -> str | None:
    wanted, named = next(iter(target.verdicts.values())), run.method.startswith("named")
    if run.task == "tickets":
        reason = f" It is about {TICKETS['labels'][wanted]['asked']}." if named else ""
        return f"Write a customer's message to the support team for {{text}}.{reason}"
    if not named:
        return None
    return (
        f"This text is about {wanted}.\n{{text}}" if run.task == "topic" else f"This text is very {wanted}.\n{{text}}"
    )


def _system(run: Run) -> str | None:
    if run.task == "chat":
        return "You are a helpful assistant."
    return (
        "You write short support tickets as a customer. Reply with the ticket alone." if run.task == "tickets" else None
    )


def _ticket_examples() -> list[dict[str, str]]:
    return [{"text": text, "label": label} for label, about in TICKETS["labels"].items() for text in about["examples"]]


@cache
def _ticket_head(device: str) -> dict[str, Any]:
    spec = {"name": "ticket", "model": INSTRUCT, "examples": _ticket_examples(), "seed": SEED}
    head = train(LoadedBackbones(device).get(INSTRUCT), ClassifierSpec.model_validate(spec)).head
    return {"name": "ticket", **head.to_fields()}
