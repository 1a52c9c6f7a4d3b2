// Trying a prompt at several strengths, then launching the whole batch.

import { get, isActive, items, launch, poll, post } from "../api.js";
import { fileFields, modelSelect } from "../choosers.js";
import { h, link, note, section, show, warnings } from "../dom.js";
import { field, form, group, input, number, numberOf, select, tick, ticked } from "../forms.js";
import { sampleView, wordPattern } from "../highlight.js";
import { progress } from "./jobs.js";

const OWN = ":own words"; // no attribute's key starts with a colon
const DESCRIBED = ":own description";
const PLAIN = "unsteered";

async function showTrial(results, signal, job, conditions) {
  const pattern = await wordPattern(conditions);
  await poll(signal, async () => {
    job = await get(`jobs/${job.id}`);
    show(results, h("p", {}, progress(job), " ", link(`jobs/${job.id}`, "Open the job")), note(job.waiting));
    return isActive(job);
  });
  if (job.status !== "succeeded") throw new Error(job.error?.detail ?? "The trial was cancelled.");
  const samples = (await items(`jobs/${job.id}/samples?limit=1000`)).sort((a, b) => a.index - b.index);
  const column = ({ name }) => h("div", {}, h("h3", {}, name), samples.filter(each => each.condition === name).map(each => sampleView(each, pattern, job.resolved.task, false)));
  show(results, warnings(job.warnings), h("div", { class: "columns" }, conditions.map(column)));
}

export async function generatePage(signal) {
  const [model, attributes, files] = await Promise.all([modelSelect(), items("attributes"), items("files?limit=1000")]);
  const keys = attributes.flatMap(({ name, labels }) => (labels.length ? labels.map(label => `${name}:${label}`) : [name]));
  const choices = [...keys.map(key => [key, key]), [OWN, "own words"], [DESCRIBED, "own description"]];
  const [attribute, words] = [select("attribute", choices, "space"), input("words")];
  const [direction, tokens] = [select("direction", ["toward", "away"]), number("tokens", { value: 40, min: 1, step: 1, required: true })];
  const wordsField = field("Own words", words, "With commas between them");
  const description = input("description");
  const descriptionField = field("Own description", description, "Such as: a sarcastic remark");
  const [prompt, strengths, results] = [input("prompt", { value: "The lake" }), input("strengths", { value: "0.5, 1, 1.5", required: true }), h("div")];

  function condition(name, key, strength) {
    const [stored, ...label] = key.split(":");
    const bag = { name: "own words", words: words.value.split(",").filter(word => word.trim()) };
    const described = { name: "own description", description: description.value };
    const steered = key === OWN ? bag : key === DESCRIBED ? described : { name: stored, label: label.join(":") || null };
    return { name, attributes: [{ ...steered, direction: direction.value }], steering: { strength } };
  }
  const usual = () => ({ model: model.value, decoding: { max_new_tokens: numberOf(tokens) } });
  const plain = { name: PLAIN, attributes: [] };

  const trialFields = [
    field("Prompt", prompt, null, true),
    [field("Model", model), field("Attribute", attribute), wordsField, descriptionField, field("Direction", direction), field("New tokens", tokens)],
    field("Strengths", strengths, "From 0 to 2, with commas between them"),
  ];
  const trial = form("Try", trialFields, async () => {
    const levels = [...new Set(strengths.value.split(/[\s,;]+/).filter(Boolean).map(Number))];
    if (!levels.length || levels.some(Number.isNaN)) throw new Error("Strengths: write numbers, such as 0.5, 1, 1.5.");
    const conditions = [plain, ...levels.map(level => condition(`strength ${level}`, attribute.value, level))];
    const spec = { ...usual(), prompts: [prompt.value], conditions, samples_per_prompt: 2, shared_seeds: true };
    await showTrial(results, signal, await post("jobs", { name: `Trial: ${[...prompt.value].slice(0, 60).join("")}`, priority: 10, spec }), conditions);
  });

  const [lines, source] = [h("textarea", { name: "prompts", rows: 4 }), select("file", [["", "the lines below"], ...files.map(file => [file.id, file.filename])])];
  const linesField = field("Prompts", lines, "One on each line. If there are none, the prompt above.", true);
  const file = fileFields(["text"]);
  const batchFields = [
    field("Name", input("title", { maxlength: 200 })),
    field("Prompts from", source, ["Upload one under ", link("files", "Files")]),
    file.fields,
    linesField,
    group("Conditions, with the model, direction and length above", tick("conditions", "", PLAIN, true), choices.map(([key, text]) => tick("conditions", key, text, key === attribute.value))),
    field("Strength", number("strength", { value: 1, min: 0, max: 2, required: true })),
    field("Samples per prompt", number("samples", { value: 10, min: 1, step: 1, required: true }), "For each condition"),
    field("Template", input("template"), "Such as: A review of {product}: {text}"),
  ];
  const batch = form("Launch", batchFields, ({ title, strength, samples, template }) => {
    const typed = lines.value.split("\n").filter(line => line.trim());
    const prompts = source.value ? { prompts_file: file.reference() } : { prompts: typed.length ? typed : [prompt.value] };
    const conditions = ticked(batch, "conditions").map(key => ({ ...(key ? condition(key.replace(/^:/, ""), key, numberOf(strength)) : plain), template: template.value || null }));
    return launch({ name: title.value || null, spec: { ...usual(), ...prompts, conditions, samples_per_prompt: numberOf(samples) } });
  });

  let tried = attribute.value;
  const isUnused = key => attribute.value !== key && !ticked(batch, "conditions").includes(key);
  const showOwn = () => ([wordsField.hidden, descriptionField.hidden] = [isUnused(OWN), isUnused(DESCRIBED)]);
  attribute.onchange = () => {
    for (const box of batch.conditions) if ([tried, attribute.value].includes(box.value)) box.checked = box.value === attribute.value;
    tried = attribute.value;
    showOwn();
  };
  batch.onchange = showOwn;
  source.onchange = () => {
    linesField.hidden = Boolean(source.value);
    return file.choose(source.value);
  };
  showOwn();
  return [h("h1", {}, "Generate"), section("Try a prompt", trial, results), section("Launch the batch", batch)];
}
