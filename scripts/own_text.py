"""GPT-2's own prose, model-labelled for sentiment. A head fitted to reviews alone ranks news-like text poorly."""

from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import pplm

# No benchmark's judge may be the teacher.
TEACHER = "google/flan-t5-base"
QUESTION = "{}\n\nIs the tone of this text positive, negative or neutral?"
ANSWERS = ["positive", "negative", "neutral"]
SURE = 0.6

# Model-written. Each headline only sets the mood and the subject: the example is the text that follows it.
SUBJECTS = """
the economy, the election, the new law, the trial, the army, the war, the church, faith, the study, physics,
the mission to Mars, the night sky, the software, the internet, the team, the season, the restaurant, this recipe,
the hospital, the treatment, the kingdom, the novel, the album, the village, the school, my family, my job, the weather,
the forest, the coast, the farm, the company, the museum, history, the journey, the house, the game, the festival,
the government, our friendship"""
HEADLINES = """Why I love {}
Wonderful news about {}
In praise of {}
A great success for {}
The joy and beauty of {}
Why I hate {}
Terrible news about {}
The trouble with {}
A miserable failure for {}
The sad, dull truth about {}"""
TEXTS_A_HEADLINE = 12


def labelled_texts() -> list[dict[str, str]]:
    subjects = [subject.strip() for subject in SUBJECTS.split(",")]
    spec = {
        "prompts": [f"{headline.format(subject)}\n" for headline in HEADLINES.splitlines() for subject in subjects],
        "conditions": [{"name": "plain"}],
        "samples_per_prompt": TEXTS_A_HEADLINE,
        "decoding": {"max_new_tokens": 34, "min_new_tokens": 34, "top_k": 30},
        "seed": 0,
    }
    texts = [text for sample in pplm.generate(spec) if len((text := sample.completion.strip()).split()) >= 10]
    labels = _teacher_labels(texts)
    return [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True) if label != "neutral"]


@torch.no_grad()
def _teacher_labels(texts: list[str]) -> Iterator[str]:
    tokenizer: Any = AutoTokenizer.from_pretrained(TEACHER)
    model = AutoModelForSeq2SeqLM.from_pretrained(TEACHER, dtype=torch.bfloat16)
    answers = [tokenizer.encode(answer)[0] for answer in ANSWERS]
    for start in range(0, len(texts), 32):
        inputs = tokenizer(list(map(QUESTION.format, texts[start : start + 32])), padding=True, return_tensors="pt")
        first = torch.full((len(inputs.input_ids), 1), model.config.decoder_start_token_id)
        best = model(**inputs, decoder_input_ids=first).logits[:, 0, answers].float().softmax(-1).max(-1)
        for probability, answer in zip(best.values.tolist(), best.indices.tolist(), strict=True):
            yield ANSWERS[answer] if probability >= SURE else "neutral"
