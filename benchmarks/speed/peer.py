"""Steered text against CTranslate2's unsteered int8, on short prompts and on chats after a shared system prompt."""

from itertools import cycle, islice, product, takewhile
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoTokenizer

from benchmarks.speed.bench import Bench, Contender, Target, Timing, Work, print_table

PEER, PLAIN, STEERED = "CTranslate2 int8, unsteered", "Unsteered", "Steered by a bag"
CHATS_A_BATCH, CHAT_STRETCH, TOP_K = 1.5, 2, 10
SYSTEM = (
    "You write short texts for the newsletter of a town library. Its readers are of all ages, and many of them read "
    "it on a phone while they wait for a bus. Keep every answer to one or two plain sentences. Use everyday words, "
    "and explain any word that a child of twelve would not know. Do not greet the reader, do not repeat the request, "
    "and do not end with a question or an offer of more help. Never make up the names of real people, prices, dates "
    "or opening hours. Write in a warm and calm voice, without exclamation marks, lists, headings or emoji. If a "
    "request is vague, choose one concrete detail and write about that. Give only the text itself, ready to be "
    "printed as it is."
)
_FORMS = ("a fact", "a tip", "a riddle", "a slogan", "a memory", "a headline", "an invitation", "a thought")
_SUBJECTS = "rain|old maps|the night|bridges|winter|a long journey|light|machines|silence|the sea|time|neighbours"


def measure(bench: Bench) -> list[Target]:
    import ctranslate2  # only this part needs it

    tokenizer: Any = AutoTokenizer.from_pretrained(bench.model)
    with TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(bench.model).convert(folder, quantization="int8", force=True)
        device = bench.backbone.device.type
        peer = ctranslate2.Generator(folder, device, compute_type="int8", intra_threads=torch.get_num_threads())
    short = _compare("Short prompts", bench, _short_prompts(bench, peer, tokenizer))
    chats = _compare("Chats after a shared prompt", bench, _chats(bench, peer, tokenizer))
    return [
        Target("Short prompts, unsteered", short[PLAIN].rate / short[PEER].rate, least=1),
        Target("Short prompts, steered", short[STEERED].rate / short[PEER].rate, least=1),
        Target("Chats, steered", chats[STEERED].rate / chats[PEER].rate, least=3),
    ]


def _compare(title: str, bench: Bench, contenders: dict[str, Contender]) -> dict[str, Timing]:
    timings = bench.take_turns(contenders)
    print(f"\n{title}\n")
    print_table(timings, {"Speed ÷ the peer's": lambda own: own / timings[PEER].rate})
    return timings


def _short_prompts(bench: Bench, peer: Any, tokenizer: Any) -> dict[str, Contender]:
    contexts = [tokenizer.convert_ids_to_tokens(bench.backbone.context(prompt)) for prompt in bench.prompts]
    return {
        PEER: lambda tokens: _generate(peer, contexts, len(contexts), max_length=tokens, min_length=tokens),
        PLAIN: bench.engine(steering={"strength": 0}),
        STEERED: bench.engine(),
    }


def _chats(bench: Bench, peer: Any, tokenizer: Any) -> dict[str, Contender]:
    rows = len(bench.prompts)
    requests = islice(cycle(product(_SUBJECTS.split("|"), _FORMS)), int(CHATS_A_BATCH * rows))
    chats = [
        [{"role": "system", "content": SYSTEM}, {"role": "user", "content": f"Write {form} about {subject}."}]
        for subject, form in requests
    ]
    texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    whole = [tokenizer.tokenize(text) for text in texts]
    shared = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*whole, strict=False))]
    own = [each[len(shared) :] for each in whole]
    prompts = [{"messages": chat} for chat in chats]

    def steered(tokens: int) -> Work:
        return bench.run(bench.spec(tokens, prompts=prompts, decoding={"max_new_tokens": CHAT_STRETCH * tokens}))

    return {
        PEER: lambda tokens: _generate(peer, own, rows, max_length=CHAT_STRETCH * tokens, static_prompt=shared),
        STEERED: steered,
    }


def _generate(peer: Any, contexts: list[list[str]], rows: int, **options: Any) -> Work:
    made = peer.generate_batch(
        contexts, max_batch_size=rows, sampling_topk=TOP_K, include_prompt_in_result=False, **options
    )
    return Work(sum(len(each.sequences_ids[0]) for each in made))
