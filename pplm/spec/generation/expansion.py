"""What a job's prompts come to once each is put into each of its templates. A small spec can stand for very much."""

from collections import Counter
from collections.abc import Collection
from functools import cache

from pplm.errors import invalid, quoted
from pplm.spec import limits
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.prompts import Prompt, as_text, placeholders


class _Template:
    """The size of a condition's template and system message: its own characters, and its placeholders."""

    def __init__(self, name: str, template: str | None, system: str | None) -> None:
        self.name, self.system = name, len(system or "")
        self.uses = Counter(["text"] if template is None else placeholders(template))
        self.own = len(Prompt.model_construct(text="", metadata=dict.fromkeys(self.uses, "")).wording(template))

    def length(self, sizes: dict[str, int]) -> int:
        return self.own + sum(count * sizes.get(key, 0) for key, count in self.uses.items())


class _Templates:
    """Several of them summed, so that a prompt is measured once for all."""

    def __init__(self, each: Collection[_Template]) -> None:
        self.each, self.own, self.uses = each, sum(one.own + one.system for one in each), Counter[str]()
        for one in each:
            self.uses.update(one.uses)


def check_expansion(spec: GenerateSpec) -> None:
    """Refuse a prompt that is too long with its template, and a job with too much to tokenize before it starts."""
    distinct: dict[tuple[str | None, str | None], _Template] = {}
    by_name = {}
    for condition in spec.conditions:
        key = condition.template, condition.system
        by_name[condition.name] = distinct[key] = distinct.get(key) or _Template(condition.name, *key)
    summed = cache(lambda names: _Templates(dict.fromkeys(by_name[name] for name in names or by_name)))
    wordings = characters = 0
    for at, prompt in enumerate(spec.prompts):
        templates, texts = summed(tuple(prompt.conditions or ())), prompt.wordings(None)
        sizes = {key: len(as_text(value)) for key, value in prompt.metadata.items() if key in templates.uses}
        sizes["text"] = max(map(len, texts))
        size = templates.own + sum(templates.uses[key] * each for key, each in sizes.items())
        earlier = sum(len(message.content) for message in prompt.messages) - sizes["text"] if prompt.messages else 0
        wordings += len(templates.each)
        characters += size * len(texts) + earlier * len(templates.each)
        if wordings > limits.WORDINGS or characters > limits.WORDING_CHARACTERS:
            raise invalid(
                "spec.prompts",
                f"come to more than {limits.WORDINGS:,} prompts or {limits.WORDING_CHARACTERS:,} characters once each "
                "is put into each different template and system message. Split the job.",
            )
        for template in templates.each if size > limits.PROMPT_CHARACTERS else ():
            if (length := template.length(sizes)) > limits.PROMPT_CHARACTERS:
                raise invalid(
                    f"spec.prompts[{at}]",
                    f"has {length:,} characters with the template of {quoted(template.name)}, and a prompt at most "
                    f"{limits.PROMPT_CHARACTERS:,}. Shorten either.",
                )
