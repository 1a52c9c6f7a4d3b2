"""A worker and the library drive one pipeline, which a worker keeps between steps only while that is safe."""

import warnings

import pplm
from pplm.jobs.generate.pipeline import GeneratePipeline
from pplm.jobs.train_generator.pipeline import TrainingPipeline
from pplm.store.queue import leases
from tests.support.generators import REVIEWS, small_vaes
from tests.support.stack import job_body


def kept(stack):
    return [type(each) for each in stack.worker.handler._kept.values() if each]


def test_the_library_reads_a_file_of_prompts_and_gives_a_job_s_samples_and_warnings(stack, tmp_path):
    (file := tmp_path / "prompts.csv").write_text("prompt,set\nThe lake,a\nA,b\n")
    spec = job_body(stack.model, prompts=None, selection={"max_perplexity": 1})["spec"]
    job_id = stack.run(**spec, prompts_file={"id": stack.upload(file.name, file.read_bytes())["id"]})
    with warnings.catch_warnings(record=True, action="always") as noted:
        samples = pplm.generate(spec | {"prompts_file": str(file)}, device="cpu")
    assert [each.model_dump() for each in samples] == stack.samples(job_id) != []
    assert [str(each.message) for each in noted if each.filename == __file__] == stack.job(job_id)["warnings"] != []


def test_a_pipeline_is_kept_only_once_its_step_is_stored(stack):
    stack.submit()
    commit = stack.worker.handler.run(leases.claim(stack.database, stack.worker.claimant), lambda: None)
    assert kept(stack) == []
    commit()
    assert kept(stack) == [GeneratePipeline]
    stack.work()
    assert kept(stack) == []


def test_a_training_run_is_let_go_before_another_job_s_step(stack):
    spec = {"name": "vae", "examples": REVIEWS[::4], "from_scratch": True, "latent_size": 4, "steps": 3}
    stack.http.post("/v1/jobs", json={"kind": "train_vae", "spec": spec})
    with small_vaes():
        stack.work(1)
    assert kept(stack) == [TrainingPipeline]
    stack.submit(priority=1)
    stack.work(1)
    assert kept(stack) == [GeneratePipeline]
