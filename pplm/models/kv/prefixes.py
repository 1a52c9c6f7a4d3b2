"""The prefixes that a backbone read last, which the next chunk or request will probably begin with too."""

from collections import OrderedDict
from collections.abc import Callable

from pplm.models.kv.layout import Nodes

_TOKENS_KEPT = 2048  # in all, apart from the latest prefix


class KeptPrefixes:
    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[int, ...], Nodes] = OrderedDict()

    def get(self, tokens: tuple[int, ...], read: Callable[[tuple[int, ...]], Nodes]) -> Nodes:
        """read: must depend on the tokens alone, so that no text can tell whether its prefix was kept."""
        nodes = self._kept.pop(tokens, None)
        while sum(map(len, self._kept)) > _TOKENS_KEPT:
            self._kept.popitem(last=False)
        self._kept[tokens] = nodes or read(tokens)
        return self._kept[tokens]
