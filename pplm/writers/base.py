"""What a writer is asked, and what it answers."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import JsonValue

from pplm.spec.constraints.rules import Constraints
from pplm.spec.model_options import ModelOptions
from pplm.spec.resolved import Resolved
from pplm.text.language import ENGLISH, language_names
from pplm.writers.forms import Form

Keywords = dict[str, float]  # with their weights
ByLabel = Mapping[str, Sequence[str]]  # texts
_SENDER = re.compile(r"\bfrom (?:an?|the) (?:\w+ )??(\w+) to\b")


@dataclass(frozen=True)
class Task:
    """What all of a job's texts share."""

    about: str
    meanings: Mapping[str, str]  # by label, but for `other`
    quotas: Mapping[str, int]  # by label, with any `other` last
    language: str  # its code
    form: Form
    constraints: Constraints
    options: ModelOptions
    seed: int
    batch_size: int | None  # as the user gave it

    @property
    def language_name(self) -> str:
        return language_names()[self.language]

    def prompt(
        self,
        meaning: str,
        keywords: Sequence[str] = (),
        traits: Mapping[str, str] | None = None,
        is_stated: bool = True,
    ) -> "Prompt":
        """is_stated: whether it gives the constraints too, since a text that must be forced into them reads badly."""
        rules = self.constraints if is_stated else Constraints()
        bounds = [f"at {side} {n} words" for side, n in (("least", rules.min_words), ("most", rules.max_words)) if n]
        stated = {} if self.language == ENGLISH else {"language": self.language_name}
        stated |= {"length": " and ".join(bounds)} if bounds else {}
        stated |= {} if rules.json_schema is None else {"format": "JSON"}
        return Prompt(self.about, meaning, [*rules.include, *keywords], {**stated, **(traits or {})})


@dataclass(frozen=True)
class Prompt:
    """The message that asks for one text."""

    about: str
    meaning: str  # empty for a demonstration that has no label
    keywords: Sequence[str] = ()
    traits: Mapping[str, str] = field(default_factory=dict)  # such as its values of `vary`
    signer: str = ""  # of a letter

    @property
    def sender(self) -> str | None:
        """The role that `about` gives to whoever writes."""
        return found[1] if (found := _SENDER.search(self.about)) else None

    def __str__(self) -> str:
        traits = "".join(f" {name[0].upper()}{name[1:]}: {value}." for name, value in self.traits.items())
        keywords = f" Use the words {', '.join(self.keywords)}" if self.keywords else ""
        meaning = f" It must show this: {self.meaning.rstrip('.')}." if self.meaning else ""
        # A small model would often write to the sender.
        role = f" You are the {self.sender}, so write about your own case." if self.sender else ""
        signed = f"{role} Sign it as {self.signer}." if self.signer else ""
        return f"Write {self.about.rstrip('.')}.{meaning}{traits}{signed}{keywords}"


Demonstration = tuple[Prompt, str]  # with its answer
MOST_DEMONSTRATIONS = 8  # in a request


@dataclass(frozen=True)
class Request:
    label: str
    prompt: Prompt
    demonstrations: Sequence[Demonstration] = ()
    stream: str = ""  # names its random numbers, and is its own within a job


@dataclass(frozen=True)
class Draft:
    """The answer to a request, which may yet be dropped."""

    text: str
    is_cut_off: bool = False
    is_off_label: bool = False  # as far as the writer can tell
    perplexity: float | None = None
    token_ids: list[int] = field(default_factory=list)
    is_refused: bool = False  # by a server
    reasoning: str | None = None


@dataclass(frozen=True)
class Plan:
    resolved: Resolved  # with `batch_size`
    warnings: list[str] = field(default_factory=list)


class Writer(ABC):
    """Writes the texts of one task. Only `write` is needed: the rest is for a writer that knows more of its model.

    Each worker of a job has one of its own, which gets the same `study` and `observe` calls.
    """

    memory_bytes = 0  # roughly what it holds, beside its model
    takes_demonstrations = True

    def __init__(self, task: Task) -> None:
        self.task = task

    @abstractmethod
    def write(
        self, requests: Sequence[Request], batch_size: int, raise_if_cancelled: Callable[[], None]
    ) -> tuple[list[Draft], list[str]]:
        """A draft for each request, in order, and warnings. It should keep to the task's constraints where it can."""

    def plan(self, longest: Sequence[Request], raise_if_cancelled: Callable[[], None]) -> Plan:
        """Refuse whatever the model cannot do. longest: of each label."""
        return Plan({"batch_size": self.task.batch_size or 256})

    def resume(self, stored: bytes | None, save: Callable[[bytes], None]) -> None:  # noqa: B027
        """Begin a step. stored: what `save` was last given in an earlier attempt at it."""

    @property
    def tokens(self) -> Counter[str]:
        """Those that the step has had to pay for."""
        return Counter()

    def prepare(
        self, examples: Sequence[tuple[str, str]], batch_size: int, raise_if_cancelled: Callable[[], None]
    ) -> JsonValue:
        """Do the costly work that a job needs once. The notes that it returns are stored for `study`.

        examples: real texts with surrogates for their details, each with its label.
        """
        return None

    def neighbours(self, batch_size: int, raise_if_cancelled: Callable[[], None]) -> list[str]:
        """Meanings that further labels of the task might have."""
        return []

    def translations(self, texts: Sequence[str], batch_size: int, raise_if_cancelled: Callable[[], None]) -> list[str]:
        """Of short English texts, into the task's language. Empty if it writes as well after English answers."""
        return []

    def study(self, notes: JsonValue, examples: ByLabel, counted: ByLabel) -> dict[str, Keywords]:
        """Get ready to write, and offer keywords for each label's prompts.

        examples: without their details. counted: more real texts, which may hold some, so the model must not read them.
        """
        return {label: {} for label in self.task.quotas}

    def observe(self, earlier: ByLabel) -> None:  # noqa: B027
        """Take note of some of the rows so far, in place of any before, so that the next can differ from them."""

    def is_common_word(self, word: str) -> bool:
        """Whether it is too common to give anyone away by itself. To say no is safe."""
        return False
