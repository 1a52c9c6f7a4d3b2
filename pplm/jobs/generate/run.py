"""A chunk of a `generate` job in a scheduler, from its first candidates to its samples."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from pplm.decode.reasoning import reasoning_of
from pplm.decode.scheduler import Scheduler, Ticket, last_warning
from pplm.jobs.generate.candidates import Candidates, Place
from pplm.spec.sample import Sample

OnSamples = Callable[[list[Sample]], None]


@dataclass(frozen=True)
class ChunkResult:
    samples: list[Sample]
    warnings: list[str]
    gradient_steps: int  # the samples' tokens that took one


class Run:
    """A chunk under way, which advances with its scheduler's steps. An error ends it, and `result` raises that.

    Each sample gets `best_of` candidates an attempt, while it misses thresholds and has attempts.
    """

    def __init__(
        self, candidates: Candidates, places: list[Place], scheduler: Scheduler, on_samples: OnSamples | None
    ) -> None:
        self._candidates, self._scheduler, self._on_samples = candidates, scheduler, on_samples
        self.samples: list[Sample] = []  # in the order that they finished
        self._order = {place.index: at for at, place in enumerate(places)}
        self._drawn: dict[Place, list[Ticket]] = {place: [] for place in places}  # of the unfinished samples
        self._attempts: Counter[Place] = Counter()
        self._unfinished: dict[Ticket, Place] = {}
        self._warnings: list[str] = []
        self._error: Exception | None = None
        self._gradient_steps = 0
        self._reasoning: dict[Place, str] = {}
        thoughts = {place: candidates.thought(place) for place in places}
        self._thinking = {Ticket(each, {}, self._take): place for place, each in thoughts.items() if each}
        scheduler.submit(self._thinking)
        self._attempt([place for place, each in thoughts.items() if not each])

    @property
    def is_done(self) -> bool:
        return not (self._unfinished or self._thinking)

    def result(self) -> ChunkResult:
        """The finished samples, in the chunk's order."""
        if self._error:
            raise self._error
        samples = sorted(self.samples, key=lambda sample: self._order[sample.index])
        return ChunkResult(samples, self._warnings, self._gradient_steps)

    def cancel(self) -> None:
        self._scheduler.cancel(self._unfinished | self._thinking)
        self._unfinished, self._thinking, self._drawn = {}, {}, {}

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
        return is_in_order and len(self._drawn[place]) == 1 and not self._candidates.numbers(place, 1)

    def _attempt(self, places: list[Place]) -> None:
        if not places:
            return
        candidates = self._candidates
        draws = [(place, each) for place in places for each in candidates.numbers(place, self._attempts[place])]
        sequences = candidates.sequences(draws, self._reasoning)
        tickets = [Ticket(each, candidates.attributes.models, self._take) for each in sequences]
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
        candidates, first, short = self._candidates, len(self.samples), []
        for ticket in tickets:
            if ticket.output and ticket in self._thinking:
                short.append(place := self._thinking.pop(ticket))
                self._reasoning[place] = reasoning_of(
                    candidates.backbone, ticket.output, candidates.spec.reasoning_tokens
                )
        for place in dict.fromkeys([self._unfinished.pop(each) for each in tickets if each in self._unfinished]):
            drawn = self._drawn[place]
            if any(each in self._unfinished for each in drawn):
                continue
            texts = [each.output for each in drawn if each.output]
            best = candidates.best(place, texts)
            if candidates.numbers(place, self._attempts[place]) and not candidates.is_accepted(place, texts[best]):
                short.append(place)
            else:
                self.samples.append(
                    candidates.sample(place, drawn[best].sequence, texts[best], self._reasoning.get(place))
                )
                self._gradient_steps += texts[best].gradient_steps
                del self._drawn[place]
        self._attempt(short)
        if self._on_samples and len(self.samples) > first:
            self._on_samples(self.samples[first:])
