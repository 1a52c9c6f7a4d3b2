"""The bookkeeping of one label: which of its rows are open, which keywords are due, and its texts in reserve."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from heapq import heapify, heapreplace
from random import Random

from pydantic import BaseModel

from pplm.jobs.synthesize import recipe

_STEM = 5  # letters, which two forms of a word are taken to share
_RESERVE = 64  # texts of a label that wait for a row; older ones go


class Candidate(BaseModel):
    """A text that was drawn."""

    label: str
    words: list[str]  # the keywords that it was dealt
    traits: dict[str, str]  # its values of `vary`
    request: str
    text: str
    token_ids: list[int]
    perplexity: float
    fault: str | None


def hands(words: Sequence[str], count: int, draw: Random) -> list[list[str]]:
    """Deal words that are sorted by weight to so many texts, so that each gets a rare word and a typical one.

    Two rare words lead a text away from its label, and two forms of one word make it clumsy.
    """
    dealt: list[dict[str, str]] = [{} for _ in range(count)]
    for first in range(0, len(words), count):
        tier = words[first : first + count]
        for hand, word in zip(dealt, draw.sample(tier, len(tier)), strict=False):
            hand.setdefault(word.casefold()[:_STEM], word)
    return [draw.sample(list(hand.values()), len(hand)) for hand in dealt]


class LabelRows:
    """A label's rows go by numbers from 0 to its quota, and a row's number fixes its values of `vary`."""

    def __init__(self, quota: int, vary: Mapping[str, Sequence[str]], stream: str) -> None:
        self.quota, self._vary, self._stream = quota, vary, stream
        self.open = dict.fromkeys(range(quota))  # as an ordered set
        self.reserve: list[Candidate] = []
        self.drawn = 0
        self.removed: Counter[str] = Counter()
        self._dealt: Counter[str] = Counter()
        self._since_a_row = 0  # texts drawn

    def traits(self, row: int) -> dict[str, str]:
        """Each list is dealt whole, in a new order every time, so values are even and no two lists go together."""
        traits = {}
        for name, values in self._vary.items():
            deal, place = divmod(row, len(values))
            traits[name] = Random(f"{self._stream}/{name}/{deal}").sample(values, len(values))[place]
        return traits

    def keywords_due(self, keywords: Mapping[str, float], power: float) -> Iterator[str]:
        """Keywords without end, each next by Sainte-Laguë's rule for sharing seats, after those already dealt."""
        heap = [((self._dealt[word] + 0.5) / each**power, word, each**-power) for word, each in keywords.items()]
        heapify(heap)
        while heap:
            turn, word, wait = heap[0]
            heapreplace(heap, (turn + wait, word, wait))
            yield word

    def take_in(self, candidates: Sequence[Candidate], chosen: Mapping[int, int]) -> None:
        """chosen: for each row that a chunk filled, its text's position among the reserve and then the sound texts."""
        self.drawn += len(candidates)
        self._since_a_row = 0 if chosen else self._since_a_row + len(candidates)
        self._dealt.update(word for each in candidates for word in each.words)
        self.removed.update(each.fault for each in candidates if each.fault)
        taken = set(chosen.values())
        self.reserve = [each for at, each in enumerate(self.pool(candidates)) if at not in taken][-_RESERVE:]
        for row in chosen:
            del self.open[row]

    def pool(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The texts that a row may be chosen from, given these new ones."""
        return [*self.reserve, *(each for each in candidates if not each.fault)]

    @property
    def given_up(self) -> str | None:
        """Why it gets no more texts although rows are open."""
        if self.open and self._since_a_row >= recipe.PATIENCE:
            return f"none of its last {self._since_a_row:,} texts could be used"
        if self.open and self.drawn >= recipe.MOST_DRAWS * self.quota + recipe.PATIENCE:
            return f"too few of its {self.drawn:,} texts could be used"
        return None
