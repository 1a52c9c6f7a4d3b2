"""The HTTP API from Python. It imports no torch."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self
from urllib.parse import quote
from uuid import uuid4

from pplm.catalog.trained import FILE_NAME
from pplm.client import paths
from pplm.client.calls import Calls
from pplm.errors import PplmError, invalid, quoted
from pplm.jobs.cloning import overridden
from pplm.spec import limits
from pplm.spec.attributes.references import Attribute
from pplm.spec.attributes.stored import AttributeDetail, AttributeSummary
from pplm.spec.datasets.dataset import Dataset, DatasetSummary
from pplm.spec.datasets.review import ReviewedRow
from pplm.spec.files import File, FileSummary
from pplm.spec.generation.prompts import as_text
from pplm.spec.job import ACTIVE, Checked, Job, Status
from pplm.spec.parsing import check_plain, parse
from pplm.spec.sample import Sample

AnyPath = str | os.PathLike[str]
_POLL_SECONDS = 0.5


class Client:
    """A client of the HTTP API.

    `url` defaults to PPLM_URL or else to a local `pplm serve`, and `token` to PPLM_API_TOKEN.

    Every call is safe to repeat, so a lost answer or a restart of the server is tried again for a minute.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        url = url or os.environ.get("PPLM_URL") or "http://127.0.0.1:8000"
        if not url.startswith(("http://", "https://")):
            raise invalid("url", f"{quoted(url)} must start with http:// or https://.")
        self._calls = Calls(url, token or os.environ.get("PPLM_API_TOKEN"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._calls.http.close()

    def submit(self, job: Mapping[str, Any], *, idempotency_key: str | None = None) -> Job:
        """Submit the body of `POST /v1/jobs`. Any file that its spec names may be a local path, which is uploaded."""
        return self._submit(job, idempotency_key, None)

    def preview(self, job: Mapping[str, Any], samples: int = 20) -> Job:
        """Submit about so many of a job's samples. Once it ends, `resolved["projected_seconds"]` is for them all."""
        return self._submit(job, None, samples)

    def check(self, job: Mapping[str, Any]) -> Checked:
        """Raise what submitting the job would, or else give its size and warnings. Nothing starts."""
        return Checked.model_validate(self._post("/v1/jobs/check", self._with_uploads(job)))

    def clone(
        self, job: Job | str, changes: Mapping[str, Any] | None = None, *, idempotency_key: str | None = None
    ) -> Job:
        """Submit a job again. `changes` is laid over its body, such as {"spec": {"decoding": {"top_k": 40}}}."""
        body = self._with_uploads({"kind": self.get(job).kind, **(changes or {})})
        if "kind" not in (changes or {}):
            del body["kind"]
        return Job.model_validate(self._post(f"{_job_path(job)}/clone", body, idempotency_key))

    def train(self, **spec: Any) -> Job:
        """Submit a `train_classifier` job with this spec."""
        return self.submit({"kind": "train_classifier", "spec": spec})

    def train_style(self, **spec: Any) -> Job:
        """Submit a `train_style` job with this spec."""
        return self.submit({"kind": "train_style", "spec": spec})

    def build(self, **spec: Any) -> Job:
        """Submit a `build_dataset` job with this spec."""
        return self.submit({"kind": "build_dataset", "spec": spec})

    def synthesize(self, **spec: Any) -> Job:
        """Submit a `synthesize` job with this spec."""
        return self.submit({"kind": "synthesize", "spec": spec})

    def label(self, **spec: Any) -> Job:
        """Submit a `label` job with this spec."""
        return self.submit({"kind": "label", "spec": spec})

    def get(self, job: Job | str) -> Job:
        return Job.model_validate(self._calls.json("GET", _job_path(job)))

    def jobs(self, status: Status | None = None, **filters: Any) -> Iterator[Job]:
        """The jobs, newest first. The filters are `name`, `q`, `kind`, and a dictionary of `metadata`."""
        return map(Job.model_validate, self._listed("/v1/jobs", status=status, **_list_query(filters)))

    def set_priority(self, job: Job | str, priority: int) -> Job:
        return Job.model_validate(self._calls.json("PATCH", _job_path(job), json={"priority": priority}))

    def cancel(self, job: Job | str) -> Job:
        return Job.model_validate(self._calls.json("POST", f"{_job_path(job)}/cancel"))

    def resume(self, job: Job | str) -> Job:
        return Job.model_validate(self._calls.json("POST", f"{_job_path(job)}/resume"))

    def delete(self, job: Job | str) -> None:
        """Delete a job that has ended, with its samples."""
        self._calls.json("DELETE", _job_path(job), may_repeat=False)

    def wait(
        self, job: Job | str, *, timeout: float | None = None, on_progress: Callable[[Job], None] | None = None
    ) -> Job:
        """The job once it has succeeded. Raises PplmError if it fails or is cancelled, or else TimeoutError."""
        start = time.monotonic()
        while True:
            job = self.get(job)
            if on_progress:
                on_progress(job)
            if job.status not in ACTIVE:
                return _succeeded(job)
            if timeout is not None and time.monotonic() - start >= timeout:
                raise TimeoutError(f"Job {job.id} is still {job.status}, and goes on. {job.waiting or ''}".strip())
            time.sleep(_POLL_SECONDS)

    def samples(self, job: Job | str, *, follow: bool = True, **filters: Any) -> Iterator[Sample]:
        """Each sample once, as it is stored, and then PplmError if the job did not succeed.

        With `follow=False`, those stored so far. `filters` are the route's, and with a `sort` it waits for them all.
        """
        if follow and filters.get("sort"):
            self.wait(job)
        after, query = None, {**filters, "limit": limits.PAGE}
        while True:
            page = self._calls.json("GET", f"{_job_path(job)}/samples", params={**query, "after": after})
            yield from map(Sample.model_validate, page["items"])
            after, is_last = page["next"], len(page["items"]) < limits.PAGE
            if (is_last and not follow) or (page["done"] and filters.get("sort")):
                return
            if page["done"] and (ended := self.get(job)).status not in ACTIVE and ended.progress.done <= int(after):
                _succeeded(ended)
                return
            time.sleep(_POLL_SECONDS * is_last)

    def export(
        self, job: Job | str, path: AnyPath, *, partial: bool = False, format: str | None = None, **filters: Any
    ) -> None:
        """Write a job's samples, in the format that the path's extension names, or as `sft` or `preference`."""
        self._download(_job_path(job), Path(path), paths.SAMPLE_FORMATS, format, partial=partial, **filters)

    def upload(
        self,
        path: AnyPath,
        *,
        sheet: str | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        text_column: str | None = None,
        label_column: str | None = None,
        remember: bool = True,
    ) -> File:
        """Store a file, and return how it is read. The options stay with the file, unless `remember` is false."""
        content, headers = paths.read_bounded(Path(path)), {"Content-Type": "application/octet-stream"}
        name = os.fsencode(Path(path).name).decode(errors="replace")
        query = {"filename": name, "sheet": sheet, "header": header, "encoding": encoding, "delimiter": delimiter}
        query |= {"text": text_column, "label": label_column, "remember": None if remember else False}
        answer = self._calls.json("POST", "/v1/files", params=query, content=content, headers=headers)
        return File.model_validate(answer)

    def files(self) -> Iterator[FileSummary]:
        return map(FileSummary.model_validate, self._listed("/v1/files"))

    def dataset(self, dataset: Job | str) -> Dataset:
        """A dataset's counts and report, by its id or from the job that made it."""
        return Dataset.model_validate(self._calls.json("GET", self._dataset_path(dataset)))

    def datasets(self, **filters: Any) -> Iterator[DatasetSummary]:
        """Newest first, with the filters of `jobs`."""
        return map(DatasetSummary.model_validate, self._listed("/v1/datasets", **_list_query(filters)))

    def export_dataset(
        self, dataset: Job | str, path: AnyPath, *, split: str | None = None, format: str | None = None, **filters: Any
    ) -> None:
        """Write a dataset's reviewed rows. A path with no extension becomes a Hugging Face folder, as does a .zip."""
        self._download(self._dataset_path(dataset), Path(path), paths.DATASET_FORMATS, format, split=split, **filters)

    def export_model(self, name: str, folder: AnyPath, *, version: int | None = None) -> None:
        """Write a trained generator into a folder, which `pplm.generate` then takes as its `model`."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        with paths.whole_or_not_at_all(Path(folder, FILE_NAME)) as file:
            self._calls.download(f"/v1/models/{quote(name, safe='')}/export", {"version": version}, file)

    def push(
        self, dataset: Job | str, repo: str, *, private: bool = True, metadata: bool = False, real_texts: bool = False
    ) -> str:
        """Upload a dataset's reviewed rows to the Hugging Face Hub with this machine's login. Returns its address.

        Your own texts go without their `metadata` unless that is true, and in public only with `real_texts`.
        """
        from pplm.client.hub import check_repo, push_folder

        check_repo(repo)
        with TemporaryDirectory() as scratch:
            self.export_dataset(dataset, folder := Path(scratch, "dataset"))
            return push_folder(folder, repo, private, metadata, real_texts)

    def delete_dataset(self, dataset: Job | str, *, force: bool = False) -> None:
        """Delete a dataset with its review. force: even if it has decisions that its later versions lack."""
        self._calls.json("DELETE", self._dataset_path(dataset), may_repeat=False, params={"force": force or None})

    def rows(self, dataset: Job | str, **filters: Any) -> Iterator[ReviewedRow]:
        """A dataset's rows with the decisions on them applied. `sort="-doubt"` gives the most doubtful first."""
        path = f"{self._dataset_path(dataset)}/rows"
        return (self._seen(path, each) for each in self._listed(path, **{"limit": limits.PAGE, **filters}))

    def decide(self, dataset: Job | str, decisions: Iterable[Mapping[str, Any]]) -> None:
        """Store decisions, each a `row` with a `status`, a `label` or a `text`. They are sent 1,000 at a time.

        Raises PplmError if one would replace a decision that this client has neither made nor read.
        """
        path, rest = f"{self._dataset_path(dataset)}/rows", iter(decisions)
        while page := list(islice(rest, limits.PAGE)):
            seen = [{"etag": self._etags.get((path, str(each.get("row"))), ""), **each} for each in page]
            check_plain(body := {"rows": seen})
            for each in self._calls.json("PATCH", path, json=body)["items"]:
                self._seen(path, each)

    def revise(self, dataset: Job | str, **spec: Any) -> Job:
        """Submit the job that makes a dataset's next version from the decisions on it."""
        return self.submit({"kind": "revise_dataset", "spec": {"dataset": self.dataset(dataset).id, **spec}})

    def more_like_kept(self, dataset: Job | str, **spec: Any) -> Job:
        """Submit a `synthesize` job whose examples are the rows that were kept. `spec` overrides its fields."""
        body = self._calls.json("GET", f"{self._dataset_path(dataset)}/more")
        return self.synthesize(**overridden(body["spec"], spec))

    def attributes(self) -> Iterator[AttributeSummary]:
        """The built-in attributes, and then the stored ones."""
        return map(AttributeSummary.model_validate, self._calls.json("GET", "/v1/attributes")["items"])

    def attribute(self, name: str, *, version: int | None = None) -> AttributeDetail:
        """A version of an attribute with its words or description, by default the newest."""
        return AttributeDetail.model_validate(
            self._calls.json("GET", _attribute_path(name), params={"version": version})
        )

    def store_attribute(self, body: Mapping[str, Any]) -> AttributeDetail:
        """Store the body of `POST /v1/attributes`. It is tried once, since every call makes a version."""
        check_plain(body := dict(body))
        return AttributeDetail.model_validate(self._calls.json("POST", "/v1/attributes", may_repeat=False, json=body))

    def export_attribute(self, name: str, path: AnyPath, *, version: int | None = None) -> None:
        """Write an attribute as .json, which can be stored again, or a bag's words as .txt."""
        form = paths.checked_output(Path(path), (".json", ".txt"), "path").removeprefix(".")
        with paths.whole_or_not_at_all(Path(path)) as file:
            self._calls.download(f"{_attribute_path(name)}/export", {"format": form, "version": version}, file)

    def delete_attribute(self, name: str, *, version: int | None = None) -> None:
        """Delete a version of a stored attribute, by default every one. Jobs that have it keep it."""
        self._calls.json("DELETE", _attribute_path(name), may_repeat=False, params={"version": version})

    @cached_property
    def _etags(self) -> dict[tuple[str, str], str]:
        """The decisions that this client has made or read, by their dataset's path and their row."""
        return {}

    def _seen(self, path: str, fields: Any) -> ReviewedRow:
        row = ReviewedRow.model_validate(fields)
        if row.etag or (path, str(row.row)) in self._etags:
            self._etags[path, str(row.row)] = row.etag
        return row

    def _submit(self, job: Mapping[str, Any], key: str | None, preview: int | None) -> Job:
        return Job.model_validate(self._post("/v1/jobs", self._with_uploads(job), key, preview=preview))

    def _with_uploads(self, job: Mapping[str, Any], folder: Path = Path()) -> dict[str, Any]:
        check_plain(body := paths.with_uploads(job, lambda path, how: self.upload(path, **how).id, folder))
        return body

    def _post(self, path: str, body: Any, key: str | None = None, **params: Any) -> Any:
        content = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
        headers = {"Content-Type": b"application/json", "Idempotency-Key": (key or uuid4().hex).encode()}
        return self._calls.json("POST", path, params=params, content=content, headers=headers)

    def _listed(self, path: str, **params: Any) -> Iterator[Any]:
        while True:
            page = self._calls.json("GET", path, params=params)
            yield from page["items"]
            if (after := page["next"]) is None:
                return
            params["after"] = after

    def _dataset_path(self, dataset: Job | str) -> str:
        if isinstance(dataset, Job):
            built = self.get(dataset)
            if "dataset" not in (result := built.result or {}):
                raise PplmError(
                    f"Job {built.id} ({built.kind}, {built.status}) has made no dataset.", "job_not_succeeded"
                )
            dataset = str(result["dataset"])
        return f"/v1/datasets/{_segment(dataset)}"

    def _download(self, owner: str, path: Path, formats: Mapping[str, str], form: str | None, **params: Any) -> None:
        named = formats[paths.checked_output(path, formats, "path")]
        if form not in (None, named) and named != ("hf" if form == "classifier" else "jsonl"):
            extension = ".zip" if form == "classifier" else ".jsonl"
            raise invalid("path", f"{quoted(path.name)} is for {named}, not {form}. End it with {extension}.")
        if form and form != named and form in formats.values():
            raise invalid("format", f"{quoted(form)} is chosen by the path's extension. Change that, and remove this.")
        with paths.whole_or_not_at_all(path) as file:
            self._calls.download(f"{owner}/export", {"format": form or named, **params}, file)


def _list_query(filters: Mapping[str, Any]) -> dict[str, Any]:
    return {**filters, "metadata": [f"{key}={as_text(each)}" for key, each in (filters.get("metadata") or {}).items()]}


def _job_path(job: Job | str) -> str:
    return f"/v1/jobs/{_segment(job.id if isinstance(job, Job) else job)}"


def _attribute_path(name: str) -> str:
    parse(Attribute, {"name": name})
    return f"/v1/attributes/{quote(name)}"


def _segment(given: str) -> str:
    if not (given.isascii() and given.isalnum()):
        raise invalid("id", f"{quoted(given)} is no job's id, nor a dataset's. `pplm list` shows them.")
    return given


def _succeeded(job: Job) -> Job:
    if job.error:
        raise PplmError(f"The job failed. {job.error.detail}", job.error.code)
    if job.status == "cancelled":
        raise PplmError(f"The job was cancelled. `pplm resume {job.id}` carries on with it.", "cancelled")
    return job
