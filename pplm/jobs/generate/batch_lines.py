"""Planning a job of an OpenAI batch, in which a prompt that the model cannot take fails its own line and no other."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from pplm.catalog.resolve import Pinned
from pplm.errors import InvalidInput
from pplm.jobs.generate.contexts import checked_lengths
from pplm.jobs.generate.generation import Generation, Plan
from pplm.jobs.pipeline import Step


def plan_without_refused(whole: Generation, attributes: Mapping[str, Pinned], step: Step) -> Plan:
    """Store which lines are refused, and plan the others. The spec stays whole, so its samples keep their indexes."""
    spec, raise_if_cancelled = whole.spec, step.raise_if_cancelled
    try:
        plan = whole.plan(raise_if_cancelled)
    except InvalidInput as error:
        if not (
            refused := _refused(whole, raise_if_cancelled) if error.errors[0].field.startswith("spec.prompts[") else {}
        ):
            raise
        kept = [at for at, prompt in enumerate(spec.prompts) if prompt.metadata["line"] not in refused]
        step.refuse_lines(refused, len(kept) * spec.samples_per_prompt or spec.total())
        if not kept:
            raise
    else:
        step.refuse_lines({}, spec.total())
        return plan

    def in_whole(start: int, stop: int) -> tuple[int, int]:
        """A range lies within one prompt's samples."""
        at = start // spec.samples_per_prompt
        shift = (kept[at] - at) * spec.samples_per_prompt
        return start + shift, stop + shift

    smaller = spec.model_copy(update={"prompts": [spec.prompts[at] for at in kept]})
    plan = Generation(whole.backbone, smaller, attributes, load=step.backbones.get).plan(raise_if_cancelled)
    left_out = f"The model cannot take {len(refused):,} of this job's lines. The batch's error file says why."
    chunks = [[in_whole(*each) for each in chunk] for chunk in plan.chunks]
    return replace(plan, chunks=chunks, warnings=[*plan.warnings, left_out])


def _refused(generation: Generation, raise_if_cancelled: Callable[[], None]) -> dict[int, str]:
    """Why the model cannot take each line that it cannot, by the line's number."""
    messages: dict[int, str] = {}
    for prompt in generation.spec.prompts:
        alone = generation.spec.model_copy(update={"prompts": [prompt]})
        try:
            checked_lengths(generation.backbone, alone, generation.attributes.extra_positions(), raise_if_cancelled)
        except InvalidInput as error:
            messages.setdefault(prompt.metadata["line"], error.errors[0].message)
    return messages
