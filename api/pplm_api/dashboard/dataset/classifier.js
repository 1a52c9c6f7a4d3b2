// Trying a dataset's classifier on a sentence, and taking both home.

import { address, download, downloadExport, get, isActive, pause, remove } from "../api.js";
import { chip, facts, h, note, percent, row, section, show } from "../dom.js";
import { controlsOf, fields } from "../forms/controls.js";
import { action, errorLine, form } from "../forms/forms.js";
import { failureOf, submit } from "../forms/launch.js";

const LABELS_SHOWN = 4;

// A worker runs it, since it may need a model.
async function predict(dataset, text, status) {
  let job = await submit({ kind: "predict", priority: 10, spec: { dataset, texts: [text] } });
  while (isActive(job)) {
    show(status, job.waiting ?? "Asking the classifier…");
    await pause(0.2);
    job = await get(`jobs/${job.id}`);
  }
  show(status);
  await remove(`jobs/${job.id}`);
  if (!job.result) throw job.error ? failureOf(job) : new Error("It was cancelled. Try again.");
  return job.result.labels.map((label, at) => [label, job.result.probabilities[0][at]]).sort(([, a], [, b]) => b - a);
}

// stored: resolves once the server has every decision.
export function classifierSection({ id }, name, labels, stored) {
  const [state, answer, errors] = [{}, h("div", { role: "status" }), errorLine()];
  async function tryIt(status) {
    const { text } = state;
    await stored();
    const likeliest = (await predict(id, text, status)).slice(0, LABELS_SHOWN);
    const bar = ([label, share]) => [chip(label, labels), [h("progress", { value: share, "aria-label": `Chance of ${label}` }), h("span", {}, percent(share))]];
    if (state.text === text) show(answer, facts(likeliest.map(bar), "bars"));
  }
  const sentence = controlsOf(state).text("text", "Type a sentence", { wide: true, required: "Type a text to label.", paths: "spec.texts" });
  sentence.addEventListener("input", () => show(answer));
  const path = query => address(`datasets/${id}/export`, query);
  const saving = row(
    action("Download the dataset", errors, () => stored().then(() => downloadExport(path({ format: "csv", bom: true }), `${name}.csv`))),
    action("Download the classifier", errors, () => stored().then(() => download(path({ format: "classifier" }), `${name} classifier.zip`))),
  );
  return [section("Try the classifier", form([fields(sentence), answer], { "Label it": tryIt })), section("Take it with you", note("Both have your decisions."), saving, errors)];
}
