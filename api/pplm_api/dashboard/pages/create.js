// The front door. With real texts it labels them. Otherwise it writes rows from a description, a few first and then all.

import { items } from "../api.js";
import { button, chip, details, empty, h, heading, section } from "../dom.js";
import { fileChooser } from "../files/chooser.js";
import { CLONED, fileIn, referenceOf, rowsOf } from "../files/files.js";
import { constraintFields, constraintsDraft, constraintsOf, hasAny } from "../forms/constraints.js";
import { controlsOf, fields, group, listOf, numberOf, repeated } from "../forms/controls.js";
import { openDraft, withModel } from "../forms/drafts.js";
import { form, markFaults } from "../forms/forms.js";
import { isFilled, labelRows, labelsField, labelsOf } from "../forms/labels.js";
import { launch } from "../forms/launch.js";
import { sharesDraft, sharesOf, splitFields } from "../forms/splits.js";
import { STARTERS } from "../forms/starters.js";
import { languageField, maskField, modelField } from "../forms/task.js";
import { trialPanel } from "../forms/trial.js";
import { rowView } from "../results/highlight.js";

const BLANK = { labels: [{}, {}], texts: {}, test: {}, rows: "100", vary: [], rules: {}, splits: {}, seed: 0, mask: true, other: "other" };
const [TRY, MAKE, LABEL, TRIED_ROWS] = ["Show me a few rows", "Make the dataset", "Label my texts", 3];
const AIMS = [["label", "Label them"], ["write", "Write new rows like them"]];
const STEPS = ["pplm labels each text from what your labels mean.", "You check the least sure, and it learns from that.", "It writes more rows for the rare labels.", "You try the classifier, and download it with the dataset."];
const usualName = about => about.trim().replace(/^(.{1,60})(\s.*|$)/su, "$1").slice(0, 200);
const ownRows = spec => [...(spec.examples ?? []), ...(spec.texts ?? [])];

