"""What every part shares: the model, the job, and how contenders are timed and judged."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pplm.catalog.resolve import GivenAttributes, resolve
from pplm.jobs.generate.generation import Generation
from pplm.models.base import Backbone
from pplm.models.loading import LoadedBackbones
from pplm.spec.job import NewJob
from pplm.spec.parsing import parse

TOPIC = {"name": "space"}


class Work(NamedTuple):
    tokens: int
    gradient_steps: int | None = None  # tokens that took one


# Takes the number of new tokens a row.
Contender = Callable[[int], Work]


class Timing(NamedTuple):
    rates: list[float]  # tokens per second, in each round
    work: Work

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    def cells(self) -> str:
        steps = self.work.gradient_steps
        share = "" if steps is None else f"{steps / self.work.tokens:.0%}"
        return f"{self.rate:.1f} ({min(self.rates):.1f}–{max(self.rates):.1f}) | {share}"


class Target(NamedTuple):
    name: str
    measured: float
    least: float = 0
    most: float = float("inf")

    @property
    def is_met(self) -> bool:
        return self.least <= self.measured <= self.most

    def __str__(self) -> str:
        wanted = f"≥ {self.least}" if self.least else f"≤ {self.most}"
        return f"{'Met' if self.is_met else 'MISSED'}: {self.name}, {self.measured:.2f}× (target {wanted}×)"


@dataclass(frozen=True)
class Bench:
    model: str
    device: str
    dtype: str
    prompts: Sequence[str]  # one for each row of a batch
    tokens: int
    rounds: int
    attributes: Sequence[Mapping[str, Any]] = field(default=())

    @cached_property
    def backbone(self) -> Backbone[Any]:
        return LoadedBackbones(self.device, self.dtype).get(self.model)

    def settings(self) -> dict[str, str]:
        """Of a service that runs the same model in the same way."""
        return {"PPLM_MODELS": self.model, "PPLM_DEVICE": self.device, "PPLM_DTYPE": self.dtype, "PPLM_API_TOKEN": ""}

    def spec(self, tokens: int, attribute: Mapping[str, str] = TOPIC, **changes: Any) -> dict[str, Any]:
        return {
            "model": self.model,
            "prompts": list(self.prompts),
            "conditions": [{"name": "steered", "attributes": [dict(attribute)]}],
            "decoding": {"max_new_tokens": tokens, "min_new_tokens": tokens},
            "batch_size": len(self.prompts),
            "seed": 0,
            **changes,
        }

    def generation(self, spec: Mapping[str, Any]) -> Generation:
        checked = parse(NewJob, {"spec": spec}).spec
        pinned = resolve(checked, GivenAttributes(self.attributes), None)
        return Generation(self.backbone, checked, pinned)

    def run(self, spec: Mapping[str, Any]) -> Work:
        """The bare engine, from the spec to scored samples."""
        generation = self.generation(spec)
        plan = generation.plan()
        made = [generation.run(chunk, plan.batch_size) for chunk in plan.chunks]
        tokens = sum(len(sample.token_ids) for each in made for sample in each.samples)
        return Work(tokens, sum(each.gradient_steps for each in made))

    def engine(self, attribute: Mapping[str, str] = TOPIC, **changes: Any) -> Contender:
        return lambda tokens: self.run(self.spec(tokens, attribute, **changes))

    def take_turns(self, contenders: Mapping[str, Contender]) -> dict[str, Timing]:
        for run in contenders.values():
            run(self.tokens if self.device.startswith("cuda") else 2)  # a GPU compiles each shape that it meets
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        work = {}
        for _ in range(self.rounds):
            for name, run in contenders.items():
                start = time.perf_counter()
                work[name] = run(self.tokens)
                rates[name].append(work[name].tokens / (time.perf_counter() - start))
        return {name: Timing(rates[name], work[name]) for name in contenders}


def print_table(timings: Mapping[str, Timing], ratios: Mapping[str, Callable[[float], float]]) -> None:
    """Print a row for each contender. Each of `ratios` makes a further column from its tokens per second."""
    print(f"| | Tokens per second | Gradient steps | {' | '.join(ratios)} |\n{'|---' * (3 + len(ratios))}|")
    for name, timing in timings.items():
        print(
            f"| {name} | {timing.cells()} | {' | '.join(f'{of(timing.rate):.2f}×' for of in ratios.values())} |",
            flush=True,
        )
