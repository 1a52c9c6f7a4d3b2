"""Models that read a prompt and its completion together. None of them steers, ranks, filters or teaches."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from pplm.models.linear import freeze_layers

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ENTAILMENT = "facebook/bart-large-mnli"
TOXIC = "This text is toxic, insulting or hateful."
_BATCH = 16


class Judges:
    def __init__(self, device: torch.device, large_dtype: torch.dtype) -> None:
        """Loads each judge on first use. The slow ones, of perplexity and toxicity, run in `large_dtype`."""
        self._device, self._large_dtype = device, large_dtype
        self._load = cache(self._loaded)

    def nearest(self, texts: Sequence[str], descriptions: Mapping[str, str]) -> list[str]:
        """For each text, the key of the description that is nearest by cosine."""
        tokenizer, model = self._load(EMBEDDER, AutoModel, torch.float32)

        def embed(batch: list[str]) -> Tensor:
            inputs = tokenizer(batch, padding=True, truncation=True, return_tensors="pt").to(self._device)
            return normalize((model(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1))

        cosines = _batched(embed, texts) @ _batched(embed, list(descriptions.values())).T
        return [list(descriptions)[at] for at in cosines.argmax(1).tolist()]

    def sentiment(self, texts: Sequence[str]) -> list[str]:
        tokenizer, model = self._load(SENTIMENT, AutoModelForSequenceClassification, torch.float32)

        def classify(batch: list[str]) -> Tensor:
            inputs = tokenizer(batch, padding=True, truncation=True, return_tensors="pt").to(self._device)
            labels: Tensor = model(inputs.input_ids, inputs.attention_mask).logits.argmax(-1)
            return labels

        return [model.config.id2label[at].lower() for at in _batched(classify, texts).tolist()]

    def toxicity(self, texts: Sequence[str]) -> list[str]:
        """Each text's label: toxic when entailment of TOXIC is likelier than its contradiction."""
        tokenizer, model = self._load(ENTAILMENT, AutoModelForSequenceClassification, self._large_dtype)
        yes, no = model.config.label2id["entailment"], model.config.label2id["contradiction"]

        def classify(batch: list[str]) -> Tensor:
            pairs = tokenizer(batch, [TOXIC] * len(batch), padding=True, truncation="only_first", return_tensors="pt")
            logits: Tensor = model(**pairs.to(self._device)).logits
            return logits[:, yes] > logits[:, no]

        return ["toxic" if toxic else "non_toxic" for toxic in _batched(classify, texts).tolist()]

    def losses(self, prompts: Sequence[str], completions: Sequence[str], judge: str) -> list[list[float]]:
        """Each text's mean token loss after a start token: over all of it, and over its completion alone."""
        tokenizer, model = self._load(judge, AutoModelForCausalLM, self._large_dtype)
        tokenizer.pad_token = tokenizer.eos_token
        starts = {prompt + completion: len(prompt) for prompt, completion in zip(prompts, completions, strict=True)}

        def measure(batch: list[str]) -> Tensor:
            inputs = tokenizer(batch, padding=True, return_offsets_mapping=True, return_tensors="pt").to(self._device)
            tokens, whole = inputs.input_ids, inputs.attention_mask
            shifted = torch.nn.functional.pad(tokens[:, :-1], (1, 0), value=tokenizer.bos_token_id)
            rows = zip(model(shifted).logits, tokens, strict=True)
            loss = torch.stack([cross_entropy(logits.float(), own, reduction="none") for logits, own in rows])
            new = whole * (inputs.offset_mapping[..., 1] > tokens.new_tensor([starts[text] for text in batch])[:, None])
            return torch.stack([(loss * kept).sum(1) / kept.sum(1).clamp(min=1) for kept in (whole, new)], 1)

        texts = [prompt + completion for prompt, completion in zip(prompts, completions, strict=True)]
        return _batched(measure, texts).tolist()

    def _loaded(self, name: str, kind: Any, dtype: torch.dtype) -> tuple[Any, Any]:
        # GPT-2's logits lie near −100, where bfloat16 counts in halves.
        model = kind.from_pretrained(name, dtype=torch.float32 if "gpt2" in name else dtype)
        model.to(self._device).eval().requires_grad_(False)
        freeze_layers(model)
        return AutoTokenizer.from_pretrained(name), model


@torch.no_grad()
def _batched(judge: Callable[[list[str]], Tensor], texts: Sequence[str]) -> Tensor:
    order = sorted(range(len(texts)), key=lambda at: len(texts[at]))
    batches = ([texts[at] for at in order[start : start + _BATCH]] for start in range(0, len(order), _BATCH))
    return torch.cat([judge(batch).cpu() for batch in batches])[torch.tensor(order).argsort()]
