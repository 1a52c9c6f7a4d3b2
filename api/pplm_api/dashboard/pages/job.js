// One job: its progress, and its samples or its result.

import { download, get, poll } from "../api.js";
import { curves } from "../curves.js";
import { count, figure, h, link, moment, note, section, show, table, warnings } from "../dom.js";
import { action, errorLine } from "../forms.js";
import { cancelOrResume, jobName, progress, status } from "./jobs.js";
import { neighboursView } from "../neighbours.js";
import { rowsView } from "../rows.js";
import { samplesView } from "../samples.js";
import { worthInWords } from "../worth.js";

const VIEWS = { generate: samplesView, embed: neighboursView, synthesize: rowsView };

function facts({ id, created_at: created, resolved: { model, base, seed, tokens_per_second: speed, file } }) {
  const known = [model ?? base, file && `from ${file.filename}`, seed != null && `seed ${seed}`, speed && `${count(Math.round(speed))} tokens/s`, moment(created), id];
  return note(known.filter(Boolean).join(" · "));
}

function downloads(job, errors) {
  if (!VIEWS[job.kind] || !job.progress.done || job.result?.dataset) return null;
  const save = format => () => download(`jobs/${job.id}/export?format=${format}&partial=true`, `${jobName(job)}.${format}`);
  const suffix = job.status === "succeeded" ? "" : " so far";
  return [
    ["jsonl", "csv", "parquet"].map(format => action(`Download ${format}${suffix}`, errors, save(format), format)),
    job.status === "succeeded" && job.kind === "generate" && link(`datasets?job=${job.id}`, "Build a dataset"),
  ];
}

function generator(result) {
  const latent = "kl" in result && `, reconstruction ${figure(result.reconstruction)} and KL ${figure(result.kl)} nats a text, and ${result.active_units} of ${result.latent_size} units active`;
  const scores = `On ${count(result.held_out_examples)} held-out examples: perplexity ${figure(result.perplexity)}${latent || ""}`;
  return h("p", {}, `Stored “${result.model}”, version ${result.version}. ${scores}. `, link(`models?model=${encodeURIComponent(result.model)}`, "Use it"));
}

function dataset({ dataset: id, report: { rows, worth } }) {
  return [h("p", {}, link(`datasets/${id}`, `Open the dataset: ${count(rows)} rows`)), worth && [worthInWords(worth), warnings(worth.advice)]];
}

function outcome({ kind, result }) {
  if (result?.dataset) return dataset(result);
  if (!result || VIEWS[kind]) return null;
  if (result.model) return generator(result);
  const scores = `accuracy ${figure(result.accuracy)} and macro F1 ${figure(result.f1)} on ${count(result.examples.held_out)} held-out examples`;
  return [
    h("p", {}, `Stored “${result.attribute}”, version ${result.version}, with ${scores}. `, link("generate", "Steer by it")),
    table(["true / predicted", ...result.labels], result.confusion_matrix.map((row, at) => [result.labels[at], ...row])),
  ];
}

export async function jobPage(signal, id) {
  const first = await get(`jobs/${id}`);
  const [state, errors] = [h("div"), errorLine()];
  const samples = await VIEWS[first.kind]?.(first);
  function draw(job) {
    show(
      state,
      h("div", { class: "row" }, status(job), h("span", {}, progress(job)), cancelOrResume(job, errors), downloads(job, errors)),
      job.error && h("p", { class: "error" }, job.error.detail),
      warnings([job.waiting, ...job.warnings].filter(Boolean)),
      facts(job),
      outcome(job),
      curves(job),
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
