"""A batch's input file as jobs: one for each set of parameters that its lines have."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pplm.errors import InvalidInput, MalformedJson, invalid, quoted
from pplm.jobs.kind import Accepted
from pplm.spec import limits
from pplm.spec.fields import Name, Request
from pplm.spec.generation.prompts import Prompt
from pplm.spec.parsing import check_plain, parse, read_json, validate
from pplm_api.admission import admit
from pplm_api.openai.errors import refusal, renamed, renaming
from pplm_api.openai.replies import Json
from pplm_api.openai.requests import ENDPOINTS, CompletionRequest, GenerationRequest

REQUESTS = 50_000
JOBS = 1_000
_FAULTS_SHOWN = 20
_CUSTOM_ID = re.compile(rb'"custom_id"\s*:\s*("(?:[^"\\]|\\.){0,1200}")')
_ONE_PROMPT = re.compile(r"spec\.prompts\[\d+\]")


class _Line(Request):
    custom_id: Name
    method: Literal["POST"]
    url: str
    body: dict[str, Any]


class _Member(NamedTuple):
    custom_id: str
    prompts: list[Json]


@dataclass
class BatchInput:
    """faults: what is wrong with the file, which then makes no job. refused: the requests that no job takes."""

    requests: int = 0
    jobs: list[tuple[Accepted, int]] = field(default_factory=list)  # each with the number of its requests
    refused: list[Json] = field(default_factory=list)
    faults: list[Json] = field(default_factory=list)


def numbered_lines(content: bytes) -> Iterator[tuple[int, bytes]]:
    return ((number, line) for number, line in enumerate(io.BytesIO(content), 1) if line.strip())


def read_batch(content: bytes, endpoint: str, batch_id: str) -> BatchInput:
    """A fault of one line refuses that line. The file fails if no line is a request, or if its ids are ambiguous."""
    found, prompts = BatchInput(), 0
    groups: dict[str, list[_Member]] = defaultdict(list)
    firsts: dict[str, GenerationRequest] = {}
    seen: dict[str, int] = {}
    malformed: list[Json] = []
    for number, raw in numbered_lines(content):
        found.requests += 1
        line = _read_line(raw, number, endpoint)
        custom_id = line.custom_id if isinstance(line, _Line) else _custom_id(raw)
        if custom_id is not None and seen.setdefault(custom_id, number) != number:
            cause = f"custom_id: {quoted(custom_id)} is already on line {seen[custom_id]}. Change one."
            found.faults.append(_fault("duplicate_custom_id", cause, number, "custom_id"))
        if not isinstance(line, _Line):
            malformed.append(line)
            error = {"message": f"Line {number}: {line['message']}", "type": "invalid_request_error"}
            error |= {"param": line["param"], "code": line["code"]}
            found.refused.append({"custom_id": custom_id, "status": 400, "body": {"error": error}})
        else:
            try:
                asked = parse(ENDPOINTS[endpoint], line.body)
                member = _Member(line.custom_id, _prompts(asked, line.custom_id, number))
            except InvalidInput as refused:
                found.refused.append(refusal(line.custom_id, refused))
            else:
                groups[key := json.dumps(asked.settings(), sort_keys=True)].append(member)
                firsts.setdefault(key, asked)
                prompts += len(member.prompts)
        if most := _exceeded(found.requests, len(groups), prompts):
            found.faults.append(_fault("limit_exceeded", f"A batch holds at most {most}. Split the file.", number))
            break
    if not found.requests:
        found.faults.append(_fault("empty_file", "The file holds no request. Put one on each line.", None))
    if found.faults or len(malformed) == found.requests:
        shown = [*found.faults, *malformed][:_FAULTS_SHOWN]
        return BatchInput(faults=sorted(shown, key=lambda fault: fault["line"]))
    for key, members in groups.items():
        _add_job(found, firsts[key], batch_id, members)
    return found


def _exceeded(requests: int, jobs: int, prompts: int) -> str | None:
    counts = (
        (requests, REQUESTS, "requests"),
        (jobs, JOBS, "different sets of parameters"),
        (prompts, limits.PROMPTS, "prompts"),
    )
    return next((f"{most:,} {name}" for count, most, name in counts if count > most), None)


def _custom_id(raw: bytes) -> str | None:
    """The id that a line which is no request seems to have, so that its sender can match the error to it."""
    with suppress(ValueError):
        if found := _CUSTOM_ID.search(raw):
            return str(json.loads(found[1]))
    return None


def _read_line(raw: bytes, number: int, endpoint: str) -> _Line | Json:
    """The line as a request to this endpoint, or else its fault. Its body is not checked yet."""
    try:
        data = read_json(raw.rstrip(), number)
        check_plain(data | {"body": None} if isinstance(data, dict) else data)
        line = validate(_Line, data)
    except MalformedJson as error:
        return _fault("invalid_json_line", str(error), number)
    except InvalidInput as error:
        return _fault("invalid_request", str(error), number, error.errors[0].field)
    if line.url != endpoint:
        cause = f"url: {quoted(line.url)} is not the batch's endpoint, {endpoint}. Change one."
        return _fault("mismatched_endpoint", cause, number, "url")
    return line


def _add_job(found: BatchInput, first: GenerationRequest, batch_id: str, members: list[_Member]) -> None:
    """Add the job of these lines, less those that are refused."""

    def refusals(some: list[_Member], outcome: Accepted | InvalidInput) -> Iterator[Json]:
        if isinstance(outcome, Accepted):
            return
        if len(some) > 1 and _ONE_PROMPT.fullmatch(outcome.errors[0].field):
            for half in (some[: len(some) // 2], some[len(some) // 2 :]):
                yield from refusals(half, _admit(first, batch_id, half))
        else:
            error = renamed(outcome, first.parameter)
            yield from (refusal(each.custom_id, error) for each in some)

    outcome = _admit(first, batch_id, members)
    if refused := {each["custom_id"]: each for each in refusals(members, outcome)}:
        found.refused += refused.values()
        if not (members := [each for each in members if each.custom_id not in refused]):
            return
        outcome = _admit(first, batch_id, members)
    if isinstance(outcome, Accepted):
        found.jobs.append((outcome, len(members)))
    else:
        found.refused += [refusal(each.custom_id, renamed(outcome, first.parameter)) for each in members]


def _admit(first: GenerationRequest, batch_id: str, members: list[_Member]) -> Accepted | InvalidInput:
    spec = first.settings() | {"prompts": [prompt for each in members for prompt in each.prompts]}
    try:
        return admit({"name": f"Batch {batch_id}", "spec": spec}, None)
    except InvalidInput as error:
        return error


def _prompts(asked: GenerationRequest, custom_id: str, number: int) -> list[Json]:
    """A request's prompts, each with what its line of output needs. They are checked here, to refuse no other line."""
    if asked.stream:
        raise invalid("stream", "does not go with a batch. Remove it.")
    prompts, seed = asked.prompts(), asked.job_seed()
    about = {"custom_id": custom_id, "line": number, "choices": len(prompts) * asked.n}
    about |= {"echo": True} if isinstance(asked, CompletionRequest) and asked.echo else {}
    for at, prompt in enumerate(prompts):
        prompt |= {"id": f"line {number}" + f", prompt {at}" * (len(prompts) > 1), "metadata": about}
        prompt |= {} if seed is None else {"seed": (seed + at) % 2**53}
        with renaming(lambda name: name if name.startswith("messages") else asked.prompts_parameter):
            validate(Prompt, prompt)
    return prompts


def _fault(code: str, message: str, line: int | None, parameter: str | None = None) -> Json:
    return {"code": code, "message": message, "line": line, "param": parameter}
