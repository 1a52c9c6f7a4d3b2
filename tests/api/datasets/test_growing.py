"""A dataset grows by versions, and keeps its rows, splits and review."""

from collections import Counter
from random import Random

import pytest

from pplm.datasets.quotas import allot
from pplm.errors import PplmError
from pplm.jobs.build_dataset import pipeline
from tests.support.encoder import TASK as LABELLING
from tests.support.encoder import pile, word_encoder
from tests.support.fake_writer import TASK, use_fake_writer
from tests.support.made_up import client_of, made_up_job, scores

SPLITS = {"train": 0.6, "test": 0.4}


def week(stack, name, prompts=range(10), repeats=2, **spec):
    """A job with a sample of "a" and of "b" for each prompt and repeat. Perplexity counts up from 1."""
    places = [(at, number, label) for at, number in enumerate(prompts) for label in "ab" for _ in range(repeats)]
    samples = [
        {"prompt_index": at, "prompt": f"P{number}", "condition": label, "completion": f" {name} text{index}"}
        | {"scores": scores(index + 1)}
        for index, (at, number, label) in enumerate(places)
    ]
    given = {"prompts": [f"P{each}" for each in prompts], "conditions": [{"name": "a"}, {"name": "b"}]}
    return made_up_job(stack, samples, **given | {"samples_per_prompt": repeats} | spec)


def done(stack, job):
    stack.work()
    return client_of(stack).dataset(client_of(stack).wait(job))


def build(stack, *jobs, **spec):
    return done(stack, client_of(stack).build(**{"name": "set", "jobs": list(jobs), **spec}))


def standing(stack, dataset):
    return {row.row: (row.text, row.label, row.split, row.status) for row in client_of(stack).rows(dataset.id)}


def reviewed(stack, dataset):
    """Rejects rows 0 to 2, edits 3, swaps the label of 4 and keeps 5. Returns the rows."""
    other = {"a": "b", "b": "a", "sky": "sea", "sea": "land", "land": "sky"}[standing(stack, dataset)[4][1]]
    changes = [{"row": 3, "text": "Mended."}, {"row": 4, "label": other}, {"row": 5, "status": "kept"}]
    client_of(stack).decide(dataset.id, [*({"row": at, "status": "rejected"} for at in range(3)), *changes])
    return standing(stack, dataset)


def counts(rows):
    return Counter(label for _, label, _, status in rows.values() if status != "rejected")


@pytest.mark.both_databases
@pytest.mark.parametrize("names_it", [False, True])
def test_a_build_with_one_more_job_keeps_every_row_split_and_decision(stack, names_it):
    first = build(stack, old_job := week(stack, "one"), per_label=12, splits=SPLITS)
    old, new_job = reviewed(stack, first), week(stack, "two", range(5, 15))
    spec = {"jobs": [new_job], "extends": first.id} if names_it else {"jobs": [old_job, new_job]}
    second = build(stack, **spec, per_label=25)
    rows = standing(stack, second)
    assert (second.version, second.parent, second.spec["jobs"]) == (2, first.id, [old_job, new_job])
    assert old.items() < rows.items() and counts(rows) == {"a": 25, "b": 25}
    assert len({(row.job, row.index) for row in client_of(stack).rows(second.id)}) == len(rows)
    homes = {(text.split()[0], split) for at, (text, _, split, _) in rows.items() if at != 3}
    assert len(homes) == len(dict(homes)) and {split for at, (_, _, split, _) in rows.items() if at not in old} == {
        *SPLITS
    }
    client_of(stack).delete_dataset(first.id)  # which needs no force, since its review is in the next version
    assert standing(stack, second) == rows


@pytest.mark.parametrize("split_by", ["prompt", "sample"])
def test_what_a_deleted_version_rejected_stays_out_and_its_prompts_keep_their_splits(make_stack, split_by):
    client = client_of(stack := make_stack())
    first = build(stack, job := week(stack, "one", repeats=1), splits=SPLITS, split_by=split_by)
    gone = [row for row in client.rows(first.id) if row.split == "test"]
    client.decide(first.id, [{"row": row.row, "status": "rejected"} for row in gone])
    done(stack, client.revise(first.id))
    client.delete_dataset(first.id)
    third = build(stack, job, week(stack, "one", repeats=1), week(stack, "two", repeats=1))
    rows = list(client.rows(third.id))
    assert third.version == 3 and len(rows) == 40 - len(gone)
    assert not {row.text for row in gone} & {row.text for row in rows}
    assert not {row.row for row in gone} & {row.row for row in rows}
    if split_by == "prompt":
        assert {row.prompt for row in rows if row.split == "test"} == {row.prompt for row in gone}


