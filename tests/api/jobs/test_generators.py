"""Training generators and using them, through the API and a worker."""

import csv
import io
import json

import pyarrow.parquet as pq
import pytest
import torch
from sqlalchemy import func, select, update

from pplm.jobs.generate.generation import Generation
from pplm.jobs.train_generator import pipeline as train_generator
from pplm.spec.known_models import KNOWN_MODELS
from pplm.store import tables
from pplm.store.queue import jobs, leases
from pplm.store.queue.leases import LeaseLost
from pplm.store.results import blobs
from tests.support.generators import PAIRS, REVIEWS, TEXTS, causal_base, masked_base, small_vaes
from tests.support.models import word_examples

pytestmark = pytest.mark.slow

SHORT = {"max_new_tokens": 4, "min_new_tokens": 4}


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(blobs, "PART_BYTES", 2**17)
    with small_vaes():
        yield


@pytest.fixture
def stack(make_stack, database_url, tiny_model):
    return make_stack(database_url=database_url, models=(*KNOWN_MODELS, tiny_model, masked_base(), causal_base()))


def post(stack, kind, **spec):
    return stack.http.post("/v1/jobs", json={"kind": kind, "spec": spec})


def done(stack, kind, **spec):
    response = post(stack, kind, **spec if kind == "embed" else {"seed": 0, **spec})
    assert response.status_code == 202, response.json
    stack.work()
    job = stack.job(response.json["id"])
    assert job["status"] == "succeeded", job["error"]
    return job


def vae(stack, **spec):
    usual = {"name": "reviews", "examples": REVIEWS, "steps": 2, "latent_size": 4, "seed": 0}
    return done(stack, "train_vae", **usual | {"from_scratch": "decoder" not in spec} | spec)


def masked(stack, **spec):
    return done(stack, "train_masked_lm", **{"name": "menu", "base": masked_base(), "steps": 2, **spec})


def count(stack, table):
    with stack.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


@pytest.mark.both_databases
def test_a_cancelled_run_resumes_on_another_worker_to_the_model_of_an_unbroken_one(stack, monkeypatch):
    unbroken = vae(stack, steps=4)
    monkeypatch.setattr(train_generator, "SLICE_SECONDS", 0)
    job_id = post(stack, "train_vae", **stack.http.get(f"/v1/jobs/{unbroken['id']}/spec").json).json["id"]
    stack.work(3)
    job = stack.http.post(f"/v1/jobs/{job_id}/cancel").json
    assert (job["progress"]["done"], job["progress"]["unit"], job["curve"]) == (2, "steps", unbroken["curve"][:2])

    del stack.worker
    stack.http.post(f"/v1/jobs/{job_id}/resume")
    stack.work(3)
    assert stack.job(job_id)["result"] == unbroken["result"] | {"version": 2}
    assert count(stack, tables.blobs) == 2, "only the two models are left"


def test_a_rewrite_has_room_for_a_whole_text_and_a_copied_training_keeps_its_batch(stack):
    trained = vae(stack, batch_size=5)
    assert stack.http.get(f"/v1/jobs/{trained['id']}/spec?editable=true").json["batch_size"] == 5
    for fields, most in (({}, 128), ({"max_new_tokens": 40}, 40)):
        job = stack.submit(model="reviews", task="rewrite", decoding=fields)
        assert stack.http.get(f"/v1/jobs/{job}/spec").json["decoding"]["max_new_tokens"] == most


def test_a_decoder_alone_trains_a_vae_that_rewrites_and_embeds(stack):
    assert vae(stack, decoder=causal_base())["resolved"]["decoder"] == causal_base()
    assert len(stack.samples(stack.run(model="reviews", task="rewrite"))) == 6
    assert len(stack.samples(done(stack, "embed", model="reviews", prompts=["The soup", ""])["id"])) == 2


@pytest.mark.both_databases
def test_a_worker_that_lost_its_lease_stores_no_checkpoint_and_leaves_nothing_behind(stack):
    job_id = post(stack, "train_vae", name="reviews", examples=TEXTS, steps=2, from_scratch=True).json["id"]
    stack.work(1)
    lease = leases.claim(stack.database, stack.worker.claimant)
    commit = stack.worker.handler.run(lease, lambda: None)
    for verb in ("cancel", "resume"):
        stack.http.post(f"/v1/jobs/{job_id}/{verb}")
    for late in (commit, lambda: blobs.write_blob(stack.database, lease, b"late", lambda: None)):
        with pytest.raises(LeaseLost):
            late()
    stack.work()
    assert (stack.job(job_id)["result"]["steps"], count(stack, tables.blobs)) == (2, 1)


