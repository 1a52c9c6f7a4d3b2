// One job: its progress, and its samples or its result.

import { download, get, poll } from "./api.js";
import { count, figure, h, link, moment, note, section, show, table, warnings } from "./dom.js";
import { action, errorLine } from "./forms.js";
import { cancelOrResume, jobName, progress, status } from "./jobs.js";
import { samplesView } from "./samples.js";

function facts({ id, created_at: created, resolved: { model, seed, tokens_per_second: speed, file } }) {
  const known = [model, file && `from ${file.filename}`, `seed ${seed}`, speed && `${count(Math.round(speed))} tokens/s`, moment(created), id];
  return note(known.filter(Boolean).join(" · "));
}

function downloads(job, errors) {
  if (job.kind !== "generate" || !job.progress.done) return null;
  const save = format => () => download(`jobs/${job.id}/export?format=${format}&partial=true`, `${jobName(job)}.${format}`);
  const suffix = job.status === "succeeded" ? "" : " so far";
  return [
    ["jsonl", "csv", "parquet"].map(format => action(`Download ${format}${suffix}`, errors, save(format), format)),
    job.status === "succeeded" && link(`datasets?job=${job.id}`, "Build a dataset"),
  ];
}

function outcome({ kind, result }) {
  if (!result || kind === "generate") return null;
  if (kind === "build_dataset") return h("p", {}, link(`datasets/${result.dataset}`, `Open the dataset: ${count(result.report.rows)} rows`));
  const scores = `accuracy ${figure(result.accuracy)} and macro F1 ${figure(result.f1)} on ${count(result.examples.held_out)} held-out examples`;
  return [
    h("p", {}, `Stored “${result.attribute}”, version ${result.version}, with ${scores}. `, link("generate", "Steer by it")),
    table(["true / predicted", ...result.labels], result.confusion_matrix.map((row, at) => [result.labels[at], ...row])),
  ];
}

export async function jobPage(signal, id) {
  const first = await get(`jobs/${id}`);
  const [state, errors] = [h("div"), errorLine()];
  const samples = first.kind === "generate" && (await samplesView(first));
  function draw(job) {
    show(
      state,
      h("div", { class: "row" }, status(job), h("span", {}, progress(job)), cancelOrResume(job, errors), downloads(job, errors)),
      job.error && h("p", { class: "error" }, job.error.detail),
      warnings([job.waiting, ...job.warnings].filter(Boolean)),
      facts(job),
      outcome(job),
    );
  }
  draw(first);
  poll(signal, async () => {
    const job = await get(`jobs/${id}`);
    draw(job);
    if (samples) await samples.catchUp(job, signal);
    return job.status !== "succeeded";
  });
  return [h("h1", {}, jobName(first)), section("Progress", state, errors), ...(samples ? samples.sections : [])];
}
