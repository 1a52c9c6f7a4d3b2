"""A `revise_dataset` job is one step, which stores the next version of a dataset."""

from collections.abc import Callable
from functools import partial

from pplm.errors import NotFound, PplmError
from pplm.jobs.revise_dataset.revising import revise
from pplm.jobs.revise_dataset.spec import RevisionSpec
from pplm.store.queue.leases import Lease
from pplm.store.results import datasets, review, revisions
from pplm_workers.handlers.base import Commit, Handler
from pplm_workers.handlers.build_dataset import write_rows
from pplm_workers.runtime.headroom import within_memory


class RevisionHandler(Handler):
    long_phases = ("prepare",)

    def prepare(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        return within_memory(partial(self._revise, lease), raise_if_cancelled)

    def _revise(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        spec: RevisionSpec = self._spec(lease)
        try:
            parent = datasets.get_dataset(self._database, spec.dataset)
            built = revise(spec, parent, review.read_originals(self._database, parent.id), raise_if_cancelled)
        except NotFound:
            raise PplmError(f"Dataset {spec.dataset} has been deleted. Revise another.", "source_failed") from None
        write_rows(self._database, lease, built, raise_if_cancelled)
        kept = [each.row for each in spec.decisions or () if each.status in (None, "kept")]
        revisions.mark_kept(self._database, lease, kept)
        about = built.about(spec, parent.sources) | {"spec": parent.spec | {"name": spec.name}}
        return partial(revisions.complete_version, self._database, lease, parent.id, about, spec.decisions or ())
