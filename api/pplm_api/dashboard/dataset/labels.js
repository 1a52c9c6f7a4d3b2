// How many rows each label has, and what became of the other texts.

import { chip, count, counted, facts, h, note } from "../dom.js";
import { droppedFor } from "../wording.js";

function howLabelled({ spec, rows, report: { labelling } }, labels) {
  const real = rows - (labelling.written ?? 0);
  return [
    spec.other && h("p", {}, h("b", {}, `${count(labels[spec.other] ?? 0)} of ${counted(real, "text")}`), ` fit none of your labels, and are under “${spec.other}”.`),
    note(`In this version, labelled by you: ${count(labelling.given)}. Guessed: ${count(real - labelling.given)}, of which ${count(labelling.unsure)} unsure.`, labelling.written && ` Written by a model: ${count(labelling.written)}.`),
  ];
}

// counts: each label's rows, with the review's decisions applied.
export function labelsView(dataset, labels, counts) {
  const { report } = dataset;
  const most = Math.max(...Object.values(counts));
  const bar = label => [h("progress", { value: counts[label] ?? 0, max: most, "aria-label": `Rows of ${label}` }), h("span", {}, count(counts[label] ?? 0))];
  const bars = facts(labels.map(label => [chip(label, labels), bar(label)]), "bars");
  const causes = Object.entries(report.removed).filter(([step, samples]) => samples && step !== "surplus").sort(([, a], [, b]) => b - a);
  const dropped = causes.reduce((sum, [, samples]) => sum + samples, 0);
  const lost = `${count(dropped)} of ${counted(report.samples, "text")} ${dropped === 1 ? "was" : "were"} left out: ${causes.map(([step, samples]) => `${count(samples)} ${droppedFor(step)}`).join(", ")}.`;
  return [labels.length > 12 ? h("div", { class: "scroll long", tabindex: 0, role: "group", "aria-label": "Each label" }, bars) : bars, report.labelling && howLabelled(dataset, counts), dropped > 0 && h("p", { class: dropped > report.rows ? "warning" : "note" }, lost)];
}
