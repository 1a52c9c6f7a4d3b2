"""What a writer is asked: each text's prompt with its keywords, and the answered prompts that come before it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from heapq import heapify, heapreplace, nlargest
from itertools import islice
from random import Random

from faker import Faker
from faker.config import AVAILABLE_LOCALES

from pplm.jobs.synthesize.demonstrations import DEMONSTRATIONS, built_in
from pplm.jobs.synthesize.real_texts import RealTexts
from pplm.jobs.synthesize.selection import NO_LABEL
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.privacy.details import redacted
from pplm.text.language import ENGLISH, is_in
from pplm.text.words import WORD_PART
from pplm.writers.base import MOST_DEMONSTRATIONS, Demonstration, Keywords, Task, Writer

# A keyword is used in proportion to its weight to this power. Near 0 favours rare words, which fit less often.
_WEIGHT_POWER = 0.4
_NAMES_TRIED = 20
_STEM = 5  # letters, which two forms of a word are taken to share
_SHARED_EXAMPLES = 3  # that open every chat of a chunk. One of the label's own follows.
_UNLABELLED = MOST_DEMONSTRATIONS - len(DEMONSTRATIONS)  # texts that a chat shows, if none has a label


def keywords_a_prompt(language: str) -> int:
    """Three rarely fit one text of a narrow label. Where words inflect, a model forces even two in as they are."""
    return 2 if language == ENGLISH else 1


def assign_keywords(weights: Keywords, earlier: int, prompts: int, draw: Random, each: int = 2) -> list[list[str]]:
    """The keywords that are due for so many prompts after the earlier ones. Each gets a rare one and a typical one.

    Two rare words lead a text away from its label, and two forms of one word make it clumsy.
    """
    due = sorted(islice(_keywords_due(weights, earlier * each), prompts * each), key=weights.__getitem__)
    assigned: list[dict[str, str]] = [{} for _ in range(prompts)]
    for first in range(0, len(due), prompts):
        for own, word in zip(assigned, draw.sample(due[first : first + prompts], prompts), strict=True):
            own.setdefault(word.casefold()[:_STEM], word)
    return [draw.sample(list(own.values()), len(own)) for own in assigned]


def _keywords_due(weights: Keywords, used: int) -> Iterator[str]:
    """Keywords without end, each next by Sainte-Laguë's rule for sharing seats, after so many."""
    shares = {word: each**_WEIGHT_POWER for word, each in weights.items()}
    # By this turn, no more than `used` have come.
    turn = max(0, used - len(shares) / 2) / (sum(shares.values()) or 1)
    counts = {word: int(turn * share + 0.5) for word, share in shares.items()}
    heap = [((counts[word] + 0.5) / share, word, 1 / share) for word, share in shares.items()]
    return islice(_in_turn(heap), max(0, used - sum(counts.values())), None)


def _in_turn(heap: list[tuple[float, str, float]]) -> Iterator[str]:
    heapify(heap)
    while heap:
        turn, word, wait = heap[0]
        heapreplace(heap, (turn + wait, word, wait))
        yield word


def translated_answers(
    writer: Writer, real: RealTexts, batch_size: int, raise_if_cancelled: Callable[[], None]
) -> dict[str, str]:
    """The short built-in answers in the task's language, if they will be shown and as far as the writer manages."""
    task, has_labelled = writer.task, any(own for label, own in real.read.items() if label)
    if task.language == ENGLISH or has_labelled or built_in(task.form) != DEMONSTRATIONS:
        return {}
    answers = [text for _, text in DEMONSTRATIONS]
    pairs = zip(answers, writer.translations(answers, batch_size, raise_if_cancelled), strict=False)
    return {text: own for text, own in pairs if own and is_in(own, task.language)}


def demonstrations(
    spec: SynthesizeSpec,
    task: Task,
    labels: Iterable[str],
    real: RealTexts,
    keywords: Mapping[str, Keywords],
    translations: Mapping[str, str],
    stream: str,
) -> dict[str, list[Demonstration]]:
    """For each of these labels. They are the user's examples where there are any, since those show the register too."""
    draw, having = Random(stream), [label for label in spec.labels if real.read[label]]
    if not having:
        named = keywords_a_prompt(task.language) * any(keywords.values())

        def longest(text: str) -> list[str]:
            return nlargest(named, dict.fromkeys(WORD_PART.findall(text)), key=len)

        shown = []
        for prompt, text in built_in(task.form):
            traits = {"language": task.language_name if text in translations else "English"}
            traits = ({} if task.language == ENGLISH else traits) | dict(prompt.traits if spec.vary else {})
            held = longest(translations[text]) if text in translations else prompt.keywords[:named]
            shown.append((replace(prompt, keywords=held, traits=traits), translations.get(text, text)))
        # Texts with no label show only the register, so the built-in answers still show how to keep to a meaning.
        for each in draw.sample(own := real.read[NO_LABEL], min(len(own), _UNLABELLED)):
            prompt = task.prompt("", longest(redacted(*each)), is_stated=False)
            shown.append((prompt, real.masking.with_surrogates(each, stream)))
        return dict.fromkeys(labels, shown)

    def an_example(label: str) -> Demonstration:
        example = draw.choice(real.read[label])
        words = set(WORD_PART.findall(redacted(*example).casefold()))
        held = [word for word in keywords[label] if word.casefold() in words]
        prompt = task.prompt(
            spec.labels[label], draw.sample(held, min(len(held), keywords_a_prompt(task.language))), is_stated=False
        )
        return prompt, real.masking.with_surrogates(example, stream)

    first = (draw.sample(having, len(having)) * _SHARED_EXAMPLES)[:_SHARED_EXAMPLES]
    shared = list({text: (prompt, text) for prompt, text in map(an_example, first)}.values())
    return {label: [*shared, an_example(label)] if label in having else shared for label in labels}


def signer(language: str, stream: str, leak: Callable[[str], str | None]) -> str:
    """A made-up name. Left to itself, a model signs every letter with the same one, or with a gap."""
    (fake := _faker(language)).seed_instance(stream)
    names = (f"{fake.first_name()} {fake.last_name()}" for _ in range(_NAMES_TRIED))
    return next((each for each in names if not leak(each)), "")


@cache
def _faker(language: str) -> Faker:
    own = [each for each in (f"{language}_{language.upper()}", *AVAILABLE_LOCALES) if each.startswith(f"{language}_")]
    return Faker(next((each for each in own if each in AVAILABLE_LOCALES and language != ENGLISH), "en_US"))
