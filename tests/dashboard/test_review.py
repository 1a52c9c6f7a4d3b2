"""A dataset's page."""

from zipfile import ZipFile

from playwright.sync_api import expect

import pplm
from tests.support.browsing import MARKUP
from tests.support.encoder import TASK, pile, word_encoder
from tests.support.fake_writer import TEST
from tests.support.saving import as_jsonl


def texts(user):
    return user.page.locator(".review .text")


def start(user, site, **spec):
    """The dataset's id and its first rows, with the keyboard on the first of them."""
    dataset = site.dataset(**spec)
    rows = site.get(f"datasets/{dataset}/rows?sort=-doubt&limit=40")["items"]
    user.open(f"datasets/{dataset}")
    expect(texts(user)).to_have_text([row["text"] for row in rows])
    user.keys("j")
    return dataset, rows


def test_a_review_by_keyboard_makes_a_new_version_and_seeds_more_rows(user, site):
    dataset, rows = start(user, site)
    user.press("Save as a new version")
    user.sees("would be the same")
    user.keys("j")
    other = next(label for label in ("sky", "sea") if label != rows[2]["label"])
    user.keys("Enter", "x", "1" if other == "sky" else "2", "e", "Control+a")
    user.page.keyboard.type(f"{MARKUP} jxe\n")
    user.keys("ArrowDown", "x", "u", "e", "a", "Escape")
    downloaded = user.download_rows()  # which waits until every decision is stored
    user.sees("3 kept, 1 rejected, 1 relabelled, 1 edited")
    stored = {row["row"]: row for row in site.get(f"datasets/{dataset}/rows")["items"]}
    assert [stored[row["row"]]["status"] for row in rows[:5]] == ["kept", "rejected", "kept", "kept", "undecided"]
    assert (stored[rows[2]["row"]]["label"], stored[rows[3]["row"]]["text"]) == (other, f"{MARKUP} jxe")
    user.audit()
    user.page.emulate_media(color_scheme="dark")
    user.audit()

    shown = user.page.locator(".review li:not(.rejected) .text").all_inner_texts()
    assert [row["text"] for row in downloaded] == shown and len(shown) == 17
    user.press("Save as a new version")
    user.sees("Version 2 · 17 rows")
    archive = user.download("Hugging Face")
    assert archive.suggested_filename == "a remark about the world v2.zip"
    assert "README.md" in ZipFile(archive.path()).namelist()
    user.page.get_by_text("Measure it on real rows").click()
    user.upload("real.jsonl", as_jsonl(TEST[:5]))
    user.sees("Read as 5 examples")
    user.press("Measure")
    user.sees("of 5 real test rows")
    user.go("the version before")
    user.sees("Version 2")
    user.go("the version before")
    user.sees("Version 1 · 18 rows")

    user.press("More like the ones I kept")
    user.fill({"Rows per label": "2"})
    user.press("Make the dataset")
    user.sees("Review the dataset: 6 rows")
    examples = [each["text"] for each in site.last_spec()["examples"]]
    assert f"{MARKUP} jxe" in examples and rows[1]["text"] not in examples

    user.go("Datasets")
    user.sees("More like")
    user.field("Show earlier versions").check()
    user.audit()
    user.delete("version 2 of “a remark about the world”")
    expect(user.page.locator("tbody tr")).to_have_count(3)


def test_rows_are_paged_searched_and_sorted_and_the_download_follows(user, site):
    dataset, _ = start(user, site, per_label=20, batch_size=5)
    user.keys(*["ArrowDown"] * 35)
    expect(texts(user)).to_have_count(60)
    user.choose("Label", "sea")
    user.choose("Sort by", "longest")
    user.page.locator(".review li").first.focus()
    user.keys("/")
    user.page.keyboard.type("WHALE")
    wanted = [row["text"] for row in site.get(f"datasets/{dataset}/rows?q=whale&label=sea&sort=-length")["items"]]
    assert [row["text"] for row in user.download_rows()] == wanted and 0 < len(wanted) < 20
    expect(texts(user)).to_have_text(wanted)
    user.page.reload()
    expect(texts(user)).to_have_text(wanted)


def test_decisions_made_in_an_outage_and_an_edit_that_is_left_are_stored(user, site):
    dataset, rows = start(user, site)
    site.stop()
    user.keys("x")
    user.page.keyboard.down("x")
    user.page.keyboard.down("x")  # held down, which must not reject a third
    user.sees("The server does not answer")
    site.start()
    user.keys("e", "!")
    user.field("Search").click()
    user.sees("1 kept, 2 rejected, 1 edited")
    assert [row["text"] for row in site.get(f"datasets/{dataset}/rows?status=kept")["items"]] == [f"{rows[2]['text']}!"]
    user.page.locator(".review li").nth(3).focus()
    user.keys("l", "ArrowDown" if rows[3]["label"] == "sky" else "ArrowUp", "Enter")
    user.sees("1 relabelled")
    expect(user.page.locator(".review li").nth(4)).to_be_focused()


