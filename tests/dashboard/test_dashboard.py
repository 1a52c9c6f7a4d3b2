"""The dashboard in Chromium, against a real server that asks for a token."""

import json
import re
from threading import Thread
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from tests.support.fake_synthesizer import TASK, TEST, use_fake_synthesizer
from tests.support.forks import TOKEN, Deployment
from tests.support.generators import REVIEWS
from tests.support.models import WORDS, word_examples
from tests.support.saving import as_csv
from tests.support.servers import wait_for
from tests.support.stack import job_body

MARKUP = "<img src=x><b>"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model):
    with Deployment(
        tmp_path_factory.mktemp("dashboard"), PPLM_MODELS=tiny_model, PPLM_LEASE_SECONDS="10"
    ) as deployment:
        deployment.start_api()
        deployment.start("worker")
        yield deployment


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def page(browser, server):
    """Signed in. It must raise no error, load nothing from elsewhere and make no element of users' text."""
    page, faults, home = browser.new_page(), [], str(server.http.base_url)
    page.on("pageerror", faults.append)
    page.on(
        "request",
        lambda request: (
            request.url.startswith((f"{home}/v1/", f"{home}/dashboard/"))
            or request.url == f"{home}/"
            or faults.append(request.url)
        ),
    )
    page.goto(home)
    for token in ("wrong", TOKEN):
        expect(page.get_by_label("Token", exact=True)).to_be_focused()
        page.keyboard.type(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text("Newest first" if token == TOKEN else "did not accept")).to_be_visible()
    yield page
    page.close()
    assert not faults


def go(page, link):
    page.get_by_role("link", name=link, exact=True).first.click()


def press(page, button):
    page.get_by_role("button", name=button, exact=True).click()


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 340, "height": 640})
    assert page.locator("html").evaluate("html => html.scrollWidth") <= 340


def tab_to(page, locator):
    for _ in range(60):
        if locator.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("the keyboard does not reach it")


def test_a_prompt_is_tried_then_launched_and_built_into_a_dataset(page, tmp_path):
    go(page, "Generate")
    page.get_by_label("Prompt", exact=True).fill(MARKUP)
    page.get_by_label("Attribute", exact=True).select_option(label="own words")
    page.get_by_role("textbox", name="Own words").fill("moon, star, c++")
    page.get_by_label("Strengths").fill("1, 9")
    press(page, "Try")
    expect(page.get_by_role("alert").filter(has_text="less than or equal to 2")).to_be_visible()
    page.get_by_label("Strengths").fill("1, 2")
    press(page, "Try")
    expect(page.locator(".columns h3")).to_have_text(["unsteered", "strength 1", "strength 2"])
    expect(page.locator(".sample b")).to_have_text([MARKUP] * 6)
    assert_fits_a_phone(page)

    page.get_by_label("Name", exact=True).fill(MARKUP)
    page.get_by_label("Prompts", exact=True).fill("One\nTwo\n\nThree")
    page.get_by_label("Samples per prompt").fill("2")
    press(page, "Launch")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    go(page, "Build a dataset")
    page.get_by_label("Dataset name").fill("lakes")
    page.get_by_label("Label for unsteered").fill(MARKUP)
    page.get_by_label("Rows per label", exact=True).fill("8")
    page.get_by_label("Top up").check()
    page.get_by_label("Trim").uncheck()
    assert_fits_a_phone(page)
    press(page, "Build")
    go(page, "Open the dataset: 16 rows")
    with page.expect_download() as download:
        press(page, "Download jsonl")
    labels = [json.loads(line)["label"] for line in download.value.path().read_bytes().splitlines()]
    assert sorted(labels) == [MARKUP] * 8 + ["own words"] * 8
    with page.expect_download() as download:
        press(page, "Download Hugging Face folder")
    assert download.value.suggested_filename == "lakes.zip" and "README.md" in ZipFile(download.value.path()).namelist()
    assert_fits_a_phone(page)


def test_samples_are_filtered_highlighted_and_plotted(page, server, tiny_model):
    conditions = [{"name": MARKUP}, {"name": "sky", "attributes": [{"name": "sky", "words": WORDS}]}]
    job_id = server.submit(
        job_body(tiny_model, conditions=conditions, samples_per_prompt=4, decoding={"max_new_tokens": 30})
    )
    page.goto(f"{server.http.base_url}/#/jobs/{job_id}")
    expect(page.get_by_text("24 of 24 samples match")).to_be_visible()
    samples = server.http.get(f"/v1/jobs/{job_id}/samples").json()["items"]
    for sample, shown in zip(samples, page.locator(".sample").all(), strict=True):
        marked = {re.sub("e?s$", "", word.lower()) for word in shown.locator("mark").all_text_contents()}
        assert 1 - 0.5 ** len(marked) == sample["scores"]["attributes"]["sky"]
    scoring = [each for each in samples if each["condition"] == "sky" and each["scores"]["attributes"]["sky"] >= 0.5]
    page.get_by_label("Condition", exact=True).select_option("sky")
    page.get_by_label("Score at least").fill("0.5")
    assert scoring and page.locator(".sample").count() == len(scoring)
    for title in ("Score of sky", "Perplexity"):
        expect(page.get_by_role("img", name=f"{title}. Medians: {MARKUP}").locator(".box")).to_have_count(2)
    assert_fits_a_phone(page)


