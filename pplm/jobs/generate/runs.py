"""A chunk under way. Each sample gets `best_of` candidates an attempt, while it misses thresholds and has attempts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pplm.decode.scheduler import Scheduler, Ticket, last_warning
from pplm.spec.sample import Sample

if TYPE_CHECKING:
    from pplm.jobs.generate.generation import Generation

OnSamples = Callable[[list[Sample]], None]


@dataclass(frozen=True)
class Place:
    """Where a sample stands in its job."""

    index: int
    prompt: int
    condition: int
    sample: int


@dataclass(frozen=True)
class ChunkResult:
    samples: list[Sample]
    warnings: list[str]
    gradient_steps: int  # the samples' tokens that took one


class Run:
    """It advances with its scheduler's steps. An error ends it, and `result` raises that."""

    def __init__(
        self, generation: Generation, places: list[Place], scheduler: Scheduler, on_samples: OnSamples | None
    ) -> None:
        self._generation, self._scheduler, self._on_samples = generation, scheduler, on_samples
        self.samples: list[Sample] = []  # in the order that they finished
        self._order = {place.index: at for at, place in enumerate(places)}
        self._drawn: dict[Place, list[Ticket]] = {place: [] for place in places}  # of the unfinished samples
        self._attempts: Counter[Place] = Counter()
        self._unfinished: dict[Ticket, Place] = {}
        self._warnings: list[str] = []
        self._error: Exception | None = None
        self._gradient_steps = 0
        self._attempt(places)

    @property
    def is_done(self) -> bool:
        return not self._unfinished

    def result(self) -> ChunkResult:
        """The finished samples, in the chunk's order."""
        if self._error:
            raise self._error
        samples = sorted(self.samples, key=lambda sample: self._order[sample.index])
        return ChunkResult(samples, self._warnings, self._gradient_steps)

    def cancel(self) -> None:
        self._scheduler.cancel(self._unfinished)
        self._unfinished, self._drawn = {}, {}

    def texts_so_far(self) -> dict[int, str]:
        """By index, each finished completion, and the beginning of each that no other candidate can replace."""
        begun = {
            place.index: ticket.record.text.text_so_far()
            for ticket, place in self._unfinished.items()
            if ticket.record and self._is_only_candidate(ticket, place)
        }
        return begun | {sample.index: sample.completion for sample in self.samples}

    def _is_only_candidate(self, ticket: Ticket, place: Place) -> bool:
        is_in_order = not ticket.sequence.fills_gaps
        return is_in_order and len(self._drawn[place]) == 1 and not self._generation.candidates(place, 1)

    def _attempt(self, places: list[Place]) -> None:
        generation = self._generation
        draws = [(place, each) for place in places for each in generation.candidates(place, self._attempts[place])]
        tickets = [Ticket(each, generation.attributes.models, self._take) for each in generation.sequences(draws)]
        for (place, _), ticket in zip(draws, tickets, strict=True):
            self._drawn[place].append(ticket)
            self._unfinished[ticket] = place
        self._attempts.update(places)
        self._scheduler.submit(tickets)

    def _take(self, tickets: list[Ticket]) -> None:
        if self.is_done:
            return
        if error := next((each.error for each in tickets if each.error), None):
            self._error = error
            self.cancel()
            return
        self._warnings = last_warning(tickets) or self._warnings
        generation, first, short = self._generation, len(self.samples), []
        for place in dict.fromkeys([self._unfinished.pop(each) for each in tickets]):
            drawn = self._drawn[place]
            if any(each in self._unfinished for each in drawn):
                continue
            texts = [each.output for each in drawn if each.output]
            best = generation.best(place, texts)
            if generation.candidates(place, self._attempts[place]) and not generation.is_accepted(place, texts[best]):
                short.append(place)
            else:
                self.samples.append(generation.sample(place, drawn[best].sequence, texts[best]))
                self._gradient_steps += texts[best].gradient_steps
                del self._drawn[place]
        if short:
            self._attempt(short)
        if self._on_samples and len(self.samples) > first:
            self._on_samples(self.samples[first:])
