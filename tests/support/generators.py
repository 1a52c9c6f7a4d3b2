"""Tiny VAEs and masked models, random or trained on toy examples, and jobs on them without a service."""

import json
import string
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from tokenizers import Tokenizer
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    BertTokenizer,
    PreTrainedTokenizerFast,
    RobertaTokenizer,
)

from pplm.catalog.resolve import GivenAttributes, resolve
from pplm.catalog.trained import TrainedModel
from pplm.jobs.generate.generation import Generation
from pplm.jobs.train_generator import vae_start as initialisation
from pplm.jobs.train_generator import vocabularies
from pplm.jobs.train_generator.spec import MaskedLmSpec, VaeSpec
from pplm.jobs.train_generator.trainer import Run
from pplm.models.requests import PromptRequest
from pplm.models.trained.loading import trained_backbone
from pplm.spec.job import NewJob
from pplm.spec.parsing import parse
from pplm.steering.sequence import uniforms

CPU, REVISION = torch.device("cpu"), "0" * 40
THINGS = ["pizza", "soup", "bread", "salad", "wine", "staff"]
PLACES = ["here", "there", "today", "tonight"]
VERDICTS = {"good": ["great", "lovely"], "bad": ["awful", "poor"]}
REVIEWS = [
    {"text": f"The {thing} {place} was {verdict}.", "label": label}
    for label, verdicts in VERDICTS.items()
    for thing, place, verdict in product(THINGS, PLACES, verdicts)
]
TEXTS = [{"text": each["text"]} for each in REVIEWS]
PAIRS = [
    {"source": f"food[{thing}], at[{place}]", "target": f"{opening} {thing} {place}."}
    for thing, place, opening in product(THINGS, PLACES, ("We ate", "They sold"))
]
NAMED = [
    {"source": f"name[{name}], food[{thing}]", "target": f"{name} sold {thing}."}
    for name, thing in product(("Mira", "The Old Oak", "Luigi's", "Kaito Bar"), THINGS)
]
# Each is an objective and a base, or a VAE's examples.
KINDS = {
    "seq2seq": ("seq2seq", "bert"),
    "causal": ("causal", "roberta"),
    "permutation": ("permutation", "distilbert"),
    "vae": REVIEWS,
    "vae of pairs": PAIRS,
    "tuned": REVIEWS,
    "tuned of pairs": NAMED,
}
STRONG_ORIGINAL = {"method": "original", "stepsize": 1, "gamma": 1, "num_iterations": 10, "kl_scale": 0, "gm_scale": 1}
_folder = TemporaryDirectory()


def small_vaes():
    return patch.multiple(initialisation, WIDTH=32, ENCODER_LAYERS=1, DECODER_LAYERS=2)


@cache
def masked_base(family="distilbert"):
    """The folder of a random-weight model with a real tokenizer."""
    texts = [text for each in REVIEWS + PAIRS for text in each.values()] + ["zebra zebra"]
    if family == "roberta":
        model = vocabularies.learnt(texts)["tokenizer"]["model"]
        pieces = ["<s>", "<pad>", "</s>", "<unk>", *list(model["vocab"])[2:], "<mask>"]
        tokenizer = RobertaTokenizer({piece: at for at, piece in enumerate(pieces)}, list(map(tuple, model["merges"])))
    else:
        words = sorted({word.lower() for text in texts for word in vocabularies.WORD.findall(text)})
        letters = [
            *string.ascii_lowercase,
            *string.digits,
            *string.punctuation,
            *(f"##{each}" for each in string.ascii_lowercase),
        ]
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *words]
        tokenizer = BertTokenizer({piece: at for at, piece in enumerate(pieces)})
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 128}
    sizes |= (
        {"hidden_dim": 64, "dropout": 0.0}
        if family == "distilbert"
        else {"intermediate_size": 64, "hidden_dropout_prob": 0.0}
    )
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, vocab_size=len(pieces), initializer_range=0.15, **sizes)
    for part in (AutoModelForMaskedLM.from_config(config), tokenizer):
        part.save_pretrained(Path(_folder.name, family))
    return str(Path(_folder.name, family))


