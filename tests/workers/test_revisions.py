"""A model that changes or cannot be fetched while its job is under way."""

import shutil
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from safetensors.torch import load_file, save_file

from pplm.jobs.generate.generation import Generation
from tests.support.processes import Processes
from tests.support.servers import wait_for
from tests.support.stack import job_body

OLD, NEW = "a" * 40, "b" * 40
pytestmark = pytest.mark.slow


def retrain(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({name: -weight for name, weight in weights.items()}, folder / "model.safetensors", {"format": "pt"})


@pytest.fixture
def folder(tmp_path, tiny_model):
    return Path(shutil.copytree(tiny_model, tmp_path / "model"))


@pytest.mark.parametrize("worker", ["the same", "a new one", "in the middle of a chunk"])
def test_a_job_whose_model_folder_changes_fails_until_the_files_are_back(
    make_stack, folder, tiny_model, worker, monkeypatch
):
    stack, model = make_stack(models=(str(folder),)), str(folder)
    first = stack.run(model=model)
    job_id = stack.submit(model=model)
    stack.work(2)
    with monkeypatch.context() as patch:
        if worker == "in the middle of a chunk":
            run = Generation.run
            patch.setattr(Generation, "run", lambda *arguments: retrain(folder) or run(*arguments))
        else:
            stack.http.post(f"/v1/jobs/{job_id}/cancel")
            retrain(folder)
            stack.http.post(f"/v1/jobs/{job_id}/resume")
        if worker == "a new one":
            del stack.worker
        stack.work()
    job, fresh = stack.job(job_id), stack.job(stack.run(model=model))
    assert (job["error"]["code"], job["progress"]["done"], fresh["status"]) == ("model_changed", 2, "succeeded")
    assert all(each["resolved"]["model_revision"] in job["error"]["detail"] for each in (job, fresh))

    shutil.copytree(tiny_model, folder, dirs_exist_ok=True)
    (folder / "notes.txt").write_text("No part of the model.")
    stack.http.post(f"/v1/jobs/{job_id}/resume")
    stack.work()
    assert stack.samples(job_id) == stack.samples(first) != stack.samples(fresh["id"])


class Hub(BaseHTTPRequestHandler):
    """Serves /me/tiny/resolve/REVISION/FILE from a folder for each commit."""

    def do_HEAD(self):
        *_, revision, name = self.path.split("?")[0].split("/")
        commit = self.server.main if revision == "main" else revision
        is_there = "/resolve/" in self.path and (path := self.server.commits[commit] / name).is_file()
        content = path.read_bytes() if is_there else b""
        self.send_response(403 if name in self.server.withheld else 200 if is_there else 404)
        found = {"X-Repo-Commit": commit, "ETag": sha1(content).hexdigest()}
        for header in (found if is_there else {"X-Error-Code": "EntryNotFound"}).items():
            self.send_header(*header)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


def test_a_failed_download_is_resumed_at_the_commit_that_the_job_began_with(make_stack, tmp_path, folder, tiny_model):
    retrain(folder)
    stack = make_stack(models=("me/tiny", tiny_model))
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.commits, hub.main, hub.withheld = {OLD: Path(tiny_model), NEW: folder}, OLD, ["model.safetensors"]
        Thread(target=hub.serve_forever, daemon=True).start()
        environment = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "PPLM_MODELS": "me/tiny"}

        with Processes(tmp_path, HF_HUB_CACHE=str(tmp_path / "first"), **environment) as machine:
            job_id = stack.http.post("/v1/jobs", json=job_body("me/tiny", samples_per_prompt=30)).json["id"]
            machine.start_worker()
            error = wait_for(lambda: stack.job(job_id)["error"])
            assert error["code"] == "model_unavailable" and "me/tiny" in error["detail"]
            hub.withheld = []
            stack.http.post(f"/v1/jobs/{job_id}/resume")
            wait_for(lambda: stack.job(job_id)["progress"]["done"])
            assert stack.http.post(f"/v1/jobs/{job_id}/cancel").json["progress"]["done"] < 180

        hub.main = NEW
        with Processes(tmp_path, HF_HUB_CACHE=str(tmp_path / "second"), **environment) as machine:
            stack.http.post(f"/v1/jobs/{job_id}/resume")
            machine.start_worker()
            assert wait_for(lambda: stack.job(job_id)["result"] or stack.job(job_id)["error"])["samples"] == 180
        hub.shutdown()
    assert stack.job(job_id)["resolved"]["model_revision"] == OLD
    texts = [[each["token_ids"] for each in stack.samples(one)] for one in (job_id, stack.run(samples_per_prompt=30))]
    assert texts[0] == texts[1]
