// A few samples of what a form would make, shown beside it as they come.

import { get, isActive, items, poll, post } from "../api.js";
import { h, link, note, row, section, show } from "../dom.js";
import { labelsIn, wordPattern } from "../results/highlight.js";
import { beforeFirst, cancelOrResume, progress } from "../results/progress.js";
import { plainFailure, warnings } from "../wording.js";
import { errorLine, showError } from "./forms.js";
import { failureOf, submit } from "./launch.js";

// The draft remembers its last trial. `wording` gives the part of the draft that shapes the samples, `title` the heading
// of a condition, and `view` a sample.
export function trialPanel({ signal, draft, save, name, placeholder, wording, title, view }) {
  const [results, errors, state] = [h("div", {}, placeholder), errorLine(), h("div", { role: "status" })];
  const stale = h("p", { class: "notice", hidden: true }, "You have changed the form since these were made.");
  const panel = section(name, stale, state, errors, results);
  const compare = () => (stale.hidden = !draft.trial || draft.trial.wording === JSON.stringify(wording()));
  let watch;

  function draw(job, samples, pattern, names) {
    const byCondition = Map.groupBy(samples.sort((a, b) => a.index - b.index), each => each.condition);
    const waiting = isActive(job) && [h("div", { class: "pending" }), h("div", { class: "pending" })];
    const going = isActive(job) && [row(progress(job), cancelOrResume(job, errors, "quiet")), !samples.length && note(beforeFirst(job))];
    show(state, going, job.error && h("p", { class: "error" }, plainFailure(job.error)), warnings([job.waiting, ...job.warnings].filter(Boolean)));
    const own = each => byCondition.get(each)?.map(sample => view(sample, pattern, job.resolved.task));
    show(results, names.map(each => h("div", { class: "tried" }, h("h3", {}, title(each, names)), own(each) ?? waiting)), note(link(`jobs/${job.id}`, "Open as a job")));
  }

  async function follow(onFailure) {
    watch?.abort();
    watch = new AbortController();
    const [{ id }, own] = [draft.trial, AbortSignal.any([signal, watch.signal])];
    const spec = await get(`jobs/${id}/spec`);
    const [pattern, names] = [await wordPattern(spec), spec.conditions?.map(each => each.name) ?? labelsIn(spec)];
    compare();
    poll(own, errors, async () => {
      const job = await get(`jobs/${id}`);
      const samples = await items(`jobs/${id}/samples`, { limit: 1000 });
      if (own.aborted) return false;
      draw(job, samples, pattern, names);
      if (job.error?.errors.length) onFailure?.(failureOf(job));
      return isActive(job);
    });
  }

  if (draft.trial) follow().catch(() => delete draft.trial);
  return {
    panel,
    compare,
    isRepeat: () => Boolean(draft.trial) && compare(),
    // located: puts an error's fields in the form's terms.
    async run(body, preview, formErrors, located = error => error) {
      const [earlier, asked] = [draft.trial, JSON.stringify(wording())];
      const job = await submit({ ...body, priority: 10 }, { preview }).catch(error => Promise.reject(located(error)));
      draft.trial = { id: job.id, wording: asked };
      save();
      // It is refused if the earlier one has ended.
      if (earlier) post(`jobs/${earlier.id}/cancel`).catch(() => {});
      await follow(error => showError(formErrors, located(error)));
      panel.firstChild.scrollIntoView({ block: "center" });
    },
  };
}