@pytest.mark.both_databases
def test_a_model_outlives_its_job_is_pinned_by_version_and_can_be_deleted(stack):
    first = vae(stack)
    assert stack.http.delete(f"/v1/jobs/{first['id']}").status_code == 204
    pinned = stack.submit(model="reviews", priority=-1)
    assert stack.http.delete("/v1/models/reviews").json["code"] == "model_in_use"
    second = vae(stack, seed=1, examples=TEXTS)
    assert (
        stack.job(pinned)["resolved"]["model_revision"] == first["result"]["revision"] != second["result"]["revision"]
    )
    assert [
        stack.job(stack.run(model="reviews", **own))["resolved"]["model_version"]
        for own in ({}, {"revision": first["result"]["revision"]})
    ] == [2, 1]
    listed = stack.http.get("/v1/models").json["items"][-1]
    assert (listed["kind"], listed["labels"], [each["version"] for each in listed["versions"]]) == ("vae", [], [1, 2])

    stack.http.post(f"/v1/jobs/{(late := stack.submit(model='reviews'))}/cancel")
    assert [stack.http.delete(f"/v1/models/{name}").status_code for name in ("reviews", "reviews", "%00")] == [
        204,
        404,
        404,
    ]
    assert count(stack, tables.blob_parts) == 0 and len(stack.samples(pinned)) == 6
    del stack.worker
    stack.http.post(f"/v1/jobs/{late}/resume")
    stack.work()
    assert "has been deleted" in stack.job(late)["error"]["detail"]


def test_a_damaged_model_is_not_used(stack):
    vae(stack)
    with stack.database.write() as connection:
        connection.execute(update(tables.blob_parts).where(tables.blob_parts.c.number == 1).values(content=b"x"))
    assert stack.job(stack.run(model="reviews"))["error"]["code"] == "damaged"


@pytest.mark.both_databases
def test_embeddings_come_with_their_nearest_neighbours_in_every_format(stack):
    vae(stack)
    job = done(
        stack,
        "embed",
        model="reviews",
        neighbours=2,
        prompts=["The soup", {"id": "=b", "text": "Wine!"}, "", "The soup"],
    )
    samples = stack.samples(job["id"])
    points = torch.nn.functional.normalize(torch.tensor([sample["embedding"] for sample in samples]))
    nearest = (points @ points.T).fill_diagonal_(-1).topk(2).values
    assert [[each["similarity"] for each in sample["neighbours"]] for sample in samples] == [
        pytest.approx(row, abs=1e-4) for row in nearest.tolist()
    ]
    assert [samples[at]["neighbours"][0]["prompt_index"] for at in (0, 3)] == [3, 0] and points.shape == (4, 4)

    exported = {form: stack.http.get(f"/v1/jobs/{job['id']}/export?format={form}").data for form in ("csv", "parquet")}
    as_csv, as_parquet = (
        list(csv.DictReader(io.StringIO(exported["csv"].decode()))),
        pq.read_table(io.BytesIO(exported["parquet"])).to_pylist(),
    )
    for name in ("embedding", "neighbours"):
        assert (
            [json.loads(row[name]) for row in as_csv]
            == [row[name] for row in as_parquet]
            == [each[name] for each in samples]
        )
    assert "embedding" not in stack.samples(stack.run())[0] and count(stack, tables.blobs) == 1
    assert stack.samples(done(stack, "embed", model="reviews", prompts=["alone"])["id"])[0]["neighbours"] == []


