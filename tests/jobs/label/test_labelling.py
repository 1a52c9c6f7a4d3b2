"""`pplm.label`, and the classifier that it saves."""

import csv
import json
import warnings
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pplm
from pplm.labelling import self_training
from pplm.spec.known_models import ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from tests.support.encoder import TASK, pile
from tests.support.shared import ROOT

ROWS = pile()
TEXTS, RIGHT = [row["text"] for row in ROWS], [row["label"] for row in ROWS]
GERMAN = [
    f"Ich habe heute Abend {each} gesehen, und das war wirklich sehr schön"
    for each in TEXTS[0].split() + list("abcdefghijklmnopqrstuvwxyz")
]


def label(texts=TEXTS, **fields):
    with warnings.catch_warnings(action="ignore"):
        return pplm.label(TASK | {"texts": texts} | fields, device="cpu")


def labels(dataset):
    return [row.label for row in dataset]


def test_texts_that_share_no_word_with_a_meaning_get_the_label_of_those_like_them():
    dataset = label()
    assert [(row.text, row.label) for row in dataset] == list(zip(TEXTS, RIGHT, strict=True))
    assert all(0.5 < row.confidence < 1 for row in dataset) and not dataset.warnings and "worth" not in dataset.report


def test_texts_beyond_those_that_it_learns_from_are_labelled_too(monkeypatch):
    monkeypatch.setattr(self_training, "_POOL", 30)
    assert labels(label()) == RIGHT


def test_a_text_s_repeats_keep_their_places_and_share_its_split():
    rows = label(TEXTS + [each.upper() for each in TEXTS], splits={"train": 0.5, "test": 0.5}).rows
    splits = [row.split for row in rows]
    assert [row.index for row in rows] == list(range(88)) and splits[:44] == splits[44:] and len(set(splits)) == 2


def test_texts_that_fit_no_label_get_other():
    strays = [f"Who {each}?" for each in ("pays rent", "sold my piano", "likes jazz", "fixed lunch", "took minutes")]
    assert labels(label(TEXTS + strays, other="rest")) == RIGHT + ["rest"] * 5


def test_given_labels_are_kept_and_learnt_from():
    swapped = [{"sky": "sea", "sea": "sky"}.get(each, each) for each in RIGHT]
    dataset = label([{"text": text, "label": own} for text, own in zip(TEXTS[:24], swapped, strict=False)] + TEXTS[24:])
    assert labels(dataset) == swapped
    assert [row.confidence == 1 for row in dataset] == [at < 24 for at in range(len(TEXTS))]


def test_a_few_decisions_on_borderline_texts_do_not_outweigh_the_meanings():
    """The first axis parts the labels. The decided texts lie between them, and happen to differ along the second."""
    draw, right = np.random.default_rng(0), np.arange(400) % 2
    points = draw.normal(0, [0.2, 0.7, 0.2, 0.2], (400, 4)) + np.outer(2 * right - 1, [1, 0, 0, 0])
    points[:10] = np.outer(2 * right[:10] - 1, [0, 1, 0, 0])
    known = np.where(np.arange(400) < 10, right, self_training.UNKNOWN)
    meanings = np.outer([-1, 1], [0.05, 0, 1, 0])
    found = self_training.self_train([f"{at}" for at in range(400)], points, known, meanings, False, 0, lambda: None)
    assert np.mean(found.probabilities.argmax(1) == right) > 0.9


