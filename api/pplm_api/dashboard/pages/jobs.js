// The lists of jobs and workers.

import { get, isActive, items, poll, remove } from "../api.js";
import { empty, h, heading, link, moment, note, row, section, show, table } from "../dom.js";
import { controlsOf, fields } from "../forms/controls.js";
import { action, deletion, errorLine } from "../forms/forms.js";
import { cancelOrResume, jobName, kindName, progress, status } from "../results/progress.js";
import { plainFailure, reworded } from "../wording.js";

const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];

function jobRow(job, errors, refresh) {
  const remark = job.error ? plainFailure(job.error).split("\n")[0] : reworded(job.waiting ?? job.warnings[0] ?? "");
  const name = [link(`jobs/${job.id}`, jobName(job)), h("div", {}, h("small", {}, remark))];
  const removal = !isActive(job) && deletion(`the job “${jobName(job)}”`, errors, () => remove(`jobs/${job.id}`).then(refresh), { class: "quiet", id: `delete-${job.id}` });
  return [name, kindName(job), status(job), progress(job), moment(job.created_at), [cancelOrResume(job, errors, "quiet"), removal]];
}

function workerRow({ name, device, device_name: model, threads, step, declined, started_at: started, version }) {
  const doing = step ? h("a", { href: `#/jobs/${step.job}`, id: `step-${name}` }, `${step.phase} of ${step.job.slice(0, 8)}`) : "idle";
  const causes = declined.map(each => h("p", { class: "warning" }, "It handed back ", h("a", { href: `#/jobs/${each.job}` }, "a job"), `${each.model ? ` for ${each.model}` : ""}. ${each.detail}`));
  return [[name, causes], `${device} (${model})`, threads, started ? doing : `nothing: release ${version} must be upgraded`];
}

export default async function jobsPage({ signal }) {
  const [jobs, workers, errors, filters, cursors] = [h("div"), h("div"), errorLine(), {}, [""]];
  const wanted = controlsOf(filters).choice("status", "Status", [["", "any"], ...STATUSES]);
  async function refresh() {
    const [page, live] = await Promise.all([get("jobs", { limit: 25, ...filters, after: cursors.at(-1) }), items("workers")]);
    const turn = (text, change) => action(text, errors, () => refresh(change()), { id: text });
    show(
      jobs,
      page.items.length
        ? table(["Job", "Kind", "Status", "Progress", "Submitted", ""], page.items.map(job => jobRow(job, errors, refresh)))
        : empty("There are no such jobs. ", link("create", "Create a dataset"), " to begin."),
      row(cursors[1] && turn("Newer", () => cursors.pop()), page.next && turn("Older", () => cursors.push(page.next))),
    );
    show(workers, live.length ? table(["Worker", "Device", "Threads", "Doing"], live.map(workerRow)) : note("No worker is running, so jobs wait. Start one with the command “pplm worker”."));
  }
  wanted.onchange = () => (cursors.length = 1);
  await refresh();
  poll(signal, errors, refresh);
  return [heading("Jobs"), section("Newest first", fields(wanted), errors, jobs), section("Workers", workers)];
}
