"""A dataset's report in words and tables, for a terminal and for its card."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pplm.spec.job import Table

STUDENT = "a small classifier (logistic regression on TF-IDF)"


def what_it_teaches(report: Mapping[str, Any]) -> Iterator[str | Table]:
    """The accuracy on a dataset's own rows is left out, since it is near 1 whatever the dataset teaches."""
    if realism := report.get("realism"):
        yield (
            f"A classifier tells the rows from {realism['texts']:,} real texts that had no part in making them "
            f"{realism['told_apart']:.0%} of the time. At 50%, it could not."
        )
    if lopsided := [[label, _in_words(own)] for label, own in report.get("giveaways", {}).items() if own]:
        yield "The words that most set each label apart, with the share of its rows and of the others that have each:"
        yield [["label", "words"], *lopsided]
    if not (worth := report.get("worth")):
        return
    if worth["measured_on"] == "test":
        yield (
            f"Trained on the dataset, {STUDENT} has a balanced accuracy of {worth['accuracy']:.3f} on "
            f"{worth['rows']:,} real test rows. Trained only on the labels' descriptions and any examples, it has "
            f"{worth['baseline']['accuracy']:.3f}. Chance is {worth['chance']:.3f}."
        )
        rows = (
            [
                label,
                own["support"],
                *(f"{each['per_label'][label]['recall']:.2f}" for each in (worth, worth["baseline"])),
            ]
            for label, own in worth["per_label"].items()
            if own["support"]
        )
        yield [["label", "test rows", "recall", "baseline"], *rows]
    else:
        yield "Not measured on real test rows."
    yield from worth["advice"]


def _in_words(giveaways: Sequence[Mapping[str, Any]]) -> str:
    return ", ".join(f"{each['word']} {each['share']:.0%}/{each['others']:.0%}" for each in giveaways[:4])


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
    if grown := report.get("extended"):
        yield f"It extends an earlier dataset: {grown['old']:,} rows are from that, and {grown['new']:,} are new."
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
    yield from what_it_teaches(report)


def privacy_in_words(privacy: Mapping[str, int]) -> str:
    masked, dropped = privacy["masked"], privacy["dropped"]
    return (
        f"{masked:,} personal {'detail was' if masked == 1 else 'details were'} masked in the real texts, and "
        f"{dropped:,} {'draft was' if dropped == 1 else 'drafts were'} dropped for repeating a detail or a passage."
    )
