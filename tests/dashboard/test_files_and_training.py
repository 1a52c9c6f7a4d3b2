"""Files, and the attributes and generators that are made of them."""

import re

from playwright.sync_api import expect

from tests.support.browsing import MARKUP
from tests.support.generators import PAIRS, REVIEWS
from tests.support.models import word_examples
from tests.support.saving import as_csv, as_xlsx

POLISH = [["Zażółć gęślą, jaźń", "Uwaga pierwsza"], ["Łódź już płynie", "Uwaga druga"]]


def test_a_files_column_encoding_and_delimiter_are_shown_changed_and_used(user, site):
    site.stack.upload("pl.csv", b"text\nan older file of this name")
    user.open("generate")
    user.choose("Model", site.model)
    user.fill({"New tokens": "2", "Samples per prompt": "1"})
    user.go("Files")
    user.upload("pl.csv", as_csv([["Opening", "Comment"], *POLISH], "cp1250", delimiter=";"))
    expect(user.chosen("Columns are split by")).to_have_text("semicolons (guessed)")
    expect(user.chosen("Encoding")).to_have_text("Central European (guessed)")
    user.choose("Encoding", "Western European")
    user.sees("£ód")
    user.choose("Encoding", "Central European")
    user.sees("Łódź")
    expect(user.region("Your files").locator("td:first-child")).to_contain_text(["pl.csv (2)", "pl.csv (1)"])
    user.audit()

    user.go("Generate from its prompts")
    expect(user.chosen("File of prompts")).to_contain_text("pl.csv (2)")
    expect(user.chosen("Encoding")).to_have_text("Central European")
    user.choose("Column for the text", "Opening")
    user.sees("Read as 2 prompts")
    expect(user.field("New tokens")).to_have_value("2")
    user.press("Launch")
    expect(user.page.locator(".sample")).to_have_count(4)
    assert [prompt["text"] for prompt in site.last_spec()["prompts"]] == [row[0] for row in POLISH]


def test_a_file_that_is_refused_says_why_and_can_be_read_another_way(user):
    user.open("files")
    user.upload("bad.csv", b"text,label\na,b,c")
    user.sees("bad.csv, line 2")
    user.choose("Columns are split by", "whole lines")
    expect(user.page.get_by_role("cell", name="a,b,c")).to_be_visible()
    user.delete("the file “bad.csv”")
    user.sees("None yet")


def test_a_correction_stays_with_the_file_and_each_use_of_it_reads_what_it_shows(user, site):
    may = [["text", "label"], ["A hill in May", "land"], ["A wave in May", "sea"]]
    june = [["text", "label"], ["A hill in June", "land"], ["A wave in June", "sea"]]
    user.open("files")
    user.upload("months.xlsx", as_xlsx(May=may, June=june))
    user.choose("Sheet", "June")
    user.sees("A hill in June")
    user.page.reload()
    user.press("Open months.xlsx")
    user.sees("A hill in June")

    user.go("Generate from its prompts")
    user.sees("Read as 2 prompts")
    (file,) = site.get("files")["items"]
    site.http.patch(f"/v1/files/{file['id']}", json={"sheet": "May"})
    user.choose("Model", site.model)
    user.fill({"New tokens": "2", "Samples per prompt": "1"})
    user.press("Launch")
    expect(user.page.locator(".sample")).to_have_count(4)
    assert [prompt["text"] for prompt in site.last_spec()["prompts"]] == ["A hill in June", "A wave in June"]


def test_a_refused_upload_takes_the_place_of_the_file_before(user):
    user.open("files")
    user.upload("good.csv", b"text\nA fine row")
    user.sees("Generate from its prompts")
    user.upload("bad.csv", b"text,label\na,b,c")
    user.sees("bad.csv, line 2")
    expect(user.page.get_by_role("link", name="Generate from its prompts")).to_have_count(0)


def test_a_word_list_leaves_out_its_heading_hides_no_built_in_and_is_shown_and_deleted(user, site):
    user.open("attributes")
    user.fill({"Attribute name": "sentiment"})
    user.choose("Made from", "words in a file")
    user.upload("sea.csv", b"Harbour\ntide\nreef")
    user.choose("The first row holds", "headings")
    user.sees("Read as 2 words")
    user.press("Make it")
    user.is_marked("Attribute name", "already a built-in")
    user.fill({"Attribute name": "sea"})
    user.press("Make it")
    user.region("Yours").get_by_text("Show the words").click()
    expect(user.region("Yours")).to_contain_text("tide, reef")
    user.audit()
    user.delete("version 1 of “sea”")
    user.sees("None yet")

    site.http.post("/v1/attributes", json={"name": "sentiment", "words": ["moon"]})
    user.go("Generate")
    options = user.field("Steer by").locator("option").filter(has_text="sentiment")
    expect(options).to_have_text(["sentiment (yours, version 1)", "sentiment: negative", "sentiment: positive"])


