// Steering a model's own continuations: a trial at several strengths, and then the whole job.

import { items } from "../api.js";
import { details, empty, h, heading, section } from "../dom.js";
import { fileChooser } from "../files/chooser.js";
import { CLONED, fileIn, plainLines, rowsOf } from "../files/files.js";
import { attributeOptions, attributeVersions, conditionDraft, conditionFields, conditionOf, keyOf, namesOf, newCondition } from "../forms/conditions.js";
import { constraintFields, constraintsDraft, constraintsOf, hasAny } from "../forms/constraints.js";
import { controlsOf, fields, group, generatorOptions, linesOf, numberFault, numberOf, repeated } from "../forms/controls.js";
import { nameAndRevision, openDraft, withModel } from "../forms/drafts.js";
import { form } from "../forms/forms.js";
import { launch } from "../forms/launch.js";
import { trialPanel } from "../forms/trial.js";
import { sampleView } from "../results/highlight.js";

const BLANK = { prompts: "The lake", file: {}, conditions: [newCondition(keyOf({ name: "space" })), newCondition()], samples: "10", strengths: "0.5, 1, 1.5", rules: {} };
const SOURCES = [["", "typed here"], ["file", "a file"], ["nothing", "nothing: whole new texts"]];
const sharedBy = (conditions, key) => (new Set(conditions.map(each => each[key] ?? "")).size === 1 ? conditions[0][key] : "");

const usualName = names => [...names.join(", ")].slice(0, 80).join("");

function fromJob(spec, job) {
  const [prompts, { conditions }] = [plainLines(spec.prompts), spec];
  return {
    ...(prompts ? { prompts } : { source: "file", file: { id: CLONED } }),
    name: job.name === usualName(conditions.map(each => each.name)) ? "" : job.name,
    model: job.resolved.model_version ? `${spec.model}@${job.resolved.model_revision}` : spec.model,
    conditions: conditions.map(each => conditionDraft(each, spec)),
    tokens: String(spec.decoding?.max_new_tokens ?? 40),
    samples: String(spec.samples_per_prompt ?? 1),
    template: sharedBy(conditions, "template"),
    system: sharedBy(conditions, "system"),
    rules: constraintsDraft(spec.constraints),
  };
}

const strengthsOf = text => text.split(/[\s;]+|,(?!\d)|(?<=\.\d+),/).filter(Boolean);
function strengthsFault(text) {
  const unclear = strengthsOf(text).find(each => each.includes(","));
  if (unclear) return `“${unclear}” could be one number or several. Write decimals with a point, and a space after each comma: 0.5, 1.`;
  return strengthsOf(text).some(each => numberFault(each, { max: 2 })) && "Write numbers from 0 to 2, such as 0.5, 1, 1.5.";
}

