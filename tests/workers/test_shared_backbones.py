"""Requests for one model that need different backbones of it."""

from pplm.store.queue import requests
from pplm_api.admission import admit
from tests.support.families import family_model
from tests.support.models import tiny_tokenizer
from tests.support.stack import job_body


def test_a_request_that_is_too_long_for_the_fast_backbone_stays_out_of_its_batch(make_stack, tmp_path):
    for part in (family_model("phi3"), tiny_tokenizer()):
        part.save_pretrained(model := str(tmp_path / "long-rope"))
    stack, usual = make_stack(models=(model,)), {"conditions": [{"name": "plain"}], "batch_size": None}
    specs = [job_body(model, prompts=[prompt], **usual) for prompt in ("A", "12" * 40)]
    with stack.app.app_context():
        _, shared = (requests.create_request(stack.database, admit(each, None), False)[0] for each in specs)
    stack.work()
    assert stack.job(shared)["resolved"]["general_backbone"]
    assert stack.samples(shared) == stack.samples(stack.run(**specs[1]["spec"])) != []