@cache
def causal_base(positions=128):
    """The folder of a random-weight GPT-2, whose tokenizer has the toy examples' words."""
    saved = vocabularies.learnt(text for each in REVIEWS + NAMED for text in each.values())["tokenizer"]
    saved["pre_tokenizer"]["add_prefix_space"] = False
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(saved)), eos_token=vocabularies.START
    )
    torch.manual_seed(0)
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": positions, "initializer_range": 0.1}
    config = AutoConfig.for_model("gpt2", vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=0, **sizes)
    for part in (AutoModelForCausalLM.from_config(config), tokenizer):
        part.save_pretrained(folder := Path(_folder.name, f"causal-{positions}"))
    return str(folder)


def spec_of(kind, **fields):
    usual = {"name": "tiny", "seed": 0, "batch_size": 24, "learning_rate": 0.01}
    if kind.startswith("tuned"):
        usual["decoder"] = causal_base()
    if kind.startswith(("vae", "tuned")):
        usual["from_scratch"] = "decoder" not in usual | fields
        return VaeSpec(**{"examples": KINDS[kind], "latent_size": 8, **usual, **fields})
    objective, family = KINDS[kind]
    examples = PAIRS if objective == "seq2seq" else TEXTS
    return MaskedLmSpec(
        **{"examples": examples, "objective": objective, "base": masked_base(family), **usual, **fields}
    )


def begun(kind, **fields):
    with small_vaes():
        return Run.begin(spec_of(kind, **fields), CPU)


@cache
def run_of(kind, steps=0):
    run = begun(kind, steps=steps or 1)
    if steps:
        run.advance()
    return run


@cache
def backbone(kind, steps=0):
    return backbone_of(run_of(kind, steps))


def backbone_of(run):
    return trained_backbone(run.network.to_bytes(), "tiny", REVISION, CPU)


def requests_for(backbone, prompts):
    """A permutation model's are in random order, so that every kind of row has its `conditioning`."""
    facts = backbone.network.facts() if hasattr(backbone, "network") else {}
    task, order = (
        "respond" if facts.get("has_pairs") else "continue",
        "random" if facts.get("objective") == "permutation" else "forward",
    )
    return [
        PromptRequest(task, (text,), partial(uniforms, str(at)), order=order, new_tokens=range(4, 5))
        for at, text in enumerate(prompts)
    ]


def full_pass(kind):
    """As in training: no cache, and none of the backbone's code."""
    network = run_of(kind).network.eval()

    def masked(tokens, order):
        order = torch.arange(len(tokens) + 1) if order is None else order[: len(tokens) + 1]
        row = torch.tensor([tokens])
        hidden = network.read(row, torch.ones_like(row, dtype=torch.bool), order[None, :-1], order[None, 1:])[0]
        return hidden, network.head(hidden[-1])

    def latent(tokens, conditioning):
        positions = torch.arange(len(tokens))[None]
        reached = (positions >= tokens.index(network.start_id))[..., None]
        hidden = network(network.embed(torch.tensor([tokens])), positions, conditioning[None], reached)[0]
        return hidden, network.decoder.get_output_embeddings()(hidden[-1])

    return latent if kind.startswith(("vae", "tuned")) else masked


def generation(backbone, prompts, **fields):
    spec = {"model": "tiny", "prompts": prompts, "conditions": [{"name": "plain"}], "seed": 0, **fields}
    spec, facts = parse(NewJob, {"spec": spec}).spec, TrainedModel("tiny", 1, REVISION, **backbone.network.facts())
    return Generation(backbone, spec, resolve(spec, GivenAttributes([]), [], [facts]))


def write(backbone, prompts, **fields):
    plan = (job := generation(backbone, prompts, **fields)).plan()
    samples = [sample for chunk in plan.chunks for sample in job.run(chunk, plan.batch_size).samples]
    return [sample.completion for sample in sorted(samples, key=lambda sample: sample.index)]
