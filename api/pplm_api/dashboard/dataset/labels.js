// How many rows each label has, and what became of the other texts.

import { chip, count, counted, details, facts, h, note, percent, section } from "../dom.js";
import { droppedFor } from "../wording.js";

function howLabelled({ spec, labels, rows, report: { labelling } }) {
  const real = rows - (labelling.written ?? 0);
  return [
    spec.other && h("p", {}, h("b", {}, `${count(labels[spec.other] ?? 0)} of ${counted(real, "text")}`), ` fit none of your labels, and are under “${spec.other}”.`),
    note(`Labelled by you: ${count(labelling.given)}. Guessed: ${count(real - labelling.given)}, of which ${count(labelling.unsure)} unsure.`, labelling.written && ` Written by a model: ${count(labelling.written)}.`),
  ];
}

export function labelsSection(dataset, labels) {
  const { labels: counts, report } = dataset;
  const most = Math.max(...Object.values(counts));
  const bar = label => [h("progress", { value: counts[label] ?? 0, max: most, "aria-label": `Rows of ${label}` }), h("span", {}, count(counts[label] ?? 0))];
  const bars = facts(labels.map(label => [chip(label, labels), bar(label)]), "bars");
  const causes = Object.entries(report.removed).filter(([step, samples]) => samples && step !== "surplus").sort(([, a], [, b]) => b - a);
  const dropped = causes.reduce((sum, [, samples]) => sum + samples, 0);
  const lost = `${count(dropped)} of ${counted(report.samples, "text")} (${percent(dropped / report.samples)}) ${dropped === 1 ? "was" : "were"} left out: ${causes.map(([step, samples]) => `${count(samples)} ${droppedFor(step)}`).join(", ")}.`;
  return section("Labels", labels.length > 12 ? details("Each label", bars) : bars, report.labelling && howLabelled(dataset), dropped > 0 && h("p", { class: dropped > report.rows ? "warning" : "note" }, lost));
}
