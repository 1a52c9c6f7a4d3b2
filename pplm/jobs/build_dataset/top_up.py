"""The jobs that would fill each label's quota, or the reason to stop trying."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from pplm.datasets.pool import Cell, Pool
from pplm.datasets.quotas import allot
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


class _Origin(NamedTuple):
    """A condition of one of the user's jobs, and those of its prompts that give rows of some label and stratum."""

    source: Source
    condition: str
    prompts: list[int]


def plan_top_up(pool: Pool) -> TopUp:
    rounds = max(source.round for source in pool.sources)
    kept = Counter(((each.label, each.stratum), each.round) for each in pool.candidates)
    room = limits.DATASET_SAMPLES - pool.drawn.total()
    wanted, stopped = {}, {}
    for label, stratum, lacking in _shortfalls(pool):
        cell = label, stratum
        # Its latest round, since repeats grow more common as the pool grows.
        latest = max((number for number in range(rounds + 1) if pool.drawn[cell, number]), default=0)
        drawn, passed = pool.drawn[cell, latest], kept[cell, latest]
        samples = math.ceil(lacking * min(_MARGIN * (drawn + 1) / (passed + 1), _MOST_FOR_A_ROW)) + _SPARE
        origins = list(_origins(pool, cell)) if pool.spec.top_up else []
        if not pool.spec.top_up:
            stopped[label] = '"top_up" is off'
        elif not origins:
            stopped[label] = "none of these jobs writes the rows that it lacks"
        elif not (origins := [each for each in origins if each.source.may_vary(each.condition)]):
            stopped[label] = "its jobs decode greedily or by beams, so more samples would be the same"
        elif not passed and drawn >= _HOPELESS:
            stopped[label] = f"none of its last {drawn:,} samples gave a row"
        elif rounds >= pool.spec.top_up_rounds:
            stopped[label] = f"top_up_rounds is {rounds}, and they are spent"
        elif samples > room:
            stopped[label] = f"a build reads at most {limits.DATASET_SAMPLES:,} samples"
        else:
            wanted[cell], room = (samples, origins), room - samples
    # From the seeds of all jobs so far, so that a build can be repeated and yet no seed is used twice.
    draw = Random(str([pool.spec.seed, *(source.spec.seed for source in (*pool.earlier, *pool.sources))]))
    return TopUp(list(_jobs(pool, wanted.values(), draw)), stopped)


def _shortfalls(pool: Pool) -> Iterator[tuple[str, str, int]]:
    """The rows that each label lacks in each stratum."""
    most, old = pool.spec.per_label or 0, pool.counts(only_old=True)
    for label, counts in pool.counts().items():
        for stratum, quota in allot(most, old[label], dict.fromkeys(pool.strata[label] or [""], most)).items():
            if quota > counts[stratum]:
                yield label, stratum, quota - counts[stratum]


def _origins(pool: Pool, cell: Cell) -> Iterator[_Origin]:
    for source in pool.sources:
        if source.round == 0:
            for condition, prompts in source.prompts_by_condition.items():
                if pool.spec.label_of(condition) == cell[0]:
                    own = [at for at in prompts if source.stratum(at, pool.spec.balance_by) == cell[1]]
                    yield from [_Origin(source, condition, own)] * bool(own)


def _jobs(
    pool: Pool, wanted: Iterable[tuple[int, list[_Origin]]], draw: Random
) -> Iterator[tuple[Source, GenerateSpec]]:
    """The specs that make so many samples from these origins.

    A label keeps its mix of conditions. Those that need as many samples of each prompt share a job.
    """
    prompts: dict[tuple[str, int], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for samples, origins in wanted:
        sizes = [len(each.prompts) * each.source.spec.samples_per_prompt for each in origins]
        for (source, condition, available), size in zip(origins, sizes, strict=True):
            count = math.ceil(samples * size / sum(sizes))
            repeats = math.ceil(count / len(available))
            prompts[source.id, repeats][condition] += draw.sample(available, math.ceil(count / repeats))
    sources = {source.id: source for source in pool.sources}
    for (source_id, repeats), chosen in prompts.items():
        yield sources[source_id], narrowed(sources[source_id].spec, chosen, repeats, draw.randrange(2**53))
