"""How the rows of the dataset that a build extends enter its pool."""

from collections import defaultdict
from collections.abc import Mapping

from pplm.datasets.candidates import Candidate
from pplm.datasets.pool import Pool
from pplm.datasets.sources import Source
from pplm.jobs.pipeline import Step
from pplm.jobs.versions import Parent
from pplm.spec import limits
from pplm.spec.datasets.review import is_edited


def carry_over(parent: Parent, pool: Pool, sources: Mapping[str, Source], step: Step) -> None:
    """Put the old rows that still pass into the pool, and tell it of those that earlier versions left out."""
    old_map, renames = parent.dataset.spec["label_map"], defaultdict(set)
    for name in (name for job in parent.dataset.sources for name in sources[job].conditions):
        renames[old_map.get(name, name)].add(pool.spec.label_of(name))
    # A label that is now divided keeps its name for the rows that a person gave it.
    renamed = {old: next(iter(new)) if len(new) == 1 else old for old, new in renames.items()}
    parent.renamed = {old: new for old, new in renamed.items() if old and new}

    def relabel(each: Candidate, condition: str) -> str | None:
        """Give it and its decision the new labels. Returns the one that it stands under, if that is not left out."""
        is_relabelled = each.label != old_map.get(condition, condition)
        label = renamed.get(each.label, each.label) if is_relabelled else pool.spec.label_of(condition)
        given = each.decision and each.decision.label
        standing = renamed.get(given, given) if given else label
        if standing:
            each.label = label or standing
            if each.decision and given:
                each.decision = each.decision.model_copy(update={"label": standing if standing != each.label else None})
        return standing

    for start in range(0, len(parent.rows), limits.PAGE):
        page = [(each, each.row()) for each in parent.rows[start : start + limits.PAGE]]
        step.raise_if_cancelled()
        samples = step.deployment.samples_at((row.job, row.index) for _, row in page)
        for each, row in page:
            was_changed = is_edited(row) or each.label != old_map.get(row.condition, row.condition)
            was_changed |= bool(each.decision and (each.reviewed_label != each.label or each.decision.text))
            if not pool.add_old(each, sources[row.job], samples[row.job, row.index], relabel(each, row.condition)):
                parent.leave_out(each, is_barred=was_changed)
    samples = step.deployment.samples_at((each.job, each.sample) for each in parent.left_out)
    for gone in parent.left_out:
        pool.recall(gone, sources[gone.job], samples[gone.job, gone.sample])
