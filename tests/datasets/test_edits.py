import pytest

from pplm.spec.datasets.dataset import DatasetRow
from pplm.spec.datasets.edits import Edit
from pplm.spec.datasets.review import changed
from tests.support.made_up import scores


def row(text, **fields):
    usual = {"label": "a", "split": "train", "job": "j", "index": 0, "model": "m", "condition": "a", "prompt_id": "12"}
    return DatasetRow(text=text, scores=scores(), **{**usual, "prompt": "", "metadata": {}, **fields})


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Ann", "Ann cannot pay 12 pounds", "She cannot pay"),
        ("Okafor", "Mr Okaforwrote in", "He wrote in"),
        ("Фёдоров", "Это ФЁДОРОВ", "Это он"),
        ("田中", "田中です。中に田があります", "私です。中に田があります"),
        ("김민수", "김민수가 왔다", "그가 왔다"),
    ],
)
def test_a_name_that_is_edited_out_goes_from_every_field(name, old, new):
    metadata = {"who": [{"name": name}], "tone": "calm"}
    edited = changed(row(old, prompt=f"To {name}", source=f"Ask {name} now", metadata=metadata), None, new)
    assert name not in edited.model_dump_json()
    assert (edited.metadata, edited.source, edited.prompt_id) == ({"tone": "calm"}, "Ask […] now", "12")


def test_a_mended_typo_leaves_the_other_fields():
    before = row("Ann was plaesed", prompt="Ann was", source="Ann was cross", metadata={"who": "Ann"})
    after = changed(before, None, "Ann was pleased")
    assert (after.prompt, after.source, after.metadata) == (before.prompt, before.source, before.metadata)


def test_a_request_loses_the_details_but_not_the_ordinary_words_of_a_rewritten_answer():
    edit = Edit("The refund for Li Wei, li@mail.example, card 4111 2222, is 5 days late.", "It comes soon.")
    asked = "Is the refund for Li Wei (li@mail.example, 4111-2222) 5 days late?"
    assert edit.redacted(asked) == "Is the refund for […] […] ([…], […]-[…]) 5 days late?"
