"""The bookkeeping of one label: which of its rows are open, and what became of its drafts."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from random import Random

from pydantic import BaseModel

# A label is given up after so many drafts with no row among them, or this many for each row of its quota.
_PATIENCE, _MOST_DRAFTS = 48, 12


class StoredDraft(BaseModel):
    """A draft as a chunk's record stores it."""

    label: str
    words: list[str]  # the keywords that it was assigned
    text: str
    fault: str | None  # why it was dropped


class LabelRows:
    """A label's rows go by numbers from 0 to its quota, and a row's number fixes its values of `vary`."""

    def __init__(self, quota: int, vary: Mapping[str, Sequence[str]], stream: str) -> None:
        self.quota, self._vary, self._stream = quota, vary, stream
        self.open = dict.fromkeys(range(quota))  # as an ordered set
        self.drawn = 0
        self.removed: Counter[str] = Counter()
        self.keywords_used: Counter[str] = Counter()
        self._since_a_row = 0  # drafts

    def traits(self, row: int) -> dict[str, str]:
        """Each list is dealt whole, in a new order every time, so values are even and no two lists go together."""
        traits = {}
        for name, values in self._vary.items():
            deal, place = divmod(row, len(values))
            traits[name] = Random(f"{self._stream}/{name}/{deal}").sample(values, len(values))[place]
        return traits

    def add(self, drafts: Sequence[StoredDraft], filled: Collection[int]) -> None:
        """Count a chunk's drafts, and close the rows that it filled."""
        self.drawn += len(drafts)
        self._since_a_row = 0 if filled else self._since_a_row + len(drafts)
        self.keywords_used.update(word for each in drafts for word in each.words)
        self.removed.update(each.fault for each in drafts if each.fault)
        for row in filled:
            del self.open[row]

    @property
    def given_up(self) -> str | None:
        """Why it gets no more drafts although rows are open."""
        if self.open and self._since_a_row >= _PATIENCE:
            return f"none of its last {self._since_a_row:,} texts could be used"
        if self.open and self.drawn >= _MOST_DRAFTS * self.quota + _PATIENCE:
            return f"too few of its {self.drawn:,} texts could be used"
        return None
