"""What a check says of the lengths of prompts."""

import pytest

from tests.support.fake_writer import TASK
from tests.support.stack import job_body

LONG = "lake " * 2_000


@pytest.fixture
def check(make_stack):
    stack = make_stack(extra_models=("some/model",))
    return lambda body: stack.http.post("/v1/jobs/check", json=body).json


def test_prompts_that_are_sure_to_fit_get_no_warning(check, tiny_model):
    for body in (job_body(tiny_model), job_body("gpt2"), {"kind": "synthesize", "spec": TASK}):
        assert check(body)["warnings"] == []


def test_a_prompt_that_is_sure_not_to_fit_is_refused(check):
    (error,) = check(job_body("gpt2", prompts=["A", LONG]))["errors"]
    assert error["field"] == "spec.prompts[1]" and "holds 1,024" in error["message"]


def test_any_other_is_said_not_to_have_been_checked(check, tiny_model):
    described = [{"name": "c", "attributes": [{"description": "a remark " * 20}]}]
    for body in (
        job_body(tiny_model, prompts=[LONG]),
        job_body(tiny_model, conditions=[{"name": "c", "template": LONG + "{text}"}]),
        job_body(tiny_model, conditions=[{"name": "c", "system": LONG}]),
        job_body(tiny_model, conditions=described),
        job_body(tiny_model, decoding={"max_new_tokens": 200}),
        job_body("gpt2", prompts=["湖" * 600]),
        job_body("some/model"),
        {"kind": "synthesize", "spec": TASK | {"model": tiny_model}},
    ):
        (warning,) = check(body)["warnings"]
        assert warning.startswith("Prompt lengths were not checked")
