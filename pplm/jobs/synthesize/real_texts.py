"""The user's real texts as they may reach a writer, and what they say against a draft."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch

from pplm.datasets.worth import Labelled
from pplm.jobs.synthesize.selection import NO_LABEL, Selection
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.models.encoder import Encoder
from pplm.privacy.details import Detail, redacted
from pplm.privacy.masking import CHARACTERS, MaskedText, Masking
from pplm.text.words import dedup_key
from pplm.writers.base import Demonstration

_MASKS_SHOWN = 50  # texts


def texts_read(spec: SynthesizeSpec, selection: Selection) -> list[str]:
    real = spec.real_texts()
    return [real[at].text[:CHARACTERS] for at, _ in selection.read]


class RealTexts:
    def __init__(
        self,
        spec: SynthesizeSpec,
        selection: Selection,
        found: Sequence[Sequence[Detail]],
        is_common: Callable[[str], bool],
        device: torch.device,
    ) -> None:
        """found: the details of those that are read. is_common: whether a word is too common to give anyone away."""
        self._spec, self._selection, self._device, self._real = spec, selection, device, spec.real_texts()
        private = [each.text for each in (*self._real, *spec.test)] * spec.mask
        values = (value for own in spec.vary.values() for value in own)
        public = [spec.about, *spec.meanings(), *spec.labels.values(), *values, *spec.constraints.include]
        self.masking = Masking(map(MaskedText, texts_read(spec, selection), found), private, public, is_common)
        self.read: dict[str, list[MaskedText]] = {label: [] for label in (*spec.meanings(), NO_LABEL)}
        for (_, label), text in zip(selection.read, self.masking.texts, strict=True):
            self.read[label].append(text)
        self._keys = {dedup_key(each.text) for each in self._real}

    @cached_property
    def with_surrogates(self) -> list[Labelled]:
        """Those that are read, in order."""
        read = enumerate(zip(self.masking.texts, self._selection.read, strict=True))
        return [
            Labelled(self.masking.with_surrogates(text, f"{self._spec.seed}/{at}"), label)
            for at, (text, (_, label)) in read
        ]

    def first_masks(self) -> list[tuple[int, list[Detail]]]:
        read = zip(self._selection.read, self.masking.texts, strict=True)
        return sorted((at, list(text.details)) for (at, _), text in read if text.details)[:_MASKS_SHOWN]

    def redacted(self) -> dict[str, list[str]]:
        """Those that are read, by label, with nothing in their details' places."""
        return {label: [redacted(*each) for each in own] for label, own in self.read.items() if label}

    def counted(self) -> dict[str, list[str]]:
        """The same of the others. They lack only the details that have a shape, or that a text which is read has."""
        counted: dict[str, list[str]] = {label: [] for label in self._spec.meanings()}
        for at, label in self._selection.counted:
            counted[label].append(self.masking.without_details(self._real[at].text[:CHARACTERS]))
        return counted

    def repeat(self, text: str, demonstrations: Sequence[Demonstration]) -> str | None:
        """The reason to drop a text that repeats something of the user's. With no demonstrations, all were learnt."""
        shown = [each for _, each in demonstrations] or [each.text for each in self.with_surrogates]
        shown *= bool(self.masking.count)  # or else they are the texts themselves
        return "duplicate" if dedup_key(text) in self._keys else self.masking.leak(text, shown)

    def are_off_label(self, drafts: Sequence[Labelled], raise_if_cancelled: Callable[[], None]) -> list[bool | None]:
        """Whether the labeller gives each another label, or None where it cannot judge."""
        if not (labeller := self._selection.labeller):
            return [None] * len(drafts)
        guesses = labeller.probabilities(self._encoder.embed([each.text for each in drafts], raise_if_cancelled))
        names, misfits = list(self._spec.meanings()), self._selection.misfits
        # A label that has taken texts which are not its own takes drafts too.
        guesses[:, [names.index(each) for each in misfits]] = 0
        unknown = {label for label in names if not self.read[label]}
        return [
            None if each.label in unknown else names[at] != each.label
            for each, at in zip(drafts, guesses.argmax(1), strict=True)
        ]

    @cached_property
    def _encoder(self) -> Encoder:
        assert self._selection.encoder
        return Encoder(*self._selection.encoder, self._device)
