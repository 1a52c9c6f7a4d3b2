// One dataset: its rows to review, and beside them each step from there to a classifier.

import { get, items, unlessGone } from "../api.js";
import { besideSection, writingSection } from "../dataset/writing.js";
import { classifierSection } from "../dataset/classifier.js";
import { labelsView } from "../dataset/labels.js";
import { maskedSection } from "../dataset/masked.js";
import { chip, count, counted, details, facts, h, heading, link, moment, note, percent, row, section, show } from "../dom.js";
import { fileChooser } from "../files/chooser.js";
import { referenceOf } from "../files/files.js";
import { action, deletion, errorLine, form } from "../forms/forms.js";
import { launch, open } from "../forms/launch.js";
import { LEGEND, boxPlot } from "../results/plots.js";
import { giveawaysSection, worthSection } from "../results/worth.js";
import { settled } from "../review/outbox.js";
import { reviewSection } from "../review/review.js";
import { warnings } from "../wording.js";
import { deleteDataset } from "./datasets.js";

const listed = counts => Object.entries(counts).map(([name, rows]) => `${name} ${count(rows)}`).join(", ");
const spaced = name => name.replaceAll("_", " ");
const setOnes = settings => Object.entries(settings ?? {}).filter(([, value]) => value != null && value.length !== 0).map(([name, value]) => `${spaced(name)}: ${[value].flat().map(each => (typeof each === "object" ? JSON.stringify(each) : each)).join(", ")}`).join("; ");

function settingsSection({ spec, report, splits, sources, job, parent, warnings: notes }, labels) {
  const scored = Object.entries(report.labels).flatMap(([label, { scores }]) =>
    Object.keys(scores).filter(name => name.startsWith("attributes.")).map((name, _, all) => [all.length > 1 ? `${label}: ${name.slice(11)}` : label, scores[name]]),
  );
  const plots = [boxPlot("Score of each label's attributes", scored, 1), boxPlot("Perplexity", Object.entries(report.labels).map(([label, each]) => [label, each.scores.perplexity]))];
  return section(
    "Settings",
    spec.about && h("p", {}, "One text is ", h("b", {}, spec.about), "."),
    facts(labels.map(label => [chip(label, labels), spec.labels?.[label]])),
    facts([
      ["Model", [...new Set(Object.values(sources).map(each => each.model).filter(Boolean))].join(", ")],
      ["Splits", listed(splits)],
      ["Variety", setOnes(spec.vary)],
      ["Rules", setOnes(spec.constraints ?? spec.filters)],
      ["Duplicates", spec.dedupe && { none: "kept", exact: "exact ones removed", near: "near ones removed" }[spec.dedupe]],
      ["Tokens", report.tokens && `${count(report.tokens.prompt)} sent and ${count(report.tokens.completion)} written`],
      ["Realism", report.realism && `A classifier tells the written rows from ${counted(report.realism.texts, "real text")} ${percent(report.realism.told_apart)} of the time. At 50%, it could not.`],
      ["Made by", link(`jobs/${job}`, "this job")],
      ["Made from", parent && link(`datasets/${parent}`, "the version before")],
    ]),
    notes.length > 0 && details(`${counted(notes.length, "note")} from its making`, warnings(notes)),
    plots.some(Boolean) && details("Scores", plots, note(LEGEND)),
  );
}

// The job that described, labelled or built the first version, if it is still there.
async function origin({ job, spec, sources, parent, report }) {
  const id = !parent ? job : spec.about && Object.keys(sources).at(report.labelling ? 0 : -1);
  return id && (await get(`jobs/${id}`).catch(unlessGone)) && link(`${spec.about ? "create" : "build"}?from=${id}`, spec.about ? "Change the wording" : "Change the settings", "button");
}

// What the labeller made of the decisions on the version before.
async function learnt({ parent, report: { labelling: now, review } }) {
  const before = now && review && (await get(`datasets/${parent}`).catch(unlessGone))?.report.labelling;
  return before && h("p", { class: "notice" }, `It learnt from your decisions, and changed the label of ${counted(now.changed ?? 0, "other text")}. Unsure texts went from ${count(before.unsure)} to ${count(now.unsure)}.`);
}

