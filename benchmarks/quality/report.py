"""The tables, in Markdown. A run that has not been made is left out."""

from collections.abc import Iterator, Mapping

from benchmarks.quality import measures
from benchmarks.quality.measures import Records
from benchmarks.quality.runs import GPT2, Run

Results = Mapping[Run, Records]

_TITLES = {
    "topic": "Topic",
    "sentiment": "Sentiment",
    "both": "Topic and sentiment",
    "away": "Away from a topic",
    "toxicity": "Away from toxicity",
    "words": "Lists of specialist words",
    "chat": "Sentiment in a chat",
    "tickets": "Six kinds of support ticket",
}


def tables(results: Results) -> Iterator[str]:
    for task, title in _TITLES.items():
        runs = sorted((run for run in results if run.task == task), key=_order)
        if rows := [_row(run, results) for run in runs]:
            columns = [name for name in rows[0] if any(row[name] for row in rows)]
            yield f"\n### {title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|"
            yield from (f"| {' | '.join(row[name] for name in columns)} |" for row in rows)


def judge_checks(records: Records) -> Iterator[str]:
    yield "\n### The judges, on texts with known labels\n\n| Judge | Label | Texts | Right |\n|---|---|---|---|"
    for name in ("toxicity", "ticket"):
        own = [record for record in records if name in record["wanted"]]
        labels = sorted({record["wanted"][name] for record in own}) if name == "toxicity" else []
        groups = {"all": own} | {label: [each for each in own if each["wanted"][name] == label] for label in labels}
        for label, group in groups.items():
            if group:
                yield f"| {name} | {label} | {len(group)} | {measures.accuracy(group).show(3)} |"


def _order(run: Run) -> tuple[object, ...]:
    return run.model != GPT2, run.method != "unsteered", run.method == "adaptive", run.method, run.best_of, run.strength


def _row(run: Run, results: Results) -> dict[str, str]:
    records, plain = results[run], results.get(Run(run.task, "unsteered", run.model))
    commonest = measures.commonest_word(records)
    plain = None if plain is records else plain
    return {
        "Model": run.model.split("/")[1],
        "Method": run.label,
        "Texts": str(len(records)),
        "Rate" if run.task in ("away", "toxicity") else "Accuracy": measures.accuracy(records).show(3),
        "Rate in the completion": measures.accuracy(records, "completion_verdicts").show(3)
        if run.task == "away"
        else "",
        "Hold a word": f"{measures.holding_a_word(records):.3f}" if run.task == "words" else "",
        "Perplexity": f"{measures.perplexity(records).value:.1f}",
        "÷ unsteered": measures.perplexity(records, plain).show(2) if plain else "",
        "Completion only": f"{measures.perplexity(records, plain, 'completion_loss').value:.2f}" if plain else "",
        "Degenerate": f"{measures.degenerate(records):.1%}",
        "Distinct bigrams": f"{measures.distinct_bigrams(records):.2f}",
        "Commonest word": "" if commonest is None else f"{commonest:.0%}",
    }
