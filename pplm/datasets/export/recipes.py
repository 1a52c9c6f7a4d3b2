"""The jobs that made a dataset, as `dataset.json` has them: whole enough to run again, and with nothing private."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache, reduce
from typing import Any

from pplm.datasets.export.origins import Origins
from pplm.datasets.export.published import public_spec, without_paths
from pplm.datasets.sources import Source
from pplm.spec.datasets.dataset import Dataset
from pplm.spec.datasets.edits import REDACTED, Edit
from pplm.spec.generation.prompts import GAP
from pplm.spec.repeating import repeatable


def recipes(dataset: Dataset, origins: Origins | None) -> dict[str, dict[str, Any]]:
    """Each job's `kind`, `spec` and `resolved`, by id. dataset: as it is published."""
    groups, edits = origins.taken_out() if origins and origins.sources else (set(), [])
    jobs = {}
    for job, resolved in dataset.sources.items():
        own, pins = origins.inputs[job] if origins else (None, {})
        if origins and job in origins.sources:
            kind, spec = "generate", _scrubbed(origins.sources[job], groups, edits)
        else:
            kind = "synthesize" if "fitted_cache" in resolved else dataset.kind
            spec = public_spec(own.model_dump(mode="json") if own else dataset.spec)
        whole = without_paths(repeatable(spec, resolved if kind != "label" else {}, pins.values()))
        jobs[job] = {"kind": kind, "spec": whole, "resolved": resolved}
    return jobs


def _scrubbed(source: Source, groups: Collection[str], edits: Sequence[Edit]) -> dict[str, Any]:
    spec = source.spec.model_dump(mode="json")
    spec["prompts"] = [
        _withheld(prompt, at, spec["task"]) if group in groups else prompt
        for at, (prompt, group) in enumerate(zip(spec["prompts"], source.groups, strict=True))
    ]
    redacted = cache(lambda text: reduce(lambda rest, edit: edit.redacted(rest), edits, text))
    for condition in spec["conditions"]:
        condition |= {name: redacted(condition[name]) for name in ("template", "system") if condition[name]}
    return spec


def _withheld(prompt: Mapping[str, Any], position: int, task: str) -> dict[str, Any]:
    """A stand-in, which keeps the prompts after it in their places and so with their random numbers."""
    text = (
        {"texts": [REDACTED] * len(prompt["texts"])}
        if "texts" in prompt
        else {"text": REDACTED + GAP * (task == "infill")}
    )
    same = {name: prompt[name] for name in ("conditions", "source_label") if name in prompt}
    return {**text, **same, "id": f"withheld-{position}", "metadata": dict.fromkeys(prompt["metadata"], REDACTED)}