def test_steer_by_it_chooses_the_classifier_and_its_model(user, site):
    user.open("attributes")
    user.fill({"Attribute name": "kind"})
    user.choose("Made from", "labelled examples")
    user.choose("Model to steer", site.model)
    user.upload("kinds.csv", as_csv([["text", "label"], *(each.values() for each in word_examples()[::6])]))
    user.sees("Read as 30 examples")
    user.press("Make it")
    user.sees("Stored “kind”")
    user.audit()
    user.go("Steer by it")
    expect(user.chosen("Steer by")).to_have_text("kind: sea (yours, version 1)")
    expect(user.chosen("Model")).to_have_text(site.model)
    site.http.delete("/v1/attributes/kind")
    user.page.reload()
    user.is_marked("Steer by", "deleted")


def test_a_vae_is_trained_and_used_and_once_deleted_no_other_takes_its_place(user, site):
    site.run("train_vae", name="another", examples=REVIEWS[::8], steps=1, from_scratch=True)
    user.open("models")
    rows = ([each["text"], each["label"].replace("bad", MARKUP)] for each in REVIEWS[::4])
    user.upload("reviews.csv", as_csv([["text", "label"], *rows]))
    user.fill({"Model name": "reviews", "Steps": "2"})
    user.sees("Read as")
    user.press("Train")
    user.is_marked("Start from random weights", "not on this server")
    user.audit()
    user.field("Start from random weights").check()
    user.press("Train")
    expect(user.page.get_by_role("img", name=re.compile(r"Held-out KL, .* at step 2"))).to_be_visible()
    training = user.page.url

    user.go("Use it")
    user.choose("Task", "interpolate")
    user.choose("Label to write in", MARKUP)
    user.fill({"Prompts": f"The soup | {MARKUP}"})
    user.audit()
    user.press("Run")
    expect(user.page.locator(".sample")).to_have_count(5)
    user.go("Change and run again")
    expect(user.field("Prompts")).to_have_value(f"The soup | {MARKUP}")
    expect(user.chosen("Label to write in")).to_have_text(MARKUP)
    user.choose("Task", "embed")
    user.fill({"Prompts": f"The soup\n{MARKUP}"})
    user.press("Run")
    expect(user.region("Nearest neighbours").get_by_text(MARKUP)).to_have_count(2)

    user.go("Models")
    user.delete("every version of “reviews”")
    expect(user.page.get_by_role("cell", name="VAE")).to_have_count(1)
    user.page.goto(training)
    user.go("Use it")
    user.is_marked("Model", "deleted")
    expect(user.chosen("Model")).to_have_text("reviews (not available)")


def test_a_generator_can_have_no_labels_and_its_first_version_outlives_a_second(user, site):
    user.open("models")
    user.upload("reviews.csv", as_csv([["text", "label"], *([each["text"], each["label"]] for each in REVIEWS[::8])]))
    user.sees(re.compile(r"Read as \d+ examples: "))
    user.choose("Column for the label", "no labels")
    user.sees(re.compile(r"Read as \d+ examples\."))
    user.fill({"Model name": "own", "Steps": "1"})
    user.field("Start from random weights").check()
    user.press("Train")
    user.sees("Stored “own”, version 1")
    assert not any(each.get("label") for each in site.last_spec()["examples"])
    site.run("train_classifier", name="kind", model="own", examples=word_examples()[::12])
    site.run("train_vae", name="own", examples=PAIRS[::3], steps=1, from_scratch=True)

    user.go("Use it")
    expect(user.chosen("Task")).to_have_text("continue")
    user.choose("Task", "interpolate")
    user.fill({"Prompts": "only one"})
    user.press("Run")
    user.is_marked("Prompts", "Line 1 needs 2 texts")
    user.go("Attributes")
    user.go("Steer by it")
    expect(user.chosen("Model")).to_have_text("own, version 1")
    user.fill({"New tokens": "3", "Samples per prompt": "1"})
    user.press("Launch")
    expect(user.page.locator(".sample")).to_have_count(2)
    user.go("Models")
    with user.page.expect_download() as download:
        user.press("Download “own”")
    assert download.value.path().read_bytes() == site.http.get("/v1/models/own/export").data
