"""Keeps a batch full: waiting sequences take the places of finished ones.

What it decides depends on what was submitted and on the tokens drawn, never on the time. So the same work gets the
same batches, and with them the same rounding.
"""

import math
from collections import abc, defaultdict, deque
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from pplm.decode.batching import rows_that_can_join, rows_that_fit
from pplm.decode.beams import BeamSearch
from pplm.decode.decoder import Decoder
from pplm.decode.outputs import SequenceOutput, overflowed
from pplm.decode.records import Record, Scored, scored_outputs
from pplm.errors import PplmError, WorkerFault
from pplm.models.base import Backbone
from pplm.models.kv.layout import common_length
from pplm.models.memory import is_out_of_memory
from pplm.spec.limits import RESERVED_TOKENS
from pplm.steering.sequence import Sequence

Check = abc.Callable[[], None]

# Letting sequences in costs about so many steps. It is done once the empty places have cost as much, or after so long.
_ADMISSION_STEPS, _LONGEST_WAIT = 2, 16
# It costs more on a GPU, and where a processor that cannot take new sequences in runs the model for each admission.
_SEPARATE_PASSES_STEPS = 24
_STEPS_BETWEEN_SCORES = 4  # since a score may cost a pass, whatever the number of texts
_SHORTEST_PREFIX, _LOOK_AHEAD = 16, 512  # in tokens; the waiting sequences that a prefix is chosen for


@dataclass(eq=False)
class Ticket:
    """A submitted sequence. It ends with an `output` or an `error`, unless it is cancelled."""

    sequence: Sequence
    scored: Scored
    on_end: abc.Callable[[list["Ticket"]], None]  # is handed those of its tickets that end together
    record: Record | None = None  # while it is being decoded
    output: SequenceOutput | None = None
    error: Exception | None = None
    warning: str | None = None


