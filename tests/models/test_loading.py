"""Models, tokenizers and adapters as users bring them."""

import json
import shutil
import warnings
from datetime import date

import pytest
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM, LlamaTokenizer

import pplm
from pplm.errors import InvalidInput, PplmError
from pplm.jobs.synthesize.spec import SynthesizeSpec, pin_chat_model
from pplm.jobs.synthesize.synthesizer import writer_task
from pplm.models import loading, memory
from pplm.models.loading import LoadedBackbones
from pplm.models.pretrained.causal import CausalBackbone
from pplm.models.requests import PromptRequest
from pplm.settings import Settings
from pplm.steering.bag.model import Bag
from pplm.writers.local.chats import keywords_context
from tests.support.families import family_model
from tests.support.models import WORDS, stock_model, tiny_tokenizer

PLAIN = {"prompts": ["The lake"], "conditions": [{"name": "plain"}], "seed": 0}
GREEDY = {"greedy": True, "repetition_penalty": 1, "no_repeat_ngram_size": 0, "max_new_tokens": 8, "stop_at_eos": False}
DATED = (
    "{{ bos_token }}{{ strftime_now('%d %b %Y') }}{% for m in messages %} {{ m.content }}{% endfor %}"
    "{% if enable_thinking is false and add_generation_prompt %} fast{% endif %}{{ mood }}"
)


def saved(folder, model, template=None):
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return str(folder)


