import pytest

from pplm.jobs.train_classifier import pipeline as train_classifier
from pplm.jobs.train_classifier.fitting import train
from pplm.jobs.train_classifier.spec import ClassifierSpec
from pplm.store.queue.checkpoints import read_checkpoints
from pplm.store.results.attributes import StoredAttributes
from pplm.training import features
from tests.support.models import word_examples

TWO_EACH = [{"text": text, "label": label} for text, label in zip("abcd", (0, 0, True, True), strict=True)]


def post(stack, **spec):
    spec = {"name": "kind", "model": stack.model, "examples": word_examples(), **spec}
    return stack.http.post("/v1/jobs", json={"kind": "train_classifier", "spec": spec})


@pytest.mark.both_databases
@pytest.mark.slow
def test_a_trained_head_is_stored_with_its_metrics_and_scores_a_job(stack):
    job_id = post(stack).json["id"]
    stack.work()
    job, stored = stack.job(job_id), stack.http.get("/v1/attributes/kind").json
    assert (job["status"], job["progress"]["done"], job["progress"]["unit"]) == ("succeeded", 180, "examples")
    assert job["result"] == {"attribute": "kind", "version": 1, **stored["metrics"]}
    assert (stored["labels"], stored["models"]) == (["sea", "sky", "war"], [stack.model])

    attributes = [{"name": "kind", "label": label} for label in stored["labels"]]
    samples = stack.samples(stack.run(conditions=[{"name": "c", "attributes": attributes}]))
    assert [sum(sample["scores"]["attributes"].values()) for sample in samples] == pytest.approx([1, 1, 1], abs=1e-5)

    again = post(stack, **stack.http.get(f"/v1/jobs/{job_id}/spec").json).json["id"]
    stack.work()
    assert stack.job(again)["result"] == job["result"] | {"version": 2}
    for route in ("samples", "export"):
        assert stack.http.get(f"/v1/jobs/{job_id}/{route}").json["code"] == "no_samples"


@pytest.mark.both_databases
@pytest.mark.slow
def test_training_goes_on_from_its_checkpoints_to_the_head_of_an_unbroken_run(stack, monkeypatch):
    monkeypatch.setattr(features, "BATCHES_A_SLICE", 1)
    job_id, read, pooled_views = post(stack, seed=0).json["id"], [], train_classifier.pooled_views
    monkeypatch.setattr(train_classifier, "pooled_views", lambda *given: read.extend(given[1]) or pooled_views(*given))
    stack.work(2)
    assert 0 < stack.http.post(f"/v1/jobs/{job_id}/cancel").json["progress"]["done"] == len(read) < 180
    assert stack.http.get("/v1/attributes/kind").status_code == 404

    del stack.worker
    stack.http.post(f"/v1/jobs/{job_id}/resume")
    stack.work()
    assert len(read) == 180
    spec = ClassifierSpec(name="kind", model=stack.model, examples=word_examples(), seed=0)
    unbroken = train(stack.worker.backbones.for_spec(spec), spec).head
    assert StoredAttributes(stack.database).definition("kind", 1).weight.tolist() == unbroken.weight.tolist()
    assert list(read_checkpoints(stack.database, 1)) == []


def test_numbers_and_booleans_are_labels_too(make_stack):
    stack = make_stack()
    job_id = post(stack, examples=TWO_EACH).json["id"]
    stack.work()
    assert stack.job(job_id)["result"]["labels"] == ["0", "true"]


def test_bad_training_specs_are_refused_at_once(make_stack):
    stack = make_stack()
    for change, field, words in [
        ({"examples": TWO_EACH[:2]}, "spec.examples", "Add another label's"),
        ({"examples": [*TWO_EACH, {"text": "e", "label": "ture"}]}, "spec.examples[4].label", 'Did you mean "true"'),
        ({"examples": [*TWO_EACH[:3], {"text": "C!", "label": True}]}, "spec.examples[2].label", "only this text"),
        ({"examples": [{"text": text, "label": label} for text in "ab" for label in "xy"]}, "spec.examples", "own"),
        ({"examples": [{"text": " ", "label": "a"}]}, "spec.examples[0].text", "blank"),
        ({"examples": [{"text": "a"}]}, "spec.examples[0].label", "required"),
        ({"examples": [{"text": "a", "label": at} for at in range(257)]}, "spec.examples", "at most 256"),
        ({"class_weights": {"skyy": 2}}, "spec.class_weights", 'Did you mean "sky"'),
        ({"class_weights": "auto"}, "spec.class_weights", '"balanced"'),
        ({"model": "gpt3"}, "spec.model", "PPLM_MODELS"),
        ({"name": "a:b"}, "spec.name", "no valid name"),
    ]:
        (error,) = post(stack, **change).json["errors"]
        assert error["field"] == field and words in error["message"], error
    assert stack.http.get("/v1/jobs").json["items"] == []


@pytest.mark.parametrize("body", [{"kind": "train_clasifier", "spec": {}}, {"spec": {"examples": []}}, {"kind": []}])
def test_a_wrong_kind_points_to_the_right_one(make_stack, body):
    (error,) = make_stack().http.post("/v1/jobs", json=body).json["errors"]
    assert error["field"] == "kind" and '"train_classifier"' in error["message"]