def test_rewrites_of_a_file_make_a_dataset_of_pairs_with_top_ups(stack):
    reviews = stack.upload("r.csv", "Review,Sentiment\n" + "".join(f"{e['text']},{e['label']}\n" for e in REVIEWS))
    trained = done(stack, "train_vae", name="reviews", file={"id": reviews["id"]}, steps=2, decoder=causal_base())
    assert trained["result"]["labels"] == ["bad", "good"]
    prompts = stack.upload("p.csv", "text,Source label\nThe soup was great.,good\n")
    conditions = [{"name": "bad", "target_label": "bad"}]
    job = done(
        stack,
        "generate",
        model="reviews",
        task="rewrite",
        prompts_file={"id": prompts["id"]},
        conditions=conditions,
        decoding=SHORT,
    )
    build = stack.build([job["id"]], per_label=3, top_up=True)
    rows = stack.rows(build)
    assert [(row["source"], row["source_label"], row["label"]) for row in rows] == [
        ("The soup was great.", "good", "bad")
    ] * 3
    assert all(row["text"] == stack.samples(row["job"])[row["index"]]["completion"].lstrip() for row in rows)
    header = stack.http.get(f"/v1/datasets/{build['result']['dataset']}/export?format=csv").text.splitlines()[0]
    assert ",source,source_label," in header


@pytest.mark.parametrize(
    ("content", "spec"),
    [
        ("id;Target;Source\n1;We ate soup.;soup\n2;We ate bread.;bread", {}),
        ("facts\tabout\nsoup\tWe ate soup.\nbread\tWe ate bread.", {"objective": "seq2seq", "header": True}),
        ("a,b,c\nWe ate soup.,1,soup\nWe ate bread.,2,bread", {"columns": {"source": "c", "target": "a"}}),
    ],
)
def test_pairs_are_read_from_a_file_and_respond_is_their_default(stack, content, spec):
    file = {
        "id": stack.upload("pairs.csv", content)["id"],
        "columns": spec.get("columns"),
        "header": spec.get("header"),
    }
    job = masked(stack, file=file, objective=spec.get("objective"))
    assert stack.http.get(f"/v1/jobs/{job['id']}/spec").json["examples"][1] == {
        "source": "bread",
        "target": "We ate bread.",
    }
    filled = stack.http.get(f"/v1/jobs/{stack.run(model='menu')}/spec").json
    assert (filled["task"], filled["decoding"]["repetition_penalty"], filled["decoding"]["no_repeat_ngram_size"]) == (
        "respond",
        1,
        0,
    )


@pytest.mark.parametrize("method", ["adaptive", "original"])
def test_a_head_of_another_model_ranks_and_one_trained_on_this_version_steers(stack, method):
    masked(stack, examples=PAIRS)
    done(stack, "train_classifier", name="kind", model=stack.model, examples=word_examples()[::6])
    ranked = {"conditions": [{"name": "c"}], "selection": {"best_of": 2, "rank_by": ["kind:sky"]}}
    sample = stack.samples(stack.run(model="menu", prompts=["soup"], **ranked))[0]
    own = stack.run(
        prompts=[sample["completion"]],
        decoding={"max_new_tokens": 1, "stop": [chr(at) for at in range(32, 96)]},
        **ranked,
    )
    reader = stack.worker.backbones.get(stack.model)
    generation = Generation(reader, *jobs.get_inputs(stack.database, own), load=stack.worker.backbones.get)
    head = generation.attributes.models["kind:sky"]
    expected = head.margin(reader.read([reader.context(sample["completion"])]).mean(1)).sigmoid().item()
    assert sample["scores"]["attributes"] == {"kind:sky": pytest.approx(expected, abs=1e-5)}

    steered = {"model": "menu", "prompts": ["soup"], "steering": {"method": method}, "decoding": SHORT}
    steered["conditions"] = [{"name": "c", "attributes": [{"name": "kind", "label": "good"}]}]
    assert "In selection.rank_by alone" in post(stack, "generate", **steered).json["detail"]
    done(stack, "train_classifier", name="kind", model="menu", examples=REVIEWS[::4])
    assert 0 < stack.samples(done(stack, "generate", **steered)["id"])[0]["scores"]["attributes"]["kind:good"] < 1
    masked(stack, examples=PAIRS, seed=1)
    assert "is a head for menu@" in post(stack, "generate", **steered).json["detail"]


def test_a_vae_is_refused_where_its_default_decoder_is_not_served(make_stack, tiny_model):
    (error,) = post(make_stack(models=(tiny_model,)), "train_vae", name="a", examples=TEXTS).json["errors"]
    assert error["field"] == "spec.decoder" and "set from_scratch" in error["message"]


