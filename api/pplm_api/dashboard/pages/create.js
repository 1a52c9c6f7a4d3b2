// The front door: describe the texts and their labels, read a few rows of each, and make the whole dataset.

import { items } from "../api.js";
import { button, chip, details, empty, h, heading, section } from "../dom.js";
import { fileChooser } from "../files/chooser.js";
import { CLONED, fileIn, rowsOf } from "../files/files.js";
import { constraintFields, constraintsDraft, constraintsOf, hasAny } from "../forms/constraints.js";
import { controlsOf, fields, group, listOf, modelOption, numberOf, repeated } from "../forms/controls.js";
import { openDraft, withModel } from "../forms/drafts.js";
import { form } from "../forms/forms.js";
import { launch } from "../forms/launch.js";
import { sharesDraft, sharesOf, splitFields } from "../forms/splits.js";
import { STARTERS } from "../forms/starters.js";
import { trialPanel } from "../forms/trial.js";
import { rowView } from "../results/highlight.js";

const BLANK = { labels: [{}, {}], examples: {}, test: {}, rows: "100", vary: [], rules: {}, splits: {}, seed: 0 };
const [TRY, MAKE, TRIED_ROWS] = ["Show me a few rows", "Make the dataset", 3];
const labelRows = labels => Object.entries(labels).map(([name, meaning]) => ({ name, meaning }));
const isFilled = each => Object.values(each).some(value => value.trim());
// As the server matches a file's label to a typed one: 1 is +1 or 1.0, and true is TRUE.
const sameLabel = (a, b) => a === b || (/^(true|false)$/i.test(a) && a.toLowerCase() === b.toLowerCase()) || ([a, b].every(each => /^[-+]?\d+(\.\d+)?$/.test(each)) && Number(a) === Number(b));

const fromJob = spec => ({
  about: spec.about,
  labels: labelRows(spec.labels),
  examples: { id: spec.examples?.length ? CLONED : "" },
  test: { id: spec.test?.length ? CLONED : "" },
  rows: typeof spec.per_label === "object" ? "" : String(spec.per_label ?? 100),
  vary: Object.entries(spec.vary ?? {}).map(([name, values]) => ({ name, values: values.join(", ") })),
  rules: constraintsDraft(spec.constraints),
  splits: sharesDraft(spec.splits),
  model: spec.model,
  name: spec.name,
  seed: spec.seed,
});

function labelFields(state, at, all) {
  const { text } = controlsOf(state);
  const [name, meaning] = [["delivery", "their order is late or has not arrived"], ["billing", "they were charged the wrong amount"]][at] ?? [];
  function check(own) {
    if (own) return all.slice(0, at).some(each => each.name?.trim().toLowerCase() === own.toLowerCase()) && "Another label has this name.";
    return (state.meaning?.trim() || (at < 2 && all.filter(isFilled).length < 2)) && "Name this label.";
  }
  return [
    text("name", "Label", { maxlength: 200, placeholder: name, check, paths: at ? [] : "spec.labels" }),
    text("meaning", "What it means", { placeholder: state.name ? "optional, but it helps" : meaning, paths: () => `spec.labels.${state.name?.trim()}` }),
  ];
}

function listFields(state) {
  const { text } = controlsOf(state);
  return [
    text("name", "Vary the", { placeholder: "tone", check: name => !name && isFilled(state) && "Name what varies." }),
    text("values", "Among", { placeholder: "angry, polite, worried", check: values => !listOf(values).length && isFilled(state) && "List its values.", paths: () => `spec.vary.${state.name?.trim()}` }),
  ];
}

