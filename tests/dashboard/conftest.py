import pytest
from playwright.sync_api import sync_playwright

from tests.support.browsing import TOKEN, Site, User
from tests.support.fake_writer import use_fake_writer

# The pages poll each second.
POLL_SOONER = "{ const wait = setTimeout; window.setTimeout = (then, ms) => wait(then, ms === 1000 ? 250 : ms) }"


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=["--disable-gpu"])


@pytest.fixture
def site(make_stack, tiny_model, monkeypatch):
    use_fake_writer(monkeypatch)
    site = Site(make_stack(api_token=TOKEN, models=(tiny_model, "openai-community/gpt2")))
    yield site
    site.close()


@pytest.fixture
def user(browser, site):
    """Signed in. The pages must raise no error, load nothing from elsewhere and make no element of users' text."""
    page, faults = browser.new_page(reduced_motion="reduce"), []
    own = (f"{site.url}/v1/", f"{site.url}/dashboard/", f"{site.url}/#")
    page.add_init_script(f"sessionStorage.token ??= '{TOKEN}'")
    page.add_init_script(POLL_SOONER)
    page.on("pageerror", faults.append)
    page.on("request", lambda sent: sent.url.startswith(own) or sent.url == f"{site.url}/" or faults.append(sent.url))
    yield User(page, site)
    page.context.close()
    assert not faults
