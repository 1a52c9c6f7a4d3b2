// Building a dataset from the samples of `generate` jobs.

import { get, items, unlessGone } from "../api.js";
import { counted, details, empty, h, heading, link, moment, section } from "../dom.js";
import { fileChooser } from "../files/chooser.js";
import { CLONED, rowsOf } from "../files/files.js";
import { controlsOf, fields, group, numberOf } from "../forms/controls.js";
import { openDraft } from "../forms/drafts.js";
import { form } from "../forms/forms.js";
import { launch } from "../forms/launch.js";
import { sharesDraft, sharesOf, splitFields } from "../forms/splits.js";
import { jobName } from "../results/progress.js";

const BLANK = { jobs: {}, labels: {}, filters: {}, dedupe: "near", trim: true, splits: { validation: "10", test: "10" }, test: {} };
const FILTERS = { min_attribute_score: ["Attribute score at least", { max: 1 }], max_perplexity: ["Perplexity at most", { min: 1 }], min_words: ["Words at least", { whole: true }] };
const KEPT_TOGETHER = [["", "to suit the prompts"], ["prompt", "a prompt's samples"], ["sample", "nothing"]];
const FEW_PROMPTS = 10; // too few to share among splits

const fromJob = spec => ({
  name: spec.name,
  jobs: Object.fromEntries(spec.jobs.map(id => [id, true])),
  labels: Object.fromEntries(Object.entries(spec.label_map ?? {}).map(([name, label]) => [`:${name}`, label ?? ""])),
  filters: { ...spec.filters },
  splits: sharesDraft(spec.splits),
  test: { id: spec.test?.length ? CLONED : "" },
  rows: spec.per_label,
  trim: spec.trim_to_sentence,
  ...Object.fromEntries(["dedupe", "balance", "top_up", "split_by", "text_from"].map(key => [key, spec[key]])),
});

export default async function buildPage(page) {
  const { query, signal } = page;
  const [succeeded, files] = await Promise.all([items("jobs", { status: "succeeded", limit: 200 }), items("files", { limit: 1000 })]);
  const { draft, base, keep, forget } = await openDraft(page, "build", BLANK, fromJob, query.has("job") && { jobs: { [query.get("job")]: true } });
  const wanted = Object.keys(draft.jobs).filter(id => draft.jobs[id]);
  const older = await Promise.all(wanted.filter(id => !succeeded.some(job => job.id === id)).map(id => get(`jobs/${encodeURIComponent(id)}`).catch(unlessGone)));
  const jobs = [...older, ...succeeded].filter(job => job?.kind === "generate" && job.result && (wanted.includes(job.id) || !(job.metadata.top_up_of || job.resolved.preview_of)));
  const title = heading("Build a dataset", "Turn the samples of finished jobs into labelled rows.");
  if (!jobs.length) return [title, section("Jobs", empty("No job has made samples yet. ", link("generate", "Generate some"), "."))];

  const ticked = () => jobs.filter(job => draft.jobs[job.id]);
  const conditions = from => [...new Set(from.flatMap(job => Object.keys(job.result.conditions)))];
  function labelField(name) {
    draft.labels[`:${name}`] ??= name;
    return controlsOf(draft.labels).text(`:${name}`, `Label for ${name}`, { placeholder: "left out", maxlength: 200, when: () => conditions(ticked()).includes(name), paths: "spec.label_map" });
  }
  async function suitableSplit() {
    const specs = await Promise.all(ticked().map(job => get(`jobs/${job.id}/spec`)));
    return new Set(specs.flatMap(spec => spec.prompts.map(each => JSON.stringify([each.text, each.messages, each.texts])))).size < FEW_PROMPTS ? "sample" : "prompt";
  }
  async function build(status) {
    const spec = {
      ...base,
      ...rowsOf(draft.test, "test", "test_file", base),
      name: draft.name.trim(),
      extends: null,
      jobs: ticked().map(job => job.id),
      label_map: Object.fromEntries(conditions(ticked()).map(name => [name, draft.labels[`:${name}`].trim() || null])),
      filters: { ...base.filters, ...Object.fromEntries(Object.keys(FILTERS).map(name => [name, numberOf(draft.filters[name])])) },
      trim_to_sentence: draft.trim,
      text_from: draft.text_from || null,
      dedupe: draft.dedupe,
      balance: draft.balance,
      per_label: numberOf(draft.rows),
      top_up: draft.top_up,
      splits: sharesOf(draft.splits, base.splits),
      split_by: draft.split_by || (await suitableSplit()),
    };
    return launch({ kind: "build_dataset", name: spec.name, spec }, signal, status, { patience: 10 }).then(forget);
  }

  const { text, number, choice, tick } = controlsOf(draft);
  const jobTick = (job, at) =>
    controlsOf(draft.jobs).tick(job.id, jobName(job), { hint: `${counted(job.progress.total, "sample")} · ${moment(job.created_at)}`, check: () => !at && !ticked().length && "Tick at least one job.", paths: "spec.jobs" });
  const content = [
    fields(text("name", "Dataset name", { required: "Give the dataset a name.", maxlength: 200, paths: ["spec.name", "name"] })),
    group("Jobs", null, fields(jobs.map(jobTick))),
    group("Labels", "Each condition becomes a label. Empty a box to leave its condition out.", fields(conditions(jobs).map(labelField))),
    group(
      "Which samples to keep",
      null,
      fields(
        Object.entries(FILTERS).map(([name, [label, range]]) => controlsOf(draft.filters).number(name, label, { ...range, paths: `spec.filters.${name}` })),
        choice("dedupe", "Remove duplicates", [["near", "near ones too"], ["exact", "exact ones"], ["none", "no"]]),
        choice("text_from", "A row's text", [["", "to suit the job"], ["full", "with its prompt"], ["completion", "without its prompt"]], { paths: "spec.text_from" }),
        number("rows", "Rows per label", { whole: true, min: 1, placeholder: "all", check: rows => !rows && draft.top_up && "Say how many rows to top up to.", paths: "spec.per_label" }),
      ),
      tick("trim", "Trim to the last whole sentence"),
      tick("balance", "Give every label as many rows as the smallest"),
      tick("top_up", "Top up: generate more for a label that is short"),
    ),
    group("Splits", "The rows that are left over are for training.", fields(splitFields(draft.splits), choice("split_by", "Keep together in a split", KEPT_TOGETHER))),
    Object.assign(details("Test rows, to measure what it teaches", fileChooser(draft.test, { label: "File of test rows", files, readAs: "examples", roles: ["text", "label"], cloned: base.test, paths: ["spec.test_file", "spec.test"] })), { open: Boolean(draft.test.id) }),
  ];
  const lost = wanted.some(id => !jobs.some(job => job.id === id)) && h("p", { class: "warning" }, "A job that was ticked here has been deleted.");
  draft.jobs = Object.assign(draft.jobs, Object.fromEntries(wanted.map(id => [id, jobs.some(job => job.id === id)])));
  return [title, section("What to build", lost, keep(form(content, { Build: build })))];
}
