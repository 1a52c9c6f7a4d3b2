"""The jobs that would fill each label's quota, or the reason to stop trying."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from random import Random

from pplm.datasets.pool import Pool
from pplm.datasets.sources import Source
from pplm.spec import limits
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.narrowing import narrowed

_MARGIN, _SPARE = 1.15, 4
_MOST_FOR_A_ROW = 10  # samples in one round
_HOPELESS = 100  # samples in one round that gave no row


@dataclass(frozen=True)
class TopUp:
    jobs: list[tuple[Source, GenerateSpec]]  # each with the job that it continues
    stopped: dict[str, str]  # why, for each label that is short and gets no more


def plan_top_up(pool: Pool) -> TopUp:
    rounds = max(source.round for source in pool.sources)
    kept = Counter((each.label, each.round) for each in pool.candidates)
    room = limits.DATASET_SAMPLES - pool.drawn.total()
    wanted, stopped = {}, {}
    for label, count in pool.counts().items():
        if (lacking := (pool.spec.per_label or 0) - count) <= 0:
            continue
        # Its latest round, since repeats grow more common as the pool grows.
        latest = max(number for number in range(rounds + 1) if pool.drawn[label, number])
        drawn, passed = pool.drawn[label, latest], kept[label, latest]
        samples = math.ceil(lacking * min(_MARGIN * (drawn + 1) / (passed + 1), _MOST_FOR_A_ROW)) + _SPARE
        if not pool.spec.top_up:
            stopped[label] = '"top_up" is off'
        elif not any(_origins(pool, label)):
            stopped[label] = "its jobs decode greedily or by beams, so more samples would be the same"
        elif not passed and drawn >= _HOPELESS:
            stopped[label] = f"none of its last {drawn:,} samples gave a row"
        elif rounds >= pool.spec.top_up_rounds:
            stopped[label] = f"top_up_rounds is {rounds}, and they are spent"
        elif samples > room:
            stopped[label] = f"a build reads at most {limits.DATASET_SAMPLES:,} samples"
        else:
            wanted[label], room = samples, room - samples
    # From the seeds of all jobs so far, so that a build can be repeated and yet no seed is used twice.
    draw = Random(str([pool.spec.seed, *(source.spec.seed for source in pool.sources)]))
    return TopUp(list(_jobs(pool, wanted, draw)), stopped)


def _origins(pool: Pool, label: str) -> Iterator[tuple[Source, str, int]]:
    """The user's jobs and conditions that can give more of a label, with the samples that each made."""
    for source in pool.sources:
        if source.round == 0:
            for condition, prompts in source.prompts_by_condition.items():
                if pool.spec.label_of(condition) == label and source.may_vary(condition):
                    yield source, condition, len(prompts) * source.spec.samples_per_prompt


def _jobs(pool: Pool, wanted: Mapping[str, int], draw: Random) -> Iterator[tuple[Source, GenerateSpec]]:
    """The specs that make the samples wanted.

    A label keeps its mix of conditions. Those that need as many samples of each prompt share a job.
    """
    prompts: dict[tuple[str, int], dict[str, list[int]]] = defaultdict(dict)
    for label, samples in wanted.items():
        origins = list(_origins(pool, label))
        total = sum(made for _, _, made in origins)
        for source, condition, made in origins:
            count, available = math.ceil(samples * made / total), source.prompts_by_condition[condition]
            repeats = math.ceil(count / len(available))
            prompts[source.id, repeats][condition] = draw.sample(available, math.ceil(count / repeats))
    sources = {source.id: source for source in pool.sources}
    for (source_id, repeats), chosen in prompts.items():
        yield sources[source_id], narrowed(sources[source_id].spec, chosen, repeats, draw.randrange(2**53))