def greedy(model, prompt="The lake"):
    tokens = [0, *tiny_tokenizer()(prompt)["input_ids"]]
    for _ in range(8):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[-8:]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, tiny_model):
    """The folder of an adapter for the tiny model, and the tokens that peft gives with it."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(1)
    config = LoraConfig(r=4, lora_alpha=32, target_modules=["c_attn"], init_lora_weights=False, fan_in_fan_out=True)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), config).eval()
    model.save_pretrained(folder := tmp_path_factory.mktemp("adapter"))
    return str(folder), greedy(model)


@pytest.mark.slow
def test_an_adapter_writes_what_peft_does_and_leaves_the_model_as_it_was(tiny_model, tuned):
    spec = {**PLAIN, "model": tiny_model, "decoding": GREEDY}
    assert pplm.generate({**spec, "adapter": tuned[0]}, dtype="float32")[0].token_ids == tuned[1]
    assert pplm.generate(spec, dtype="float32")[0].token_ids == greedy(stock_model()) != tuned[1]


@pytest.mark.slow
def test_a_job_pins_its_adapter_which_must_be_allowed(make_stack, tiny_model, tuned, tmp_path):
    adapter = shutil.copytree(tuned[0], tmp_path / "adapter")
    stack, spec = make_stack(extra_models=(str(adapter),)), {**PLAIN, "model": tiny_model, "decoding": GREEDY}
    refused = stack.http.post("/v1/jobs", json={"spec": {**spec, "adapter": tuned[0]}})
    assert refused.status_code == 422 and "Add it to PPLM_EXTRA_MODELS" in refused.json["detail"]
    resolved = stack.job(job := stack.run(**spec, adapter=str(adapter)))["resolved"]
    assert (stack.samples(job)[0]["token_ids"], resolved["adapter"]) == (tuned[1], str(adapter))

    config = adapter / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"lora_alpha": 1}))
    with pytest.raises(PplmError, match="has changed"):
        stack.worker.backbones.pinned(resolved)


@pytest.mark.slow
def test_an_adapter_that_does_not_fit_is_refused(tiny_model, tuned, tmp_path):
    deeper = stock_model().config.to_dict() | {"n_layer": 3}
    other = saved(tmp_path, type(stock_model())(type(stock_model().config)(**deeper)))
    with pytest.raises(PplmError, match=r"Could not put the adapter .* 2 weights have no counterpart"):
        pplm.generate({**PLAIN, "model": other, "adapter": tuned[0]})
    with pytest.raises(PplmError, match=r"the folder has no adapter_config\.json"):
        pplm.generate({**PLAIN, "model": tiny_model, "adapter": other})
    with pytest.raises(PplmError, match=r"it is an adapter\. Give it as adapter"):
        pplm.generate({**PLAIN, "model": tuned[0]})


def test_extra_models_join_the_default_ones(monkeypatch):
    monkeypatch.setenv("PPLM_EXTRA_MODELS", "my/model, gpt2")
    assert Settings.from_environment().models == (*Settings().models, "my/model")


@pytest.mark.parametrize(
    ("removed", "cause"),
    [("tokenizer*", "it has no tokenizer"), ("tokenizer.json", "own tokenizer.json"), (None, "lacks 1 of")],
)
def test_an_incomplete_folder_is_refused(tiny_model, tmp_path, removed, cause):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    for path in folder.glob(removed) if removed else ():
        path.unlink()
    if not removed:
        weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
        del weights["transformer.h.1.mlp.c_fc.weight"]
        safetensors.torch.save_file(weights, folder / "model.safetensors")
    with pytest.raises(PplmError, match=f"(?s)Could not load .*{cause}"):
        LoadedBackbones("cpu").get(str(folder))


@pytest.mark.parametrize("family", ["mistral", "mamba"])
def test_ids_past_the_tokenizer_are_never_drawn(family, tmp_path):
    folder = saved(tmp_path, family_model(family, vocab_size=4 * len(tiny_tokenizer())))
    with warnings.catch_warnings(action="ignore"):
        samples = pplm.generate({**PLAIN, "model": folder, "samples_per_prompt": 4, "decoding": {"max_new_tokens": 8}})
    assert max(token for each in samples for token in each.token_ids) < len(tiny_tokenizer())


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_hybrid_is_steered_with_a_warning_of_what_is_missing(tmp_path, dtype):
    conditions = [{"name": "plain"}, {"name": "sky", "attributes": [{"words": WORDS[:5]}]}]
    spec = {**PLAIN, "model": saved(tmp_path, family_model("lfm2")), "conditions": conditions, "samples_per_prompt": 4}
    with pytest.warns(UserWarning) as noted:
        samples = pplm.generate({**spec, "decoding": {"max_new_tokens": 16}}, dtype=dtype)
    assert any("steering lacks PPLM's gradient step" in str(each.message) for each in noted)
    scores = [each.scores.attributes["sky[0]"] for each in samples]
    assert sum(scores[4:]) > sum(scores[:4]) + 1.5
    with pytest.raises(InvalidInput, match=r'conditions\[1\].steering.method: .* Use "adaptive"'):
        pplm.generate({**spec, "steering": {"method": "original"}}, dtype=dtype)


def test_a_job_that_passes_long_ropes_switch_moves_to_the_general_backbone(make_stack, tmp_path):
    model = family_model("phi3")
    folder = saved(tmp_path / "phi", model)
    stack = make_stack(extra_models=(folder,))
    for prompt, is_general in (("1" * 60, True), ("12", False)):
        job = stack.run(**{**PLAIN, "prompts": [prompt]}, model=folder, decoding=GREEDY)
        assert stack.job(job)["resolved"].get("general_backbone", False) == is_general
        assert stack.samples(job)[0]["token_ids"] == greedy(model, prompt)


@pytest.mark.parametrize("family", ["gemma3", "mistral3"])
@pytest.mark.slow
def test_a_multimodal_model_loads_without_its_vision_tower(tmp_path, family):
    model = family_model(family)
    spec = {**PLAIN, "model": saved(tmp_path, model), "prompts": ["1234567890" * 3], "decoding": GREEDY}
    assert pplm.generate(spec)[0].token_ids == greedy(model, spec["prompts"][0])
    assert LoadedBackbones("cpu").get(spec["model"]).weight_bytes < 4 * model.num_parameters()


def test_a_model_that_fails_the_last_check_is_loaded_afresh_on_the_general_backbone(tiny_model, monkeypatch):
    monkeypatch.setattr("pplm.models.pretrained.causal.agree", lambda *_: False)
    assert LoadedBackbones("cpu").get(tiny_model).provenance.general_backbone


@pytest.mark.parametrize("prepends", ["always", "unless there is a space"])
def test_a_bag_is_spelt_as_within_a_sentence_by_sentencepiece(prepends):
    from tokenizers import normalizers

    pieces = ["<unk>", "<s>", "</s>", "<0x0A>", *"▁月.Aacehkmnorstxyb", "▁m", "▁mo", "▁moo", "▁moon", "▁a"]
    merges = [("▁", "m"), ("▁m", "o"), ("▁mo", "o"), ("▁moo", "n"), ("▁", "a")]
    tokenizer = LlamaTokenizer({piece: at for at, piece in enumerate(pieces)}, merges, add_bos_token=True)
    tokenizer.chat_template = "{{ bos_token }}{{ messages[0].content }}"
    if prepends == "always":
        backend = tokenizer.backend_tokenizer
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        backend.pre_tokenizer = None
    backbone, at = CausalBackbone(family_model("mistral"), tokenizer, "pieces"), pieces.index
    bag = Bag(backbone, ["moon", "月"])
    assert bag.target_tokens().tolist() == [at("▁moon")] and [at("月"), -1] in bag.forms.tokens.tolist()
    assert backbone.context("moon") == tokenizer("moon")["input_ids"] == [1, at("▁moon")]
    chat = PromptRequest("continue", ("",), messages=[{"role": "user", "content": "moon"}])
    assert backbone.build_context(chat).tokens.count(tokenizer.bos_token_id) == 1


def test_a_template_gets_the_jobs_variables_and_its_day(make_stack, tmp_path):
    model = family_model("mistral", max_position_embeddings=1024)
    folder = saved(tmp_path / "chat", model, DATED)
    spec = {
        **PLAIN,
        "model": folder,
        "prompts": [{"messages": [{"role": "user", "content": "Hi"}]}],
        "decoding": GREEDY,
    }
    with pytest.warns(UserWarning, match='template ignores the chat_template_kwargs "enable_thinkng"'):
        kwargs = {"enable_thinking": False, "enable_thinkng": False}
        (sample,) = pplm.generate({**spec, "chat_date": "2001-02-03", "chat_template_kwargs": kwargs}, dtype="float32")
    assert sample.token_ids == greedy(model, "03 Feb 2001 Hi fast")

    stack, before = make_stack(extra_models=(folder,)), date.today().isoformat()
    stored = stack.http.get(f"/v1/jobs/{stack.submit(**spec)}/spec").json
    assert stored["chat_date"] in (before, date.today().isoformat())
    with pytest.raises(InvalidInput, match=r"spec\.chat_template_kwargs\.chat_template: .* Remove it"):
        pplm.generate({**spec, "chat_template_kwargs": {"chat_template": "{{ 1 }}"}})

    task = SynthesizeSpec(about="a text", labels=["a", "b"], model=folder, chat_date="2001-02-03")
    pin_chat_model(task, None, ())
    backbone = LoadedBackbones("cpu").for_spec(task)
    assert backbone.decode(keywords_context(backbone, writer_task(task), "a")).startswith("<|end|>03 Feb 2001 ")


@pytest.mark.slow
def test_running_out_of_memory_unloads_the_other_model_and_is_then_reported_as_such(tiny_model, monkeypatch):
    loaded, load, room = LoadedBackbones("cpu"), AutoModelForCausalLM.from_pretrained, [1]

    def crowded(*given, **named):
        if len(loaded.names()) >= room[0]:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 112.00 MiB.")
        return load(*given, **named)

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", crowded)
    loaded.get(tiny_model)
    assert loaded.get(tiny_model, None, "bfloat16") and len(loaded.names()) == 1
    room[0] = 0
    with pytest.raises(PplmError, match=r"in float32: memory ran out.* PPLM_DTYPE=bfloat16") as raised:
        loaded.get(tiny_model)
    assert raised.value.code == "out_of_memory"


@pytest.mark.parametrize(("times_the_weights", "kept"), [(4, 1), (40, 2)])
def test_a_large_model_is_unloaded_for_another_jobs(tiny_model, monkeypatch, times_the_weights, kept):
    loaded = LoadedBackbones("cpu")
    first = loaded.get(tiny_model)
    for module in (loading, memory):
        monkeypatch.setattr(module, "total_memory", lambda _: times_the_weights * first.weight_bytes)
    loaded.pinned({"model": tiny_model, "model_revision": None, "dtype": "bfloat16"})
    assert len(loaded.names()) == kept
