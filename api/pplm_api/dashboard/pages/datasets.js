// Building a dataset, reading its report and downloading it.

import { download, get, items, launch } from "../api.js";
import { count, figure, h, link, moment, note, section, table, warnings } from "../dom.js";
import { action, errorLine, field, form, group, input, number, numberOf, select, tick, ticked } from "../forms.js";
import { jobName } from "./jobs.js";
import { LEGEND, boxPlot } from "../plots.js";
import { description, worthSection } from "../worth.js";

const FILTERS = { min_attribute_score: "Attribute score at least", max_perplexity: "Perplexity at most", min_words: "Words at least" };
const DOWNLOADS = { jsonl: "jsonl", csv: "csv", parquet: "parquet", hf: "Hugging Face folder" };
const listed = counts => Object.entries(counts).map(([name, rows]) => `${name} ${count(rows)}`).join(", ");

function buildForm(jobs, wanted) {
  const [labels, controls] = [h("div", { class: "fields wide" }), new Map()];
  const share = (name, label) => field(label, number(name, { value: 10, min: 0, max: 100 }));
  const fields = [
    group("Jobs", jobs.map(job => tick("jobs", job.id, `${jobName(job)} (${count(job.progress.total)})`, job.id === wanted))),
    labels,
    field("Dataset name", input("title", { required: true, maxlength: 200 })),
    Object.entries(FILTERS).map(([name, label]) => field(label, number(name, { min: 0 }))),
    field("Remove duplicates", select("dedupe", ["near", "exact", "none"])),
    field("Rows per label", number("per_label", { min: 1, step: 1 })),
    share("validation", "Validation, %"),
    share("test", "Test, %"),
    field("Keep together in a split", select("split_by", [["prompt", "a prompt's samples"], ["sample", "nothing: split by sample"]])),
    group("Options", tick("trim", "on", "Trim to the last whole sentence", true), tick("balance", "on", "Balance the labels"), tick("top_up", "on", "Top up to the rows per label")),
  ];
  const conditions = () => [...new Set(jobs.filter(job => ticked(built, "jobs").includes(job.id)).flatMap(job => Object.keys(job.result.conditions)))];
  const built = form("Build", fields, given => {
    const [validation, test] = [given.validation, given.test].map(each => (numberOf(each) ?? 0) / 100);
    const spec = {
      name: given.title.value,
      jobs: ticked(given, "jobs"),
      label_map: Object.fromEntries(conditions().map(name => [name, controls.get(name).value.trim() || null])),
      filters: Object.fromEntries(Object.keys(FILTERS).map(name => [name, numberOf(given[name])])),
      trim_to_sentence: given.trim.checked,
      dedupe: given.dedupe.value,
      balance: given.balance.checked,
      per_label: numberOf(given.per_label),
      top_up: given.top_up.checked,
      splits: { train: Number((1 - validation - test).toFixed(6)), validation, test },
      split_by: given.split_by.value,
    };
    if (!spec.jobs.length) throw new Error("Tick at least one job.");
    return launch({ kind: "build_dataset", name: spec.name, spec });
  });
  function showLabels() {
    for (const name of conditions()) if (!controls.has(name)) controls.set(name, input("label", { value: name, placeholder: "left out" }));
    labels.replaceChildren(...conditions().map(name => field(`Label for ${name}`, controls.get(name))));
    labels.hidden = !labels.firstChild;
  }
  built.onchange = event => event.target.name === "jobs" && showLabels();
  showLabels();
  return built;
}

export async function datasetsPage(_signal, _id, query) {
  const [datasets, succeeded] = await Promise.all([items("datasets?limit=1000"), items("jobs?status=succeeded&limit=200")]);
  const wanted = query.get("job");
  const older = wanted && !succeeded.some(job => job.id === wanted) ? [await get(`jobs/${encodeURIComponent(wanted)}`)] : [];
  const jobs = [...older, ...succeeded].filter(job => job.kind === "generate" && job.result && !job.metadata.top_up_of);
  const rows = datasets.map(each => [link(`datasets/${each.id}`, each.name), count(each.rows), listed(each.labels), listed(each.splits), moment(each.created_at)]);
  return [
    h("h1", {}, "Datasets"),
    section("Build a dataset", jobs.length ? buildForm(jobs, wanted) : note("No job has made samples yet. ", link("generate", "Generate some"), ".")),
    section("Your datasets", rows.length ? table(["Dataset", "Rows", "Labels", "Splits", "Built"], rows, true) : note("None yet.")),
  ];
}

export async function datasetPage(_signal, id) {
  const dataset = await get(`datasets/${id}`);
  const { report } = dataset;
  const [splits, labels, errors] = [Object.keys(dataset.splits), Object.entries(report.labels), errorLine()];
  const split = select("split", [["", "all"], ...splits]);
  const save = format => () => {
    const filename = `${[dataset.name, split.value].filter(Boolean).join("-")}.${format === "hf" ? "zip" : format}`;
    return download(`datasets/${id}/export?format=${format}&split=${split.value}`, filename);
  };
  const buttons = Object.entries(DOWNLOADS).map(([format, text]) => action(`Download ${text}`, errors, save(format)));
  const labelRow = ([label, each]) => [label, count(each.samples), count(each.rows), ...splits.map(name => count(each.splits[name])), figure(each.diversity.distinct_2)];
  const ownScores = labels.flatMap(([label, { scores }]) =>
    Object.keys(scores).filter(name => name.startsWith("attributes.")).map((name, _, all) => [all.length > 1 ? `${label}: ${name.slice(11)}` : label, scores[name]]),
  );
  const removed = Object.entries(report.removed).filter(([, samples]) => samples).map(([step, samples]) => [step.replaceAll("_", " "), count(samples)]);
  const plots = [boxPlot("Score of each label's attributes", ownScores, 1), boxPlot("Perplexity", labels.map(([label, each]) => [label, each.scores.perplexity]))];
  const toppedUp = report.top_up.samples ? `, ${count(report.top_up.samples)} of them from top-ups` : "";
  return [
    h("h1", {}, dataset.name),
    section(
      "Download",
      note(`${count(dataset.rows)} rows from ${count(report.samples)} samples${toppedUp} · ${moment(dataset.created_at)} · `, link(`jobs/${dataset.job}`, "its job")),
      warnings(dataset.warnings),
      h("div", { class: "fields" }, field("Split", split)),
      h("div", { class: "row" }, buttons),
      errors,
    ),
    worthSection(report.worth),
    description(dataset.spec),
    section("Labels", table(["Label", "Samples", "Rows", ...splits, "Distinct 2-grams"], labels.map(labelRow))),
    plots.some(Boolean) && section("Scores", h("div", { class: "plots" }, plots), note(LEGEND)),
    section("Removed", removed.length ? table(["Step", "Samples"], removed) : note("Nothing.")),
  ];
}
