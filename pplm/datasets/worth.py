"""A dataset's worth: how well a small classifier that is trained on it, the student, labels real texts.

scikit-learn takes seconds to import, so each function imports what it uses.
"""

import warnings
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, islice, zip_longest
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

import regex

from pplm.errors import quoted
from pplm.spec import limits
from pplm.spec.datasets.examples import Example, different_texts
from pplm.spec.datasets.labels import label_warnings, listed, untested_warnings
from pplm.spec.datasets.task import TaskSpec
from pplm.text.words import dedup_key

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

# Bounds on the student's time and memory. Past them, rows are drawn evenly from the labels.
_TRAINING_ROWS = 10_000
_TEST_ROWS = 20_000
_CHARACTERS = 1_000  # read of each text
_TRAINING_CHARACTERS = 2_000_000  # which the memory for counting n-grams follows
_ROWS_TIMES_LABELS = 1_000_000  # which the time of a solver's step follows
_FEATURES_TIMES_LABELS = 1_000_000  # of each vectorizer; the solver keeps about 25 copies of the weights
_FOLDS = 5
_COMPARED = 500  # real texts, with as many rows
_ROWS_FOR_ONE_FOLD = 2_000  # from here on, a fifth of the rows measures well enough

_TOKEN = regex.compile(r"\w\w+")
_CONFUSED = 0.15  # the share of a label's rows, taken for one other label, that is worth a remark
_CONFUSIONS_NAMED = 5
_FEW_TEST_ROWS = 10  # of a label
_TEXTS_A_LABEL = 10  # below which a labeller has little to learn from


class Labelled(NamedTuple):
    text: str
    label: str


def unseen(test: Sequence[Example], seen: Iterable[Example | Labelled]) -> list[Example]:
    """The test rows that are not among those seen. The others would flatter the dataset or its baseline."""
    keys = {dedup_key(each.text) for each in seen} if test else set()
    return [row for row in test if dedup_key(row.text) not in keys]


def overlap_warnings(
    test: Sequence[Example], seen: Iterable[Example | Labelled], name: str = "examples"
) -> Iterator[str]:
    if 0 < (shared := len(test) - len(unseen(test, seen))) < len(test):
        yield f"{shared:,} of the {len(test):,} test rows are also {name}, so they are not measured on."
    elif shared:
        yield f"Every test row is also among the {name}, so the worth is not measured. Give other real rows."


def task_warnings(task: TaskSpec) -> Iterator[str]:
    """What can be run, but is unlikely to be what was meant."""
    yield from label_warnings(task.labels, task.examples)
    yield from overlap_warnings(task.test, task.examples)
    if task.texts and (count := different_texts(task.real_texts())) < _TEXTS_A_LABEL * len(task.labels):
        yield f"{count:,} different texts are few for {len(task.labels)} labels, so expect mistakes. Add more."
    yield from untested_warnings(unseen(task.test, task.examples), task.meanings())


def tfidf_student(max_features: int | None = None) -> "Pipeline":
    """Logistic regression on sublinear TF-IDF of words and of character 3- to 5-grams, ready to `fit` on texts."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import FeatureUnion, Pipeline

    words = TfidfVectorizer(sublinear_tf=True, max_features=max_features, tokenizer=word_tokens, token_pattern=None)
    characters = TfidfVectorizer(sublinear_tf=True, max_features=max_features, analyzer="char_wb", ngram_range=(3, 5))
    features = FeatureUnion([("words", words), ("characters", characters)])
    classifier = LogisticRegression(C=10, class_weight="balanced", max_iter=300)
    return Pipeline([("features", features), ("classifier", classifier)])


def word_tokens(text: str) -> list[str]:
    """As scikit-learn finds them, but without cutting a word at each vowel sign."""
    return _TOKEN.findall(text)


def measure_worth(
    rows: Sequence[Labelled],
    meanings: Mapping[str, str],
    examples: Sequence[Example],
    test: Sequence[Example],
    raise_if_cancelled: Callable[[], None],
) -> dict[str, Any] | None:
    """A report's `worth`, on the test rows or else by cross-validation. None if the rows are too few to teach.

    rows: in random order. meanings: of all the labels, for the baseline.
    """
    labels, real = list(meanings), [Labelled(each.text, each.label) for each in examples]
    training = _training_rows(rows, len(labels))
    if sum(count >= (1 if test else 2) for count in Counter(row.label for row in training).values()) < 2:
        return None
    worth: dict[str, Any] = {"metric": "balanced_accuracy", "measured_on": "test" if test else "own_rows"}
    if test:
        tested = _evenly([Labelled(each.text, each.label) for each in Random(0).sample(test, len(test))], _TEST_ROWS)
        described = _training_rows([*(Labelled(meanings[label], label) for label in labels), *real], len(labels))
        worth |= _metrics(tested, _predicted(training, tested, raise_if_cancelled), labels)
        worth["baseline"] = _metrics(tested, _predicted(described, tested, raise_if_cancelled), labels)
    else:
        worth |= _metrics(*_cross_validated(training, raise_if_cancelled), labels)
        worth["baseline"] = None
        if real:
            worth["on_examples"] = _metrics(real, _predicted(training, real, raise_if_cancelled), labels)
    worth |= {"labels": labels, "training_rows": len(training), "confusions": _confusions(worth, labels)}
    return worth | {"advice": list(_advice(worth, len(rows)))}


def measure_realism(
    rows: Sequence[Labelled], real: Sequence[Labelled], raise_if_cancelled: Callable[[], None]
) -> dict[str, Any] | None:
    """A report's `realism`, from as many rows as real texts of each label. None if they are too few to compare."""
    made, theirs = (_evenly(each, len(each)) for each in (rows, real))
    pairs = [
        pair
        for label in dict.fromkeys(row.label for row in theirs)
        for pair in zip(*([row.text for row in each if row.label == label] for each in (made, theirs)), strict=False)
    ]
    if len(pairs) < _FOLDS:
        return None
    chosen = Random(0).sample(pairs, min(len(pairs), _COMPARED))
    both = [Labelled(text, side) for pair in chosen for text, side in zip(pair, ("made", "real"), strict=True)]
    accuracy = _metrics(*_cross_validated(both, raise_if_cancelled), ["made", "real"])["accuracy"]
    return {"told_apart": accuracy, "texts": len(chosen)}


