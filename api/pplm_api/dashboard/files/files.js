// An uploaded file as a form holds it: its id, how to read it, and the column for each role.

import { counted, moment } from "../dom.js";

export const CLONED = "cloned"; // in place of an id: the rows of the job that the form was filled from
export const NO_LABEL = ":none"; // in place of a column. It holds for one use of a file, and is not stored with it.
export const READING = ["sheet", "header", "encoding", "delimiter", "last_reply"];
export const ROLES = ["text", "label", "source", "target"];
const MOST_LINES = 1000;

export const picked = (state, keys) => Object.fromEntries(keys.filter(key => state[key] && state[key] !== NO_LABEL).map(key => [key, state[key]]));
export const fileIn = query => ({ id: query.get("file") });
const headerOf = state => (state.header ? state.header === "true" : null);

// Once a form has taken over a file's stored choices, it names them all, so that a job reads just what was shown.
export const referenceOf = state => ({ id: state.id, ...picked(state, READING), header: headerOf(state), columns: { ...picked(state, ROLES), ...(state.label === NO_LABEL && { label: null }) }, recall: state.recalled !== state.id });

export function recall(state, { id, choices }, roles) {
  for (const key of READING) state[key] = String(choices[key] ?? "");
  for (const role of roles) state[role] = choices.columns[role] ?? "";
  state.recalled = id;
}

// The body that stores a form's choices with its file. Null has one guessed again.
export function choicesOf(state, roles) {
  const valuesOf = keys => Object.fromEntries(keys.map(key => [key, picked(state, keys)[key] ?? null]));
  return { ...valuesOf(READING), header: headerOf(state), columns: valuesOf(roles) };
}

// The part of a spec that has the rows, either as a list or as a file.
export const rowsOf = (state, list, file, base) => (state.id === CLONED ? { [list]: base[list] } : { [list]: undefined, [file]: state.id ? referenceOf(state) : undefined });

// A job's prompts as lines to edit, or nothing if lines cannot say all that they hold.
export function plainLines(prompts) {
  const isPlain = ({ text, id, metadata = {}, ...others }, at) => text?.trim() && !text.includes("\n") && (id ?? `${at}`) === `${at}` && !Object.keys(metadata).length && !Object.values(others).some(Boolean);
  return prompts.length <= MOST_LINES && prompts.every(isPlain) ? prompts.map(each => each.text).join("\n") : "";
}

// Files of one name are numbered in the order of their upload.
export function nameOf(file, files) {
  const twins = files.filter(each => each.filename === file.filename);
  return twins.length > 1 ? `${file.filename} (${twins.length - twins.indexOf(file)})` : file.filename;
}

export const fileOptions = files => files.map(file => [file.id, `${nameOf(file, files)} · ${counted(file.rows, "row")} · ${moment(file.created_at)}`]);
