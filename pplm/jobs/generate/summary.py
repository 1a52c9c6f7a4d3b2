"""A `generate` job's result: how many samples each condition has, and why some fall short."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from pplm.decode.outputs import OVERFLOW_FIX
from pplm.errors import quoted
from pplm.spec.constraints.rules import Constraints
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.uses import condition_pulls
from pplm.spec.sample import Sample

_FEWEST_FAILURES = 4  # for a warning, since fewer may be bad luck
_OVERFLOW = "overflow"


class Summary:
    def __init__(self, spec: GenerateSpec, samples: Iterable[Sample]) -> None:
        self._total: Counter[str] = Counter()  # by condition, like the next two
        self._short: Counter[str] = Counter()
        self._causes: dict[str, Counter[str]] = defaultdict(Counter)
        self._failed: Counter[tuple[str, str, bool]] = Counter()  # by condition, attribute and whether it is wanted
        conditions = {own[0].name: own for own in zip(spec.conditions, *condition_pulls(spec), strict=True)}
        for sample in samples:
            condition, pulls, ranks = conditions[name := sample.condition]
            self._total[name] += 1
            for key, pull in pulls.items():
                if pull and condition.steering.strength and (sample.scores.attributes[key] >= 0.5) != (pull > 0):
                    self._failed[name, key, pull > 0] += 1
            if not sample.accepted:
                rules = spec.constraints_of(condition, spec.prompts[sample.prompt_index])
                broken = rules.violated(sample.completion) if rules else ()
                self._short[name] += 1
                self._causes[name].update([*condition.selection.missed(sample.scores, ranks), *broken] or [_OVERFLOW])

    def counts(self) -> dict[str, Any]:
        conditions: dict[str, dict[str, Any]] = {
            name: {"samples": total, "accepted": total - self._short[name]} for name, total in self._total.items()
        }
        for name, causes in self._causes.items():
            conditions[name]["shortfall"] = dict(causes)
        total = self._total.total()
        return {"samples": total, "accepted": total - self._short.total(), "conditions": conditions}

    def warnings(self) -> list[str]:
        return [*map(self._shortfall, self._short), *self._weak_steering()]

    def _shortfall(self, name: str) -> str:
        causes, counted = (
            self._causes[name],
            f"{self._short[name]:,} of {self._total[name]:,} samples of {quoted(name)}",
        )
        if causes.keys() == {_OVERFLOW}:
            return f"{counted} are not accepted, since the numbers of the model or a head overflowed. {OVERFLOW_FIX}"
        missed = ", ".join(f"{cause} by {count:,}" for cause, count in causes.most_common())
        if causes.keys().isdisjoint(Constraints.model_fields):
            what, fix = "thresholds", "max_attempts"
        else:
            what, fix = "constraints", "max_new_tokens or max_attempts"
        return f"{counted} miss its {what} and are not accepted. Missed: {missed}. Ease the {what}, or raise {fix}."

    def _weak_steering(self) -> Iterator[str]:
        """Warnings of conditions whose samples mostly fail an attribute that steers them."""
        for (name, key, is_wanted), count in sorted(self._failed.items()):
            if count >= _FEWEST_FAILURES and 2 * count > self._total[name]:
                yield (
                    f"{count / self._total[name]:.0%} of the samples of {quoted(name)} fail its own attribute "
                    f"{quoted(key)}: they score {'under 0.5' if is_wanted else '0.5 or more'}. Steer harder, ask for "
                    "it in the prompt too, or use selection.best_of."
                )
