"""Steering from the form, and a job's samples."""

import json
import re
from threading import Event

from playwright.sync_api import expect

from pplm.store.queue import phases
from tests.support.browsing import MARKUP
from tests.support.made_up import made_up_job
from tests.support.models import WORDS
from tests.support.stack import job_body


def begin(user, site):
    user.open("generate")
    user.choose("Model", site.model)
    user.fill({"New tokens": "6", "Samples per prompt": "2"})


def test_a_prompt_is_tried_then_launched_and_built_into_a_dataset(user, site):
    begin(user, site)
    user.fill({"Prompts": f"{MARKUP}\n\nTwo", "Strengths to try": "1, 2"})
    user.choose("Steer by", "own words")
    user.fill({"Own words": " moon ,star,  c++ ,"})
    user.choose("Steer by", "own description", at=1)
    user.fill({"Own description": "a sea", "Rather than": "a war"})
    user.choose("Direction", "away", at=1)
    user.page.get_by_text("Rules for every text").click()
    user.fill({"Must not include": "tank"})
    user.press("Try")
    names = [f"{name}, strength {strength}" for name in ("moon", "not a sea") for strength in (1, 2)]
    expect(user.region("Trial").locator("h3")).to_have_text(names)
    expect(user.page.locator(".sample b").filter(has_text=MARKUP)).to_have_count(4)
    user.audit()

    user.button("Launch").dblclick()
    user.go("Build a dataset")
    spec = site.last_spec()
    words, described = (condition["attributes"][0] for condition in spec["conditions"])
    assert words["words"] == ["moon", "star", "c++"] and spec["constraints"]["exclude"] == ["tank"]
    assert (described["description"], described["against"], described["direction"]) == ("a sea", ["a war"], "away")
    assert len(site.jobs()) == 2

    user.fill({"Dataset name": "  ", "Label for moon": MARKUP})
    user.field("Trim to the last whole sentence").uncheck()
    user.press("Build")
    user.is_marked("Dataset name", "Give the dataset a name")
    user.fill({"Dataset name": "lakes"})
    user.choose("Keep together in a split", "a prompt's samples")
    user.press("Build")
    user.is_marked("Test, %", "“Keep together in a split”")
    user.audit()
    user.choose("Keep together in a split", "to suit")
    user.press("Build")
    expect(user.region("Review")).to_be_visible()
    assert {row["label"] for row in user.download_rows()} == {MARKUP, "not a sea"}
    user.go("Change the settings")
    expect(user.field("Label for moon")).to_have_value(MARKUP)


def test_faults_are_marked_while_the_form_is_still_there(user, site):
    begin(user, site)
    user.fill({"Prompts": " \n", "Strengths to try": "0,2", "Strength": "9"})
    user.press("Try")
    user.is_marked("Prompts", "Write at least one prompt")
    user.is_marked("Strengths to try", "one number or several")
    user.is_marked("Strength", "from 0 to 2")
    user.fill({"Prompts": "1" * 60, "Strength": "0,5", "New tokens": "100"})
    user.press("Launch")  # only the worker knows this model's context
    user.is_marked("Prompts", "“New tokens”")
    user.choose("Model", "gpt2")
    user.fill({"New tokens": "2000"})
    user.press("Launch")
    user.is_marked("New tokens", "1,024 tokens")
    assert site.jobs() == []


def test_a_cloned_job_keeps_what_the_form_does_not_show(user, site):
    mixed = {"name": "mix", "attributes": [{"name": "own", "words": ["moon, star"], "weight": 2}, {"name": "food"}]}
    conditions = [{"name": "plain", "template": "Say: {text}"}, mixed | {"steering": {"strength": 0.5}}]
    prompts = [{"text": "A", "id": "first", "metadata": {"kind": 1}}]
    job = site.run("generate", **job_body(site.model, conditions=conditions, prompts=prompts)["spec"])
    before = site.last_spec()
    user.open(f"jobs/{job['id']}")
    user.go("Change and run again")
    user.fill({"Samples per prompt": "3"})
    user.page.reload()
    user.press("Launch")
    user.sees("6 samples")
    unpinned = dict.fromkeys(("seed", "batch_size"))
    assert site.last_spec() | unpinned == before | unpinned | {"samples_per_prompt": 3}


def test_a_cloned_job_keeps_its_revision_until_another_is_asked_for(user, site):
    job = site.run("generate", **job_body(site.model)["spec"])

    def launched(change):
        user.open(f"jobs/{job['id']}")
        user.go("Change and run again")
        user.sees("Filled in from")
        change()
        with user.page.expect_request(lambda sent: sent.method == "POST") as sent:
            user.press("Launch")
        user.sees("Not this time")
        return sent.value.post_data_json["spec"].get("revision")

    def unpin():
        user.press("Use the model's newest revision")
        expect(user.button("Use the model's newest revision")).to_have_count(0)
        user.sees("Filled in from")

    user.page.route("**/v1/jobs", lambda route: route.fulfill(status=409, json={"detail": "Not this time"}))
    assert launched(lambda: None) == job["resolved"]["model_revision"]
    assert launched(unpin) is launched(lambda: user.choose("Model", "gpt2")) is None


