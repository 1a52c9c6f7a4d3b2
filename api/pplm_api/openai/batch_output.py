"""A stored batch as OpenAI's batch object, and its output and error files, which are read from its jobs."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, groupby, islice

from pplm.errors import invalid
from pplm.spec import limits
from pplm.spec.job import ACTIVE
from pplm.spec.sample import Sample
from pplm.store.database import Database
from pplm.store.queue import jobs
from pplm.store.results import batches, samples
from pplm.store.results.batches import BatchJob, StoredBatch
from pplm_api.openai.errors import refusal, renamed
from pplm_api.openai.replies import Json, Reply, fingerprint
from pplm_api.openai.requests import ENDPOINTS


def result_file_id(batch: StoredBatch, kind: str) -> str:
    return f"file-{kind}-{batch.id}"


def batch_object(database: Database, batch: StoredBatch) -> Json:
    status, total = _status(batch), batch.about["requests"]
    completed = sum(_answered(database, job) for job in batch.jobs)
    has_ended = status != "in_progress"
    failed = total - completed if has_ended else batch.about["refused"] + sum(job.refused for job in batch.jobs)
    faults = batch.about["faults"] or list(_faults(batch) if status == "failed" else ())
    times: dict[str, int | None] = dict.fromkeys(
        f"{name}_at" for name in ("finalizing", "completed", "failed", "expires", "expired", "cancelling", "cancelled")
    )
    if has_ended:
        times[f"{status}_at"] = _seconds(max([batch.created_at, *(j.finished_at for j in batch.jobs if j.finished_at)]))
    has_files = status in ("completed", "cancelled")
    return {
        "id": f"batch_{batch.id}",
        "object": "batch",
        **{name: batch.about[name] for name in ("endpoint", "input_file_id", "completion_window", "metadata")},
        "status": status,
        "errors": {"object": "list", "data": faults} if faults else None,
        "output_file_id": result_file_id(batch, "output") if has_files and completed else None,
        "error_file_id": result_file_id(batch, "error") if has_files and failed else None,
        "created_at": _seconds(batch.created_at),
        "in_progress_at": _seconds(batch.created_at) if batch.jobs else None,
        **times,
        "request_counts": {"total": total, "completed": completed, "failed": failed},
        "pplm": {"jobs": [job.id for job in batch.jobs]},
    }


def result_file(database: Database, batch: StoredBatch, kind: str) -> Iterator[bytes]:
    """The pieces of the output file or the error file, as JSONL."""
    lines = _answers(database, batch) if kind == "output" else _errors(database, batch)
    while page := list(islice(lines, limits.PAGE // 10)):
        yield "".join(json.dumps(line) + "\n" for line in page).encode()


def _status(batch: StoredBatch) -> str:
    statuses = {job.status for job in batch.jobs}
    if batch.about["faults"] or statuses == {"failed"}:
        return "failed"
    if statuses & set(ACTIVE):
        return "in_progress"
    return "expired" if None in statuses else "cancelled" if "cancelled" in statuses else "completed"


def _answered(database: Database, job: BatchJob) -> int:
    """How many of a job's requests have all their choices. While it runs, that is an estimate."""
    requests = job.requests - job.refused
    if job.status in ("failed", "cancelled") and job.done and job.total != requests:
        return sum(1 for _ in _answered_requests(database, job))
    return requests * job.done // job.total if job.total else 0


def _answered_requests(database: Database, job: BatchJob) -> Iterator[list[Sample]]:
    made = chain.from_iterable(samples.read_in_order(database, job.id, job.done))
    for _, group in groupby(made, lambda sample: sample.metadata["line"]):
        if len(own := list(group)) == own[0].metadata["choices"]:
            yield own


def _answers(database: Database, batch: StoredBatch) -> Iterator[Json]:
    is_chat, created = batch.about["endpoint"] == "/v1/chat/completions", _seconds(batch.created_at)
    for job in batch.jobs:
        weights = fingerprint(job.resolved)
        for own in _answered_requests(database, job):
            about = own[0].metadata
            reply = Reply(is_chat, f"{job.id}-{about['line']}", created, job.model, weights, about.get("echo", False))
            response = {"status_code": 200, "request_id": reply.id, "body": reply.whole(own, job.id, job.warnings)}
            yield {"id": f"batch_req_{reply.id}", "custom_id": about["custom_id"], "response": response, "error": None}


def _errors(database: Database, batch: StoredBatch) -> Iterator[Json]:
    for at, each in enumerate(batches.refused_requests(database, batch.id)):
        yield _refused_line(f"{batch.id}-{at}", each)
    parameter = ENDPOINTS[batch.about["endpoint"]].prompts_parameter
    for job in batch.jobs:
        if job.status == "succeeded" and not job.refused:
            continue
        lacking = {each["metadata"]["line"]: each["metadata"] for each in jobs.get_spec(database, job.id)["prompts"]}
        for line, message in batches.lines_refused_by(database, job.id).items():
            cause = renamed(invalid(parameter, message), str)
            yield _refused_line(f"{job.id}-{line}", refusal(lacking.pop(line)["custom_id"], cause))
        if job.status in ("failed", "cancelled"):
            error = {"code": "batch_cancelled", "message": "The batch was cancelled before this request was done."}
            if job.error:
                error = {"code": job.error["code"], "message": f"Its job {job.id} failed: {job.error['detail']}"}
            for own in _answered_requests(database, job):
                del lacking[own[0].metadata["line"]]
            for line, about in lacking.items():
                named = {"id": f"batch_req_{job.id}-{line}", "custom_id": about["custom_id"]}
                yield named | {"response": None, "error": error}


def _refused_line(name: str, refused: Json) -> Json:
    response = {"status_code": refused["status"], "request_id": name, "body": refused["body"]}
    return {"id": f"batch_req_{name}", "custom_id": refused["custom_id"], "response": response, "error": None}


def _faults(batch: StoredBatch) -> Iterator[Json]:
    """Why the batch's first job failed, by line where the cause is a prompt."""
    error = batch.jobs[0].error or {}
    for message in [each["message"] for each in error["errors"]] or [error["detail"]]:
        line = re.search(r'prompt "line (\d+)', message)
        yield {"code": error["code"], "message": message, "line": line and int(line[1]), "param": None}


def _seconds(time: datetime) -> int:
    return int(time.timestamp())