const fromJob = (spec, job) => ({
  about: spec.about,
  labels: labelRows(spec.labels),
  texts: { id: ownRows(spec).length ? CLONED : "" },
  aim: job?.kind === "label" ? "label" : "write",
  test: { id: spec.test?.length ? CLONED : "" },
  rows: typeof spec.per_label === "object" ? "" : String(spec.per_label ?? 100),
  vary: Object.entries(spec.vary ?? {}).map(([name, values]) => ({ name, values: values.join(", ") })),
  rules: constraintsDraft(spec.constraints),
  splits: sharesDraft(spec.splits),
  hasOther: Boolean(spec.other),
  other: spec.other ?? BLANK.other,
  mask: spec.mask ?? true,
  language: spec.language,
  model: spec.model,
  name: spec.name === usualName(spec.about ?? "") ? "" : spec.name,
  seed: spec.seed,
});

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
  if (query.has("file")) Object.assign(draft, { texts: fileIn(query), aim: "" });
  let reading; // of the file of texts
  const isAllLabelled = () => reading && Object.values(reading.labels).reduce((sum, rows) => sum + rows, 0) === reading.count;
  const labels = () => Boolean(draft.texts.id) && (draft.aim ? draft.aim === "label" : !isAllLabelled());
  const writes = () => !labels();
  const hasOther = () => draft.hasOther ?? (labels() && !draft.labels.some(each => each.name?.trim().toLowerCase() === draft.other));

  function ownTexts() {
    if (draft.texts.id === CLONED) return labels() && !base.texts?.length ? { texts: base.examples } : { examples: base.examples, texts: base.texts };
    if (!reading) return {};
    return { [writes() && isAllLabelled() ? "file" : "texts_file"]: { ...referenceOf(draft.texts), columns: { label: null, ...reading.columns } } };
  }
  function body() {
    const name = draft.name?.trim() || usualName(draft.about);
    const { examples, texts, old_rows, ...others } = withModel(base, draft.model || null);
    const task = { about: draft.about, labels: labelsOf(draft.labels), other: hasOther() ? draft.other.trim() : null, language: draft.language || null, splits: sharesOf(draft.splits, base.splits), seed: draft.seed, extends: null, name };
    const writing = () => ({
      ...others,
      per_label: numberOf(draft.rows) ?? base.per_label,
      vary: Object.fromEntries(draft.vary.filter(isFilled).map(each => [each.name.trim(), listOf(each.values, base.vary?.[each.name])])),
      constraints: constraintsOf(draft.rules, base.constraints),
      mask: draft.mask,
    });
    return { kind: labels() ? "label" : "synthesize", name, spec: { ...(writes() && writing()), ...ownTexts(), ...rowsOf(draft.test, "test", "test_file", base), ...task } };
  }

  const { text, lines, number, tick } = controlsOf(draft);
  const labelFields = labelsField(draft);
  function onRead(file) {
    reading = file?.reading;
    labelFields.take(reading?.labels ?? {});
    if (draft.added?.length) markFaults(labelFields);
    labelFields.dispatchEvent(new Event("input", { bubbles: true }));
  }
  // Until one is chosen, the file decides.
  const aim = controlsOf({}).choice("aim", "What to do with them", AIMS, { wide: true, when: () => draft.texts.id });
  aim.control.addEventListener("input", () => (draft.aim = aim.control.value));
  aim.refresh = () => (aim.control.value = labels() ? "label" : "write");
  const other = tick("hasOther", "Some texts fit none of these", { hint: "They get a label of their own." });
  other.refresh = () => (other.control.checked = hasOther());
  const whenWriting = part => Object.assign(h("div", { class: "part" }, part), { when: writes });
  const options = [
    group("Test rows", "Real, labelled texts show what the dataset teaches. They take no part in making it.", fileChooser(draft.test, { files, readAs: "examples", roles: ["text", "label"], label: "File of test rows", cloned: base.test, paths: ["spec.test_file", "spec.test"] })),
    whenWriting([group("Variety", "Each list is spread evenly over a label's rows.", repeated(draft.vary, "list", () => ({}), listFields)), group("Rules for every text", null, constraintFields(draft.rules))]),
    group("Name and splits", null, fields(text("name", "Dataset name", { maxlength: 200, placeholder: "optional", paths: ["spec.name", "name"] }), splitFields(draft.splits))),
  ];
  const content = [
    group("Your texts, if you have any", "A sheet of real texts. Some or all may have labels already.", fileChooser(draft.texts, { files, readAs: "texts", roles: ["text", "label"], label: "File of texts", cloned: ownRows(base), paths: ["spec.texts_file", "spec.file", "spec.texts", "spec.examples"], onRead })),
    fields(
      aim,
      lines("about", "What is one text?", { rows: 2, placeholder: "a short message from a customer to an online shop's support team", hint: "Say who writes it, and to whom.", required: "Say what one text is, such as “a short review of a restaurant”.", paths: "spec.about" }),
    ),
    group("Labels", "Word each meaning as something that the text shows.", labelFields),
    fields(other, text("other", "Label for those", { maxlength: 200, required: true, when: hasOther, paths: "spec.other" })),
    fields(
      languageField(draft),
      modelField(draft, models, { when: writes }),
      number("rows", "Rows per label", { whole: true, min: 1, max: 1_000_000, required: typeof base.per_label !== "object", placeholder: base.per_label && "as before", when: writes, paths: "spec.per_label" }),
    ),
    fields(maskField(draft, { when: () => writes() && draft.texts.id })),
    Object.assign(details("More options", options), { open: Boolean(draft.name || draft.test.id || draft.vary.length || hasAny(draft.rules)) }),
  ];
  function tryOut() {
    if (trial.isRepeat()) draft.seed += 1;
    return trial.run(body(), Math.min(TRIED_ROWS * (draft.labels.filter(isFilled).length + hasOther()), 1000) || 1, made.errors);
  }
  const start = status => launch(body(), signal, status);
  const made = form(content, { [TRY]: tryOut, [MAKE]: start, [LABEL]: start }, verb => (verb === LABEL) === labels());
  const starters = Object.entries(STARTERS).map(([name, task]) => button(name, () => replace({ about: task.about, labels: labelRows(task.labels) }), { class: "quiet" }));
  const trial = trialPanel({
    signal,
    draft,
    save,
    name: "A few rows",
    placeholder: empty(`Press “${TRY}” to read ${TRIED_ROWS} of each label here. Change the wording until they are what you meant.`),
    wording: () => ["about", "labels", "texts", "vary", "rules", "model", "language", "hasOther", "other", "mask"].map(key => draft[key]),
    title: chip,
    view: rowView,
  });
  const steps = section("What happens next", h("ol", { class: "steps" }, STEPS.map(each => h("li", {}, each))));
  function suit() {
    [trial.panel.hidden, steps.hidden] = [labels(), writes()];
    trial.compare();
  }
  made.addEventListener("input", suit);
  suit();
  return [
    heading("Create a dataset", "Bring real texts to label, or only describe the texts that you need."),
    h("div", { class: "halves" }, section("Describe it", h("div", { class: "row starters" }, "Or start from:", starters), keep(made)), trial.panel, steps),
  ];
}