def test_new_filters_and_labels_apply_to_old_rows_and_a_row_that_returns_has_its_split(make_stack):
    client = client_of(stack := make_stack())
    first = build(stack, job := week(stack, "one"), splits=SPLITS, split_by="sample")
    before = {row.index: row for row in client.rows(first.id)}
    client.decide(first.id, [{"row": before[0].row, "label": "b"}, {"row": before[39].row, "text": "Mended."}])
    second = build(stack, job, filters={"max_perplexity": 20}, label_map={"a": "x", "b": "y"})
    rows = {row.index: row.label for row in client.rows(second.id)}
    assert rows == {at: {"a": "x", "b": "y"}[before[at].label] for at in range(20)} | {0: "y"}
    third = {row.index: row.split for row in client.rows(build(stack, job).id)}
    assert third == {at: row.split for at, row in before.items() if at != 39}  # which would come back unedited


def test_decisions_made_while_it_builds_reach_the_new_version(make_stack, monkeypatch):
    client = client_of(stack := make_stack())
    first, real = build(stack, job := week(stack, "one")), pipeline.build
    reviewed(stack, first)

    def while_reviewing(*arguments):
        assert stack.http.delete(f"/v1/datasets/{first.id}?force=true").json["code"] == "dataset_needed"
        list(client.rows(first.id))
        client.decide(first.id, [{"row": 0, "status": "undecided"}, {"row": 9, "status": "rejected"}])
        return real(*arguments)

    monkeypatch.setattr(pipeline, "build", while_reviewing)
    second = build(stack, job, week(stack, "two"))
    assert standing(stack, first).items() < standing(stack, second).items()


def test_a_build_starts_afresh_when_asked_or_when_only_its_settings_differ(make_stack):
    stack = make_stack()
    one, two = week(stack, "one"), week(stack, "two")
    reviewed(stack, build(stack, one))
    again = build(stack, one, splits=SPLITS)
    assert again.parent is None and 'another "splits"' in again.warnings[0] and set(again.splits) == {*SPLITS}
    assert build(stack, one, two, extends=False).parent is None and build(stack, two).parent is None
    for extends, words in (("nothing", "no dataset"), (True, "or false")):
        with pytest.raises(PplmError, match=f"spec.extends.*{words}"):
            build(stack, one, extends=extends)


def test_a_stopped_job_gives_its_samples_with_partial(make_stack):
    client = client_of(stack := make_stack())
    stopped = stack.submit(samples_per_prompt=50)
    stack.work(3)
    made = client.cancel(stopped).progress.done
    client.cancel(unstarted := stack.submit())
    with pytest.raises(PplmError, match=f'"partial": true to take its {made} samples'):
        build(stack, stopped)
    assert 0 < made == build(stack, stopped, unstarted, partial=True, dedupe="none").report["samples"] < 300


def test_values_get_equal_shares_and_a_top_up_writes_only_those_that_lack(make_stack):
    client = client_of(stack := make_stack())
    topics = ["sea", "sea", "sea", "sky", "sky", "land"]
    prompts = [{"text": f"A{at}", "metadata": {"topic": topic}} for at, topic in enumerate(topics)]
    spec = {"model": stack.model, "prompts": prompts, "conditions": [{"name": "a"}], "samples_per_prompt": 3, "seed": 0}
    job = client.submit({"metadata": {"week": 1}, "spec": spec | {"decoding": {"max_new_tokens": 6, "top_k": 0}}}).id

    def shares(**fields):
        dataset = build(stack, job, balance_by="topic", extends=False, **fields)
        return dataset, sorted(Counter(row.metadata["topic"] for row in client.rows(dataset.id)).values())

    assert shares()[1] == [3, 3, 3] and shares(per_label=7)[1] == [2, 2, 3]
    short, found = shares(per_label=18)
    assert found == [3, 3, 3] and "has 9 of 18 rows" in short.warnings[0]
    full, found = shares(per_label=18, top_up=True)
    (top_up,) = full.report["top_up"]["jobs"]
    assert found == [6, 6, 6] and {each.metadata["topic"] for each in client.samples(top_up)} == {"land"}
    assert client.get(top_up).metadata == {"week": 1, "top_up_of": full.job}
    with pytest.raises(PplmError, match=r'spec.balance_by.*Did you mean "topic"'):
        build(stack, job, balance_by="topics")


