"""A model's word tokens as points in a space of meaning, made from its own output embeddings."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.text.frequency import rank
from pplm.text.language import ENGLISH

_COMMON_WORDS = 12_000
_PROBED_WORDS = 2_000
_RIDGE = 5.0


class Vocabulary:
    """Scores every word token along a direction, in standard deviations over the common words."""

    def __init__(self, spellings: Sequence[str], embeddings: Tensor, read_alone: Callable[[Tensor], Tensor]) -> None:
        """spellings: each token's text within a sentence. read_alone: the hidden states of tokens that open a text."""
        self.spellings, self._embeddings = spellings, embeddings
        words = [at for at, text in enumerate(spellings) if text[:1] == " " and len(text) > 3 and text[1:].isalpha()]
        self.tokens = torch.tensor(words, dtype=torch.long, device=embeddings.device)
        # Tokens that would make the last word a longer one, other than its plural. U+FFFD is part of a character.
        suffixes = [
            at for at, text in enumerate(spellings) if (text[:1].isalpha() or text[:1] == "\ufffd") and text != "s"
        ]
        self.suffixes = torch.tensor(suffixes, dtype=torch.long, device=embeddings.device)
        lower_case = [at for at, token in enumerate(words) if not spellings[token][1].isupper()]
        lower_case.sort(key=lambda at: rank(spellings[words[at]]))
        self._common = torch.tensor(lower_case[:_COMMON_WORDS], dtype=torch.long, device=embeddings.device)
        self._ranks: dict[str, Tensor] = {}
        self._read_alone = read_alone
        # On the CPU, because MPS has no eigh.
        centred = embeddings[self.tokens].float().cpu()
        self.centre = centred.mean(0).nan_to_num().to(embeddings.device)  # the average word's output embedding
        centred -= self.centre.cpu()
        # The widest directions say how frequent a word is and how it is written, not what it means.
        variances, axes = torch.linalg.eigh(centred.T @ centred)
        shrinking = (variances / variances.mean().clamp(min=1e-12)).clamp(min=1).sqrt()
        self._whitening, self._unwhitening = axes / shrinking, (axes * shrinking).T
        self._vectors = normalize(centred @ self._whitening).to(embeddings.device)
        self._is_long = torch.tensor(
            [len(spellings[token]) > 4 for token in words], dtype=torch.bool, device=embeddings.device
        )

    def ranks(self, language: str = ENGLISH) -> Tensor:
        """Each token's place among the language's commonest words. On the CPU."""
        if language not in self._ranks:
            self._ranks[language] = torch.tensor([rank(text, language) for text in self.spellings])
        return self._ranks[language]

    def likeness(self, tokens: Tensor) -> Tensor:
        """How like these tokens each word is. [words]."""
        return self.along(self._vectors[torch.isin(self.tokens, tokens)].sum(0))

    def effect(self, direction: Tensor) -> Tensor:
        """How far each word moves a hidden state in this direction. [words]."""
        return self.along(self._from_hidden @ direction if len(self._common) else 0 * direction)

    def raised_by(self, direction: Tensor) -> Tensor:
        """How far moving a hidden state in this direction raises each word's logit. [words]."""
        return self.along((self._unwhitening @ direction.cpu()).to(direction.device))

    def raising(self, tokens: Sequence[int]) -> Tensor:
        """A direction that raises words like these, leaving out the short ones that any text has. On the CPU."""
        own = torch.isin(self.tokens, self.tokens.new_tensor(tokens)) & self._is_long
        return torch.mv(self._whitening, normalize(self._vectors[own].sum(0).cpu(), dim=0))

    def spread(self, direction: Tensor) -> Tensor:
        """The standard deviation that `raised_by` divides by. On the CPU."""
        whitened = (self._unwhitening @ direction).to(self._vectors.device)
        return _deviation(self._vectors[self._common] @ whitened).cpu()

    @cached_property
    def _from_hidden(self) -> Tensor:
        """A map from hidden states to word vectors, by ridge regression on some words: cheap, and less noisy."""
        probed = self._common[:: max(1, len(self._common) // _PROBED_WORDS)]
        vectors = self._vectors[probed] - self._vectors[probed].mean(0)
        gram = vectors.T @ vectors + _RIDGE * torch.eye(vectors.shape[1], device=vectors.device)
        hidden = self._read_alone(self.tokens[probed])
        solved: Tensor = torch.linalg.solve(gram, vectors.T @ (hidden - hidden.mean(0)))
        return solved

    def vectors(self, tokens: Sequence[int]) -> Tensor:
        """The unit vectors of any tokens, words or not. On the CPU."""
        centred = self._embeddings[self.tokens.new_tensor(tokens)].float() - self.centre
        return normalize(centred.cpu() @ self._whitening)

    def along(self, direction: Tensor) -> Tensor:
        """How far each word lies in a direction of this space. [words]."""
        scores = self._vectors @ direction.to(self._vectors.device)
        common = scores[self._common]
        return ((scores - common.mean()) / _deviation(common)).nan_to_num(0, 0, 0)


def _deviation(scores: Tensor) -> Tensor:
    """The standard deviation. torch's `std` warns of a tokenizer that has no word tokens."""
    return (scores - scores.mean()).square().mean().sqrt()
