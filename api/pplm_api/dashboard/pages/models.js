// Training generators, and the list of them.

import { address, download, items, remove } from "../api.js";
import { empty, figure, h, heading, link, moment, section, show, table } from "../dom.js";
import { fileChooser } from "../files/chooser.js";
import { CLONED, fileIn, rowsOf } from "../files/files.js";
import { controlsOf, fields, modelOption, numberOf } from "../forms/controls.js";
import { openDraft } from "../forms/drafts.js";
import { action, deletion, errorLine, form } from "../forms/forms.js";
import { launch } from "../forms/launch.js";

const KINDS = { vae: "VAE", masked_lm: "Masked model" };
const OBJECTIVES = [["", "to suit the file"], "seq2seq", "causal", "permutation"];

function fromJob({ name, base, objective, steps, from_scratch }, job) {
  const kind = job.kind.replace("train_", "");
  return { name, base, objective, steps, from_scratch, kind, clonedKind: kind, file: { id: CLONED } };
}

export default async function modelsPage(page) {
  const [stored, errors] = [h("div"), errorLine()];
  function modelRow({ name, kind, tasks, labels, versions }) {
    const { version, revision, metrics, created_at: created } = versions.at(-1);
    const removal = deletion(`every version of “${name}”`, errors, () => remove(`models/${encodeURIComponent(name)}`).then(refresh), { class: "quiet" });
    const saving = action("Download", errors, () => download(address(`models/${encodeURIComponent(name)}/export`, { version }), "generator.safetensors"), { class: "quiet", "aria-label": `Download “${name}”` });
    return [name, version, KINDS[kind], tasks.join(", "), labels.join(", "), figure(metrics.perplexity), moment(created), [link(address("use", { model: `${name}@${revision}` }), "Use it"), " ", saving, removal]];
  }
  async function refresh() {
    const models = await items("models");
    const rows = models.filter(each => each.versions.length).map(modelRow);
    show(stored, rows.length ? table(["Model", "Version", "Kind", "Tasks", "Labels", "Perplexity", "Trained", ""], rows) : empty("None yet."));
    return models;
  }
  const [models, files] = await Promise.all([refresh(), items("files", { limit: 1000 })]);
  const { draft, base, keep } = await openDraft(page, "models", { file: {} }, fromJob);
  if (page.query.has("file")) draft.file = fileIn(page.query);

  function train(status) {
    const [name, fromScratch] = [draft.name.trim(), Boolean(draft.from_scratch)];
    const own = draft.kind === "vae" ? { from_scratch: fromScratch } : { base: draft.base, objective: draft.objective || null };
    // A cloned job's other settings suit only its own design.
    const isAlike = draft.kind === draft.clonedKind && (draft.kind !== "vae" || fromScratch === base.from_scratch);
    const spec = { ...(isAlike && base), ...own, name, steps: numberOf(draft.steps), ...rowsOf(draft.file, "examples", "file", base) };
    return launch({ kind: `train_${draft.kind}`, name: `Training ${name}`, spec }, page.signal, status);
  }
  const { text, number, choice, tick } = controlsOf(draft);
  const [bases, when] = [models.filter(each => !each.name.startsWith("remote:") && (!each.can_generate || !each.context_length)).map(modelOption), () => draft.kind !== "vae"];
  const controls = [
    fields(
      text("name", "Model name", { required: "Give the model a name.", maxlength: 100, paths: "spec.name" }),
      choice("kind", "Kind", Object.entries(KINDS)),
      choice("base", "Base", bases, { when, paths: "spec.base" }),
      choice("objective", "Objective", OBJECTIVES, { when, paths: "spec.objective" }),
      number("steps", "Steps", { whole: true, min: 1, placeholder: "to suit the file", paths: "spec.steps" }),
    ),
    fields(tick("from_scratch", "Start from random weights", { when: () => !when(), hint: "It needs no pretrained model.", paths: "spec.decoder" })),
    fileChooser(draft.file, { label: "File of texts", files, readAs: "training", roles: ["text", "label", "source", "target"], cloned: base.examples, required: true, paths: ["spec.file", "spec.examples"] }),
  ];
  return [
    heading("Models", "Train a small generator on your own texts, labelled texts, or sources and targets."),
    section("Your generators", errors, stored),
    section("Train a generator", keep(form(controls, { Train: train }))),
  ];
}
