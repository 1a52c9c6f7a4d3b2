"""What a dataset teaches its student."""

import pytest
from sklearn.metrics import balanced_accuracy_score

from pplm.datasets import worth
from pplm.datasets.worth import Labelled, measure_worth, tfidf_student
from pplm.spec.datasets.examples import Example

WORDS = {"sky": "moon star comet cloud", "sea": "wave tide coral whale", "land": "field hill forest stone"}
ROWS = [Labelled(f"{one} {two}", label) for label, own in WORDS.items() for one in own.split() for two in own.split()]
MEANINGS = {"sky": "above", "sea": "water", "land": "ground"}


def real(**words):
    return [Example(text=f"the {word}", label=label) for label, own in words.items() for word in own.split()]


def measured(rows=ROWS, meanings=MEANINGS, examples=(), test=()):
    return measure_worth(rows, meanings, examples, test, lambda: None)


def test_accuracy_is_balanced_and_the_confused_labels_are_named():
    test = real(sky="moon star " * 6, sea="tide hill stone field")
    found = measured(test=test)
    predicted = tfidf_student().fit(*zip(*ROWS, strict=True)).predict([each.text for each in test])
    with pytest.warns(UserWarning, match="not in y_true"):
        assert found["accuracy"] == balanced_accuracy_score([each.label for each in test], predicted) == 0.625
    assert found["confusion_matrix"] == [[12, 0, 0], [0, 1, 3], [0, 0, 0]]
    assert found["confusions"] == [{"label": "sea", "taken_for": "land", "share": 0.75}]
    assert '"sea" for "land" (75%)' in found["advice"][0] and 'label "sea", so' in found["advice"][-1]


def test_the_baseline_learns_from_the_descriptions_and_examples_and_the_student_from_neither():
    test = real(sky="above", sea="water", land="zebra")
    found = measured(examples=real(land="zebra zebras", sky="aaa", sea="bbb"), test=test)
    assert found["accuracy"] < found["baseline"]["accuracy"] == 1
    assert any("no more than its baseline" in each for each in found["advice"])


def test_with_no_test_rows_it_says_so_and_never_scores_a_row_that_it_learnt():
    found = measured(examples=real(sky="moon", sea="hill"))
    assert (found["measured_on"], found["accuracy"], found["baseline"]) == ("own_rows", 1, None)
    assert (found["rows"], found["on_examples"]["accuracy"]) == (len(ROWS), 0.5)
    unrelated = [Labelled(chr(0x4E00 + at) * 3, "ab"[at % 2]) for at in range(40)]
    assert measured(unrelated, {"a": "a", "b": "b"})["accuracy"] <= 0.6


def test_texts_with_no_words_and_labels_with_few_rows_are_no_error():
    rows = [Labelled("☀ ☀", "0"), Labelled("☀", "0"), Labelled("☂", "1"), Labelled("☂ ☂", "1")]
    meanings = {"0": "0", "1": "1", "2": "2"}
    assert measured(rows, meanings, test=[Example(text="☂", label="1")])["accuracy"] == 1
    assert measured(rows, meanings)["rows"] == 4
    assert measured(rows[:3], meanings) is None


def test_a_large_dataset_is_cut_evenly(monkeypatch):
    monkeypatch.setattr(worth, "_TRAINING_ROWS", 12)
    found = measured([*ROWS[:16] * 50, *ROWS[16:]])
    assert [each["support"] for each in found["per_label"].values()] == [4, 4, 4]
    assert any("only 12 of the 832 rows" in each for each in found["advice"])
    monkeypatch.setattr(worth, "_TRAINING_CHARACTERS", 70)
    assert measured()["training_rows"] == 7
