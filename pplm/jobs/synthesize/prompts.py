"""What a writer is asked: each text's prompt with its keywords, and the answered prompts that come before it.

The built-in demonstrations are model-written.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from heapq import heapify, heapreplace, nlargest
from itertools import islice
from random import Random

from pplm.jobs.synthesize.real_texts import RealTexts
from pplm.jobs.synthesize.selection import NO_LABEL
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.privacy.details import redacted
from pplm.text.words import WORD_PART
from pplm.writers.base import MOST_DEMONSTRATIONS, Demonstration, Keywords, Prompt

KEYWORDS = 2  # in each prompt. Three rarely fit one text of a narrow label.
# A keyword is used in proportion to its weight to this power. Near 0 favours rare words, which fit less often.
_WEIGHT_POWER = 0.4
_STEM = 5  # letters, which two forms of a word are taken to share
_SHARED_EXAMPLES = 3  # that open every chat of a chunk. One of the label's own follows.

DEMONSTRATIONS: tuple[Demonstration, ...] = (
    (
        Prompt("a search on a shopping site", "asks what a tool costs", ["price", "drill"], {"style": "terse"}),
        "price of a cordless Makita drill",
    ),
    (
        Prompt("a post on a gardening forum", "pests are eating the plants", ["chewed", "slugs"], {"style": "casual"}),
        "slugs chewed through my lettuce again, what stops them?",
    ),
    (
        Prompt("the title of a bug report", "a precise account of a failure", ["crashes", "export"], {"tone": "dry"}),
        "Export to PDF Crashes on Windows 11 After 200 Pages",
    ),
    (
        Prompt("a review of a hotel", "the guest complains", ["overpriced", "damp"], {"tone": "weary"}),
        "Damp sheets, rude staff and an overpriced breakfast made for a miserable stay in Leeds.",
    ),
)
_UNLABELLED = MOST_DEMONSTRATIONS - len(DEMONSTRATIONS)  # texts that a chat shows, if none has a label
# A text that holds one of these has copied it from a demonstration.
DEMONSTRATED_PHRASES = ("cordless makita", "slugs chewed", "to pdf crashes", "damp sheets", "overpriced breakfast")


def assign_keywords(weights: Keywords, used: Counter[str], prompts: int, draw: Random) -> list[list[str]]:
    """The keywords that are due next, for so many prompts. Each prompt gets a rare one and a typical one.

    Two rare words lead a text away from its label, and two forms of one word make it clumsy.
    """
    due = sorted(islice(_keywords_due(weights, used), prompts * KEYWORDS), key=weights.__getitem__)
    assigned: list[dict[str, str]] = [{} for _ in range(prompts)]
    for first in range(0, len(due), prompts):
        for own, word in zip(assigned, draw.sample(due[first : first + prompts], prompts), strict=True):
            own.setdefault(word.casefold()[:_STEM], word)
    return [draw.sample(list(own.values()), len(own)) for own in assigned]


def _keywords_due(weights: Keywords, used: Counter[str]) -> Iterator[str]:
    """Keywords without end, each next by Sainte-Laguë's rule for sharing seats, after those already used."""
    heap = [((used[word] + 0.5) / each**_WEIGHT_POWER, word, each**-_WEIGHT_POWER) for word, each in weights.items()]
    heapify(heap)
    while heap:
        turn, word, wait = heap[0]
        heapreplace(heap, (turn + wait, word, wait))
        yield word


def demonstrations(
    spec: SynthesizeSpec, labels: Iterable[str], real: RealTexts, keywords: Mapping[str, Keywords], stream: str
) -> dict[str, list[Demonstration]]:
    """For each of these labels. They are the user's examples where there are any, since those show the register too."""
    draw, having = Random(stream), [label for label in spec.labels if real.read[label]]
    if not having:
        named = KEYWORDS * any(keywords.values())
        shown = [
            (replace(prompt, keywords=prompt.keywords[:named], traits=prompt.traits if spec.vary else {}), text)
            for prompt, text in DEMONSTRATIONS
        ]
        # Texts with no label show only the register, so the built-in answers still show how to keep to a meaning.
        for each in draw.sample(own := real.read[NO_LABEL], min(len(own), _UNLABELLED)):
            longest = nlargest(named, dict.fromkeys(WORD_PART.findall(redacted(*each))), key=len)
            shown.append((Prompt(spec.about, "", longest), real.masking.with_surrogates(each, stream)))
        return dict.fromkeys(labels, shown)

    def an_example(label: str) -> Demonstration:
        example = draw.choice(real.read[label])
        words = set(WORD_PART.findall(redacted(*example).casefold()))
        held = [word for word in keywords[label] if word.casefold() in words]
        prompt = Prompt(spec.about, spec.labels[label], draw.sample(held, min(len(held), KEYWORDS)))
        return prompt, real.masking.with_surrogates(example, stream)

    first = (draw.sample(having, len(having)) * _SHARED_EXAMPLES)[:_SHARED_EXAMPLES]
    shared = list({text: (prompt, text) for prompt, text in map(an_example, first)}.values())
    return {label: [*shared, an_example(label)] if label in having else shared for label in labels}