export default async function datasetPage(page) {
  const { id, signal } = page;
  const dataset = await get(`datasets/${id}`);
  const [labels, { labelling }] = [[...new Set([...Object.keys(dataset.spec.labels ?? {}), ...Object.keys(dataset.labels)])], dataset.report];
  const name = dataset.version > 1 ? `${dataset.name} v${dataset.version}` : dataset.name;
  const [tally, errors, problems, status] = [h("div"), errorLine(), errorLine(), h("p", { class: "note", role: "status" })];
  const [sizes, byLabel] = [h("div"), { ...dataset.labels }];
  let [counts, writing] = [];
  function onCounts({ review, labels: now }) {
    counts = review;
    show(sizes, labelsView(dataset, labels, Object.assign(byLabel, now)));
    writing?.refresh();
    const { undecided, kept, rejected, relabelled, edited } = review;
    const done = dataset.rows - undecided;
    const numbers = Object.entries({ kept, rejected, relabelled, edited }).filter(([, rows]) => rows).map(([name, rows]) => `${count(rows)} ${name}`);
    show(tally, facts([[`${count(done)} of ${count(dataset.rows)}`, h("progress", { value: done, max: dataset.rows, "aria-label": "Reviewed" })]], "bars"), note(numbers.join(", ") || "Each decision is stored as you make it."));
  }
  const revise = (said, spec) => settled().then(() => launch({ kind: "revise_dataset", name: dataset.name, spec: { dataset: id, ...spec } }, signal, said, { patience: Infinity, query: labelling ? "?status=undecided" : "" }));
  async function save() {
    await settled();
    if (!(counts.rejected + counts.relabelled + counts.edited + (labelling ? counts.kept : 0))) throw new Error(`A new version would be the same. ${labelling ? "Keep, reject" : "Reject"}, relabel or edit a row first.`);
    return revise(status);
  }
  async function more() {
    await settled();
    if (!counts.kept) throw new Error("Keep a few rows of each label first. They become the examples for the new rows.");
    await get(`datasets/${id}/more`);
    return open(`create?kept=${id}`, signal);
  }
  const saving = action(labelling ? "Learn from my decisions" : "Save as a new version", errors, save, { class: "primary" });
  const reviewing = reviewSection(dataset, name, labels, page, { onCounts, onSave: () => saving.click() });
  const [review, again, files, models, lesson] = await Promise.all([reviewing, origin(dataset), items("files", { limit: 1000 }), items("models"), learnt(dataset)]);
  const decided = section("Your decisions", lesson, tally, row(saving, !labelling && action("More like the ones I kept", errors, more)), status, errors);
  const test = {};
  const chooser = fileChooser(test, { label: "File of test rows", files, readAs: "examples", roles: ["text", "label"], required: true, paths: ["spec.test_file", "spec.test"] });
  const measuring = details("Measure it on real rows", note("This saves a new version, with your decisions."), form(chooser, { Measure: said => revise(said, { test_file: referenceOf(test) }) }));
  const removal = deletion("this dataset", problems, () => deleteDataset(id).then(() => open("datasets", signal)));
  writing = labelling && writingSection(dataset, labels, byLabel, models, signal, settled);
  const next = [writing, classifierSection(dataset, name, labels, settled), worthSection(dataset.report.worth, labels, measuring)];
  const about = [maskedSection(dataset), giveawaysSection(dataset.report.giveaways, labels), settingsSection(dataset, labels)];
  return [
    heading(dataset.name, `Version ${dataset.version} · ${counted(dataset.rows, "row")} · ${moment(dataset.created_at)}`, again, removal),
    problems,
    labelling?.written && besideSection(dataset, labels),
    h("div", { class: "with-side" }, h("div", {}, section("Labels", sizes), decided), review, h("div", {}, next, about)),
  ];
}