def test_a_reviewer_on_an_older_page_is_told_of_another_s_decision_and_nothing_is_lost(user, site):
    dataset, rows = start(user, site)
    path, (first, second) = f"datasets/{dataset}/rows", (row["row"] for row in rows[:2])
    user.keys("Enter")
    user.sees("1 kept")
    (kept,) = site.get(f"{path}?row={first}")["items"]
    theirs = [{"row": first, "text": "theirs", "etag": kept["etag"]}, {"row": second, "status": "rejected"}]
    assert site.http.patch(f"/v1/{path}", json={"rows": theirs}).status_code == 200
    before = site.get(path)
    user.keys("e", "!", "Enter")
    user.sees(f"Your text: {rows[1]['text']}!")
    user.keys("u")
    expect(user.button("Make my change anyway")).to_have_count(2)
    assert site.get(path) == before
    expect(texts(user).first).to_have_text("theirs")
    user.audit()
    user.button("Make my change anyway").last.click()
    user.sees("2 kept, 2 edited")

    site.run("revise_dataset", dataset=dataset)
    user.keys("x")
    user.sees("1 rejected")
    answers = iter([True, False, True, True])
    user.page.on("dialog", lambda dialog: dialog.accept() if next(answers) else dialog.dismiss())
    user.press("Delete this dataset")
    user.sees("Nothing was deleted")
    user.press("Delete this dataset")
    expect(user.page.locator("tbody tr")).to_have_count(1)


def test_labelled_texts_show_the_least_sure_first_and_give_a_classifier(user, site):
    with word_encoder():
        job = site.run("label", **TASK, texts=[row["text"] for row in pile()])
    user.open(f"datasets/{job['result']['dataset']}")
    least = min(row["confidence"] for row in site.get(f"datasets/{job['result']['dataset']}/rows")["items"])
    expect(user.page.locator(".review li").first).to_contain_text(f"confidence {least:.2f}")
    user.audit()
    assert pplm.load_classifier(user.download("Classifier").path()).labels == list(TASK["labels"])


def statuses(site, dataset, rows):
    stored = {row["row"]: row["status"] for row in site.get(f"datasets/{dataset}/rows")["items"]}
    return [stored[row["row"]] for row in rows]


def test_decisions_are_shown_as_unsent_and_outlast_a_reload_and_another_reviewer(user, site):
    dataset, rows = start(user, site)
    site.stop()
    user.keys("x", "Enter", "x", "u", "Enter")
    user.sees("5 decisions not stored yet")
    expect(user.page.get_by_text("not stored yet", exact=True)).to_have_count(3)
    user.page.route("**/away", lambda route: route.fulfill(body="Away"))
    user.page.goto(f"{site.url}/dashboard/away")
    site.http.patch(f"/v1/datasets/{dataset}/rows", json={"rows": [{"row": rows[1]["row"], "status": "rejected"}]})
    site.start()
    user.open("jobs")
    user.go("Open that review")
    user.sees("Yours: kept")
    assert statuses(site, dataset, rows[:4]) == ["rejected", "rejected", "kept", "undecided"]
    user.page.reload()
    user.press("Make my change anyway")
    user.sees("2 kept, 1 rejected")
    expect(user.page.get_by_text("could not be stored")).to_be_hidden()


def test_a_key_or_a_click_does_only_what_was_meant(user, site):
    dataset, rows = start(user, site)
    user.keys("l", "Escape", "ArrowDown", "l", "ArrowDown", "ArrowUp", "Escape", "e", "!")
    user.page.locator(f"#Reject-{rows[3]['row']}").click(delay=100)
    user.sees("1 kept, 1 rejected, 1 edited")
    assert statuses(site, dataset, rows[:4]) == ["undecided", "kept", "undecided", "rejected"]
    sizes = [str(6 - (label == rows[3]["label"])) for label in TASK["labels"]]
    expect(user.region("Labels").locator("dd")).to_have_text(sizes)


def test_every_row_that_is_left_to_review_is_shown_and_counted(user, site):
    user.open(f"datasets/{site.dataset(per_label=36, batch_size=64)}?status=undecided")
    expect(texts(user)).to_have_count(40)
    user.keys("j", *["Enter"] * 39)
    user.sees("69 of 108 rows match")
    expect(texts(user)).to_have_count(80)
    user.press("Show more")
    expect(texts(user)).to_have_count(108)


def test_more_like_the_kept_rows_names_its_stand_ins_and_keeps_the_test_rows(user, site):
    start(user, site)
    user.keys("Enter")
    user.press("More like the ones I kept")
    user.sees("rows that nobody has reviewed stand in")
    user.fill({"Rows per label": "2"})
    user.press("Make the dataset")
    user.sees("Review the dataset")
    assert site.last_spec()["test"] == TEST


def test_old_notes_are_folded_away_and_a_download_of_what_is_gone_says_so(user, site):
    dataset, _ = start(user, site, test=TEST[:2])
    expect(user.page.get_by_text("No test row has the label")).to_be_hidden()
    user.page.get_by_text("from its making").click()
    user.sees("No test row has the label")
    site.http.delete(f"/v1/datasets/{dataset}")
    user.press("Download")
    user.sees("There is no dataset")
