// A job's samples or rows as they come. The server filters and sorts them, for the page and its download alike.

import { get, isActive, items } from "../api.js";
import { count, counted, empty, h, section, show } from "../dom.js";
import { controlsOf, numberOf } from "../forms/controls.js";
import { action } from "../forms/forms.js";
import { downloadRow } from "./downloads.js";
import { labelsIn, rowView, sampleView, wordPattern } from "./highlight.js";
import { listing } from "./listing.js";
import { scorePlots } from "./plots.js";
import { beforeFirst, jobName } from "./progress.js";

const PLOTTED = 1000;
const BY_SCORE = [["-score", "highest score"], ["score", "lowest score"]];
const SORTS = [["perplexity", "most fluent"], ["-perplexity", "least fluent"], ["distinct", "most repetitive"], ["index", "prompt"]];

function scoreControls(filters, keys) {
  const { choice, number } = controlsOf(filters);
  return [
    choice("sort", "Sort by", [["", "order made"], ...(keys.length ? BY_SCORE : []), ...SORTS]),
    keys.length > 0 && [
      choice("attribute", "Score of", keys),
      number("min_score", "Score at least", { max: 1, placeholder: "0 to 1", paths: "min_score" }),
      number("max_score", "Score at most", { max: 1, placeholder: "0 to 1", paths: "max_score" }),
    ],
    number("max_perplexity", "Perplexity at most", { min: 1, paths: "max_perplexity" }),
  ];
}

export async function samplesView(job, { signal, query }) {
  const [spec, isRows, path] = [await get(`jobs/${job.id}/spec`), job.kind === "synthesize", `jobs/${job.id}`];
  const [noun, view, names] = isRows ? ["row", rowView, labelsIn(spec)] : ["sample", sampleView, spec.conditions.map(each => each.name)];
  const [pattern, keys, filters] = [await wordPattern(spec), Object.keys(job.resolved.attributes ?? {}), Object.fromEntries(query)];
  const [shown, found, plots] = [h("div"), h("p", { class: "note", role: "status" }), h("div")];
  const { text, choice } = controlsOf(filters);
  let [drawn, plotted] = [null, []];

  const saving = downloadRow(path, jobName(job), ["csv", "jsonl", "parquet", "sft"], async () => ({ ...(await list.shown()), partial: true }));
  function draw({ items: samples, total, hasMore, errors, more }) {
    const { done } = job.progress;
    saving.hidden = !total;
    show(found, done > 0 && (total >= done ? counted(total, noun) : `${count(total)} of ${counted(done, noun)} match, and a download holds only these`));
    const wait = isActive(job) ? `${beforeFirst(job)} Each ${noun} appears here as it is finished.` : `No ${noun} was made.`;
    show(shown, samples.map(each => view(each, pattern, spec.task, names)), !done && empty(wait), hasMore && action("Show more", errors, more, { id: "more" }));
    if (!isRows) show(plots, plotted.length > 0 && scorePlots(plotted, spec.conditions, done));
  }
  const list = listing({
    path: `${path}/samples`,
    filters,
    controls: [text("q", "Search", { type: "search" }), choice("condition", isRows ? "Label" : "Condition", [["", "all"], ...names]), !isRows && scoreControls(filters, keys)],
    toQuery: () => ({ ...filters, ...Object.fromEntries(["min_score", "max_score", "max_perplexity"].map(name => [name, numberOf(filters[name])])) }),
    signal,
    draw,
  });
  return {
    sections: [plots, section(isRows ? "Rows" : "Samples", list.form, h("div", { class: "heading toolbar" }, found, saving), shown)],
    async catchUp(now) {
      job = now;
      const stage = [now.status, now.progress.done, now.resolved.batch_size].join();
      if (drawn === stage) return;
      if (!isRows && plotted.length < Math.min(now.progress.done, PLOTTED)) plotted = await items(`${path}/samples`, { limit: PLOTTED });
      await list.reload();
      drawn = stage;
    },
  };
}
