"""Sharing a label's rows equally among the values of `balance_by`, which are its strata."""

from bisect import bisect_right
from collections.abc import Mapping


def allot(total: int, old: Mapping[str, int], available: Mapping[str, int]) -> dict[str, int]:
    """Each stratum's rows: as many as the scarcest has, up to `total` in all. Old rows all stay, and are available."""

    def filled_to(level: int) -> int:
        return sum(max(old.get(name, 0), level) for name in available)

    level = max(0, bisect_right(range(min(available.values(), default=0) + 1), total, key=filled_to) - 1)
    quotas = {name: max(old.get(name, 0), level) for name in available}
    # A total that does not divide evenly leaves a few rows over.
    spare = total - filled_to(level) if filled_to(level + 1) > total else 0
    for name in [name for name in available if available[name] > quotas[name] == level][: max(spare, 0)]:
        quotas[name] += 1
    return quotas
