"""Turns the drafts of finished chunks into rows, in the chunks' order, and starts each round. It needs no model.

One merge runs at a time, beside the round's other chunks. Where one merge ends and the next begins changes nothing.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Self
from zlib import crc32

from pydantic import BaseModel

from pplm.jobs.pipeline import Output, Step
from pplm.jobs.synthesize.demonstrations import DEMONSTRATIONS
from pplm.jobs.synthesize.records import Record
from pplm.jobs.synthesize.rounds import LabelRows, Round, Share, later_round, next_chunks
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.versions import extended_dataset
from pplm.spec.sample import Sample
from pplm.text.duplicates import as_sketches, repeats, sketch

_MOST_MERGED = 10_000  # drafts, since their rows are stored in one transaction
_MERGED_SHARE = 0.05  # of the drafts so far, that a merge waits for. Each reads the sketches of them all.
_LEAST_EARLIER, _MOST_EARLIER, _ALL_EARLIER = 40, 200, 2_000  # texts that steer a round: of a label, and in all
_MOST_TIMED = 128  # drafts of a preview


class Ledger(BaseModel):
    """How far a job has come."""

    labels: dict[str, LabelRows]
    earlier: dict[str, list[str]]  # a sample of each label's texts
    rows: int = 0
    sketches: list[int] = []  # the checkpoints that hold those of every text which a draft may not repeat
    unmerged: list[int] = []  # the round's chunks, by number
    tokens: Counter[str] = Counter()
    seconds: float = 0  # of writing

    @classmethod
    def of(cls, step: Step) -> Self | None:
        return None if (stored := step.state()) is None else cls.model_validate_json(stored)

    @property
    def is_done(self) -> bool:
        return not self.unmerged and all(not each.lacking or each.given_up for each in self.labels.values())

    def remember(self, samples: Iterable[Sample]) -> None:
        """The texts with the lowest hashes are a fair sample, in whatever order and pieces they come."""
        most = min(max(_ALL_EARLIER // len(self.labels), _LEAST_EARLIER), _MOST_EARLIER)
        for each in samples:
            self.earlier.get(each.condition, []).append(each.completion)
        for texts in self.earlier.values():
            texts[:] = sorted(texts, key=lambda text: (crc32(text.encode()), text))[:most]


def is_worth_a_merge(shares: Mapping[str, Share]) -> bool:
    """Whether this chunk's drafts make the job's so far grow by a certain share."""
    before = sum(each.first for each in shares.values())
    after = before + sum(len(each.rows) for each in shares.values())
    return len({int(math.log(1 + each, 1 + _MERGED_SHARE)) for each in (before, after)}) > 1


def merge(spec: SynthesizeSpec, ledger: Ledger | None, step: Step) -> Output:
    """Take in the chunks that are next and finished. After a round's last, start another if any rows are lacking."""
    ledger, sketches = (ledger, b"") if ledger else _begin(spec, step)
    records = list(_finished(ledger, step))
    sketches += b"".join(each.sketches for each in records)
    samples = list(_rows(ledger, records, step)) if records else []
    ledger.remember(samples)
    if sketches:
        step.save_checkpoint(-step.number, sketches)
        ledger.sketches.append(-step.number)
    started, batch_size = None, step.resolved["batch_size"]
    # A preview is timed on a batch like those of the whole job.
    timed = min(later_round(whole, batch_size), _MOST_TIMED) if (whole := step.resolved.get("preview_of")) else 0
    if not ledger.unmerged and (chunks := next_chunks(ledger.labels, batch_size, 0 if ledger.seconds else timed)):
        started = Round(chunks=chunks, earlier=ledger.earlier)
        ledger.unmerged = [step.number + at for at in range(1, len(chunks) + 1)]
    return Output(
        samples,
        checkpoint=started.model_dump_json().encode() if started else None,
        state=ledger.model_dump_json().encode(),
        chunks=[[(step.number, step.number + 1)]] * len(started.chunks) if started else (),
    )


def _begin(spec: SynthesizeSpec, step: Step) -> tuple[Ledger, bytes]:
    """Also the sketches of the texts so far. A job that an earlier release began has rows of its own."""
    labels = {label: LabelRows(quota=quota) for label, quota in spec.quotas().items()}
    ledger, own = Ledger(labels=labels, earlier={label: [] for label in labels}), list(step.samples())
    ledger.tokens.update(step.resolved.get("trial_tokens"))
    read, real = list[str](), spec.real_texts()
    for record in map(Record.model_validate_json, step.checkpoints()):
        read += [real[at].text for at, _ in record.selection.read] if record.selection else []
        read += record.translations.values()
        ledger.tokens += record.tokens
        for draft in record.candidates:
            labels[draft.label].drawn += 1
            labels[draft.label].removed.update(filter(None, [draft.fault]))
    for each in own:
        rows = labels[each.condition]
        rows.ask(len(rows.unfilled) + each.sample_index + 1 - rows.asked)
        rows.unfilled.remove(each.sample_index)
    ledger.rows = len(own)
    sketches = [sketch([*read, *(each.text for each in spec.examples), *(text for _, text in DEMONSTRATIONS)])]
    for page in chain([own], _extended_samples(step)):
        sketches.append(sketch([each.completion for each in page], step.raise_if_cancelled))
        ledger.remember(page)
    return ledger, b"".join(each.tobytes() for each in sketches)


def _extended_samples(step: Step) -> Iterator[list[Sample]]:
    """All that was written for the dataset that the job extends, whatever its reviews made of it."""
    if "extends" in step.resolved:
        for job_id in extended_dataset(step.deployment, step.resolved["extends"]).sources:
            if (job := step.deployment.job(job_id)).kind == "synthesize":
                yield from step.deployment.samples(job)


def _finished(ledger: Ledger, step: Step) -> Iterator[Record]:
    drafts = 0
    while ledger.unmerged and drafts < _MOST_MERGED and (stored := step.checkpoint(ledger.unmerged[0])):
        yield (record := Record.model_validate_json(stored))
        drafts += len(record.candidates)
        del ledger.unmerged[0]


def _rows(ledger: Ledger, records: list[Record], step: Step) -> Iterator[Sample]:
    earlier = (as_sketches(step.checkpoint(number) or b"") for number in ledger.sketches)
    repeated = iter(repeats(as_sketches(b"".join(each.sketches for each in records)), earlier))
    for record in records:
        step.raise_if_cancelled()
        ledger.tokens, ledger.seconds, filled = ledger.tokens + record.tokens, ledger.seconds + record.seconds, []
        for draft in record.candidates:
            fault, row = (next(repeated), draft.sample.sample_index) if draft.sample else (draft.fault, None)
            if ledger.labels[draft.label].add(fault, row) and draft.sample:
                filled.append(draft.sample)
        for sample in sorted(filled, key=lambda each: each.sample_index):  # which mixes the labels
            sample.index, sample.prompt_index, sample.prompt_id = ledger.rows, ledger.rows, str(ledger.rows)
            ledger.rows += 1
            yield sample
