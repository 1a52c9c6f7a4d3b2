// Writing more rows for the rare labels of real texts, and reading them beside those.

import { items } from "../api.js";
import { chip, count, details, h, note, section, show } from "../dom.js";
import { controlsOf, fields, numberOf } from "../forms/controls.js";
import { errorLine, form, showError } from "../forms/forms.js";
import { launch } from "../forms/launch.js";
import { maskField, modelField } from "../forms/task.js";

const BESIDE = 3;
const FEWEST_ROWS = 20;

// counts: each label's rows, which the review keeps up to date. stored: resolves once the server has every decision.
export function writingSection({ id, name, spec }, labels, counts, models, signal, stored) {
  const own = labels.filter(label => label !== spec.other);
  const usual = Math.max(FEWEST_ROWS, Math.round(own.reduce((sum, label) => sum + counts[label], 0) / own.length));
  const state = { rows: String(usual), mask: true, language: spec.language, model: models.some(each => each.name === spec.model) ? spec.model : "" };
  const rows = controlsOf(state).number("rows", "Rows for each label, at least", { whole: true, min: 1, max: 1_000_000, required: true, paths: "spec.per_label", check: () => !lacking().length && "Every label has that many already. Give a higher number." });
  const lacking = () => own.filter(label => counts[label] < numberOf(state.rows));
  rows.refresh = () => (rows.querySelector("small").textContent = lacking().map(label => `${label} +${count(numberOf(state.rows) - counts[label])}`).join(", "));
  async function write(status) {
    await stored();
    const quotas = Object.fromEntries(labels.map(label => [label, label === spec.other ? 1 : numberOf(state.rows)]));
    const task = { about: spec.about, labels: spec.labels, other: spec.other, language: spec.language, model: state.model || null, mask: state.mask };
    return launch({ kind: "synthesize", name, spec: { ...task, extends: id, per_label: quotas } }, signal, status);
  }
  const made = form([fields(rows, modelField(state, models)), fields(maskField(state))], { "Write more rows": write });
  return Object.assign(section("Write more for rare labels", note("A model writes rows like yours. They join the next version."), made), { refresh: rows.refresh });
}

// A label's newest rows are the written ones.
export function besideSection({ id, report }, labels) {
  const [pairs, errors] = [h("div"), errorLine()];
  const some = (label, sort, isReal) => items(`datasets/${id}/rows`, { label, sort, limit: 40 }).then(rows => rows.filter(each => each.status !== "rejected" && (each.confidence != null) === isReal).slice(0, BESIDE));
  const column = (title, rows) => h("div", {}, h("small", {}, title), rows.map(each => h("p", { class: "sample", dir: "auto" }, each.text)));
  async function pair(label) {
    const written = await some(label, "-row", false);
    return written.length > 0 && h("div", { class: "tried" }, h("h3", {}, chip(label, labels)), h("div", { class: "beside" }, column("Yours", await some(label, "row", true)), column("Written", written)));
  }
  Promise.all(labels.slice(0, 40).map(pair)).then(made => show(pairs, made), error => showError(errors, error));
  return section("Written rows beside yours", Object.assign(details(`A few of the ${count(report.labelling.written)}`, pairs), { open: Boolean(report.extended) }), errors);
}