def _training_rows(rows: Sequence[Labelled], labels: int) -> list[Labelled]:
    """As many of the rows as a student may learn from."""
    chosen = _evenly(rows, min(_TRAINING_ROWS, _ROWS_TIMES_LABELS // labels))
    return chosen[: bisect(list(accumulate(len(row.text) for row in chosen)), _TRAINING_CHARACTERS)]


def _evenly(rows: Sequence[Labelled], most: int) -> list[Labelled]:
    """At most so many rows, taken from each label in turn, and each cut to a bounded length."""
    by_label = defaultdict(list)
    for row in rows:
        by_label[row.label].append(row)
    in_turn = filter(None, chain.from_iterable(zip_longest(*by_label.values())))
    return [Labelled(row.text[:_CHARACTERS], row.label) for row in islice(in_turn, most)]


def _predicted(
    training: Sequence[Labelled], asked: Sequence[Labelled], raise_if_cancelled: Callable[[], None]
) -> list[str]:
    """The labels that a student of `training` gives to `asked`."""
    texts, labels = [row.text for row in training], [row.label for row in training]
    student = tfidf_student(_FEATURES_TIMES_LABELS // len(set(labels)))
    if not any(map(word_tokens, texts)):  # a vectorizer refuses to find no word at all
        student.set_params(features__words="drop")
    raise_if_cancelled()
    with warnings.catch_warnings():
        # It takes a baseline's one row for each label as a sign that the labels are numbers to regress on.
        warnings.filterwarnings("ignore", "The number of unique classes")
        student.fit(texts, labels)
    predicted = []
    for start in range(0, len(asked), limits.PAGE):
        raise_if_cancelled()
        predicted += student.predict([row.text[:_CHARACTERS] for row in asked[start : start + limits.PAGE]]).tolist()
    return predicted


def _cross_validated(
    rows: Sequence[Labelled], raise_if_cancelled: Callable[[], None]
) -> tuple[list[Labelled], list[str]]:
    """Rows, with the label that each gets from a student of the other folds. A label may have fewer rows than folds."""
    ordered, asked, predicted = sorted(rows, key=lambda row: row.label), [], []
    for fold in range(min(_FOLDS, len(rows)) if len(rows) < _ROWS_FOR_ONE_FOLD else 1):
        asked += (held_out := ordered[fold::_FOLDS])
        predicted += _predicted(
            [row for at, row in enumerate(ordered) if at % _FOLDS != fold], held_out, raise_if_cancelled
        )
    return asked, predicted


def _metrics(asked: Sequence[Labelled], predicted: Sequence[str], labels: Sequence[str]) -> dict[str, Any]:
    """How well the labels were predicted.

    `accuracy` is the mean recall of the labels that were asked. The matrix has a row for each true label.
    """
    from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

    true = [row.label for row in asked]
    columns = precision_recall_fscore_support(true, predicted, labels=labels, zero_division=0)
    per_label = {
        label: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "support": int(support)}
        for label, precision, recall, f1, support in zip(labels, *columns, strict=True)
    }
    recalls = [each["recall"] for each in per_label.values() if each["support"]]
    return {
        "accuracy": sum(recalls) / len(recalls),
        "chance": 1 / len(labels),
        "rows": len(asked),
        "per_label": per_label,
        "confusion_matrix": confusion_matrix(true, predicted, labels=labels).tolist(),
    }


def _confusions(worth: Mapping[str, Any], labels: Sequence[str]) -> list[dict[str, Any]]:
    """The labels that are most often taken for another, worst first."""
    found: list[dict[str, Any]] = [
        {"label": label, "taken_for": other, "share": count / sum(row)}
        for label, row in zip(labels, worth["confusion_matrix"], strict=True)
        for other, count in zip(labels, row, strict=True)
        if other != label and count and count >= _CONFUSED * sum(row)
    ]
    return sorted(found, key=lambda each: -each["share"])[:_CONFUSIONS_NAMED]


def _advice(worth: Mapping[str, Any], rows: int) -> Iterator[str]:
    """What to change, and what makes the figures doubtful."""
    if confusions := worth["confusions"]:
        pairs = (
            f"{quoted(each['label'])} for {quoted(each['taken_for'])} ({each['share']:.0%})" for each in confusions
        )
        yield (
            f"The classifier mistakes {', '.join(pairs)}. Say more plainly what sets these labels apart, give real "
            "examples of them, or merge them."
        )
    if (read := worth["training_rows"]) < rows:
        yield f"To bound its time, the classifier read only {read:,} of the {rows:,} rows. All of them may teach more."
    if worth["measured_on"] != "test":
        yield "To learn what the dataset teaches about real texts, give some real labelled rows in --test or test_file."
        return
    if worth["accuracy"] <= worth["baseline"]["accuracy"]:
        yield (
            "The dataset teaches no more than its baseline. Read some rows beside real ones, and say more exactly "
            "what a text is like. Real examples, more rows or a larger model may help too."
        )
    if few := [label for label, each in worth["per_label"].items() if 0 < each["support"] < _FEW_TEST_ROWS]:
        yield f"Fewer than {_FEW_TEST_ROWS} test rows have the label {listed(few)}, so the figures are rough. Add some."