class Scheduler:
    """Decodes sequences in the order that they come, at most `batch_size` at a time. A beam counts as one."""

    def __init__(self, backbone: Backbone[Any], batch_size: int) -> None:
        self.backbone, self.batch_size = backbone, batch_size
        self._decoder = Decoder(backbone)
        self._size = batch_size  # which running out of memory halves, until the scheduler is next idle
        self._waiting: deque[Ticket] = deque()
        self._started: list[Ticket] = []
        self._prefix: abc.Sequence[int] = ()
        self._steps = self._steps_waited = 0
        self._steps_lost = 0.0  # to places that waiting sequences could have had

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._started)

    @property
    def room(self) -> int:
        """The places that are neither taken nor waited for."""
        return self._size - self._live() - len(self._waiting)

    def submit(self, tickets: abc.Iterable[Ticket]) -> None:
        if self.is_idle:
            self._size, self._steps = self.batch_size, 0
        self._waiting.extend(tickets)

    def cancel(self, tickets: abc.Collection[Ticket]) -> None:
        for ticket in tickets:
            if ticket.record:
                ticket.record.is_cancelled = True
        self._waiting = deque(each for each in self._waiting if each not in tickets)
        self._started = [each for each in self._started if each not in tickets]
        if not self._live():
            self._decoder.batch = None

    def run(self, raise_if_cancelled: Check = lambda: None) -> None:
        while not self.is_idle:
            self.step(raise_if_cancelled)

    def decode(
        self, sequences: list[Sequence], raise_if_cancelled: Check = lambda: None
    ) -> tuple[list[SequenceOutput], list[str]]:
        """Each sequence's text, with no attribute's score, and warnings."""
        self.submit(tickets := [Ticket(each, {}, _raise_errors) for each in sequences])
        self.run(raise_if_cancelled)
        if any(each.output and each.output.has_overflowed for each in tickets):
            raise overflowed()
        return [each.output for each in tickets if each.output], last_warning(tickets)

    def step(self, raise_if_cancelled: Check = lambda: None) -> None:
        """Let in whatever is due, draw a token for each sequence, and hand over those that have ended.

        An error of one text's own ends that text. Any other ends all that have started, and is raised.
        """
        raise_if_cancelled()
        joining = [self._waiting.popleft() for _ in range(self._due())]
        self._started += joining
        try:
            ended = self._advance(joining, raise_if_cancelled)
        except Exception as error:
            self._decoder.batch = None
            if not is_out_of_memory(error):
                self._end([*self._started], error)
                raise
            ended = self._halve()
        self._end(ended)

    def _live(self) -> int:
        return sum(bool(each.record and each.record.goes_on) for each in self._started)

    def _due(self) -> int:
        """How many of the waiting sequences to let in now."""
        live, batch = self._live(), self._decoder.batch
        if not self._waiting:
            return 0
        kind, beams = _kind(self._waiting[0]), self._waiting[0].sequence.decoding.num_beams
        if live and (beams > 1 or not self.backbone.can_join):
            return 0
        first = islice(self._waiting, max(0, max(1, self._size // beams) - live))
        count = len(list(takewhile(lambda each: _kind(each) == kind, first)))
        if live and batch and count:
            self._steps_lost, self._steps_waited = self._steps_lost + count / live, self._steps_waited + 1
            if self.backbone.is_asynchronous or any(each.runs_separate_passes for each in batch.processors):
                is_due = self._steps_lost >= _SEPARATE_PASSES_STEPS
            else:
                is_due = self._steps_lost >= _ADMISSION_STEPS or self._steps_waited >= _LONGEST_WAIT
            if not is_due:
                return 0
            sequences = (each.sequence for each in islice(self._waiting, count))
            tokens = max(len(each.context) + each.decoding.reserved_tokens for each in sequences)
            count = int(min(count, rows_that_can_join(self.backbone, tokens)))
        self._steps_lost = self._steps_waited = 0
        return count

    def _advance(self, joining: list[Ticket], raise_if_cancelled: Check) -> list[Ticket]:
        if joining and joining[0].sequence.decoding.num_beams > 1:
            search = BeamSearch(self.backbone, [each.sequence for each in joining], joining[0].scored)
            return _filled(joining, lambda: search.run(raise_if_cancelled))
        if joining:
            records = [Record(self.backbone, each.sequence, each.scored) for each in joining]
            for ticket, record in zip(joining, records, strict=True):
                ticket.record = record
            self._decoder.join(records, self._prefix_length(joining), self._size)
        self._make_room()
        self._decoder.step()
        self._steps += 1
        return self._score(raise_if_cancelled, not self._decoder.batch or self._steps % _STEPS_BETWEEN_SCORES == 0)

    def _make_room(self) -> None:
        """Let fewer rows in as open-ended texts outgrow what was set aside. A CPU would kill the process otherwise."""
        batch = self._decoder.batch
        if batch and (steps := max(batch.steps)) and steps % RESERVED_TOKENS == 0:
            sequences = [each.sequence for each in batch.records]
            if any(each.decoding.is_open_ended for each in sequences):
                tokens = max(len(each.context) for each in sequences) + steps + RESERVED_TOKENS
                self._size = min(self._size, fitting := rows_that_fit(self.backbone, tokens))
                if len(sequences) > 2 * fitting:
                    raise MemoryError

    def _prefix_length(self, joining: list[Ticket]) -> int:
        """The tokens that these begin with, as the sequences before and after them do, so that all share one copy."""
        openings = [each.sequence.context[:-1] for each in (*joining, *islice(self._waiting, _LOOK_AHEAD))]
        kept, own = common_length([self._prefix, *openings]), common_length(openings)
        is_much_longer = len(openings) > 1 and own > 2 * kept + _SHORTEST_PREFIX
        length = own if kept < _SHORTEST_PREFIX or is_much_longer else kept
        self._prefix = openings[0][:length]
        # One sequence alone may only show what the next will begin with.
        return length if length >= _SHORTEST_PREFIX and (len(openings) > 1 or length == kept) else 0

    def _score(self, raise_if_cancelled: Check, by_attributes: bool) -> list[Ticket]:
        """The finished tickets, with their outputs. Those that attributes score are left out unless asked for."""
        groups: dict[abc.Hashable, dict[Ticket, Record]] = defaultdict(dict)
        ended = []
        for ticket in self._started:
            if (record := ticket.record) and not record.goes_on and (by_attributes or not ticket.scored):
                groups[tuple(ticket.scored.items())][ticket] = record
        for group in groups.values():
            ended += _filled(list(group), lambda: scored_outputs(list(group.values()), raise_if_cancelled))  # noqa: B023
        return ended

    def _halve(self) -> list[Ticket]:
        """Start the unfinished sequences again in a batch of half the size. Returns one that did not fit alone."""
        if len(self._started) == 1:
            self._started[0].error = WorkerFault(
                "The device ran out of memory with a batch of one text. Free some of it, or use shorter "
                "prompts, a lower max_new_tokens, a smaller model or a 16-bit PPLM_DTYPE.",
                "out_of_memory",
            )
            return [*self._started]
        rows = sum(each.sequence.decoding.num_beams for each in self._started)
        self._size = math.ceil(min(self._size, rows) / 2)
        self._waiting.extendleft(reversed(self._started))
        self._started = []
        for ticket in self._waiting:
            ticket.record = ticket.output = ticket.error = None
            ticket.warning = (
                f"Memory ran out, so some samples were made in batches of {self._size} and a repeat may differ. "
                "A lower batch_size avoids that."
            )
        return []

    def _end(self, tickets: list[Ticket], error: Exception | None = None) -> None:
        ending, by_caller = set(tickets), defaultdict(list)
        for ticket in tickets:
            ticket.record, ticket.error = None, error or ticket.error
            by_caller[ticket.on_end].append(ticket)
        # They leave last, so that whatever their callers submit finds the scheduler at work, and its size as it is.
        try:
            for on_end, own in by_caller.items():
                on_end(own)
        finally:
            self._started = [each for each in self._started if each not in ending]


def last_warning(tickets: abc.Iterable[Ticket]) -> list[str]:
    """The warning of the last of them to have one, which tells of the smallest batch."""
    return [each.warning for each in tickets if each.warning][-1:]


def _kind(ticket: Ticket) -> abc.Hashable:
    """What sequences must agree in to be let in together."""
    decoding = ticket.sequence.decoding
    searched = decoding.num_beams, decoding.length_penalty, decoding.stop_at_eos, tuple(ticket.scored.items())
    return searched if decoding.num_beams > 1 else None


def _filled(tickets: list[Ticket], make: abc.Callable[[], list[SequenceOutput]]) -> list[Ticket]:
    try:
        for ticket, output in zip(tickets, make(), strict=True):
            ticket.output = output
    except PplmError as error:
        for ticket in tickets:
            ticket.error = error
    return tickets


def _raise_errors(tickets: list[Ticket]) -> None:
    for ticket in tickets:
        if ticket.error:
            raise ticket.error