export default async function createPage(page) {
  const { query, signal } = page;
  const [models, files] = await Promise.all([items("models"), items("files", { limit: 1000 })]);
  const { draft, base, save, keep, replace } = await openDraft(page, "create", BLANK, fromJob);
  if (query.has("file")) draft.examples = fileIn(query);

  function body() {
    const [labels, name] = [draft.labels.filter(isFilled), draft.name?.trim() || draft.about.trim().replace(/^(.{1,60})(\s.*|$)/su, "$1").slice(0, 200)];
    const spec = {
      ...withModel(base, draft.model || null),
      ...rowsOf(draft.examples, "examples", "file", base),
      ...rowsOf(draft.test, "test", "test_file", base),
      about: draft.about,
      labels: Object.fromEntries(labels.map(each => [each.name.trim(), each.meaning?.trim() || each.name.trim().replaceAll("_", " ")])),
      per_label: numberOf(draft.rows) ?? base.per_label,
      vary: Object.fromEntries(draft.vary.filter(isFilled).map(each => [each.name.trim(), listOf(each.values, base.vary?.[each.name])])),
      constraints: constraintsOf(draft.rules, base.constraints),
      splits: sharesOf(draft.splits, base.splits),
      seed: draft.seed,
      extends: null,
      name,
    };
    return { kind: "synthesize", name, spec };
  }

  const labels = repeated(draft.labels, "label", () => ({}), (state, at) => labelFields(state, at, draft.labels));
  // The labels of a file join those that were typed, and leave again with the file unless they have been given a meaning.
  function takeLabels(found) {
    const typed = draft.labels.filter(each => isFilled(each) && (each.meaning || !draft.found?.includes(each.name)));
    const added = found.filter(name => !typed.some(each => sameLabel(name, each.name?.trim() ?? ""))).slice(0, 256);
    if (JSON.stringify(found) === JSON.stringify(draft.found ?? [])) return;
    draft.found = found;
    const all = [...typed, ...added.map(name => ({ name }))];
    labels.change(() => draft.labels.splice(0, Infinity, ...all, ...[{}, {}].slice(all.length)));
  }

  const { text, lines, number, choice } = controlsOf(draft);
  const chats = models.filter(each => each.chat !== false).map(modelOption);
  const table = { files, readAs: "examples", roles: ["text", "label"] };
  const options = [
    group("Test rows", "Real, labelled texts show what the dataset teaches. They take no part in making it.", fileChooser(draft.test, { ...table, label: "File of test rows", cloned: base.test, paths: ["spec.test_file", "spec.test"] })),
    group("Variety", "Each list is spread evenly over a label's rows.", repeated(draft.vary, "list", () => ({}), listFields)),
    group("Rules for every text", null, constraintFields(draft.rules)),
    group("Splits and model", null, fields(splitFields(draft.splits), choice("model", "Model", [["", "the default"], ...chats], { paths: "spec.model" }))),
  ];
  const content = [
    fields(lines("about", "What is one text?", { rows: 2, placeholder: "a short message from a customer to an online shop's support team", hint: "Say who writes it, and to whom.", required: "Say what one text is, such as “a short review of a restaurant”.", paths: "spec.about" })),
    group("Labels", "Word each meaning as something that the text shows.", labels),
    group("Examples, if you have any", "A few real texts with their labels make the rows sound right. They are never copied.", fileChooser(draft.examples, { ...table, label: "File of examples", cloned: base.examples, paths: ["spec.file", "spec.examples"], onRead: file => takeLabels(Object.keys(file?.reading.labels ?? {})) })),
    fields(
      number("rows", "Rows per label", { whole: true, min: 1, max: 100_000, required: typeof base.per_label !== "object", placeholder: base.per_label && "as before", paths: "spec.per_label" }),
      text("name", "Dataset name", { maxlength: 200, placeholder: "optional", paths: ["spec.name", "name"] }),
    ),
    Object.assign(details("More options", options), { open: Boolean(draft.test.id || draft.vary.length || hasAny(draft.rules)) }),
  ];
  function tryOut() {
    if (trial.isRepeat()) draft.seed += 1;
    return trial.run(body(), Math.min(TRIED_ROWS * draft.labels.filter(isFilled).length, 1000) || 1, made.errors);
  }
  const made = form(content, { [TRY]: tryOut, [MAKE]: status => launch(body(), signal, status) });
  const starters = Object.entries(STARTERS).map(([name, task]) => button(name, () => replace({ name, about: task.about, labels: labelRows(task.labels) }), { class: "quiet" }));
  const trial = trialPanel({
    signal,
    draft,
    save,
    name: "A few rows",
    placeholder: empty(`Press “${TRY}” to read ${TRIED_ROWS} of each label here. Change the wording until they are what you meant.`),
    wording: () => ["about", "labels", "examples", "vary", "rules", "model"].map(key => draft[key]),
    title: chip,
    view: rowView,
  });
  made.addEventListener("input", trial.compare);
  return [heading("Create a dataset", "Describe the texts that you need, read a few, then make them all."), h("div", { class: "halves" }, section("Describe it", h("div", { class: "row starters" }, "Or start from:", starters), keep(made)), trial.panel)];
}
