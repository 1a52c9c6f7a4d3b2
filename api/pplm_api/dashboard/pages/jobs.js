// The list of jobs and workers, and the parts of a job that other pages show too.

import { get, isActive, items, poll, post } from "../api.js";
import { count, duration, h, link, moment, note, section, show, table } from "../dom.js";
import { action, errorLine, field, select } from "../forms.js";

const KINDS = {
  generate: "Generation",
  embed: "Embedding",
  train_classifier: "Training",
  train_vae: "VAE training",
  train_masked_lm: "Masked-model training",
  build_dataset: "Dataset build",
  synthesize: "Synthesis",
};
const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];

export const jobName = job => job.name ?? `${KINDS[job.kind]} ${job.id.slice(0, 8)}`;
export const status = job => h("span", { class: `status ${job.status}` }, job.status);

export function progress(job) {
  const { done, total, unit, eta_seconds: left } = job.progress;
  const text = `${count(done)} of ${count(total)} ${unit}${left ? `, ${duration(left)} left` : ""}`;
  return [h("progress", { value: done, max: total, "aria-label": "Progress" }), " ", h("small", {}, text)];
}

export function cancelOrResume(job, errors) {
  if (job.status === "succeeded") return null;
  const [text, verb] = isActive(job) ? ["Cancel", "cancel"] : ["Resume", "resume"];
  return action(text, errors, () => post(`jobs/${job.id}/${verb}`), `change-${job.id}`);
}

function jobRow(job, errors) {
  const remark = job.error?.detail ?? job.waiting ?? job.warnings[0];
  const more = job.warnings.length > 1 && remark === job.warnings[0] && ` (and ${job.warnings.length - 1} more)`;
  const name = [link(`jobs/${job.id}`, jobName(job)), remark && h("div", {}, h("small", { class: job.error ? "failed" : "cancelled" }, remark, more))];
  return [name, KINDS[job.kind], status(job), progress(job), moment(job.created_at), cancelOrResume(job, errors)];
}

function workerRow({ name, device, device_name: model, threads, step }) {
  const doing = step ? h("a", { href: `#/jobs/${step.job}`, id: `step-${name}` }, `${step.phase} of ${step.job.slice(0, 8)}`) : "idle";
  return [name, `${device} (${model})`, threads, doing];
}

export async function jobsPage(signal) {
  const [jobs, workers, errors] = [h("div"), h("div"), errorLine()];
  const wanted = select("status", [["", "any"], ...STATUSES]);
  const cursors = [""];
  async function refresh() {
    const [page, live] = await Promise.all([get(`jobs?limit=25&status=${wanted.value}&after=${cursors.at(-1)}`), items("workers")]);
    const turn = (text, change) => action(text, errors, () => {
      change();
      return refresh();
    }, text);
    show(
      jobs,
      page.items.length
        ? table(["Job", "Kind", "Status", "Progress", "Submitted", ""], page.items.map(job => jobRow(job, errors)), true)
        : note("There are no such jobs. ", link("generate", "Try a prompt"), " to begin."),
      h("p", { class: "row" }, cursors[1] && turn("Newer", () => cursors.pop()), page.next && turn("Older", () => cursors.push(page.next))),
    );
    show(workers, live.length ? table(["Worker", "Device", "Threads", "Doing"], live.map(workerRow), true) : note("No worker is alive. Start one with `pplm worker`."));
  }
  wanted.onchange = () => (cursors.length = 1);
  await refresh();
  poll(signal, refresh);
  return [h("h1", {}, "Jobs"), section("Newest first", h("div", { class: "fields" }, field("Status", wanted)), errors, jobs), section("Workers", workers)];
}
