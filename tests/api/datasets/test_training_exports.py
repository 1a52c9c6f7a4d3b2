"""The `sft` and `preference` exports, and one step of TRL's own trainers on each."""

import json
import math

import pytest

from pplm.errors import InvalidInput
from tests.support.fake_writer import TASK, use_fake_writer
from tests.support.made_up import client_of, made_up_job

ASKED, BEGUN = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Dear team,"}


def said(role, content):
    return {"role": role, "content": content}


def job_of(stack, prompts, conditions):
    """A job with two samples of each prompt and condition, which say where they stand."""
    names = [each["name"] for each in conditions]
    samples = [
        {"prompt_index": at, "prompt_id": str(at), "condition": name, "sample_index": number}
        | {"completion": f" {name} {at}{number}. And", "accepted": (name, at, number) != ("good", 0, 1)}
        for at, prompt in enumerate(prompts)
        for name in names
        for number in range(2)
        if name in prompt.get("conditions", names)
    ]
    return made_up_job(stack, samples, prompts=prompts, conditions=conditions, samples_per_prompt=2)


@pytest.fixture
def plain(stack):
    prompts = [{"text": "A"}, {"text": "B", "conditions": ["good", "bad"]}, {"text": "C", "conditions": ["good"]}]
    return job_of(stack, prompts, [{"name": name, "template": "T: {text}"} for name in ("bad", "other", "good")])


@pytest.fixture
def chat(stack):
    prompts = [{"messages": [ASKED, BEGUN]}, {"text": "B"}]
    return job_of(stack, prompts, [{"name": "good", "system": "Be kind."}, {"name": "bad"}])


@pytest.fixture
def lines(stack, tmp_path):
    def export(owner, form, is_dataset=False, **query):
        client = client_of(stack)
        (client.export_dataset if is_dataset else client.export)(owner, tmp_path / "out.jsonl", format=form, **query)
        return [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]

    return export


def test_a_job_s_samples_become_examples_and_pairs(plain, chat, lines):
    assert lines(plain, "sft", condition="good")[:2] == [
        {"prompt": "T: A", "completion": " good 00. And"},
        {"prompt": "T: B", "completion": " good 10. And"},
    ]
    assert lines(plain, "preference", chosen="good", rejected="bad") == [
        {"prompt": f"T: {text}", "chosen": f" good {at}. And", "rejected": f" bad {at}. And"}
        for text, at in (("A", "00"), ("B", "10"), ("B", "11"))
    ]
    first, *_, last = lines(chat, "sft")
    assert first == {
        "prompt": [said("system", "Be kind."), ASKED],
        "completion": [said("assistant", "Dear team, good 00. And")],
    }
    assert last == {"prompt": [said("user", "B")], "completion": [said("assistant", " bad 11. And")]}
    assert lines(chat, "preference", chosen="good", rejected="bad")[0] == {
        "prompt": [ASKED],
        "chosen": [said("assistant", "Dear team, good 00. And")],
        "rejected": [said("assistant", "Dear team, bad 00. And")],
    }
    for query, words in [
        ({"chosen": "good"}, "rejected: is required"),
        ({"chosen": "god", "rejected": "bad"}, 'Did you mean "good"'),
        ({"chosen": "bad", "rejected": "bad"}, "is the same as chosen"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            lines(plain, "preference", **query)


def test_a_dataset_s_examples_are_its_rows_as_trimmed_and_edited(stack, plain, lines, monkeypatch):
    client = client_of(stack)
    for text_from in ("completion", "full"):
        dataset = stack.build([plain], trim_to_sentence=True, rescore=False, text_from=text_from)["result"]["dataset"]
        assert lines(dataset, "sft", True, q="bad 11") == [{"prompt": "T: B", "completion": " bad 11."}]
    client.decide(dataset, [{"row": next(client.rows(dataset, q="bad 11")).row, "text": "B is mended."}])
    assert lines(dataset, "sft", True, status="changed", reviewed=True) == [
        {"prompt": "T: B", "completion": " is mended."}
    ]

    use_fake_writer(monkeypatch)
    made = client.synthesize(**TASK, model=stack.model)
    stack.work()
    client.decide(made, [{"row": (row := next(client.rows(made, label="sky"))).row, "label": "sea"}])
    ((request, reply),) = (
        each["prompt"] + each["completion"] for each in lines(made, "sft", True, status="changed", reviewed=True)
    )
    assert TASK["labels"]["sea"] in request["content"] and reply == said("assistant", row.text)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["sft", "preference"])
def test_trl_s_trainers_take_a_step_on_the_exports_unchanged(form, stack, plain, chat, tmp_path):
    import trl
    from datasets import load_dataset
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(stack.model)
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}assistant:\n{% endif %}"
    )
    trainer, config = (trl.SFTTrainer, trl.SFTConfig) if form == "sft" else (trl.DPOTrainer, trl.DPOConfig)
    options = {"max_steps": 1, "use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no"}
    pair = {"chosen": "good", "rejected": "bad"} if form == "preference" else {}
    for job in (plain, chat):
        client_of(stack).export(job, path := tmp_path / f"{job}.jsonl", format=form, **pair)
        rows = load_dataset("json", data_files=str(path), split="train", cache_dir=tmp_path / "cache")
        run = trainer(
            stack.model, args=config(str(tmp_path), **options), train_dataset=rows, processing_class=tokenizer
        )
        assert len(run.train_dataset) == len(rows)
        step = run.train()
        assert step.global_step == 1 and 0 < step.training_loss < math.inf
