"""The dashboard in Chromium, against the real API and a real worker that run in threads of the test's process."""

import csv
import io
from threading import Event, Lock, Thread

from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect
from werkzeug.serving import make_server

from tests.support.fake_writer import TASK, TEST
from tests.support.servers import wait_for

TOKEN = "s3cret-t0ken"
MARKUP = "<img src=x><b>"
# Only these come back, since the full result takes longer to hand over than to find.
_SERIOUS_FINDINGS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
  .filter(each => ["serious", "critical"].includes(each.impact))
  .map(each => [each.id, each.nodes.map(node => node.html)])"""
_BROKEN_WORDS = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range(), broken = [];
  while (walker.nextNode()) {
    for (const word of walker.currentNode.data.matchAll(/(?<!\\S)[A-Za-z]{2,12}(?!\\S)/g)) {
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      const { parentElement } = walker.currentNode, isShown = parentElement.getBoundingClientRect().width > 1;
      if (isShown && !parentElement.closest("thead") && range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""
_DROP = """(place, [name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  place.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
expect.set_options(timeout=30_000)


class Site:
    """A stack behind a port. Its worker rests while `pause` is held."""

    def __init__(self, stack):
        self.stack, self.http, self.model, self.pause, self.port = stack, stack.http, stack.model, Lock(), 0
        self.http.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {TOKEN}"
        self._closed, self._worker = Event(), Thread(target=self._work)
        self.start()
        self._worker.start()

    def start(self):
        self._server = make_server("127.0.0.1", self.port, self.stack.app, threaded=True)
        self.port, self.url = self._server.port, f"http://127.0.0.1:{self._server.port}"
        Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def close(self):
        for job in self.get("jobs")["items"]:
            self.http.post(f"/v1/jobs/{job['id']}/cancel")
        self._closed.set()
        self._worker.join()
        self.stop()

    def _work(self):
        while not self._closed.wait(0.05):
            with self.pause:
                self.stack.work(1)

    def get(self, path):
        return self.http.get(f"/v1/{path}").json

    def jobs(self):
        return self.get("jobs")["items"]

    def last_spec(self):
        return self.get(f"jobs/{self.jobs()[0]['id']}/spec")

    def ended(self, job_id):
        wait_for(lambda: self.stack.job(job_id)["status"] not in ("queued", "running"))
        return self.stack.job(job_id)

    def run(self, kind, **spec):
        response = self.http.post("/v1/jobs", json={"kind": kind, "spec": spec})
        assert response.status_code == 202, response.json
        return self.ended(response.json["id"])

    def dataset(self, **spec):
        return self.run("synthesize", **TASK | {"model": self.model, "test": TEST} | spec)["result"]["dataset"]


class User:
    """Finds things by the words on the page."""

    def __init__(self, page, site):
        self.page, self._site = page, site

    def open(self, path):
        self.page.goto(f"{self._site.url}/#/{path}")

    def go(self, link):
        if link in ("Jobs", "Generate", "Files", "Attributes", "Models"):
            self.page.get_by_text("More", exact=True).click()
        self.page.get_by_role("link", name=link, exact=True).first.click()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()

    def keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def field(self, label, at=0):
        return self.page.get_by_label(label, exact=True).filter(visible=True).nth(at)

    def fill(self, values, at=0):
        for label, value in values.items():
            self.field(label, at).fill(value)

    def choose(self, label, text, at=0):
        option = self.field(label, at).locator("option").filter(has_text=text).first
        self.field(label, at).select_option(option.get_attribute("value"))

    def chosen(self, label, at=0):
        return self.field(label, at).locator("option:checked")

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def sees(self, text):
        self.page.get_by_text(text).filter(visible=True).first.wait_for()

    def is_marked(self, label, words, at=0):
        """The field says what is wrong with it, in no programmer's terms."""
        expect(self.field(label, at)).to_have_attribute("aria-invalid", "true")
        fault = self.field(label, at).locator("~ .fault")
        expect(fault).to_contain_text(words)
        assert not any(jargon in fault.inner_text() for jargon in ("spec.", "_", "Input should"))

    def upload(self, name, content):
        with self.page.expect_file_chooser() as chooser:
            self.button("Upload a file").first.click()
        chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})

    def drop(self, place, name, content):
        place.evaluate(_DROP, [name, list(content)])

    def delete(self, what):
        self.page.once("dialog", lambda dialog: dialog.accept())
        self.press(f"Delete {what}")

    def download(self, form):
        self.choose("Format", form)
        with self.page.expect_download() as download:
            self.press("Download")
        return download.value

    def download_rows(self):
        content = self.download("CSV").path().read_bytes()
        assert content.startswith(b"\xef\xbb\xbf"), "without it, Excel garbles UTF-8"
        return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))

    def tab_to(self, locator):
        for _ in range(80):
            if locator.evaluate("element => element === document.activeElement"):
                return
            self.keys("Tab")
        raise AssertionError("the keyboard does not reach it")

    def audit(self):
        """The page fits a phone, and has no serious finding of axe-core there. No width breaks a short word."""
        size = self.page.viewport_size
        for width in (1100, 1000, 780, 340):
            self.page.set_viewport_size({"width": width, "height": 640})
            assert not (broken := self.page.evaluate(_BROKEN_WORDS)), (width, broken)
        assert self.page.locator("html").evaluate("html => html.scrollWidth") <= 340
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE_SCRIPT)
        assert not (findings := self.page.evaluate(_SERIOUS_FINDINGS)), findings
        self.page.set_viewport_size(size)
