"""A grammar that is closed early says so, and one that the model closes does not."""

from dataclasses import replace

import pytest
import torch

from pplm.decode.constraints.tokens import token_table
from pplm.jobs.generate.generation import Generation
from pplm.spec.generation.generate import GenerateSpec
from pplm.steering.base import LogitsProcessor
from tests.support.models import decode, tiny_backbone

FIELDS = {"a": {"type": "string"}, "b": {"type": "array", "items": {"type": "integer"}}, "c": {"type": "boolean"}}
OBJECT = {"json_schema": {"type": "object", "properties": FIELDS, "required": list(FIELDS)}}
SCRIPTS = [
    (OBJECT, '{"a": "0123456789012345", "b": [], "c": true}'),
    (OBJECT, '{"a": "", "b": [1, 2, 3, 4, 5, 6], "c": true}'),
    (OBJECT, '{"a": "", "b": [], "c": false}'),
    ({"regex": r"(\d\d;)+"}, "10;11;12;13;14;15;16;17;18;"),
    ({"regex": r"\d{3}-\d{4}"}, "000-0000"),
]


def written(constraints, script, budgets):
    """What a model that means to write the script, a byte at a time, writes within each budget."""
    backbone = tiny_backbone()
    spellings = token_table(backbone).bytes
    tokens = torch.tensor([*(spellings.index(bytes([byte])) for byte in script.encode()), *backbone.eos_ids[:1] * 200])

    class Scripted(LogitsProcessor):
        def process(self, plain, logits):
            return torch.full_like(logits, -3.0).scatter(1, tokens[plain.step][:, None], 0.0)

    decoding = {"greedy": True, "repetition_penalty": 1, "no_repeat_ngram_size": 0}
    conditions = [{"name": str(each), "decoding": {"max_new_tokens": each}} for each in budgets]
    spec = GenerateSpec(model="tiny", prompts=["A"], conditions=conditions, constraints=constraints, decoding=decoding)
    job = Generation(backbone, spec, {})
    rows = job.candidates.sequences([(job.candidates.place(index), 0) for index in range(len(budgets))])
    return decode(backbone, [replace(each, processors=[Scripted, *each.processors]) for each in rows])


@pytest.mark.parametrize(("constraints", "script"), SCRIPTS)
def test_a_text_has_the_reason_length_just_when_more_tokens_would_have_changed_it(constraints, script):
    texts = written(constraints, script, [*range(len(script) - 4, len(script) + 12), 120])
    assert (texts[-1].completion, texts[-1].finish_reason) == (script, "eos")
    for text, budget in zip(texts, range(len(script) - 4, len(script) + 12), strict=False):
        is_whole = text.completion == script and budget > len(text.token_ids)
        assert text.finish_reason == ("eos" if is_whole else "length"), (budget, text.completion)


def test_a_text_that_max_words_closes_has_ended_as_asked():
    (text,) = written({"regex": r"\d( \d)*;", "max_words": 3}, "1 2 3 4 5 6 7;", [120])
    assert (text.finish_reason, text.breaks_constraints) == ("eos", False)
