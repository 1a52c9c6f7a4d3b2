"""Checking and cloning jobs, and filtering their samples, through the client."""

import json

import pytest

from pplm.errors import InvalidInput
from pplm.spec import limits
from tests.support.made_up import client_of, made_up_job, scores
from tests.support.stack import job_body

SKY, ODD = {"name": "sky", "words": ["moon"]}, 'é "x"'
CONDITIONS = [
    {"name": "plain"},
    {"name": "sky", "attributes": [SKY]},
    {"name": "earth", "attributes": [{**SKY, "direction": "away"}]},
    {"name": ODD, "attributes": [{"words": ["tide"]}, SKY]},
]
# A condition, its samples' scores of the two attributes, and so their own score.
SCORES = [
    *[("plain", 0.9, 0.9, None), ("plain", 0.1, 0.1, None), ("sky", 0.75, 0, 0.75), ("sky", 0.25, 1, 0.25)],
    *[("earth", 0.125, 0, 0.875), ("earth", 1, 0, 0), (ODD, 1, 0.5, 0.5), (ODD, 0.25, 1, 0.25)],
]


def scored_job(stack):
    samples = [
        {"condition": name, "scores": scores(at + 1, **{"sky": sky, f"{ODD}[0]": odd}), "accepted": at != 2}
        | {"completion": f" Été\0 {at}" if at % 2 else " hiver"}
        for at, (name, sky, odd, _) in enumerate(SCORES)
    ]
    return made_up_job(stack, samples, prompts=["A"], conditions=CONDITIONS, samples_per_prompt=2)


@pytest.mark.both_databases
def test_samples_are_filtered_by_their_own_condition_s_score_and_exported_alike(stack, tmp_path, monkeypatch):
    client, job = client_of(stack), scored_job(stack)
    monkeypatch.setattr(limits, "PAGE", 3)
    for filters, indexes in [
        ({"sort": "-score"}, [4, 2, 6, 3, 7, 5, 0, 1]),
        ({"sort": "score", "min_score": 0.25, "max_score": 0.8}, [7, 3, 6, 2]),
        ({"sort": "index", "attribute": f"{ODD}[0]", "min_score": 0.9}, [0, 3, 7]),
        ({"sort": "-perplexity", "max_perplexity": 4, "accepted": True}, [3, 1, 0]),
        ({"sort": "index", "q": "a ÉTÉ"}, [1, 3, 5, 7]),
        ({"sort": "-index", "condition": ODD}, [7, 6]),
    ]:
        assert [each.index for each in client.samples(job, **filters)] == indexes, filters
        assert stack.http.get(f"/v1/jobs/{job}/samples", query_string=filters | {"limit": 1}).json["total"] == len(
            indexes
        )
        client.export(job, path := tmp_path / "out.jsonl", **filters)
        assert [json.loads(line)["index"] for line in path.read_text().splitlines()] == indexes, filters
    assert [each.index for each in client.samples(job, min_score=0.25)] == [7, 6, 4, 3, 2]
    for field in ("condition", "attribute"):
        with pytest.raises(InvalidInput, match=f'{field}: "skyy" is no {field} of this job. Did you mean "sky"'):
            client.export(job, path, **{field: "skyy"})


def test_a_check_gives_a_submission_s_answer_and_starts_nothing(make_stack):
    client = client_of(stack := make_stack())
    checked = client.check(job_body(stack.model))
    assert (checked.kind, checked.total, checked.unit) == ("generate", 6, "samples")
    with pytest.raises(InvalidInput, match=r"spec.decoding.max_new_tokens"):
        client.check(job_body("gpt2", decoding={"max_new_tokens": 2000}))
    assert list(client.jobs()) == []


def test_a_clone_takes_changes_that_its_conditions_inherit_and_keeps_what_they_set(make_stack):
    client = client_of(stack := make_stack())
    conditions = [CONDITIONS[1], CONDITIONS[2] | {"steering": {"strength": 2}}]
    job = stack.run(conditions=conditions, steering={"strength": 0.5})

    def spec_of(changes, **options):
        return stack.http.get(f"/v1/jobs/{client.clone(job, changes, **options).id}/spec").json

    original = stack.http.get(f"/v1/jobs/{job}/spec").json
    assert spec_of(None) == original
    changed = spec_of({"spec": {"steering": {"strength": 1.5}, "decoding": {"top_k": 3}, "seed": None}})
    assert [each["steering"]["strength"] for each in changed["conditions"]] == [1.5, 2]
    assert changed["decoding"] == original["decoding"] | {"top_k": 3} and changed["seed"] != original["seed"]
    assert original["revision"] and spec_of({"spec": {"model": "gpt2"}})["revision"] is None
    assert len({client.clone(job, {"name": "b"}, idempotency_key="twice").id for _ in range(2)}) == 1
    for changes, field in [({"spec": {"decoding": {"top_k": -1}}}, "spec.decoding.top_k"), ({"kind": "embed"}, "kind")]:
        with pytest.raises(InvalidInput, match=f"^{field}: "):
            client.clone(job, changes)


def test_a_sweep_stands_for_a_copy_of_each_condition_at_each_point(make_stack):
    client = client_of(stack := make_stack())
    prompts = ["A", {"text": "B", "conditions": ["plain"]}]
    conditions = [CONDITIONS[0] | {"decoding": {"top_k": 3}}, CONDITIONS[1]]
    job = stack.submit(prompts=prompts, conditions=conditions, sweep={"strength": [0, 1.5], "temperature": [0.7, 1]})
    spec = stack.http.get(f"/v1/jobs/{job}/spec").json
    assert [(each["name"], each["steering"]["strength"], each["decoding"]) for each in spec["conditions"]] == [
        *((f"plain temperature={heat}", 1, {"top_k": 3, "temperature": heat}) for heat in (0.7, 1)),
        *((f"sky strength={s} temperature={t}", s, {"temperature": t}) for s in (0, 1.5) for t in (0.7, 1)),
    ]
    assert spec["prompts"][1]["conditions"] == ["plain temperature=0.7", "plain temperature=1"]
    assert client.get(job).progress.total == client.check({"spec": spec}).total == 8
    many = [at / 100 for at in range(1, 41)]
    for fields, words in [
        ({"sweep": {"strength": [1, 1.0]}}, "sweep.strength[1]"),
        ({"sweep": {"strength": many, "temperature": many}}, "makes 1,640 conditions"),
        ({"sweep": {"strength": [1]}, "steering": {"method": "original"}}, 'belongs to method "adaptive"'),
        ({"sweep": {"temperature": [2]}, "decoding": {"greedy": True}}, "does nothing with greedy"),
    ]:
        assert words in stack.http.post("/v1/jobs/check", json=job_body(stack.model, **fields)).json["detail"]


def test_a_file_is_uploaded_as_its_reference_says_to_read_it(make_stack, tmp_path):
    client = client_of(stack := make_stack())
    (path := tmp_path / "p.csv").write_bytes("text\nJas, działa\n".encode("utf-16-le"))
    reference = {"path": path, "encoding": "utf-16-le", "delimiter": "none"}
    job = client.submit(job_body(stack.model, prompts=None, prompts_file=reference))
    assert stack.http.get(f"/v1/jobs/{job.id}/spec").json["prompts"][0]["text"] == "Jas, działa"
    assert client.upload(path, encoding="utf-16-le", delimiter="none").encoding == "utf-16-le"
