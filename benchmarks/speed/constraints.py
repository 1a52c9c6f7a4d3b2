"""Jobs with constraints against the same jobs without: their time, the share accepted, and how the texts read."""

import json
import re
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jsonschema

from benchmarks.speed.bench import TOPIC, Bench, Target
from pplm.spec.sample import Sample
from pplm.text.words import count_words

WORDS, BARRED = ["garden", "quickly", "doctor"], ["the", "is", "and", "of course"]
PATTERN = r" [A-Za-z ,]+\. Score: [1-5]/5"
SCHEMA = {
    "type": "object",
    "properties": {"title": {"type": "string"}, "year": {"type": "integer"}, "summary": {"type": "string"}},
    "required": ["title", "year", "summary"],
}


class Case(NamedTuple):
    constraints: Mapping[str, Any]
    is_met: Callable[[str], object]  # a check that shares no code with the engine's, but for counting words
    is_steered: bool = False


def _found(phrase: str, text: str) -> re.Match[str] | None:
    return re.search(rf"\b{phrase}\b", text, re.IGNORECASE)


def _includes(text: str) -> bool:
    return all(_found(word, text) for word in WORDS)


def _is_valid(text: str) -> bool:
    return bool(jsonschema.Draft202012Validator(SCHEMA).is_valid(json.loads(text)))


CASES = {
    "None": Case({}, bool),
    "`include` of 3 words": Case({"include": WORDS}, _includes),
    "`exclude` of 4 phrases": Case({"exclude": BARRED}, lambda text: not any(_found(each, text) for each in BARRED)),
    "20 to 30 words": Case({"min_words": 20, "max_words": 30}, lambda text: 20 <= count_words(text) <= 30),
    "`regex`": Case({"regex": PATTERN}, re.compile(PATTERN).fullmatch),
    "`json_schema`": Case({"json_schema": SCHEMA}, _is_valid),
    "None, steered": Case({}, bool, is_steered=True),
    "`include`, steered": Case({"include": WORDS}, _includes, is_steered=True),
}


def measure(bench: Bench) -> list[Target]:
    seconds: dict[str, list[float]] = {name: [] for name in CASES}
    made: dict[str, list[Sample]] = {}
    for case in CASES.values():
        _samples(
            bench, case, prompts=list(bench.prompts[:1]), decoding={"max_new_tokens": 20}, selection={"max_attempts": 1}
        )
    for _ in range(bench.rounds):
        for name, case in CASES.items():
            start = time.perf_counter()
            made[name] = _samples(bench, case, decoding={"max_new_tokens": bench.tokens})
            seconds[name].append(time.perf_counter() - start)

    print(f"| Constraints | Accepted | Of those, met | Time | Tokens | Perplexity |\n{'|---' * 6}|")
    targets = []
    for name, case in CASES.items():
        plain = "None, steered" if case.is_steered else "None"
        accepted = [each.completion for each in made[name] if each.accepted]
        share, met = len(accepted) / len(made[name]), sum(map(bool, map(case.is_met, accepted))) / max(len(accepted), 1)
        slower = statistics.median(seconds[name]) / statistics.median(seconds[plain])
        tokens, perplexity = (of(made[name]) / of(made[plain]) for of in (_tokens, _perplexity))
        if case.constraints:
            print(f"| {name} | {share:.0%} | {met:.0%} | {slower:.2f}× | {tokens:.2f}× | {perplexity:.2f}× |")
            targets += [Target(f"{name}, time", slower, most=1.3), Target(f"{name}, accepted", share, 0.98)]
            targets.append(Target(f"{name}, met", met, 1))

    texts = [each.completion for each in made["`include` of 3 words"]]
    places = [found.start() / len(text) for text in texts for word in WORDS if (found := _found(word, text))] or [0]
    ended = [each.completion.rstrip("\"”’') \n").endswith((".", "!", "?")) for each in made["20 to 30 words"]]
    last = sum(place > 0.8 for place in places) / len(places)
    print(f"\nThe median word stands {statistics.median(places):.0%} into its text, and {last:.0%} in the last fifth.")
    print(f"{statistics.mean(ended):.0%} of the texts of 20 to 30 words end with a sentence's stop.")
    return targets


def _samples(bench: Bench, case: Case, **changes: Any) -> list[Sample]:
    conditions = [{"name": "it", "attributes": [TOPIC] * case.is_steered, "constraints": dict(case.constraints)}]
    generation = bench.generation(bench.spec(bench.tokens, conditions=conditions, **changes))
    plan = generation.plan()
    return [sample for chunk in plan.chunks for sample in generation.run(chunk, plan.batch_size).samples]


def _tokens(samples: list[Sample]) -> float:
    return sum(len(each.token_ids) for each in samples)


def _perplexity(samples: list[Sample]) -> float:
    return statistics.median(each.scores.perplexity for each in samples if each.scores.perplexity)
