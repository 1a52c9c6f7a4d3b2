// The parts of a job that several pages show.

import { isActive, post } from "../api.js";
import { count, counted, duration, h } from "../dom.js";
import { action } from "../forms/forms.js";

export const KINDS = {
  generate: "Generation",
  embed: "Embedding",
  train_classifier: "Classifier training",
  train_style: "Style training",
  train_vae: "VAE training",
  train_masked_lm: "Masked-model training",
  build_dataset: "Dataset build",
  revise_dataset: "New version",
  synthesize: "New dataset",
  label: "Labelling",
  predict: "Prediction",
};

export const kindName = job => KINDS[job.kind] ?? job.kind;
export const jobName = job => job.name?.trim() || `${kindName(job)} ${job.id.slice(0, 8)}`;
export const status = job => h("span", { class: `status ${job.status}` }, job.status);

export const beforeFirst = ({ status, resolved }) =>
  status === "queued" ? "It waits for a worker." : resolved.batch_size ? "The model is at work." : "The model is getting ready. The first time, it may have to be downloaded.";

export function progress(job) {
  const { done, total, unit, eta_seconds: left } = job.progress;
  const text = `${count(done)} of ${counted(total, unit.replace(/s$/, ""))}${left ? `, ${duration(left)} left` : ""}`;
  return h("span", {}, h("progress", { value: done, max: total || 1, "aria-label": "Progress" }), " ", h("small", {}, text));
}

export function cancelOrResume(job, errors, look) {
  if (job.status === "succeeded") return null;
  const [text, verb] = isActive(job) ? ["Cancel", "cancel"] : ["Resume", "resume"];
  return action(text, errors, () => post(`jobs/${job.id}/${verb}`), { id: `change-${job.id}`, class: look });
}
