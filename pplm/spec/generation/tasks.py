"""What a prompt means, and the shape that each meaning asks of it."""

from collections.abc import Sequence
from typing import Literal

from pplm.spec.fields import refuse
from pplm.spec.generation.prompts import GAP, Prompt

Task = Literal["continue", "respond", "rewrite", "interpolate", "analogy", "infill"]
_TEXTS = {"interpolate": ["a", "b"], "analogy": ["a", "b", "c"]}


def check_prompts(task: str, prompts: Sequence[Prompt], templates: Sequence[str | None] = (None,)) -> None:
    names = _TEXTS.get(task)
    templates_have_gaps = all(GAP in (template or "") for template in templates)
    for at, prompt in enumerate(prompts):
        if names and len(prompt.texts or ()) != len(names):
            raise refuse(f"prompts[{at}]", f'must be {{"texts": [{", ".join(names)}]}} for the task "{task}".')
        if not names and prompt.texts is not None:
            raise refuse(
                f"prompts[{at}].texts", f'is for the tasks "interpolate" and "analogy", not "{task}". Give "text".'
            )
        if task == "infill" and not templates_have_gaps and GAP not in prompt.wording(None):
            raise refuse(f"prompts[{at}]", f"has no gap to fill. Write {GAP} for each token that is missing.")
