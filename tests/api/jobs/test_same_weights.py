"""A copy of a job runs on the weights that the job did, and a head on those that it was trained on."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import pplm
from pplm.errors import InvalidInput
from tests.support.chat_model import TEMPLATE
from tests.support.fake_writer import TASK, use_fake_writer
from tests.support.made_up import client_of
from tests.support.models import word_examples
from tests.support.stack import job_body

HEAD = {"name": "kind", "label": "sea"}
STEERED = {"conditions": [{"name": "c", "attributes": [HEAD]}]}
RANKED = {"conditions": [{"name": "c"}], "selection": {"rank_by": [HEAD]}}
VARIABLES = {"chat_template_kwargs": {"mood": "calm"}, "chat_date": "2025-01-31"}
pytestmark = pytest.mark.slow


@pytest.fixture
def model(tmp_path, tiny_model):
    folder = Path(shutil.copytree(tiny_model, tmp_path / "model"))
    (folder / "chat_template.jinja").write_text(TEMPLATE + "{{ mood }}")
    return str(folder)


@pytest.fixture
def adapter(tmp_path, tiny_model):
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(1)
    config = LoraConfig(r=4, lora_alpha=32, target_modules=["c_attn"], init_lora_weights=False, fan_in_fan_out=True)
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), config).save_pretrained(tmp_path / "adapter")
    return str(tmp_path / "adapter")


@pytest.fixture
def stack(make_stack, model, adapter, monkeypatch):
    use_fake_writer(monkeypatch)
    return make_stack(extra_models=(model, adapter))


def retrain(folder):
    (path,) = Path(folder).glob("*.safetensors")
    save_file({name: 1.5 * weight for name, weight in load_file(path).items()}, path, {"format": "pt"})


def ended(stack, job):
    stack.work()
    return stack.job(job.id)


def train(stack, **spec):
    spec = {"name": "kind", "examples": word_examples()[::6], "seed": 0, **spec}
    assert ended(stack, client_of(stack).submit({"kind": "train_classifier", "spec": spec}))["error"] is None


def error_of(stack, **spec):
    return (stack.job(stack.run(**spec))["error"] or {}).get("detail")


def test_a_head_refuses_other_weights_unless_it_has_no_record_of_its_own(stack, model, tiny_model):
    train(stack, model=model)
    exported = stack.http.get("/v1/attributes/kind/export").json
    Path(model, "chat_template.jinja").write_text(TEMPLATE)
    assert error_of(stack, model=model, **STEERED) is None, "a new template is no new weights"

    retrain(model)
    for spec in ({"model": model, **STEERED}, {"model": model, **RANKED}, {"model": tiny_model, **RANKED}):
        assert 'the head "kind:sea" was trained on other weights' in error_of(stack, **spec)
    with pytest.raises(InvalidInput, match="kind:sea"):
        pplm.generate(job_body(model, **STEERED)["spec"], attributes=[exported])
    stack.http.post("/v1/attributes", json=exported | {"weights_digest": None})
    assert error_of(stack, model=model, **STEERED) is None


def test_a_head_steers_under_its_own_adapter_and_ranks_under_any(stack, model, adapter):
    train(stack, model=model)
    refused = stack.http.post("/v1/jobs", json=job_body(model, adapter=adapter, **STEERED)).json
    assert f'"kind" is a head for {model}, not {model} with the adapter' in refused["detail"]
    assert error_of(stack, model=model, adapter=adapter, **RANKED) is None

    train(stack, model=model, adapter=adapter)
    for fields, version in (({"adapter": adapter}, 2), ({}, 1)):
        job = stack.job(stack.run(model=model, **fields, **STEERED))
        assert (job["status"], job["resolved"]["attributes"]["kind:sea"]["version"]) == ("succeeded", version)
    retrain(adapter)
    assert "other weights" in error_of(stack, model=model, adapter=adapter, **STEERED)
    stranger = stack.http.get("/v1/attributes/kind/export").json | {"adapter": "some/other"}
    assert "not in PPLM_MODELS" in stack.http.post("/v1/attributes", json=stranger).json["detail"]


def test_no_copy_of_a_job_takes_a_newer_adapter(stack, model, adapter):
    client, job = client_of(stack), stack.run(model=model, adapter=adapter)
    retrain(adapter)
    copies = [
        client.clone(job, {"spec": {"seed": 2}}),
        client.submit({"spec": stack.http.get(f"/v1/jobs/{job}/spec").json}),
        client.get(stack.http.post(f"/v1/jobs/{job}/clone?preview=2", json={}).json["id"]),
    ]
    assert [ended(stack, each)["error"]["code"] for each in copies] == ["model_changed"] * 3
    assert ended(stack, client.clone(job, {"spec": {"adapter_revision": None}}))["status"] == "succeeded"


@pytest.mark.parametrize("is_built", [False, True])
def test_more_like_these_is_written_as_the_dataset_was(stack, model, adapter, tiny_model, is_built):
    client, writer = client_of(stack), {"model": model, "adapter": adapter, **VARIABLES}
    if is_built:
        first = stack.job(stack.run(**writer, conditions=[{"name": name, "system": name} for name in "ab"]))
        made = stack.build([first["id"]])
    else:
        first = made = ended(stack, client.synthesize(**TASK, **writer, mask=False))
    dataset, pins = made["result"]["dataset"], first["resolved"]
    spec = stack.http.get(f"/v1/datasets/{dataset}/more").json["spec"]
    writer |= {"revision": pins["model_revision"], "adapter_revision": pins["adapter_revision"]}
    assert spec.items() >= writer.items() and spec.get("mask", True) is is_built
    other = ended(stack, client.more_like_kept(dataset, about="a note", model=tiny_model, per_label=2))
    assert other["status"] == "succeeded" and "adapter" not in other["resolved"]


def test_more_like_a_build_of_plain_prompts_is_written_by_the_default_chat_model(stack):
    dataset = stack.build([stack.run()], dedupe="none")["result"]["dataset"]
    assert "model" not in stack.http.get(f"/v1/datasets/{dataset}/more").json["spec"]
