// A task's labels as rows of a form. Some are typed, and some come from a file.

import { counted } from "../dom.js";
import { controlsOf, repeated } from "./controls.js";

const EXAMPLES = [["delivery", "their order is late or has not arrived"], ["billing", "they were charged the wrong amount"]];
const MOST_LABELS = 256;

export const isFilled = each => Object.values(each).some(value => value.trim());
const usualMeaning = name => name.replace(/_|(?<=\w)-(?=\w)/g, " ").trim();
export const labelRows = labels => Object.entries(labels).map(([name, meaning]) => ({ name, meaning: meaning === usualMeaning(name) ? "" : meaning }));
export const labelsOf = rows => Object.fromEntries(rows.filter(isFilled).map(({ name, meaning }) => [name.trim(), meaning?.trim() || usualMeaning(name)]));

// As the server matches a file's label to a typed one: 1 is +1 or 1.0, and true is TRUE.
const sameLabel = (a, b) => a === b || (/^(true|false)$/i.test(a) && a.toLowerCase() === b.toLowerCase()) || ([a, b].every(each => /^[-+]?\d+(\.\d+)?$/.test(each)) && Number(a) === Number(b));

// Whether one is the other with a letter added, lost or changed, or with two swapped.
function isSlipFor(typed, meant) {
  const [a, b] = [typed.toLowerCase(), meant.toLowerCase()];
  const at = [...a, ""].findIndex((_, place) => a[place] !== b[place]);
  const rests = [[1, 1], [1, 0], [0, 1]].some(([own, other]) => a.slice(at + own) === b.slice(at + other));
  return b.length > 3 && !/\d/.test(a + b) && at >= 0 && (rests || a === b.slice(0, at) + b[at + 1] + b[at] + b.slice(at + 2));
}

export function labelsField(draft) {
  const all = draft.labels;
  function fieldsOf(state, at) {
    const { text } = controlsOf(state);
    function check(own) {
      if (!own) return (state.meaning?.trim() || (at < 2 && all.filter(isFilled).length < 2)) && "Name this label.";
      const twin = all.slice(0, at).find(each => each.name?.trim().toLowerCase() === own.toLowerCase());
      if (twin) return twin.name.trim() === own ? "Another label has this name." : `“${twin.name}” differs only in its capitals. Spell them alike, here or in your file.`;
      const rows = draft.found?.[own];
      const meant = rows && !state.meaning?.trim() && all.find(each => each.name && isSlipFor(own, each.name.trim()) && (draft.found[each.name.trim()] ?? Infinity) > rows);
      return meant && `Your file has this in ${counted(rows, "row")}. If it is a slip for “${meant.name}”, mend the file and upload it again. If not, say what it means.`;
    }
    return [
      text("name", "Label", { maxlength: 200, placeholder: EXAMPLES[at]?.[0], check, paths: at ? [] : "spec.labels" }),
      text("meaning", "What it means", { placeholder: state.name ? "optional, but it helps" : EXAMPLES[at]?.[1], paths: () => `spec.labels.${state.name?.trim()}` }),
    ];
  }
  const made = repeated(all, "label", () => ({}), fieldsOf);
  // found: a file's rows by label. They join the typed ones, and leave with the file unless they have been given a meaning.
  function take(found) {
    if (JSON.stringify(found) === JSON.stringify(draft.found ?? {})) return;
    const typed = all.filter(each => isFilled(each) && (each.meaning || !draft.added?.includes(each.name)));
    draft.added = Object.keys(found).filter(name => name !== draft.other && !typed.some(each => sameLabel(name, each.name?.trim() ?? ""))).slice(0, MOST_LABELS);
    draft.found = found;
    const rows = [...typed, ...draft.added.map(name => ({ name }))];
    made.change(() => all.splice(0, Infinity, ...rows, ...[{}, {}].slice(rows.length)));
  }
  return Object.assign(made, { take });
}
