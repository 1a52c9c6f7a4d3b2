// Putting a trained generator to one of its tasks.

import { items } from "../api.js";
import { heading, link, section } from "../dom.js";
import { plainLines } from "../files/files.js";
import { controlsOf, fields, linesOf, numberOf, versionOptions } from "../forms/controls.js";
import { nameAndRevision, openDraft } from "../forms/drafts.js";
import { form } from "../forms/forms.js";
import { launch } from "../forms/launch.js";

const LINES = {
  continue: "The start of a text on each line. With none, whole new texts.",
  respond: "A source on each line.",
  rewrite: "A text on each line.",
  interpolate: "Two texts on each line, with | between them.",
  analogy: "Three texts on each line, with | between them: the first, less the second, plus the third.",
  infill: "A text on each line, with [MASK] for each missing token.",
  embed: "A text on each line.",
};
const CHOICES = [["", "sampled"], ["greedy", "the likeliest each time"], ["beams", "by beam search"]];

const fromJob = (spec, { kind, resolved }) => ({
  model: `${spec.model}@${spec.revision ?? resolved.model_revision}`,
  task: kind === "embed" ? "embed" : resolved.task,
  label: spec.conditions?.[0].target_label,
  samples: spec.samples_per_prompt ?? 5,
  choice: spec.decoding?.greedy ? "greedy" : spec.decoding?.num_beams > 1 ? "beams" : "",
  prompts: plainLines(spec.prompts.map(each => (each.texts ? { text: each.texts.join(" | ") } : each))),
});

export default async function usePage(page) {
  const trained = (await items("models")).filter(each => each.versions.length);
  const { draft, base, keep } = await openDraft(page, "use", { samples: "5" }, fromJob);
  draft.model = page.query.get("model") ?? draft.model;

  function run(status) {
    const [[model, revision], { task, label }, typed] = [nameAndRevision(draft.model), draft, linesOf(draft.prompts)];
    const several = line => ({ texts: line.split("|").map(text => text.trim()) });
    const prompts = !typed.length ? (base.prompts ?? [""]) : ["interpolate", "analogy"].includes(task) ? typed.map(several) : typed;
    const start = body => launch({ name: `${model}: ${task}`, ...body }, page.signal, status, { patience: 15 });
    if (task === "embed") return start({ kind: "embed", spec: { model, revision, prompts } });
    const decoding = { max_new_tokens: 64, ...base.decoding, greedy: draft.choice === "greedy", num_beams: draft.choice === "beams" ? Math.max(base.decoding?.num_beams ?? 1, 4) : 1 };
    const isSame = base.conditions && label === (base.conditions[0].target_label ?? "");
    const conditions = isSame ? base.conditions : [{ name: label || "plain", target_label: label || null }];
    return start({ spec: { ...(base.conditions && base), seed: undefined, model, revision, task, prompts, conditions, samples_per_prompt: numberOf(draft.samples), decoding } });
  }

  const { lines, number, choice } = controlsOf(draft);
  const versions = trained.flatMap(versionOptions);
  const writes = () => draft.task !== "embed";
  const model = choice("model", "Model", versions, { required: "Train a generator first.", named: key => nameAndRevision(key)[0], paths: ["spec.model", "spec.revision"] });
  const [task, label] = [choice("task", "Task", Object.keys(LINES), { paths: "spec.task" }), choice("label", "Label to write in", [["", "any"], draft.label ?? ""], { when: () => writes() && label.control.length > 1, paths: "spec.conditions" })];
  function check(typed) {
    const parts = { interpolate: 2, analogy: 3 }[draft.task];
    const wrong = parts ? linesOf(typed).findIndex(line => line.split("|").filter(each => each.trim()).length !== parts) : -1;
    if (wrong >= 0) return `Line ${wrong + 1} needs ${parts} texts, with | between them.`;
    return !typed && draft.task !== "continue" && !base.prompts && "Write at least one line.";
  }
  const prompts = lines("prompts", "Prompts", { rows: 4, check, placeholder: base.prompts && "as in the earlier job", paths: "spec.prompts" });
  function suit() {
    const { tasks = Object.keys(LINES), labels = [] } = trained.flatMap(each => each.versions).find(each => draft.model?.endsWith(`@${each.revision}`)) ?? {};
    const offered = [...new Set(tasks.includes("rewrite") ? [...tasks, "embed"] : tasks)];
    Object.assign(draft, { task: offered.includes(draft.task) ? draft.task : "", label: labels.includes(draft.label) ? draft.label : "" });
    task.offer(offered);
    label.offer([["", "any"], ...labels]);
    prompts.querySelector("small").textContent = LINES[draft.task];
  }
  for (const each of [model, task]) each.addEventListener("input", suit);
  suit();
  const writing = [number("samples", "Samples per prompt", { whole: true, min: 1, required: true, when: writes, paths: "spec.samples_per_prompt" }), choice("choice", "Tokens", CHOICES, { when: writes, paths: "spec.decoding" })];
  return [heading("Use a generator", null, link("models", "All generators", "button")), section("What to make", keep(form(fields(model, task, label, writing, prompts), { Run: run })))];
}