def test_jobs_are_live_and_are_cancelled_and_resumed_by_keyboard(page, server, tiny_model):
    server.submit({**job_body(tiny_model, prompts=["1" * 200]), "name": "too long"})
    job_id = server.submit({**job_body(tiny_model, samples_per_prompt=5000), "name": MARKUP + "x" * 150})
    row = page.get_by_role("row").filter(has_text="x" * 150)
    expect(row).to_contain_text(re.compile(r"[1-9]\d* of 30,000 samples, .* left"))
    expect(page.get_by_role("row").filter(has_text="too long")).to_contain_text("spec.prompts[0]")
    expect(page.get_by_role("region", name="Workers")).to_contain_text(f"work of {job_id[:8]}")
    assert page.locator("html").evaluate("html => html.scrollWidth <= innerWidth")
    tab_to(page, row.get_by_role("button"))
    for status, then in (("cancelled", "Resume"), ("running", "Cancel"), ("cancelled", "Resume")):
        page.keyboard.press("Enter")
        wait_for(lambda status=status: server.job(job_id)["status"] == status)
        expect(row.get_by_role("button", name=then)).to_be_focused()
    assert_fits_a_phone(page)


def test_a_file_is_uploaded_then_trains_an_attribute_and_gives_prompts(page, tmp_path):
    go(page, "Files and training")
    (tmp_path / "bad.csv").write_text("text,label\na,b,c")
    page.get_by_label("File to upload").set_input_files(tmp_path / "bad.csv")
    press(page, "Upload")
    expect(page.get_by_text("bad.csv, line 2: has 3 cells")).to_be_visible()
    rows = [[each["text"], MARKUP, each["label"]] for each in word_examples()]
    (tmp_path / "kinds.csv").write_bytes(as_csv([["Text", MARKUP + "s", "Kind"], *rows], "utf-16", delimiter=";"))
    page.get_by_label("File to upload").set_input_files(tmp_path / "kinds.csv")
    press(page, "Upload")
    expect(page.get_by_text("kinds.csv: 180 rows")).to_be_visible()
    page.get_by_label("Column for the label").select_option("Kind")
    page.get_by_label("Attribute name").fill("kind")
    assert_fits_a_phone(page)
    press(page, "Train or store")
    go(page, "Steer by it")
    page.get_by_label("Attribute", exact=True).select_option("kind:sea")
    page.get_by_label("New tokens").fill("1")
    page.get_by_label("Prompts from").select_option(label="kinds.csv")
    page.get_by_label("Samples per prompt").fill("1")
    press(page, "Launch")
    expect(page.get_by_text("360 of 360 samples match")).to_be_visible()
    expect(page.get_by_role("img", name="Score of kind:sea")).to_be_visible()


def test_a_vae_is_trained_with_curves_and_then_interpolates_and_embeds(page, server):
    lines = ["text,label", *(f"{each['text']},{each['label'].replace('bad', MARKUP)}" for each in REVIEWS[::4])]
    server.http.post("/v1/files?filename=reviews.csv", content="\n".join(lines)).raise_for_status()
    go(page, "Models")
    page.get_by_label("File", exact=True).select_option(label="reviews.csv")
    page.get_by_label("Model name").fill("reviews")
    page.get_by_label("Steps").fill("3")
    press(page, "Train")
    expect(page.get_by_role("img", name=re.compile(r"Held-out KL, .* at step 3"))).to_be_visible()

    go(page, "Use it")
    page.get_by_label("Task").select_option("interpolate")
    page.get_by_label("Label to write in").select_option(MARKUP)
    page.get_by_label("Prompts").fill(f"The soup | {MARKUP}")
    press(page, "Run")
    expect(page.locator(".sample")).to_have_count(5)

    go(page, "Models")
    page.get_by_label("Task").select_option("embed")
    page.get_by_label("Prompts").fill(f"The soup\n{MARKUP}")
    press(page, "Run")
    expect(page.get_by_role("region", name="Nearest neighbours").get_by_text(MARKUP)).to_have_count(2)

    go(page, "Models")
    expect(page.get_by_role("cell", name="VAE")).to_be_visible()
    assert_fits_a_phone(page)
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.get_by_text("Train one first.")).to_be_visible()


def test_a_synthesis_shows_its_rows_as_they_come_and_then_what_they_teach(browser, make_stack, monkeypatch):
    use_fake_synthesizer(monkeypatch)
    stack, page, faults = make_stack(), browser.new_page(), []
    page.on("pageerror", faults.append)
    spec = TASK | {"about": MARKUP, "model": stack.model, "test": TEST, "vary": {"tone": ["calm"]}}
    job_id = stack.http.post("/v1/jobs", json={"kind": "synthesize", "spec": spec}).json["id"]
    stack.work(3)
    Thread(target=(api := make_server("127.0.0.1", 0, stack.app, threaded=True)).serve_forever, daemon=True).start()
    page.goto(f"http://127.0.0.1:{api.port}/#/jobs/{job_id}")
    expect(page.get_by_text("sea · tone: calm")).to_have_count(2)
    stack.work()
    expect(page.get_by_text("sea · tone: calm")).to_have_count(6)
    go(page, "Open the dataset: 18 rows")
    expect(page.get_by_role("region", name="What it teaches")).to_contain_text("accuracy of 0.833 on 10 real test")
    expect(page.get_by_role("region", name="Description")).to_contain_text(MARKUP)
    assert_fits_a_phone(page)
    page.close(), api.shutdown()
    assert not faults
