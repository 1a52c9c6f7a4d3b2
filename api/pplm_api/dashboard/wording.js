// The server writes its messages for people who send it JSON. This puts them in the forms' own words.

import { h } from "./dom.js";

const PHRASES = [
  [/set "split_by": "sample"/g, "choose “nothing” under “Keep together in a split”"],
  [/give some real labelled rows in --test or test_file/g, "measure it on real rows"],
  [/set "encoding"/g, "choose another “Encoding”"],
  [/Change "encoding", or remove it to have it guessed/g, "Choose another “Encoding”"],
  [/set "delimiter"(?:,? to "none" for whole lines| to "," or ";")?/g, "change “Columns are split by”"],
  [/set "header": (?:true|false)/g, "say so under “The first row holds”"],
  [/set "columns\.(\w+)"/g, "change “Column for the $1”"],
  [/set "sheet"/g, "change “Sheet”"],
  [/set "last_reply": "\w+"/g, "change “A chat's last reply”"],
  [/ (?:GET|POST) \/v1\/\w+ (?:lists them|uploads one and gives its id)\./g, " It may have been deleted."],
  [/The dataset \w{32} needs this job\. Delete that first/g, "A dataset was made from this job. Delete that first, under Datasets"],
  [/, or train one with a job of kind "train_classifier".*/g, ", or train one for this model under Attributes."],
  [/Name (?:the column|one) here\./g, "Choose the column."],
  [/, name it in columns\.label/g, ", choose it as the column for the label"],
  [/^is (\S+) by default, which PPLM_MODELS lacks\..*/, "A VAE starts from $1, which is not on this server. Have it added, or tick this."],
  [/, ask for it in the prompt too, or use selection\.best_of/g, ", or ask for it in the prompt too"],
  [/If the rows are to be in another language, set language/g, "If the rows are to be in another language, choose it under “Language”"],
  [/^The body is larger than (\d+ MiB).*/, "That is larger than $1, which is the most that the server takes. Split it."],
  [/is not in PPLM_MODELS/g, "is not on this server"],
  [/^Input should be less than or equal to/, "Give at most"],
  [/^Input should be greater than or equal to/, "Give at least"],
  [/^(?:Input|String|List|Dictionary|Value) should/, "It must"],
];
const NAMES = new Map(
  Object.entries({
    max_new_tokens: "New tokens",
    samples_per_prompt: "Samples per prompt",
    per_label: "Rows per label",
    min_words: "Words at least",
    max_words: "Words at most",
    min_attribute_score: "Attribute score at least",
    max_perplexity: "Perplexity at most",
    trim_to_sentence: "Trim to the last whole sentence",
    top_up: "Top up",
    top_up_rounds: "Top up",
    label_map: "Labels",
    split_by: "Keep together in a split",
    text_from: "A row's text",
    test_file: "Test rows",
    prompts_file: "Prompts",
    json_schema: "JSON Schema",
    target_label: "Label to write in",
    about: "What is one text?",
    include: "Must include",
    exclude: "Must not include",
    regex: "Pattern",
  }),
);
const DROPPED = {
  cut_off: "that were cut off",
  duplicate: "as repeats",
  near_duplicate: "as near repeats",
  wrong_label: "that fit another label",
  wrong_language: "in another language",
  personal_detail: "for a personal detail",
  copied_words: "for copying a real text",
  no_sentence: "with no whole sentence",
  min_words: "as too short",
  max_words: "as too long",
  unsigned: "that were not rightly addressed or signed",
  echo: "for repeating the request",
  rejected: "that you rejected",
  empty: "as empty",
};
export const droppedFor = step => DROPPED[step] ?? `for ${NAMES.has(step) ? `“${NAMES.get(step)}”` : step.replaceAll("_", " ")}`;

// Quoted text is the user's own, and is passed over. A field's name is one with an underscore, or a whole path.
const NAME = /"(?:[^"\\]|\\.)*"|\bspec(?:\.\w+|\[\d+])+|\b[a-z]+(?:_[a-z]+)+\b|\b(?<=words in |is in )(?:include|exclude)\b/g;

// `spec.conditions[1].steering.strength` is "Condition 2, strength".
function place(path) {
  const parts = path.split(".").filter(part => !["spec", "body", "decoding", "steering", "constraints", "filters", "attributes[0]"].includes(part));
  const named = parts.map(part => NAMES.get(part) ?? part.replace(/s?\[(\d+)]/, (_, at) => ` ${Number(at) + 1}`).replaceAll("_", " "));
  return named.join(", ");
}

const capitalised = text => text.replace(/^[a-z]+(?=[ ,:])/, word => word[0].toUpperCase() + word.slice(1));

export function reworded(message) {
  const phrased = PHRASES.reduce((text, [old, plain]) => text.replace(old, plain), message);
  return phrased.replace(NAME, name => (name.startsWith("spec.") ? place(name) : NAMES.has(name) ? `“${NAMES.get(name)}”` : name));
}

export const plainly = message => capitalised(reworded(message));

// A field that is no path names a line of a file.
export function plainError({ field, message }) {
  const where = /^(spec|body)\b/.test(field) ? capitalised(`${place(field)}:`) : `${field}:`;
  return where === ":" ? plainly(message) : `${where} ${reworded(message)}`;
}

export const plainFailure = ({ detail, errors }) => (errors.length ? errors.map(plainError).join("\n") : plainly(detail));
export const warnings = sentences => sentences.map(sentence => h("p", { class: "warning" }, reworded(sentence)));
