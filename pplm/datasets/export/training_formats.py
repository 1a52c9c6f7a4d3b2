"""Samples and rows in the layouts that TRL's trainers read: `sft`, and pairs of `preference`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pplm.datasets.export.origins import Origins
from pplm.datasets.sources import Source
from pplm.errors import invalid, suggest
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.datasets.edits import Edit
from pplm.spec.datasets.filters import check_among
from pplm.spec.datasets.review import is_edited
from pplm.spec.generation.conditions import Condition
from pplm.spec.sample import Sample

Records = Iterator[list[dict[str, Any]]]  # in pages
Messages = list[dict[str, str]]
Fetch = Callable[[Sequence[int]], list[Sample]]  # those of a job's samples that are stored, by index


def sft_of_samples(pages: Iterable[Sequence[Sample]], source: Source | None) -> Records:
    """source: None for a `synthesize` job, whose samples each answer their `prompt` in a chat."""
    as_chat = source is None or source.spec.has_chats

    def record(sample: Sample) -> dict[str, Any]:
        if source is None:
            return _sft([_said("user", sample.prompt)], sample.completion)
        return _sft(_prompt(source, sample, source.conditions[sample.condition], as_chat), sample.completion)

    return ([record(each) for each in page if each.completion.strip()] for page in pages)


def sft_of_rows(pages: Iterable[Sequence[DatasetRow]], dataset: Dataset, origins: Origins | None) -> Records:
    if not (origins and origins.sources):
        yield from ([_sft([_said("user", _request(dataset, row))], row.text) for row in page] for page in pages)
        return
    as_chat = any(each.spec.has_chats for each in origins.sources.values())
    for page in pages:
        made, edits = origins.samples(page), origins.edits(list(filter(is_edited, page)))
        yield [
            _sft_of_row(
                row, made[at := (row.job, row.index)], edits.get(at), origins.sources[row.job], dataset, as_chat
            )
            for row in page
        ]


def preference_pairs(
    pages: Iterable[Sequence[Sample]], source: Source, chosen: str, rejected: str, fetch: Fetch
) -> Records:
    """Each chosen sample with the rejected one of its prompt and `sample_index`.

    A pair has one prompt. If the conditions differ in their template or system message, it is the one without them.
    """
    as_chat = source.spec.has_chats
    positions = {name: at for at, name in enumerate(source.conditions)}
    good, bad = source.conditions[chosen], source.conditions[rejected]
    shared = Condition.model_construct(
        name=chosen,
        template=good.template if good.template == bad.template else None,
        system=good.system if good.system == bad.system else None,
    )

    def rival_of(sample: Sample) -> int | None:
        own = source.spec.prompts[sample.prompt_index].conditions
        places = {name: at for at, name in enumerate(sorted(own, key=positions.__getitem__))} if own else positions
        if rejected not in places:
            return None
        return sample.index + (places[rejected] - places[chosen]) * source.spec.samples_per_prompt

    for page in pages:
        rivals = {at: each for each in page if each.completion.strip() and (at := rival_of(each)) is not None}
        yield [
            _pair(_prompt(source, each, shared, as_chat), rivals[each.index].completion, each.completion)
            for each in fetch(list(rivals))
        ]


def check_pair(source: Source, chosen: str, rejected: str) -> None:
    for field, name in (("chosen", chosen), ("rejected", rejected)):
        if not name:
            raise invalid(field, f"is required, and names a condition. {suggest('', source.conditions)}")
        check_among(field, name, source.conditions, "condition of this job")
    if chosen == rejected:
        raise invalid("rejected", "is the same as chosen. Name another condition.")
    if not any(not each.conditions or {chosen, rejected} <= set(each.conditions) for each in source.spec.prompts):
        raise invalid("rejected", "shares no prompt with chosen, so there are no pairs. Name another condition.")


def _prompt(source: Source, sample: Sample, condition: Condition, as_chat: bool) -> str | Messages:
    """The sample's prompt as a condition frames it. A trainer takes one layout, so a text may become a chat."""
    prompt = source.spec.prompts[sample.prompt_index]
    text = prompt.wording(condition.template)
    return (prompt.conversation(condition.template, condition.system) or [_said("user", text)]) if as_chat else text


def _sft_of_row(
    row: DatasetRow, sample: Sample, edit: Edit | None, source: Source, dataset: Dataset, as_chat: bool
) -> dict[str, Any]:
    """A row's text may have been trimmed or edited, and may start with its prompt's own words."""
    prompt = _prompt(source, sample, source.conditions[sample.condition], as_chat)
    is_reply = source.is_reply(source.spec.prompts[sample.prompt_index], sample.condition)
    own = source.opening(sample, dataset.spec["text_from"])
    if not own:
        space = sample.completion[: len(sample.completion) - len(sample.completion.lstrip())]
        completion = row.text if is_reply else space + row.text
    elif row.text.startswith(start := f"{own}\n\n" if is_reply else own):
        completion = row.text.removeprefix(start)
    else:  # its opening was edited
        asked, gap, reply = row.text.partition("\n\n")
        asked, completion = (asked, reply) if is_reply and gap else ("", row.text)
        prompt = _rewritten(prompt, lambda text: text.replace(own, asked))
    if edit:
        prompt = _rewritten(prompt, edit.redacted)
    return _sft(_split_begun(prompt)[0] if is_reply and not isinstance(prompt, str) else prompt, completion)


def _rewritten(prompt: str | Messages, change: Callable[[str], str]) -> str | Messages:
    return (
        change(prompt) if isinstance(prompt, str) else [_said(each["role"], change(each["content"])) for each in prompt]
    )


def _request(dataset: Dataset, row: DatasetRow) -> str:
    """What a synthesized row answers. Its own `prompt` also lists keywords, and is wrong once it is relabelled."""
    traits = "".join(f" {name[:1].upper()}{name[1:]}: {value}." for name, value in row.metadata.items())
    about, meaning = dataset.spec["about"], dataset.spec["labels"][row.label]
    return f"Write {about.rstrip('.')}. It must show this: {meaning.rstrip('.')}.{traits}"


def _sft(prompt: str | Messages, completion: str) -> dict[str, Any]:
    if isinstance(prompt, str):
        return {"prompt": prompt, "completion": completion}
    earlier, begun = _split_begun(prompt)
    return {"prompt": earlier, "completion": [_said("assistant", begun + completion)]}


def _pair(prompt: str | Messages, chosen: str, rejected: str) -> dict[str, Any]:
    if isinstance(prompt, str):
        return {"prompt": prompt, "chosen": chosen, "rejected": rejected}
    earlier, begun = _split_begun(prompt)
    good, bad = ([_said("assistant", begun + each)] for each in (chosen, rejected))
    return {"prompt": earlier, "chosen": good, "rejected": bad}


def _split_begun(messages: Messages) -> tuple[Messages, str]:
    """The messages before the reply, and the words that the reply was given to start with."""
    return (messages[:-1], messages[-1]["content"]) if messages[-1]["role"] == "assistant" else (messages, "")


def _said(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}
