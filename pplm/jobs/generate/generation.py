"""A spec on a backbone: checks it, cuts it into chunks, and turns any chunk into samples."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pplm.catalog.resolve import Pinned, check_room
from pplm.decode import batching
from pplm.decode.batching import Ranges
from pplm.decode.scheduler import Scheduler
from pplm.errors import quoted
from pplm.jobs.generate.attributes import JobAttributes
from pplm.jobs.generate.candidates import Candidates
from pplm.jobs.generate.contexts import checked_lengths
from pplm.jobs.generate.run import ChunkResult, OnSamples, Run
from pplm.models.base import Backbone
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.prompts import placeholders
from pplm.spec.limits import RESERVED_TOKENS
from pplm.steering.attribute import Load


@dataclass(frozen=True)
class Plan:
    batch_size: int
    chunks: list[Ranges]
    warnings: list[str]
    batch_bytes: int = 0


class Generation:
    def __init__(
        self,
        backbone: Backbone[Any],
        spec: GenerateSpec,
        attributes: Mapping[str, Pinned],
        load: Load | None = None,
    ) -> None:
        self.backbone, self.spec = backbone, spec
        self.attributes = JobAttributes(backbone, spec, attributes, load)
        self.candidates = Candidates(backbone, spec, self.attributes)

    def plan(self, between_prompts: Callable[[], None] = lambda: None) -> Plan:
        """The job's chunks, each of prompts of similar length. Refuses whatever the model cannot do."""
        spec = self.spec
        warnings = list(dict.fromkeys([*self._unused_texts(), *self.attributes.warnings()]))
        check_room(spec, self.backbone.context_length)
        lengths, notes = checked_lengths(self.backbone, spec, self.attributes.extra_positions(), between_prompts)
        warnings += notes

        is_open_ended = any(spec.decoding_of(each).is_open_ended for each in spec.conditions)
        tokens = max(lengths) + max(spec.most_new_tokens(), RESERVED_TOKENS * is_open_ended)
        copies, extra = self.attributes.cache_copies(), self.attributes.extra_cache_tokens(tokens)
        fitting = batching.rows_that_fit(self.backbone, tokens, copies, extra)
        batch_size, lowered = batching.fitted_size(spec.batch_size, batching.usual_rows(self.backbone), fitting)
        warnings += lowered
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        starts = self.candidates.starts
        ranges = [(starts[prompt], starts[prompt + 1]) for prompt in order]
        most = max(1, batch_size // spec.decoding.num_beams // min(each.selection.best_of for each in spec.conditions))
        most = batching.chunk_size(starts[-1], most, self._can_refill())
        needed = min(batch_size, starts[-1]) * batching.row_bytes(self.backbone, tokens, copies, extra)
        return Plan(batch_size, list(batching.cut(ranges, most)), warnings, int(needed))

    def run(
        self,
        chunk: Ranges,
        batch_size: int,
        between_tokens: Callable[[], None] = lambda: None,
        on_samples: OnSamples | None = None,
    ) -> ChunkResult:
        """A chunk's samples, made in a batch of their own, so that making them again gives the same."""
        scheduler = Scheduler(self.backbone, batch_size)
        run = self.start(chunk, scheduler, on_samples)
        scheduler.run(between_tokens)
        return run.result()

    def start(self, chunk: Ranges, scheduler: Scheduler, on_samples: OnSamples | None = None) -> Run:
        """Queue a chunk in a scheduler that others may share. on_samples: is handed the samples as they finish."""
        places = [self.candidates.place(index) for start, stop in chunk for index in range(start, stop)]
        return Run(self.candidates, places, scheduler, on_samples)

    def _can_refill(self) -> bool:
        """Whether some texts may end before others, and leave places that more can take."""
        spec, most = self.spec, self.spec.most_new_tokens()
        ends = (spec.decoding_of(condition) for condition in spec.conditions)
        may_end_early = any((each.stop_at_eos or each.stop) and each.min_new_tokens < most for each in ends)
        return may_end_early and spec.decoding.num_beams == 1 and self.backbone.can_join

    def _unused_texts(self) -> Iterator[str]:
        for condition in self.spec.conditions:
            if condition.template is not None and "text" not in placeholders(condition.template):
                own = (p for p in self.spec.prompts if not p.conditions or condition.name in p.conditions)
                if any(prompt.wording(None) for prompt in own):
                    yield f"The template of {quoted(condition.name)} has no {{text}}, so prompts' texts are left out."
