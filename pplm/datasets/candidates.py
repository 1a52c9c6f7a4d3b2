"""A row while its dataset is being made."""

from dataclasses import dataclass

from pplm.spec.datasets.dataset import DatasetRow
from pplm.spec.datasets.review import Decision, changed


@dataclass(slots=True)
class Candidate:
    label: str
    round: int
    group: str  # which stays together in one split
    completion: str
    packed: str  # its row as JSON, which takes a fraction of the memory
    split: str = ""
    stratum: str = ""  # its value of `balance_by`
    id: int | None = None  # of a row from the version before
    decision: Decision | None = None  # on such a row, which is stored beside it

    def row(self) -> DatasetRow:
        row = DatasetRow.model_validate_json(self.packed)
        row.split, row.label = self.split, self.label
        return row

    @property
    def reviewed_label(self) -> str | None:
        """None if it was rejected."""
        if not self.decision:
            return self.label
        return None if self.decision.status == "rejected" else self.decision.label or self.label

    def reviewed(self) -> DatasetRow:
        """Its row with the decision applied."""
        return changed(self.row(), self.reviewed_label, self.decision.text) if self.decision else self.row()