@pytest.mark.parametrize("seed", range(30))
def test_quotas_keep_old_rows_and_differ_by_one_at_most_among_the_rest(seed):
    draw = Random(seed)
    old = {name: draw.choice([0, 0, draw.randrange(9)]) for name in "abcd"}
    available, total = {name: count + draw.randrange(1, 12) for name, count in old.items()}, draw.randrange(40)
    quotas = allot(total, old, available)
    raised = [quotas[name] for name in old if quotas[name] > old[name]]
    assert all(old[name] <= quotas[name] <= available[name] for name in old)
    assert sum(quotas.values()) <= max(total, sum(old.values())) and max(raised, default=0) <= min(quotas.values()) + 1
    assert sum(quotas.values()) >= total or any(quotas[name] == available[name] for name in old)


def test_jobs_that_mean_different_things_by_a_name_are_refused(make_stack):
    client = client_of(stack := make_stack())
    jobs = []
    for words in (["moon", "star"], ["toaster"], ["star", "moon"]):
        client.store_attribute({"name": "goods", "words": words})
        jobs.append(stack.run(conditions=[{"name": "a", "attributes": [{"name": "goods"}]}]))
    first = build(stack, jobs[0], jobs[2])
    for spec in ({"jobs": jobs[:2]}, {"jobs": [jobs[1]], "extends": first.id}):
        with pytest.raises(PplmError, match=f'"goods": job {jobs[0]} has version 1, and job {jobs[1]} has version 2'):
            build(stack, **spec)


def test_synthesize_adds_what_each_label_lacks_and_its_job_exports_only_its_own(make_stack, monkeypatch, tmp_path):
    use_fake_writer(monkeypatch)
    client = client_of(stack := make_stack())
    task = TASK | {"model": stack.model}
    first = done(stack, client.synthesize(**task, name="world", splits=SPLITS))
    old = reviewed(stack, first)
    second = done(stack, client.synthesize(**task | {"per_label": 10}, extends=first.id))
    rows = standing(stack, second)
    assert (second.name, second.version) == ("world", 2) and old.items() < rows.items()
    assert set(counts(rows).values()) == {10} and len({text for text, *_ in rows.values()}) == len(rows)
    assert second.splits["test"] > first.splits["test"] and second.sources[second.job]["seed"] == 1
    client.export(second.job, path := tmp_path / "own.jsonl")
    assert "Mended." not in path.read_text() and len(path.read_text().splitlines()) == len(rows) - len(old)
    for spec, words in (({"per_label": 10}, "adds none"), ({"labels": ["sky", "sea"]}, 'lacks "land"')):
        with pytest.raises(PplmError, match=words):
            client.synthesize(**task | spec, extends=second.id)
    with pytest.raises(PplmError, match='was made by "synthesize"'):
        client.label(**LABELLING, texts=[row["text"] for row in pile()], extends=first.id)


def test_label_adds_only_unseen_texts_and_its_versions_still_give_a_classifier(make_stack, tmp_path):
    client, rows = client_of(stack := make_stack()), pile()
    texts = list(dict.fromkeys(row["text"] for row in rows))
    with word_encoder():
        first = done(stack, client.label(**LABELLING, texts=texts[::2], splits=SPLITS))
        old = reviewed(stack, first)
        second = done(stack, client.label(**LABELLING, texts=texts, extends=first.id))
        grown, truth = standing(stack, second), {row["text"]: row["label"] for row in rows}
        assert [text for text, *_ in grown.values()] == [text for text, *_ in old.values()] + texts[1::2]
        assert all(grown[at] == old[at] for at in range(6)) and all(grown[at][2] == old[at][2] for at in old)
        assert sum(truth[text] == label for text, label, *_ in list(grown.values())[len(old) :]) > 0.9 * len(
            texts[1::2]
        )
        third = done(stack, client.revise(second.id))
        client.export_dataset(third.id, tmp_path / "classifier.zip", format="classifier")
        assert done(stack, client.label(**LABELLING, texts=texts, extends=third.id)).rows == len(texts) - 3
