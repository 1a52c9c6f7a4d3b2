// One dataset: what it teaches, its rows to review, what to do with the decisions, and how it was made.

import { get, items, unlessGone } from "../api.js";
import { chip, count, counted, details, facts, h, heading, link, moment, note, percent, row, section, show, table } from "../dom.js";
import { fileChooser } from "../files/chooser.js";
import { referenceOf } from "../files/files.js";
import { action, deletion, errorLine, form } from "../forms/forms.js";
import { launch, open } from "../forms/launch.js";
import { LEGEND, boxPlot } from "../results/plots.js";
import { giveawaysSection, worthSection } from "../results/worth.js";
import { reviewSection } from "../review/review.js";
import { warnings } from "../wording.js";
import { deleteDataset } from "./datasets.js";

const listed = counts => Object.entries(counts).map(([name, rows]) => `${name} ${count(rows)}`).join(", ");
const spaced = name => name.replaceAll("_", " ");
const setOnes = settings => Object.entries(settings ?? {}).filter(([, value]) => value != null && value.length !== 0).map(([name, value]) => `${spaced(name)}: ${[value].flat().map(each => (typeof each === "object" ? JSON.stringify(each) : each)).join(", ")}`).join("; ");

function settingsSection({ spec, report, splits, sources, job, parent, labels: counts }, labels) {
  const removed = Object.entries(report.removed).filter(([, samples]) => samples).map(([step, samples]) => [spaced(step), count(samples)]);
  const scored = Object.entries(report.labels).flatMap(([label, { scores }]) =>
    Object.keys(scores).filter(name => name.startsWith("attributes.")).map((name, _, all) => [all.length > 1 ? `${label}: ${name.slice(11)}` : label, scores[name]]),
  );
  const plots = [boxPlot("Score of each label's attributes", scored, 1), boxPlot("Perplexity", Object.entries(report.labels).map(([label, each]) => [label, each.scores.perplexity]))];
  return section(
    "Settings",
    spec.about && h("p", {}, "One text is ", h("b", {}, spec.about), "."),
    facts(labels.map(label => [chip(label, labels), [spec.labels?.[label], h("div", {}, h("small", {}, counted(counts[label] ?? 0, "row")))]])),
    facts([
      ["Model", [...new Set(Object.values(sources).map(each => each.model).filter(Boolean))].join(", ")],
      ["Splits", listed(splits)],
      ["Variety", setOnes(spec.vary)],
      ["Rules", setOnes(spec.constraints ?? spec.filters)],
      ["Duplicates", spec.dedupe && { none: "kept", exact: "exact ones removed", near: "near ones removed" }[spec.dedupe]],
      ["Privacy", report.privacy && `${counted(report.privacy.masked, "personal detail")} masked in your texts, and ${counted(report.privacy.dropped, "draft")} dropped for repeating a text or a detail.`],
      ["Realism", report.realism && `A classifier tells these rows from ${counted(report.realism.texts, "real text")} ${percent(report.realism.told_apart)} of the time. At 50%, it could not.`],
      ["Made by", link(`jobs/${job}`, "this job")],
      ["Made from", parent && link(`datasets/${parent}`, "the version before")],
    ]),
    removed.length > 0 && details("Texts that were not kept", table(["Reason", "Texts"], removed, "Texts that were not kept")),
    plots.some(Boolean) && details("Scores", plots, note(LEGEND)),
  );
}

// The job that described or built the first version, if it is still there.
async function origin({ job, spec, sources, parent, report }) {
  if (report.labelling) return null;
  const id = !parent ? job : spec.about && Object.keys(sources).at(-1);
  return id && (await get(`jobs/${id}`).catch(unlessGone)) && link(`${spec.about ? "create" : "build"}?from=${id}`, spec.about ? "Change the wording" : "Change the settings", "button");
}

export default async function datasetPage(page) {
  const { id, signal } = page;
  const dataset = await get(`datasets/${id}`);
  const labels = [...new Set([...Object.keys(dataset.spec.labels ?? {}), ...Object.keys(dataset.labels)])];
  const [tally, errors, problems, status] = [h("div"), errorLine(), errorLine(), h("p", { class: "note", role: "status" })];
  let counts;
  function onCounts(review) {
    counts = review;
    const { undecided, kept, rejected, relabelled, edited } = review;
    const done = dataset.rows - undecided;
    const numbers = Object.entries({ kept, rejected, relabelled, edited }).filter(([, rows]) => rows).map(([name, rows]) => `${count(rows)} ${name}`);
    show(tally, facts([[`${count(done)} of ${count(dataset.rows)}`, h("progress", { value: done, max: dataset.rows, "aria-label": "Reviewed" })]], "bars"), note(numbers.join(", ") || "Each decision is stored as you make it."));
  }
  const [review, again, files] = await Promise.all([reviewSection(dataset, labels, page, onCounts), origin(dataset), items("files", { limit: 1000 })]);
  const revise = (said, spec) => review.stored().then(() => launch({ kind: "revise_dataset", name: dataset.name, spec: { dataset: id, ...spec } }, signal, said, { patience: 15 }));
  async function save() {
    await review.stored();
    const learnt = dataset.report.labelling ? counts.kept : 0;
    if (!(counts.rejected + counts.relabelled + counts.edited + learnt)) throw new Error("A new version would be the same. Reject, relabel or edit a row first.");
    return revise(status);
  }
  async function more() {
    await review.stored();
    if (!counts.kept) throw new Error("Keep a few rows of each label first. They become the examples for the new rows.");
    await get(`datasets/${id}/more`);
    return open(`create?kept=${id}`, signal);
  }
  const decided = section(
    "Your decisions",
    tally,
    row(action("Save as a new version", errors, save, { class: "primary" }), action("More like the ones I kept", errors, more)),
    status,
    errors,
  );
  const test = {};
  const chooser = fileChooser(test, { label: "File of test rows", files, readAs: "examples", roles: ["text", "label"], required: true, paths: ["spec.test_file", "spec.test"] });
  const measuring = details("Measure it on real rows", note("This saves a new version, with your decisions."), form(chooser, { Measure: said => revise(said, { test_file: referenceOf(test) }) }));
  const removal = deletion("this dataset", problems, () => deleteDataset(id).then(() => open("datasets", signal)));
  return [
    heading(dataset.name, `Version ${dataset.version} · ${counted(dataset.rows, "row")} · ${moment(dataset.created_at)}`, again, removal),
    problems,
    warnings(dataset.warnings),
    h("div", { class: "with-side" }, h("div", {}, decided, worthSection(dataset.report.worth, labels, measuring), giveawaysSection(dataset.report.giveaways, labels)), review.section, settingsSection(dataset, labels)),
  ];
}
