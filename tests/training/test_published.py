import json
import pickle
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
import torch

from pplm.errors import InvalidInput
from pplm.training.published import read_head

STATE = {"mlp.weight": torch.arange(8.0).view(2, 4), "mlp.bias": torch.tensor([0.5, -0.5])}
META = {"class_vocab": {"glad": 1, "sad": 0}, "embed_size": 4, "pretrained_model": "gpt2-medium"}


@pytest.fixture
def head(tmp_path):
    torch.save(STATE, tmp_path / "generic_classifier_head_epoch_3.pt", _use_new_zipfile_serialization=False)
    return tmp_path / "generic_classifier_head_epoch_3.pt"


def write_meta(head, **changes):
    head.with_name("generic_classifier_head_meta.json").write_text(json.dumps(META | changes))


def test_the_json_file_beside_a_head_gives_its_model_and_its_labels_in_order(head):
    write_meta(head)
    weight = [[0, 1, 2, 3], [4, 5, 6, 7]]
    expected = {"model": "gpt2-medium", "labels": ["sad", "glad"], "weight": weight, "bias": [0.5, -0.5]}
    assert read_head(head, None, None, None) == expected


@pytest.mark.parametrize(
    ("meta", "model", "labels", "words"),
    [
        (None, None, ["a", "b"], "--model: no JSON file"),
        (None, "gpt2", None, "--labels: .* Give all 2"),
        (None, "gpt2", ["a", "b", "c"], "2 classes, not 3"),
        ({}, "gpt2", None, "is for gpt2-medium, not gpt2"),
        ({"embed_size": 5}, None, None, "embed_size"),
        ({"class_vocab": {"a": 0, "b": "1"}}, None, None, "class_vocab"),
        ({"pretrained_model": 3}, None, None, "pretrained_model"),
    ],
)
def test_what_is_missing_or_at_odds_is_named(head, meta, model, labels, words):
    if meta is not None:
        write_meta(head, **meta)
    with pytest.raises(InvalidInput, match=words):
        read_head(head, None, model, labels)


@pytest.mark.parametrize("state", [[1], {"weight": torch.ones(2, 4)}, STATE | {"mlp.bias": torch.ones(3)}])
def test_a_file_that_holds_no_head_is_refused(head, state):
    torch.save(state, head)
    with pytest.raises(InvalidInput, match=head.name):
        read_head(head, None, "gpt2", ["a", "b"])


@pytest.mark.parametrize("save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value, 2))])
def test_a_pickle_is_never_run(head, save):
    class Touch:
        def __reduce__(self):
            return open, (str(head.with_name("ran")), "w")

    save({**STATE, "extra": Touch()}, head)
    with pytest.raises(InvalidInput, match="is not opened"):
        read_head(head, None, "gpt2", ["a", "b"])
    assert not head.with_name("ran").exists()


def test_a_small_file_that_unpacks_past_the_limit_is_refused_unread(head):
    with ZipFile(head, "w", ZIP_DEFLATED) as archive:
        archive.writestr("head/data/0", bytes(2**27))
    assert head.stat().st_size < 2**20
    with pytest.raises(InvalidInput, match="too large to be a head"):
        read_head(head, None, "gpt2", ["a", "b"])


def test_a_huge_json_file_is_refused_unread(head):
    write_meta(head, notes=" " * 2**20)
    with pytest.raises(InvalidInput, match="too large to describe a head"):
        read_head(head, None, None, None)
