"""A dataset's report in words and tables, for a terminal and for its card."""

from collections.abc import Iterator, Mapping
from typing import Any

from pplm.spec.job import Table

STUDENT = "a small classifier (logistic regression on TF-IDF)"


def worth_in_words(worth: Mapping[str, Any]) -> str:
    if worth["measured_on"] == "test":
        return (
            f"Trained on the dataset, {STUDENT} has a balanced accuracy of {worth['accuracy']:.3f} on "
            f"{worth['rows']:,} real test rows. Trained only on the labels' descriptions and any examples, it has "
            f"{worth['baseline']['accuracy']:.3f}. Chance is {worth['chance']:.3f}."
        )
    words = (
        f"Not measured on real test rows. Cross-validated on the dataset's own rows, {STUDENT} has a balanced accuracy "
        f"of {worth['accuracy']:.3f}, where chance is {worth['chance']:.3f}. Expect less on real texts."
    )
    if examples := worth.get("on_examples"):
        words += (
            f" On the {examples['rows']:,} examples it has {examples['accuracy']:.3f}, which flatters it too, since "
            "the rows were written to be like them."
        )
    return words


def recall_table(worth: Mapping[str, Any]) -> Table:
    """The share of each label's rows that the student gets right, beside the baseline's if there is one."""
    measured = {"recall": worth} | ({"baseline": worth["baseline"]} if worth["baseline"] else {})
    rows = (
        [label, own["support"], *(f"{each['per_label'][label]['recall']:.2f}" for each in measured.values())]
        for label, own in worth["per_label"].items()
        if own["support"]
    )
    return [["label", "test rows" if worth["measured_on"] == "test" else "own rows", *measured], *rows]


def dataset_summary(result: Mapping[str, Any]) -> Iterator[str | Table]:
    """The counts and the worth of the dataset that a job made."""
    report = result["report"]
    removed = ", ".join(f"{step} {count:,}" for step, count in report["removed"].items() if count)
    topped_up = f", {report['top_up']['samples']:,} of them from top-ups" if report["top_up"]["samples"] else ""
    unit = "texts" if "labelling" in report else "samples"
    yield (
        f"Dataset {result['dataset']}: {report['rows']:,} rows from {report['samples']:,} {unit}{topped_up}.\n"
        f"Removed: {removed or 'none'}."
    )
    rows = (
        [label, each["samples"], each["rows"], *each["splits"].values()] for label, each in report["labels"].items()
    )
    yield [["label", unit, "rows", *report["splits"]], *rows]
    if labelling := report.get("labelling"):
        yield (
            f"Labels that you gave: {labelling['given']:,}. Unsure labels: {labelling['unsure']:,}. Texts that repeat "
            f"another: {labelling['repeats']:,}.\nReview the least confident rows, and a new version learns from that."
        )
    if "privacy" in report:
        yield privacy_in_words(report["privacy"])
    if worth := report.get("worth"):
        yield worth_in_words(worth)
        yield recall_table(worth)
        yield from worth["advice"]


def privacy_in_words(privacy: Mapping[str, int]) -> str:
    masked, dropped = privacy["masked"], privacy["dropped"]
    return (
        f"{masked:,} personal {'detail was' if masked == 1 else 'details were'} masked in the examples, and "
        f"{dropped:,} {'draft was' if dropped == 1 else 'drafts were'} dropped for repeating a detail or a passage."
    )