def test_whatever_cannot_be_done_is_refused_by_name_at_submission(stack):
    vae(stack), masked(stack, examples=PAIRS), masked(stack, name="any", examples=TEXTS, objective="permutation")
    plain = {"model": "reviews", "prompts": ["a"], "conditions": [{"name": "c"}]}
    bag, training = [{"name": "c", "attributes": [{"name": "food"}]}], {"name": "a", "examples": TEXTS}
    usual = {"generate": plain, "embed": {"prompts": ["a"]}, "train_vae": training, "train_masked_lm": training}
    for kind, change, field, words in [
        ("generate", {"model": "reveiws"}, "model", 'Did you mean "reviews"'),
        ("generate", {"steering_version": 2}, "steering_version", "no such field"),
        ("generate", {"revision": "1" * 40}, "revision", "no version"),
        ("generate", {"task": "respond"}, "task", "trained with pairs"),
        ("generate", {"model": "menu", "task": "continue"}, "task", '"respond"'),
        ("generate", {"model": "gpt2", "task": "rewrite"}, "task", "train_vae"),
        ("generate", {"task": "interpolate"}, "prompts[0]", '{"texts": [a, b]}'),
        ("generate", {"task": "analogy", "prompts": [{"texts": ["a", "b"]}]}, "prompts[0]", "[a, b, c]"),
        ("generate", {"prompts": [{"texts": ["a", "b"]}]}, "prompts[0].texts", '"interpolate"'),
        ("generate", {"model": "any", "task": "infill"}, "prompts[0]", "[MASK]"),
        ("generate", {"prompts": [{"text": "a", "source_label": "god"}]}, "prompts[0].source_label", '"good"'),
        ("generate", {"conditions": [{"name": "c", "target_label": "god"}]}, "conditions[0].target_label", '"good"'),
        (
            "generate",
            {"model": "any", "conditions": [{"name": "c", "target_label": "a"}]},
            "conditions[0].target_label",
            "with labels",
        ),
        ("generate", {"conditions": [{"name": "c", "system": "Be brief."}]}, "conditions[0].system", "no chat"),
        ("generate", {"decoding": {"order": "backward"}}, "decoding.order", '"permutation"'),
        ("generate", {"model": "any", "decoding": {"order": "random", "stop": ["."]}}, "decoding.stop", "order"),
        ("generate", {"decoding": {"num_beams": 2}, "conditions": bag}, "decoding.num_beams", "cannot be steered"),
        ("generate", {"decoding": {"num_beams": 2, "top_p": 0.5}}, "decoding.top_p", "beam search"),
        ("generate", {"decoding": {"length_penalty": 2}}, "decoding.length_penalty", "num_beams"),
        ("embed", {"model": "gpt2"}, "model", '"reviews"'),
        ("train_vae", {"name": "gpt2"}, "name", "pretrained"),
        ("train_vae", {"examples": [*TEXTS, REVIEWS[0]]}, "examples[96]", "the same fields"),
        ("train_vae", {"examples": [{"source": "a"}]}, "examples[0]", '"target"'),
        ("train_vae", {"examples": ["a", "A!"]}, "examples", "Add more"),
        ("train_vae", {"examples": ["a", " "]}, "examples[1].text", "blank"),
        ("train_vae", {"steps": 0}, "steps", "1"),
        ("train_vae", {"encoder": "gpt2"}, "decoder", "required"),
        ("train_vae", {"decoder": "gpt2", "from_scratch": True}, "from_scratch", "Remove one"),
        ("train_masked_lm", {"pointers": True}, "pointers", '"source"'),
        ("train_vae", {"flow_steps": 1}, "flow_steps", "set from_scratch"),
        ("train_vae", {"decoder": "gpt2", "free_bits": 0}, "free_bits", "Raise it"),
        ("train_vae", {"encoder": "gpt2", "decoder": "gpt2"}, "encoder", "not a masked model"),
        ("train_masked_lm", {"base": "bert"}, "base", "PPLM_MODELS"),
        ("train_masked_lm", {"objective": "seq2seq"}, "objective", '"source"'),
    ]:
        (error,) = post(stack, kind, **usual[kind] | change).json["errors"]
        assert error["field"] == f"spec.{field}" and words in error["message"], error
    job_id = post(stack, "train_masked_lm", **training, base=stack.model).json["id"]
    stack.work()
    assert "Use a BERT" in stack.job(job_id)["error"]["detail"]
