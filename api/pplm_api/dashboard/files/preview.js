// What was read from a file, and the choices that change it.

import { count, counted, note, table } from "../dom.js";
import { NO_LABEL } from "./files.js";
import { controlsOf } from "../forms/controls.js";
import { plainly, warnings } from "../wording.js";

const ROWS_SHOWN = 4;
const ENCODINGS = {
  "utf-8": "Unicode (UTF-8)",
  "utf-16": "Unicode (UTF-16)",
  cp1252: "Western European",
  cp1250: "Central European",
  cp1251: "Cyrillic",
  cp1253: "Greek",
  cp1254: "Turkish",
  cp1255: "Hebrew",
  cp1256: "Arabic",
  cp1257: "Baltic",
  cp874: "Thai",
  cp932: "Japanese",
  gb18030: "Simplified Chinese",
  cp950: "Traditional Chinese",
  cp949: "Korean",
};
const DELIMITERS = { ",": "commas", ";": "semicolons", tab: "tabs", "|": "bars", none: "nothing: whole lines" };
const HEADERS = { true: "headings", false: "data" };
const NOUNS = { prompts: "prompt", examples: "example", texts: "text", training: "example", words: "word" };

function cell(value) {
  const text = typeof value === "string" ? value : (JSON.stringify(value ?? undefined) ?? "");
  return text.length > 120 ? `${text.slice(0, 119)}…` : text;
}
const guess = (text, known) => ["", text == null ? "guess" : `${known?.[text] ?? text} (guessed)`];

export function previewOf({ filename, rows, columns, preview, reading, left_out, warnings: said }, readAs) {
  const leftOut = left_out ? ` Left out: ${counted(left_out, "row")} that nobody accepted in the labelling tool.` : "";
  const name = `The first rows of ${filename}`;
  if (!reading || reading.error) return [note(`${filename} has ${counted(rows, "row")}.${leftOut}`), table(columns, preview.slice(0, ROWS_SHOWN).map(row => columns.map(each => cell(row[each]))), name), warnings(said)];
  const labels = Object.entries(reading.labels).slice(0, 12).map(([label, number]) => `${cell(label)} ${count(number)}`);
  const isPairs = Boolean(reading.columns.source && readAs === "training");
  const cells = row => [...(isPairs ? [cell(row.source), cell(row.target)] : [cell(row.text ?? row.messages?.at(-1).content ?? row.texts)]), ...(labels.length ? [cell(row.label)] : [])];
  return [
    note(`Read as ${counted(reading.count, NOUNS[readAs])}${labels.length ? `: ${labels.join(", ")}` : ""}.${leftOut}`),
    table([...(isPairs ? ["Source", "Target"] : [["prompts", "words"].includes(readAs) ? `First ${NOUNS[readAs]}s` : "Text"]), ...(labels.length ? ["Label"] : [])], reading.rows.slice(0, ROWS_SHOWN).map(cells), name),
    warnings(said),
  ];
}

// file: null if it could not be read at all. path: its place in a request.
export function readingFields(state, file, roles, path, readAs) {
  const { choice } = controlsOf(state);
  const known = (key, label, options) => choice(key, label, [guess(state[key] ? null : file?.[key], options), ...Object.entries({ ...(state[key] && { [state[key]]: state[key] }), ...options })], { paths: `${path}.${key}` });
  const { columns: chosen = {}, error, rows = [] } = file?.reading ?? {};
  const column = name => [name, file.preview[0]?.[name] ? `${name}: ${cell(file.preview[0][name]).slice(0, 30)}` : name];
  const role = name =>
    choice(name, `Column for the ${name}`, [error?.field === name && !state[name] ? ["", "choose one"] : guess(state[name] ? null : (chosen[name] ?? (error ? null : "none"))), ...(name === "label" && readAs !== "examples" ? [[NO_LABEL, "no labels"]] : []), ...[...new Set([...file.columns, ...file.paths, state[name]].filter(each => each && each !== NO_LABEL))].map(column)], {
      check: () => error?.field === name && plainly(error.message),
      paths: `${path}.columns.${name}`,
    });
  const hasReplies = state.last_reply || rows.some(row => row.messages?.at(-1).role === "assistant");
  return [
    file && roles.map(role),
    file?.sheets.length > 1 && choice("sheet", "Sheet", [guess(state.sheet ? null : file.sheet), ...file.sheets], { paths: `${path}.sheet` }),
    (file ? file.header !== null : state.header) && known("header", "The first row holds", HEADERS),
    file?.encoding !== null && known("encoding", "Encoding", ENCODINGS),
    file?.delimiter !== null && known("delimiter", "Columns are split by", DELIMITERS),
    hasReplies && choice("last_reply", "A chat's last reply", [["", "continue it"], ["drop", "answer afresh"]]),
  ];
}
