"""An objective: what the training loop asks of a kind of generator. Also the split of its examples."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from pplm.errors import invalid
from pplm.jobs.train_generator.spec import TrainingSpec
from pplm.models.trained.format import Network

NetworkT = TypeVar("NetworkT", bound=Network)
SpecT = TypeVar("SpecT", bound=TrainingSpec)
_MOST_HELD_OUT = 1000
_SORTED_BATCHES = 16  # so many batches' examples are sorted by length together, which saves padding


class Objective(ABC, Generic[NetworkT, SpecT]):
    """A network and the examples that it learns from. Examples go by their position in the spec."""

    def __init__(self, network: NetworkT, spec: SpecT) -> None:
        self.network, self.spec, tokenizer = network, spec, network.tokenizer
        self.training, self.held_out = split(spec)
        outputs = tokenizer.encode([example.output for example in spec.examples])
        sources = tokenizer.encode([example.source or "" for example in spec.examples])
        if network.pointers and spec.has_pairs:
            for at, example in enumerate(spec.examples):
                texts, random = (example.source or "", example.output), Random(f"{spec.seed}/pointers/{at}")
                sources[at], outputs[at] = network.pointers.pair(*texts, spec.max_source_tokens, random)
        self.outputs = [tokens[: spec.max_text_tokens] for tokens in outputs]
        self.sources = [tokens[: spec.max_source_tokens] for tokens in sources]
        self.warnings = [
            *_count_cut(sources, "sources", "max_source_tokens", spec.max_source_tokens),
            *_count_cut(outputs, "targets" if spec.has_pairs else "texts", "max_text_tokens", spec.max_text_tokens),
        ]
        if lost := sum(tokenizer.unknown in source + output for source, output in zip(sources, outputs, strict=True)):
            self.warnings.append(f"{lost:,} examples have characters that the base model lacks, and reads as [UNK].")

    @abstractmethod
    def loss(self, batch: Sequence[int], step: int) -> Tensor:
        """The batch's mean loss for each token."""

    @abstractmethod
    def measure(self, examples: Sequence[int], raise_if_cancelled: Callable[[], None]) -> dict[str, float]:
        """A point of the training curve."""

    def held_out_loss(self, point: Mapping[str, float]) -> float:
        return point["loss"]

    def report(self, raise_if_cancelled: Callable[[], None]) -> tuple[dict[str, Any], list[str]]:
        """The job's result, and warnings about it."""
        return self.measure(self.held_out, raise_if_cancelled), []

    def extra_updates(self, step: int) -> list[list[nn.Parameter]]:
        """For each update to take before this step's own, the weights that it leaves alone."""
        return []

    def fresh_matrices(self) -> list[nn.Parameter]:
        """The hidden layers' matrices that start from random weights."""
        return []

    def length(self, example: int) -> int:
        return len(self.sources[example]) + len(self.outputs[example])

    def in_batches(self, examples: Sequence[int], raise_if_cancelled: Callable[[], None]) -> Iterator[list[int]]:
        ordered = sorted(examples, key=self.length)
        for first in range(0, len(ordered), self.spec.batch_size):
            raise_if_cancelled()
            yield ordered[first : first + self.spec.batch_size]

    def epoch(self, number: int) -> list[list[int]]:
        """The training examples in shuffled batches."""
        random, size = Random(f"{self.spec.seed}/epoch/{number}"), self.spec.batch_size * _SORTED_BATCHES
        order = random.sample(self.training, len(self.training))
        windows = (order[first : first + size] for first in range(0, len(order), size))
        batches = [batch for window in windows for batch in self.in_batches(window, lambda: None)]
        return random.sample(batches, len(batches))

    def check_room(self, room: int) -> None:
        """Refuse examples that are too long. room: the tokens of one that the network can hold."""
        if (longest := max(map(self.length, range(len(self.outputs))))) > room:
            field = "max_source_tokens" if self.spec.has_pairs else "max_text_tokens"
            raise invalid(
                f"spec.{field}", f"leaves an example of {longest:,} tokens, and this model holds {room:,}. Lower it."
            )


def split(spec: TrainingSpec) -> tuple[list[int], list[int]]:
    """The examples to learn from, and those held out, in random order. No text or source is in both."""
    groups = defaultdict(list)
    for at, example in enumerate(spec.examples):
        groups[spec.group(example)].append(at)
    remaining = list(groups.values())
    Random(spec.seed).shuffle(remaining)
    held_out: list[int] = []
    while len(remaining) > 1 and len(held_out) < min(spec.held_out * len(spec.examples), _MOST_HELD_OUT):
        held_out += remaining.pop()
    return [at for group in remaining for at in group], held_out[: 2 * _MOST_HELD_OUT]


def _count_cut(texts: Sequence[Sequence[int]], noun: str, field: str, most: int) -> Iterator[str]:
    if count := sum(len(tokens) > most for tokens in texts):
        yield f"{count:,} of {len(texts):,} {noun} are cut to their first {most:,} tokens. Raise {field} to keep more."
