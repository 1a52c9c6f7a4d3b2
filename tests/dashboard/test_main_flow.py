"""From a sheet of real texts to a classifier. The person here is made up."""

import pytest
from playwright.sync_api import expect

import pplm
from tests.support.browsing import MARKUP
from tests.support.encoder import TASK, pile, word_encoder
from tests.support.saving import as_csv, as_xlsx

PILE = pile((35, 35, 6))
STRAYS = [f"A zebra and a lion met in {at}" for at in range(6)]
PRIVATE = f"The moon, a star and a comet 🌙 {MARKUP} mail ada.q@mail.example"


@pytest.fixture(autouse=True)
def _encoder():
    with word_encoder():
        yield


def describe(user):
    user.fill({"What is one text?": TASK["about"]})
    user.press("Add a label")
    for at, (name, meaning) in enumerate(TASK["labels"].items()):
        user.fill({"Label": name, "What it means": meaning}, at=at)


def test_a_sheet_is_labelled_reviewed_and_filled_out_and_gives_a_classifier(user, site):
    user.open("")
    expect(user.page.get_by_role("navigation").get_by_role("link")).to_have_text(["Create", "Datasets"])
    texts = [PRIVATE, *(f"{row['text']} {at}" for at, row in enumerate(PILE)), *STRAYS]
    user.drop(user.page.locator("h1"), "inbox.xlsx", as_xlsx(Inbox=[["Id", "Message"], *enumerate(texts)]))
    user.sees("Read as 83 texts")
    describe(user)
    expect(user.button("Make the dataset")).to_be_hidden()
    user.audit()
    user.field("What it means").press("Enter")

    user.sees("fit none of your labels")
    first = site.get("datasets")["items"][0]
    expect(user.region("Labels")).to_contain_text(f"{first['labels']['other']} of 83 texts fit none")
    unsure = site.get(f"datasets/{first['id']}")["report"]["labelling"]["unsure"]
    user.keys("j", "1", "2", "Enter", "s")
    user.sees(f"Unsure texts went from {unsure} to")
    user.sees("80 of 83 rows match")
    user.audit()

    counts = site.get("datasets")["items"][0]["labels"]
    wanted = min(counts["sky"], counts["sea"])
    user.fill({"Rows for each label, at least": str(wanted)})
    user.choose("Model", site.model)
    user.press("Write more rows")
    user.page.get_by_role("link", name="Review the dataset").click()
    beside = user.region("Written rows beside yours")
    expect(beside.locator(".chip")).to_have_text(["land"])
    expect(beside.locator(".sample")).to_contain_text(["the"] * 3 + ["landward"] * 3)
    assert site.get("datasets")["items"][0]["labels"] == counts | {"land": wanted}
    user.page.get_by_text("Show what was masked").click()
    expect(user.region("Personal details").locator("mark")).to_have_text(["ada.q@mail.example email"])

    user.fill({"Type a sentence": "landward ho"})
    user.keys("Enter")
    expect(user.region("Try the classifier").locator(".chip").first).to_have_text("land")
    assert "predict" not in {job["kind"] for job in site.jobs()}
    user.audit()
    with user.page.expect_download() as download:
        user.press("Download the classifier")
    chance = pplm.load_classifier(download.value.path()).predict_proba(["landward ho"]).max()
    expect(user.region("Try the classifier").locator("dd").first).to_have_text(f"{chance:.0%}")
    with user.page.expect_download() as download:
        user.press("Download the dataset")
    assert download.value.path().read_text().count("landward") == wanted - counts["land"]
    user.go("Datasets")
    expect(user.page.locator("tbody tr")).to_have_count(1)


def test_a_slip_in_a_sheet_s_labels_is_never_taken_for_a_label(user, site):
    rows = [[f"Note {at}", label] for at, label in enumerate(["billing"] * 4 + ["biling", "Delivery", "account"])]
    user.open("create")
    user.fill({"What is one text?": "a note", "Label": "delivery"})
    user.upload("notes.csv", as_csv([["text", "label"], *rows]))
    user.is_marked("Label", "a slip for “billing”", at=2)
    user.is_marked("Label", "only in its capitals", at=3)
    user.press("Make the dataset")
    user.sees("Change what is marked")
    assert site.jobs() == []


def test_a_language_needs_a_model_that_writes_it_and_a_remote_one_says_what_is_sent(user, site):
    site.stack.settings.models += ("remote:big",)
    user.open("create")
    describe(user)
    user.choose("Language", "German")
    user.press("Make the dataset")
    user.is_marked("Model", "writes only English")
    user.choose("Model", "big, on another server")
    user.sees("are sent to that server")
    user.press("Make the dataset")
    user.sees("No live worker serves remote:big")
    assert [site.last_spec()[key] for key in ("model", "language")] == ["remote:big", "de"]


def test_a_copied_task_takes_no_name_or_meaning_that_was_only_derived(user, site):
    dataset = site.dataset(labels=["full_moon", "high_tide"], test=[])
    user.open(f"datasets/{dataset}")
    user.go("Change the wording")
    user.fill({"What is one text?": "a line in a log", "Label": "new_moon"})
    user.press("Make the dataset")
    user.sees("Review the dataset")
    assert (site.last_spec()["name"], site.last_spec()["labels"]["new_moon"]) == ("a line in a log", "new moon")