export default async function generatePage(page) {
  const { query, signal } = page;
  const [models, versions, files] = await Promise.all([items("models"), attributeVersions(), items("files", { limit: 1000 })]);
  const { draft, base, save, keep } = await openDraft(page, "generate", BLANK, fromJob);
  if (query.has("file")) Object.assign(draft, { source: "file", file: fileIn(query) });
  if (query.has("attribute")) {
    const key = keyOf({ name: query.get("attribute"), version: query.get("version"), label: query.get("label") });
    draft.conditions = [newCondition(key), ...(draft.isEdited ? draft.conditions.filter(each => each.key !== key) : [newCondition()])];
  }
  draft.model = query.get("model") ?? draft.model ?? models.find(each => each.default)?.name;

  function spec() {
    const names = namesOf(draft.conditions);
    if (!names.length) throw new Error("Add at least one condition.");
    const framing = Object.fromEntries(["template", "system"].filter(key => draft[key] || (base.conditions && sharedBy(base.conditions, key))).map(key => [key, draft[key] || null]));
    // A cloned prompt may name the conditions that it runs under.
    const renamed = prompt => ({ ...prompt, conditions: prompt.conditions && names.filter((_, at) => !draft.conditions[at].cloned || prompt.conditions.includes(draft.conditions[at].cloned.name)) });
    return {
      ...withModel(base, draft.model),
      ...(draft.source === "file" ? rowsOf(draft.file, "prompts", "prompts_file", { prompts: base.prompts?.map(renamed) }) : { prompts: draft.source ? [""] : linesOf(draft.prompts) }),
      conditions: draft.conditions.map((each, at) => ({ ...conditionOf(each, names[at], draft.conditions), ...framing })),
      samples_per_prompt: numberOf(draft.samples),
      decoding: { ...base.decoding, max_new_tokens: numberOf(draft.tokens) ?? undefined },
      constraints: hasAny(draft.rules) ? constraintsOf(draft.rules, base.constraints) : undefined,
      seed: undefined,
    };
  }

  const jobName = () => draft.name?.trim() || usualName(namesOf(draft.conditions));

  function tryOut() {
    const [whole, levels] = [spec(), [...new Set(strengthsOf(draft.strengths).map(Number))]];
    const atLevels = each => levels.map(strength => ({ ...each, name: `${each.name.slice(0, 170)}, strength ${strength}`, steering: { ...each.steering, strength } }));
    const tried = whole.conditions.flatMap((each, at) => (each.attributes.length && !draft.conditions[at].isOriginal ? atLevels(each) : [each]).map(condition => ({ condition, at })));
    const inForm = each => ({ ...each, field: each.field.replace(/conditions\[(\d+)]/, (_, at) => `conditions[${tried[at].at}]`) });
    const prompts = whole.prompts?.map(each => (each.conditions ? { ...each, conditions: null } : each));
    const body = { name: jobName(), spec: { ...whole, prompts, conditions: tried.map(each => each.condition), samples_per_prompt: 2, shared_seeds: true } };
    return trial.run(body, Math.min(2 * tried.length, 1000), made.errors, error => Object.assign(error, { errors: error.errors?.map(inForm) }));
  }

  function tokensFault(tokens) {
    const room = models.find(each => each.name === nameAndRevision(draft.model)[0])?.context_length;
    return room && numberOf(tokens) >= room && `This model holds ${room.toLocaleString("en")} tokens, the prompt included. Ask for fewer.`;
  }
  const { text, lines, number, choice } = controlsOf(draft);
  const [options, each] = [attributeOptions(versions), key => () => draft.conditions.map((_, at) => `spec.conditions[${at}].${key}`)];
  const content = [
    fields(
      choice("model", "Model", generatorOptions(models), { named: key => nameAndRevision(key)[0], paths: ["spec.model", "spec.revision"] }),
      choice("source", "Prompts from", SOURCES),
      lines("prompts", "Prompts", { hint: "The start of a text, one on each line", required: "Write at least one prompt, or choose “nothing” under “Prompts from”.", when: () => !draft.source, paths: "spec.prompts" }),
    ),
    fileChooser(draft.file, { label: "File of prompts", files, readAs: "prompts", roles: ["text"], cloned: base.prompts, required: true, when: () => draft.source === "file", paths: ["spec.prompts_file", "spec.prompts"] }),
    group("Conditions", "Every prompt is continued under each condition.", repeated(draft.conditions, "condition", () => newCondition(":words"), (state, at) => conditionFields(state, at, options, draft.conditions))),
    fields(
      number("tokens", "New tokens", { whole: true, min: 1, max: 4096, placeholder: "40, or as the rules need", check: tokensFault, hint: "About ¾ of a word each", paths: "spec.decoding" }),
      number("samples", "Samples per prompt", { whole: true, min: 1, max: 10_000_000, required: true, only: "Launch", hint: "For each condition", paths: "spec.samples_per_prompt" }),
      text("strengths", "Strengths to try", { required: true, only: "Try", check: strengthsFault, hint: "From 0 to 2" }),
    ),
    Object.assign(details("Rules for every text", constraintFields(draft.rules)), { open: hasAny(draft.rules) }),
    Object.assign(
      details(
        "Name, template and chat",
        fields(
          text("name", "Job name", { maxlength: 200, wide: true, paths: "name" }),
          lines("template", "Template", { rows: 1, placeholder: "A review of {product}: {text}", hint: "{text} is the prompt, and other names are columns of its file", paths: each("template") }),
          lines("system", "Instructions for a chat model", { rows: 1, hint: "With these, the model answers each prompt", paths: each("system") }),
        ),
      ),
      { open: Boolean(draft.name || draft.template || draft.system) },
    ),
  ];
  const made = form(content, { Try: tryOut, Launch: status => launch({ name: jobName(), spec: spec() }, signal, status, { patience: 15 }) });
  const trial = trialPanel({
    signal,
    draft,
    save,
    name: "Trial",
    placeholder: empty("Press Try to read two samples of each condition at each strength."),
    wording: () => ["model", "source", "prompts", "file", "conditions", "tokens", "rules", "template", "system"].map(key => draft[key]),
    title: name => name,
    view: sampleView,
  });
  made.addEventListener("input", trial.compare);
  return [heading("Generate", "Have a model continue your prompts, steered toward a topic, a sentiment or a description."), h("div", { class: "halves" }, section("What to make", keep(made)), trial.panel)];
}
