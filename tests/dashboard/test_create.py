"""The front door."""

from playwright.sync_api import expect

from tests.support.browsing import MARKUP, TOKEN
from tests.support.fake_writer import TEST
from tests.support.saving import as_csv, as_jsonl, as_xlsx


def describe(user, site):
    user.fill({"What is one text?": MARKUP, "Label": "sky", "What it means": "moon star"})
    user.fill({"Label": "sea", "What it means": "wave tide"}, at=1)
    user.page.get_by_text("More options").click()
    user.choose("Model", site.model)


def test_a_description_is_tried_reworded_and_made_into_a_dataset(user, site):
    user.open("")
    user.audit()
    describe(user, site)
    expect(user.field("Model").locator("option")).to_have_text(["the default", site.model])  # GPT-2 cannot chat
    user.press("Show me a few rows")
    rows = user.region("A few rows").locator(".sample")
    expect(rows).to_contain_text(["skyward"] * 3 + ["seaward"] * 3)
    user.fill({"What it means": "café"}, at=1)
    user.sees("You have changed the form")
    user.press("Show me a few rows")
    expect(rows.last).to_contain_text("café")
    expect(user.page.get_by_text("You have changed the form")).to_be_hidden()

    user.press("Add a list")
    user.fill({"Rows per label": "5", "Vary the": "tone", "Among": " calm,", "Must not include": "war , rain "})
    user.region("Describe it").locator("input[type=file]").last.set_input_files(
        {"name": "test.jsonl", "mimeType": "text/plain", "buffer": as_jsonl(TEST[:6])}
    )
    user.sees("Read as 6 examples")
    user.audit()
    user.button("Make the dataset").dblclick()
    user.go("Review the dataset: 10 rows")
    expect(user.region("What it teaches")).to_contain_text("of 6 real test rows")
    expect(user.region("Settings")).to_contain_text(MARKUP)
    assert [job["progress"]["total"] for job in site.jobs()] == [10, 6, 6]
    spec = site.last_spec()
    assert (spec["vary"], spec["constraints"]["exclude"]) == ({"tone": ["calm"]}, ["war", "rain"])
    assert sum("café" in row["text"] for row in user.download_rows()) == 5

    user.go("Change the wording")
    expect(user.field("What it means", 1)).to_have_value("café")
    user.press("Make the dataset")
    user.sees("Review the dataset")
    assert site.last_spec() == spec


def test_a_dropped_sheet_gives_the_labels_and_its_columns_can_be_changed(user, site):
    rows = [[f"Note {at} of the day", f"The {kind} is wide today {at}", "x", kind] for at, kind in enumerate("abab")]
    user.open("create")
    user.fill({"What is one text?": "a remark"})
    sheet = as_xlsx(Data=[["Comment", "Message", "Category", "Kind"], *rows])
    user.drop(user.page.locator(".drop").first, "real.xlsx", sheet)
    user.choose("Column for the text", "Message")
    expect(user.page.get_by_role("cell", name="The a is wide today 0")).to_be_visible()
    user.choose("Column for the label", "Kind")
    user.sees("Read as 4 texts: a 2, b 2")
    expect(user.page.get_by_label("Label", exact=True)).to_have_count(2)
    expect(user.field("Label", 1)).to_have_value("b")
    user.page.get_by_text("More options").click()
    user.choose("Model", site.model)
    user.press("Show me a few rows")
    expect(user.page.locator(".sample")).to_have_count(6)
    assert site.last_spec()["examples"] == [{"text": row[1], "label": row[3]} for row in rows]


def test_nothing_typed_is_lost_to_back_a_reload_a_file_or_clearing(user, site):
    user.open("create")
    describe(user, site)
    user.upload("few.csv", as_csv([["text", "label"], ["a hill", "land"], ["a wave", "sea"]]))
    expect(user.field("Label", 2)).to_have_value("land")
    user.go("Jobs")
    user.sees("Newest first")
    user.page.go_back()
    expect(user.field("What it means", 1)).to_have_value("wave tide")
    user.page.reload()
    user.sees("Read as 2 texts")
    for replacing, about in (
        ("Clear the form", ""),
        ("News headlines", "the headline of a story in a daily newspaper"),
    ):
        user.press(replacing)
        expect(user.field("What is one text?")).to_have_value(about)
        user.press("Bring back what I had typed")
        expect(user.field("What is one text?")).to_have_value(MARKUP)


def test_what_is_wrong_is_marked_in_the_forms_own_words(user, site):
    user.open("create")
    user.press("Make the dataset")
    user.is_marked("What is one text?", "Say what one text is")
    expect(user.field("What is one text?")).to_be_focused()
    describe(user, site)
    user.fill({"Validation, %": "60", "Test, %": "60", "Rows per label": "1,000"})
    user.press("Make the dataset")
    user.is_marked("Test, %", "under 100")
    user.is_marked("Rows per label", "whole number")
    user.fill({"Test, %": "", "Rows per label": "900000"})
    user.press("Make the dataset")
    user.is_marked("Rows per label", "1,800,000 rows")
    user.fill({"Rows per label": "9", "Must include": "red sky", "Must not include": "sky"})
    user.press("Make the dataset")
    user.is_marked("Must include", "“Must not include”")
    user.fill({"Must include": ""})
    user.fill({"What it means": "Moon star"}, at=1)
    user.press("Make the dataset")
    user.is_marked("What it means", 'the same as "sky"', at=1)
    user.audit()
    assert site.jobs() == []


def test_an_outages_message_ends_with_it(user, site):
    user.open("create")
    describe(user, site)
    site.stop()
    user.press("Make the dataset")
    expect(user.page.get_by_text("The server does not answer")).to_have_count(2)
    site.start()
    expect(user.page.get_by_text("The server does not answer")).to_have_count(0)
    expect(user.field("Label")).to_have_value("sky")


def test_a_token_is_asked_for_until_it_is_right(user):
    user.page.add_init_script("sessionStorage.token = ''")
    user.open("jobs")
    for token, then in (("wrong", "did not accept"), (TOKEN, "Newest first")):
        expect(user.field("Token")).to_be_focused()
        user.page.keyboard.type(f"{token}\n")
        user.sees(then)
