"""The default VAE before its first step: the decoder cut down to a small vocabulary, and the encoder fitted."""

from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import Any

import torch
from torch.nn.functional import embedding_bag, normalize, pad

from pplm.jobs.train_generator import vocabularies
from pplm.jobs.train_generator.spec import TrainingExample, VaeSpec
from pplm.jobs.train_generator.vae_start import about_examples, without_dropout
from pplm.models.pretrained.causal import refuse_as_decoder
from pplm.models.pretrained.files import load_causal
from pplm.models.trained import pointers
from pplm.models.trained.format import padded, saved_config
from pplm.models.trained.tokenizer import WORD, TextTokenizer
from pplm.models.trained.tuned import cues
from pplm.models.trained.tuned.network import Z_GAIN, TunedNetwork

_COMMON_TOKENS = 3744  # that are kept beside the examples' own and the single letters
_BLANK_STAND_IN = "..."
_FITTED_TEXTS = 10_000
_SHRINKAGE = 0.5  # of the mean variance, added to each before whitening
_WORD_BONUS = 0.5  # at first, on a token's logit for each standard deviation by which z points to it


def encoder_text(example: TrainingExample) -> str:
    """What z is made of. Of a target, that is the words that its source lacks: the wording, and not the facts."""
    given = set(WORD.findall((example.source or "").lower()))
    return WORD.sub(lambda word: "" if word[0] in given else word[0], example.output.lower())


@torch.no_grad()
def new_tuned_vae(spec: VaeSpec) -> TunedNetwork:
    base, base_tokenizer, revision = load_causal(str(spec.decoder))
    outputs, sources = [each.output for each in spec.examples], [each.source for each in spec.examples if each.source]
    saved, kept = _vocabulary(base_tokenizer, [*outputs, *sources, *map(encoder_text, spec.examples)])
    end = kept.index(base_tokenizer.eos_token_id)
    start = end if base_tokenizer.bos_token_id is None else kept.index(base_tokenizer.bos_token_id)
    kept += vocabularies.last_tokens(base_tokenizer, [*pointers.STAND_INS, _BLANK_STAND_IN])
    saved["pointers"], embeddings = len(pointers.STAND_INS), base.get_input_embeddings().weight
    labels = [each.label for each in spec.examples if each.label]
    network = TunedNetwork(
        about_examples(spec)
        | spec.model_dump(include={"free_bits", "max_text_tokens"})
        | {
            "decoder": _decoder_config(base.config, vocab_size=len(kept), bos_token_id=start, eos_token_id=end),
            "embedding_scale": round(embeddings.std().item(), 4),
            "speller": saved,
            "tokens": {"start": start, "end": end, "blank": len(kept) - 1},
            "pointers": pointers.fitted(sources, outputs) if sources else pointers.fitted(outputs),
            "cues": cues.fitted(outputs, labels) if labels else {},
            "origin": {"decoder_revision": revision},
        }
    )
    by_token = {*base.get_input_embeddings().parameters(), *base.get_output_embeddings().parameters()}
    weights = base.state_dict(keep_vars=True).items()
    network.decoder.load_state_dict({name: each[kept] if each in by_token else each for name, each in weights})
    refuse_as_decoder(base, base_tokenizer, str(spec.decoder))  # now, and not after the training
    examples = Random(spec.seed).sample(spec.examples, min(len(spec.examples), _FITTED_TEXTS))
    _fit_encoder(network, network.tokenizer.encode(list(map(encoder_text, examples))))
    return network


def _vocabulary(tokenizer: Any, texts: Sequence[str]) -> tuple[dict[str, Any], list[int]]:
    """The vocabulary, and the base's number for each of its tokens. A small one makes training faster."""
    saved = vocabularies.pretrained(tokenizer)
    if (splitter := saved["tokenizer"]["pre_tokenizer"]) and splitter["type"] == "ByteLevel":
        splitter["add_prefix_space"] = True  # so that a word is the same token at the start of a text
    if saved["tokenizer"]["model"]["type"] != "BPE":
        return saved, list(range(TextTokenizer(saved).size))
    return vocabularies.cut_down(saved, texts, _COMMON_TOKENS)


def _decoder_config(config: Any, **changes: Any) -> dict[str, Any]:
    """Without dropout, and with GELU as one operation. On a CPU each would take a good part of a step."""
    saved = without_dropout(saved_config(config, pad_token_id=None, **changes))
    return saved | {name: "gelu_pytorch_tanh" for name, value in saved.items() if value == "gelu_new"}


def _fit_encoder(network: TunedNetwork, texts: list[list[int]]) -> None:
    """Weigh the tokens' vectors by IDF, and whiten the texts' sums of them (Su et al. 2021)."""
    outputs = network.head.weight[: network.tokenizer.size]
    counts = Counter(token for text in texts for token in set(text))
    holding = torch.tensor([counts[token] for token in range(len(outputs))])
    # A token that no text holds is mostly a piece of an unknown word, and those come several at a time.
    weights = ((len(texts) + 2) / (holding + 1)).log() * torch.where(holding > 0, 1, 0.5)
    centred = outputs - outputs.mean(0)
    vectors = normalize(centred) * weights[:, None]
    tokens, present = padded([[*text[: network.encoder_length], -1] for text in texts], network.device)
    sums = normalize(embedding_bag(tokens, vectors, mode="sum", per_sample_weights=present.float()))
    variances, directions = torch.linalg.eigh(sums.T.cov(correction=0))
    whitening = (directions / (variances + _SHRINKAGE * variances.mean() + 1e-9).sqrt()).flip(1)
    whitening = pad(whitening, (0, network.latent_size - whitening.shape[1]))
    network.word_vectors.copy_(vectors @ whitening)
    network.centre.copy_(normalize(sums @ whitening).mean(0))
    network.lift.weight.zero_()
    if not network.has_pairs:
        bonus = _WORD_BONUS / Z_GAIN / (centred @ whitening).norm(dim=1).mean()
        network.lift.weight[len(whitening) :, : network.latent_size] = whitening * bonus
