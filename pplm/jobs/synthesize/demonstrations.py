"""The built-in answered prompts, for a task with no examples. They are model-written, with made-up names."""

from collections.abc import Iterator, Sequence

from pplm.text.words import count_words
from pplm.writers.base import Demonstration, Prompt
from pplm.writers.forms import Form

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
_LONG_WORDS = 40  # from which a text needs long demonstrations
_LETTERS: tuple[tuple[Prompt, *tuple[str, ...]], ...] = (
    (
        Prompt(
            "an e-mail from a tenant to their landlord",
            "something is broken",
            ["boiler", "engineer"],
            signer="Priya Nair",
        ),
        "Dear Mr Okafor,",
        "The boiler in flat 4 stopped working on Sunday night, and we have had no hot water since. I reset it twice, "
        "but the same fault comes back after a few minutes.",
        "Could you send an engineer this week? I work from home on Wednesday and Thursday, and my neighbour has a "
        "spare key for the other days. With two small children, we cannot manage much longer with a kettle.",
        "I should add that this is the second time since October. The last repair took only ten minutes, so I wonder "
        "whether the real cause was ever found. It may be cheaper to replace the whole thing.",
        "Kind regards,\nPriya Nair",
    ),
    (
        Prompt(
            "a letter from a member to their sports club",
            "they are fed up and leaving",
            ["cancelled", "membership"],
            signer="Tom Becker",
        ),
        "Dear Riverside Leisure team,",
        "Three of my last four swimming lessons were cancelled, and each time I only found out at the front desk. "
        "That is forty minutes of driving for nothing!",
        "I have had enough. End my membership today and pay back the fee for March. Don't bother offering me "
        "another free pass, because I never got to use the last one either.",
        "I also want to know why nobody answers the phone. I rang five times last week and left two messages, and "
        "not one person called back. After six years with you, I expected better.",
        "Yours,\nTom Becker",
    ),
)
_PASSAGES: tuple[tuple[Prompt, *tuple[str, ...]], ...] = (
    (
        Prompt("a post on a gardening forum", "pests are eating the plants", ["chewed", "slugs"]),
        "Something chewed through my whole row of lettuce overnight. I went out with a torch the next evening and "
        "counted thirty slugs in one bed.",
        "So far I have tried eggshells, coffee grounds and copper tape, and they just slide over all of it. I don't "
        "want pellets, because we have a hedgehog that visits and a dog who eats everything.",
        "My neighbour swears by beer traps, but hers seem to attract more than they catch. Has anyone had luck with "
        "nematodes on heavy clay? They aren't cheap, so I'd like to know before I order.",
    ),
    (
        Prompt("a review of a hotel", "the guest is delighted", ["breakfast", "harbour"]),
        "We stayed three nights in June and wish it had been longer. Our room looked straight over the harbour and "
        "was quiet even with the window open.",
        "Breakfast was the highlight, with bread still warm from the oven and eggs cooked to order. When our ferry "
        "was delayed, the owner drove us to the station herself and refused any money for it.",
        "The stairs are steep and there is no lift, so pack lightly if you are on the top floor. That aside, I "
        "can't think of a thing that I would change. We have already booked for next summer.",
    ),
)
# A text that holds one of these has copied it from a demonstration.
DEMONSTRATED_PHRASES: tuple[str, ...] = (
    "cordless makita",
    "slugs chewed",
    "to pdf crashes",
    "damp sheets",
    "overpriced breakfast",
)
DEMONSTRATED_PHRASES += ("mr okafor", "priya nair", "tom becker", "boiler in flat", "riverside leisure")


def built_in(form: Form) -> Sequence[Demonstration]:
    return list(_long_demonstrations(form)) if form.is_signed or (form.words or 0) >= _LONG_WORDS else DEMONSTRATIONS


def _long_demonstrations(form: Form) -> Iterator[Demonstration]:
    """With as many paragraphs as bring each nearest to the usual length, which a small model copies."""
    for prompt, *parts in _LETTERS if form.is_signed else _PASSAGES:
        opening, body, end = (parts[:1], parts[1:-1], parts[-1:]) if form.is_signed else ([], parts, [])
        texts = (
            ("\n\n" if form.has_lines else " ").join([*opening, *body[:at], *end]) for at in range(1, len(body) + 1)
        )
        yield prompt, min(texts, key=lambda text: abs(count_words(text) - (form.words or 0)))