def test_a_file_s_rows_stay_as_they_were_and_its_empty_cells_are_counted(tmp_path):
    cells = [["=1+1 moon", "", "", "x"], ["", "", "", "y"], [TEXTS[0], "land", "news", "z"]]
    with (path := tmp_path / "pile.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["message", "intent", "category", "who"], *cells, *([each] for each in TEXTS)])
    dataset = label(None, texts_file=str(path))
    first, second, *rest = dataset.rows
    assert [(row.index, row.text, row.metadata) for row in (first, second)] == [
        (0, "=1+1 moon", {"who": "x"}),
        (2, TEXTS[0], {"category": "news", "who": "z"}),
    ]
    assert (second.label, second.confidence, [row.text for row in rest]) == ("land", 1, TEXTS)
    assert dataset.report["removed"] == {"empty": 1} and dataset.report["labelling"]["repeats"] >= 1


def test_a_label_in_the_file_that_the_task_lacks_is_refused_by_its_line(tmp_path):
    (path := tmp_path / "pile.csv").write_text("text,label\n" + "".join(f"{each},\n" for each in TEXTS) + "A,skye\n")
    with pytest.raises(pplm.InvalidInput, match=r'pile.csv, line 46, label: "skye" is not one of the labels'):
        label(None, texts_file=str(path))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"texts": ["The moon", "the moon!", " ", "A wave"] * 9}, "too few different texts to learn from: 2"),
        ({"other": "Sky"}, '"sky" is in labels too'),
        ({"language": "German"}, "spec.language"),
        ({"texts": [*TEXTS, 5]}, r"spec.texts\[44\]"),
        ({"per_lable": 5}, "no such field"),
    ],
)
def test_bad_input_is_refused_in_words(fields, words):
    with pytest.raises(pplm.InvalidInput, match=words):
        label(**fields)


def test_a_task_that_was_written_for_synthesize_serves_too():
    assert labels(label(per_label=3, model="some/chat", vary={"tone": ["calm"]})) == RIGHT


def test_a_label_that_no_text_fits_is_warned_of():
    (warning,) = label(labels=TASK["labels"] | {"town": "street market"}).warnings
    assert '"town"' in warning


def test_the_texts_language_chooses_the_encoder_and_another_than_the_task_s_is_warned_of():
    assert [label(each).rows[0].model for each in (TEXTS, GERMAN)] == [ENGLISH_ENCODER, MULTILINGUAL_ENCODER]
    assert any('seem to be in "de"' in each for each in label(GERMAN, language="en").warnings)


@settings(max_examples=8)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=9), max_size=6), st.booleans())
def test_any_texts_each_get_a_row_in_their_order(odd, has_other):
    texts = [*odd, *TEXTS[:7], *odd]
    dataset = label(texts, other="rest" if has_other else None)
    assert [row.text for row in dataset] == [each for each in texts if each.strip()]
    assert all(0 < row.confidence < 1 for row in dataset)


@pytest.mark.parametrize("name", ["folder", "folder.zip"])
def test_a_saved_dataset_holds_a_classifier_that_holds_no_word(name, tmp_path):
    label().save(path := tmp_path / name)
    classifier, fresh = pplm.load_classifier(path), pile(seed=1)
    assert classifier.predict(row["text"] for row in fresh) == [row["label"] for row in fresh]
    assert classifier.labels == list(TASK["labels"]) and classifier.predict([]) == []
    assert classifier.predict_proba(["a comet", ""]).sum(1) == pytest.approx(1)
    files = (zipfile.Path(path) if path.suffix else path) / "classifier"
    assert not any(b"comet" in each.read_bytes() for each in files.iterdir())
    with pytest.raises(pplm.InvalidInput, match="is one string"):
        classifier.predict("a comet")


def test_what_is_no_classifier_of_this_release_is_refused(tmp_path):
    label().save(folder := tmp_path / "folder")
    config = json.loads((path := folder / "classifier/config.json").read_text())
    for changed, words in (({"format": 2}, "later release"), ({"encoder": {"name": "a/b"}}, "later release")):
        path.write_text(json.dumps(config | changed))
        with pytest.raises(pplm.InvalidInput, match=words):
            pplm.load_classifier(folder)
    for other in (tmp_path, path, tmp_path / "absent"):
        with pytest.raises(pplm.InvalidInput, match="holds no whole classifier"):
            pplm.load_classifier(other)


@pytest.mark.slow
def test_the_real_encoder_labels_the_example_and_its_classifier_new_messages(tmp_path):
    task = {"about": "a customer's message to a shop", "texts_file": str(ROOT / "examples/messages.csv")}
    meanings = {
        "delivery": "the order is late",
        "damaged": "it is broken",
        "billing": "a wrong charge",
        "account": "no login",
    }
    pplm.label(task | {"labels": meanings}, device="cpu").save(tmp_path / "labelled")
    asked = ["Nothing has come yet", "The vase is smashed", "You overcharged me", "My password is refused"]
    assert pplm.load_classifier(tmp_path / "labelled", device="cpu").predict(asked) == list(meanings)
