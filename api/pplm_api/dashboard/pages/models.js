// Training generators, and putting them to their tasks.

import { items, launch, remove } from "../api.js";
import { fileFields } from "../choosers.js";
import { figure, h, link, moment, note, section, show, table } from "../dom.js";
import { action, errorLine, field, form, input, number, numberOf, select } from "../forms.js";

const KINDS = { vae: "VAE", masked_lm: "Masked model" };
const OBJECTIVES = [["", "to suit the file"], "seq2seq", "causal", "permutation"];
const LINES = {
  continue: "The start of a text on each line. With none, whole new texts.",
  respond: "A source on each line.",
  rewrite: "A text on each line.",
  interpolate: "Two texts on each line, with | between them.",
  analogy: "Three texts on each line, with | between them: the first, less the second, plus the third.",
  infill: "A text on each line, with [MASK] for each missing token.",
  embed: "A text on each line.",
};

function trainingForm(files, bases) {
  const [chosen, file] = [select("file", [["", "none"], ...files.map(each => [each.id, each.filename])]), fileFields(["text", "label", "source", "target"])];
  const [kind, base, objective] = [select("kind", Object.entries(KINDS)), select("base", bases), select("objective", OBJECTIVES)];
  const [name, steps] = [input("generator", { required: true, maxlength: 100 }), number("steps", { min: 1, step: 1 })];
  const masked = [field("Base", base), field("Objective", objective)];
  chosen.required = true;
  chosen.onchange = () => file.choose(chosen.value);
  kind.onchange = () => {
    for (const each of masked) each.hidden = kind.value === "vae";
  };
  kind.onchange();
  const fields = [
    field("File", chosen, ["Texts, labelled texts, or sources and targets. Upload it under ", link("files", "Files"), "."]),
    file.fields,
    [field("Model name", name), field("Kind", kind), masked, field("Steps", steps, "By default, to suit the file")],
  ];
  return form("Train", fields, () => {
    const own = kind.value === "vae" ? {} : { base: base.value, objective: objective.value || null };
    return launch({ kind: `train_${kind.value}`, name: `Training ${name.value}`, spec: { name: name.value, file: file.reference(), steps: numberOf(steps), ...own } });
  });
}

function taskForm(trained, wanted) {
  const [model, task, label] = [select("model", trained.map(each => each.name), wanted), select("task", []), select("label", [])];
  const [lines, samples] = [h("textarea", { name: "prompts", rows: 4 }), number("samples", { value: 5, min: 1, step: 1, required: true })];
  const choice = select("choice", [["", "sampled"], ["greedy", "the likeliest each time"], ["beams", "by beam search"]]);
  const [linesField, labelField] = [field("Prompts", lines, " ", true), field("Label to write in", label)];
  const writing = [field("Samples per prompt", samples), field("Tokens", choice)];
  task.onchange = () => {
    linesField.querySelector("small").textContent = LINES[task.value];
    for (const each of writing) each.hidden = task.value === "embed";
    labelField.hidden = task.value === "embed" || label.length < 2;
  };
  model.onchange = () => {
    const { tasks, labels } = trained.find(each => each.name === model.value);
    task.replaceChildren(...select("", tasks.includes("rewrite") ? [...tasks, "embed"] : tasks).options);
    label.replaceChildren(...select("", [["", "any"], ...labels]).options);
    task.selectedIndex = label.selectedIndex = 0;
    task.onchange();
  };
  model.onchange();
  return form("Run", [field("Model", model), field("Task", task), labelField, writing, linesField], () => {
    const typed = lines.value.split("\n").filter(line => line.trim());
    const several = line => ({ texts: line.split("|").map(text => text.trim()) });
    const prompts = ["interpolate", "analogy"].includes(task.value) ? typed.map(several) : typed.length || task.value !== "continue" ? typed : [""];
    const name = `${model.value}: ${task.value}`;
    if (task.value === "embed") return launch({ kind: "embed", name, spec: { model: model.value, prompts } });
    const decoding = { greedy: choice.value === "greedy", num_beams: choice.value === "beams" ? 4 : 1, max_new_tokens: 64 };
    const conditions = [{ name: label.value || "plain", target_label: label.value || null }];
    return launch({ name, spec: { model: model.value, task: task.value, prompts, conditions, samples_per_prompt: numberOf(samples), decoding } });
  });
}

export async function modelsPage(_signal, _id, query) {
  const [stored, tasks, errors] = [h("div"), h("div"), errorLine()];
  async function refresh() {
    const models = await items("models");
    const trained = models.filter(each => each.versions.length);
    const deletion = ({ name }) => action("Delete", errors, async () => {
      if (!confirm(`Delete every version of ${name}?`)) return;
      await remove(`models/${encodeURIComponent(name)}`);
      return refresh();
    }, `delete-${name}`);
    const row = (each, { version, metrics, created_at: created } = each.versions.at(-1)) =>
      [each.name, version, KINDS[each.kind], each.tasks.join(", "), each.labels.join(", "), figure(metrics.perplexity), moment(created), deletion(each)];
    const columns = ["Model", "Version", "Kind", "Tasks", "Labels", "Perplexity", "Trained", ""];
    show(stored, trained.length ? table(columns, trained.map(each => row(each)), true) : note("None yet."));
    tasks.replaceChildren(trained.length ? taskForm(trained, query.get("model")) : note("Train one first."));
    return models;
  }
  const [models, files] = await Promise.all([refresh(), items("files?limit=1000")]);
  const bases = models.filter(each => !each.can_generate || !each.context_length).map(each => each.name);
  return [h("h1", {}, "Models"), section("Use a generator", tasks), section("Train a generator", trainingForm(files, bases)), section("Your generators", errors, stored)];
}
