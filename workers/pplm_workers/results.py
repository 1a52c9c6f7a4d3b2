"""Storing a job's result. What is large is written first, and nobody sees it until the commit ends the job."""

from collections.abc import Callable
from functools import partial
from itertools import islice

from pplm.datasets.building import Built
from pplm.datasets.label_errors import score_labels
from pplm.jobs.pipeline import Result
from pplm.jobs.products import NewAttribute, NewDataset, NewGenerator
from pplm.store.database import Database
from pplm.store.queue import phases
from pplm.store.results import datasets, revisions
from pplm_workers.step import LeasedStep

# The transaction that completes a step.
Commit = Callable[[], None]


def store_result(database: Database, step: LeasedStep, result: Result) -> Commit:
    ending = database, step.lease, result.values, result.warnings
    match result.product:
        case None:
            return partial(phases.complete_job, *ending)
        case NewAttribute(name, definition):
            return partial(phases.complete_attribute, *ending, name, definition)
        case NewGenerator(name, weights, facts):
            return partial(phases.complete_generator, *ending, name, step.write_blob(weights), facts)
        case NewDataset(built, about, embeddings, parent, decisions, renamed):
            _write_rows(database, step, built)
            blob = step.write_blob(embeddings) if embeddings else None
            if parent is None:
                return partial(datasets.complete_dataset, database, step.lease, about, blob)
            revisions.write_review(database, step.lease, [each.decision for each in built.rows() if each.decision])
            return partial(revisions.complete_version, database, step.lease, parent, about, decisions, renamed, blob)


def _write_rows(database: Database, step: LeasedStep, built: Built) -> None:
    labels = [label for label, each in built.report["labels"].items() if each["rows"]]
    ids = iter(built.ids or range(built.report["rows"]))
    for rows, doubts in score_labels(labels, built.pages, step.raise_if_cancelled):
        step.raise_if_cancelled()
        for at, row in enumerate(rows):
            if row.confidence is not None:  # which knows more than a count of words does
                doubts[at] = round(1 - row.confidence, 6), doubts[at][1]
        datasets.write_rows(database, step.lease, list(islice(ids, len(rows))), rows, doubts)
