// Making, reading and deleting the attributes that steer.

import { address, download, get, items, post, remove } from "../api.js";
import { counted, details, empty, h, heading, link, note, percent, section, show, table } from "../dom.js";
import { fileChooser } from "../files/chooser.js";
import { CLONED, fileIn, referenceOf, rowsOf } from "../files/files.js";
import { attributeVersions } from "../forms/conditions.js";
import { controlsOf, fields, generatorOptions, linesOf, listOf } from "../forms/controls.js";
import { openDraft, withModel } from "../forms/drafts.js";
import { action, deletion, errorLine, form } from "../forms/forms.js";
import { launch } from "../forms/launch.js";
import { warnings } from "../wording.js";

const KINDS = { bag: "word list", described: "description", head: "classifier", style: "style" };
const MADE_FROM = [["words", "words typed here"], ["list", "words in a file"], ["described", "a description"], ["head", "labelled examples"]];
const fromJob = (spec, { resolved }) => ({ kind: "head", name: spec.name, model: resolved.model_version ? `${spec.model}@${resolved.model_revision}` : spec.model, examples: { id: CLONED } });
const pathOf = (each, rest = "") => address(`attributes/${encodeURIComponent(each.name)}${rest}`, { version: each.version });

function content(each) {
  if (each.kind === "head") return `${each.labels.join(", ")}${each.metrics.accuracy ? `; ${percent(each.metrics.accuracy)} right` : ""}${each.builtin ? "" : `; for ${each.model}`}`;
  if (each.kind === "style") return `Writes like ${each.metrics.texts ? counted(each.metrics.texts, "text") : "some texts"}; for ${each.model}`;
  const inside = h("div", {}, "…");
  async function ontoggle() {
    const { words, description, against } = await get(pathOf(each)).catch(error => ({ description: error.message }));
    show(inside, words ? [words.join(", "), note(counted(words.length, "word"))] : [description, against?.length > 0 && note(`Rather than: ${against.join("; ")}`)]);
  }
  return Object.assign(details(each.kind === "bag" ? "Show the words" : "Show the description", inside), { ontoggle });
}

const steering = ({ name, version, labels, builtin, model }) =>
  link(address("generate", { attribute: name, version, label: labels[0], model: builtin ? null : model }), "Steer by it");

export default async function attributesPage(page) {
  const { query, signal } = page;
  const [own, builtIn, errors] = [h("div"), h("div"), errorLine()];
  let versions;
  function actions(each) {
    const format = each.kind === "bag" ? "txt" : "json";
    const save = () => download(`${pathOf(each, "/export")}&format=${format}`, `${each.name}.${format}`);
    return [action("Download", errors, save, { class: "quiet" }), deletion(`version ${each.version} of “${each.name}”`, errors, () => remove(pathOf(each)).then(refresh), { class: "quiet" })];
  }
  async function refresh() {
    versions = await attributeVersions();
    const stored = versions.filter(each => !each.builtin).map(each => [each.name, each.version, KINDS[each.kind], content(each), steering(each), actions(each)]);
    own.replaceChildren(stored.length ? table(["Attribute", "Version", "Kind", "", "", ""], stored) : empty("None yet."));
    builtIn.replaceChildren(table(["Attribute", "Kind", "", ""], versions.filter(each => each.builtin).map(each => [each.name, KINDS[each.kind], content(each), steering(each)])));
  }
  const [models, files] = await Promise.all([items("models"), items("files", { limit: 1000 }), refresh()]);
  const { draft, base, keep } = await openDraft(page, "attributes", { list: {}, examples: {} }, fromJob);
  if (query.has("file")) Object.assign(draft, { kind: query.get("kind"), [query.get("kind") === "head" ? "examples" : "list"]: fileIn(query) });
  draft.model ??= models.find(each => each.default)?.name;

  // A classifier may share a built-in one's name, which is how another model gets it.
  function nameFault(name) {
    if (!/^[\p{L}\p{N}_][\p{L}\p{N}_. -]*$/u.test(name)) return "Use letters, digits, spaces, dots and dashes, and start with a letter or digit.";
    const other = versions.find(each => each.name === name && (each.kind === "head" ? draft.kind !== "head" : each.builtin || draft.kind === "head"));
    return other && `“${name}” is already ${other.builtin ? "a built-in" : "your"} ${KINDS[other.kind]}, which this would hide. Choose another name.`;
  }
  async function make(status) {
    const name = draft.name.trim();
    if (draft.kind === "head") return launch({ kind: "train_classifier", name: `Training ${name}`, spec: { ...withModel(base, draft.model), name, ...rowsOf(draft.examples, "examples", "file", base) } }, signal, status);
    const definitions = { words: { words: listOf(draft.words) }, list: { file: referenceOf(draft.list) }, described: { description: draft.description, against: linesOf(draft.against) } };
    const stored = await post("attributes", { name, ...definitions[draft.kind] });
    await refresh();
    show(status, `Stored “${stored.name}”, version ${stored.version}${stored.words ? `, with ${counted(stored.words.length, "word")}` : ""}. `, warnings(stored.warnings));
  }
  const { text, lines, choice } = controlsOf(draft);
  const of = (kind, options) => ({ when: () => draft.kind === kind, required: true, ...options });
  const controls = [
    fields(
      text("name", "Attribute name", { required: "Give the attribute a name.", maxlength: 100, check: nameFault, paths: ["name", "spec.name"] }),
      choice("kind", "Made from", MADE_FROM),
      choice("model", "Model to steer", generatorOptions(models), of("head", { paths: "spec.model" })),
      lines("words", "Words", of("words", { hint: "With commas between them, or one on each line", paths: "words" })),
      text("description", "Description", of("described", { wide: true, placeholder: "a sarcastic remark", paths: "description" })),
      lines("against", "Rather than", of("described", { required: false, rows: 1, placeholder: "a sincere remark", hint: "Optional. One on each line.", paths: "against" })),
    ),
    fileChooser(draft.list, of("list", { label: "File of words", files, readAs: "words", roles: ["text"], paths: ["file", "words"] })),
    fileChooser(draft.examples, of("head", { label: "File of examples", files, readAs: "examples", roles: ["text", "label"], cloned: base.examples, paths: ["spec.file", "spec.examples"] })),
  ];
  return [
    heading("Attributes", "An attribute is something to steer a model toward, or away from."),
    section("Make an attribute", keep(form(controls, { "Make it": make }))),
    section("Yours", errors, own),
    section("Built in", builtIn),
  ];
}