def test_samples_are_highlighted_filtered_by_a_printed_score_sorted_and_downloaded_as_shown(user, site):
    bags = {"sky": WORDS[:5], "sea": WORDS[8:]}
    conditions = [{"name": name, "attributes": [{"name": name, "words": words}]} for name, words in bags.items()]
    body = job_body(site.model, conditions=conditions, samples_per_prompt=3, decoding={"max_new_tokens": 12})
    job = site.run("generate", **body["spec"] | {"batch_size": 18})
    user.open(f"jobs/{job['id']}")
    shown = user.page.locator(".sample")
    expect(shown).to_have_count(18)
    samples = site.get(f"jobs/{job['id']}/samples")["items"]
    for sample, view in zip(samples, shown.all(), strict=True):
        marked = {re.sub("e?s$", "", word.lower()) for word in view.locator("mark").all_text_contents()}
        assert {name: 1 - 0.5 ** len(marked & {*bags[name]}) for name in bags} == sample["scores"]["attributes"]
    expect(user.page.get_by_role("img", name="Score of sea. Medians: sea")).to_be_visible()

    own = [each for each in samples if each["scores"]["attributes"]["sea"] >= 0.7]
    own.sort(key=lambda each: -each["scores"]["perplexity"])
    assert 1 < len(own) < 18
    user.choose("Score of", "sea")
    user.choose("Sort by", "least fluent")
    user.fill({"Score at least": "0,7"})
    user.sees(f"{len(own)} of 18 samples match")
    expect(shown.locator(".chip")).to_have_text([each["condition"] for each in own])
    saved = [json.loads(line) for line in user.download("JSON Lines").path().read_bytes().splitlines()]
    assert saved == own
    user.audit()


def test_a_word_is_not_highlighted_inside_a_longer_one_in_any_script(user, site):
    conditions = [{"name": "plain", "attributes": [{"name": "own", "words": ["काम", "cafe", "ទឹក", "moon"]}]}]
    samples = [{"completion": " कामी cafe\u0301 ផឹកទឹកដោះ Moons काम"}]
    with site.pause:
        job_id = made_up_job(site.stack, samples, prompts=["A"], conditions=conditions)
    user.open(f"jobs/{job_id}")
    expect(user.page.locator(".sample mark")).to_have_text(["ទឹក", "Moons", "काम"])


def test_a_small_jobs_samples_appear_as_they_finish_and_a_cancel_keeps_them(user, site, monkeypatch):
    add, seen = phases.add_samples, Event()
    monkeypatch.setattr(phases, "add_samples", lambda *arguments: (add(*arguments), seen.wait(30)))
    monkeypatch.setattr("pplm_workers.step._SECONDS_BETWEEN_STORES", 0)
    with site.pause:
        job_id = site.stack.submit(decoding={"max_new_tokens": 30, "stop": [" "]}, samples_per_prompt=3, batch_size=18)
        user.open(f"jobs/{job_id}")
        user.sees("Each sample appears here as it is finished")
    expect(user.page.locator(".sample").first).to_be_visible()
    user.press("Cancel")
    expect(user.button("Resume")).to_be_visible()
    seen.set()
    assert 0 < len(user.download_rows()) == user.page.locator(".sample").count() < 18


def test_jobs_are_cancelled_resumed_and_deleted_by_keyboard(user, site):
    site.run("generate", **job_body(site.model, prompts=["1" * 200])["spec"])
    with site.pause:
        job = site.http.post("/v1/jobs", json=job_body(site.model) | {"name": MARKUP + "x" * 150}).json
        user.open("jobs")
        expect(user.page.get_by_role("row").filter(has_text="failed")).to_contain_text("Prompt 1: ")
        user.audit()
        user.tab_to(user.button("Cancel"))
        for status, then in (("cancelled", "Resume"), ("queued", "Cancel"), ("cancelled", "Resume")):
            user.keys("Enter")
            expect(user.page.locator(f"#change-{job['id']}")).to_have_text(then)
            assert site.stack.job(job["id"])["status"] == status
        user.page.once("dialog", lambda dialog: dialog.accept())
        user.keys("Tab", "Enter")
        expect(user.page.get_by_text("x" * 150)).to_have_count(0)
    assert len(site.jobs()) == 1


def test_names_follow_a_condition_s_words_unless_they_were_typed(user, site):
    def launched():
        user.press("Launch")
        user.sees("Build a dataset")
        conditions = site.last_spec()["conditions"]
        return site.jobs()[0]["name"], [(each["name"], each["attributes"][0]["name"]) for each in conditions]

    begin(user, site)
    for at, (label, words) in enumerate((("spam", "moon; star"), ("not spam", "moon;tide"))):
        user.choose("Steer by", "own words", at=at)
        user.fill({"Own words": words, "Label": label}, at=at)
    assert launched() == ("spam, not spam", [("spam", "moon"), ("not spam", "moon 2")])
    assert site.last_spec()["conditions"][0]["attributes"][0]["words"] == ["moon", "star"]
    user.go("Change and run again")
    user.sees("Filled in from")
    user.fill({"Own words": "war"})
    assert launched() == ("war, not spam", [("war", "war"), ("not spam", "moon 2")])


def test_a_build_starts_afresh_for_each_job_and_says_what_it_left_out(user, site):
    with site.pause:
        texts = [{"completion": f" is {word}{'.' * (at < 3)}"} for at, word in enumerate(WORDS[:8])]
        first, second = (made_up_job(site.stack, texts, prompts=["It"], samples_per_prompt=4) for _ in range(2))
    user.open(f"build?job={first}")
    user.fill({"Dataset name": "one", "Words at least": "1", "Validation, %": "", "Test, %": ""})
    user.press("Build")
    expect(user.region("Labels")).to_contain_text("5 of 8 texts were left out: 5 with no whole sentence")
    user.open(f"build?job={second}")
    for label in ("Dataset name", "Words at least"):
        expect(user.field(label)).to_have_value("")
