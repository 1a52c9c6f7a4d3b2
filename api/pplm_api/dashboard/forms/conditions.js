// The conditions of a `generate` job as rows of a form, and the stored attributes that they may name.

import { get, items } from "../api.js";
import { counted, note } from "../dom.js";
import { controlsOf, linesOf, listOf, numberOf } from "./controls.js";

const [WORDS, DESCRIBED] = [":words", ":described"]; // no attribute's name starts with a colon

// Every version of every attribute, so that a stored one never stands in for a built-in of its name.
export async function attributeVersions() {
  const versions = each => each.versions.map(version => (version === each.version ? each : get(`attributes/${encodeURIComponent(each.name)}`, { version })));
  return Promise.all((await items("attributes")).flatMap(versions));
}

export const keyOf = ({ name, version, label }) => `${name}:${version ?? 0}:${label ?? ""}`;

function attributeOf(key) {
  const [name, version, ...label] = key.split(":");
  return { name, version: Number(version), label: label.join(":") || null };
}

function named(key) {
  const { name, version, label } = attributeOf(key);
  return `${name}${label ? `: ${label}` : ""}${version ? ` (yours, version ${version})` : ""}`;
}

export function attributeOptions(versions) {
  const group = each => (!each.builtin ? "Yours" : each.labels.length ? "Classifiers" : "Topics");
  const options = each => (each.labels.length ? each.labels : [null]).map(label => keyOf({ ...each, label })).map(key => [key, named(key), group(each)]);
  const stored = versions.toSorted((a, b) => a.builtin - b.builtin).flatMap(options);
  return [["", "nothing: unsteered"], [WORDS, "own words"], [DESCRIBED, "own description"], ...stored];
}

export const newCondition = (key = "") => ({ key, strength: "1" });

// A condition's name becomes its label in a dataset, so it says when the condition avoids something.
function usualName({ key, direction, words, description }) {
  if (!key) return "unsteered";
  const { name, label } = attributeOf(key);
  const own = key === WORDS ? listOf(words)[0] : key === DESCRIBED ? description?.trim().slice(0, 60) : (label ?? name);
  return `${direction === "away" ? "not " : ""}${own || "own"}`;
}

export function namesOf(conditions) {
  const taken = new Set(conditions.map(each => each.name?.trim()));
  return conditions.map(each => {
    let name = each.name?.trim();
    if (name) return name;
    for (let number = 1; !name || taken.has(name); number++) name = usualName(each) + (number > 1 ? ` ${number}` : "");
    taken.add(name);
    return name;
  });
}

const definitionOf = ({ key, words, description, against }) => JSON.stringify(key === WORDS ? listOf(words) : [description?.trim(), linesOf(against)]);
const isAsCloned = state => state.key === state.was?.key && definitionOf(state) === definitionOf(state.was);

// The score of a condition's own words or description is named for those, whatever its label and direction.
function scoreOf(state, all) {
  const usual = each => (isAsCloned(each) && each.cloned.attributes[0].name) || usualName({ ...each, direction: "toward" }).replace(/[^\p{L}\p{N}]+/gu, " ").trim().slice(0, 90) || "own";
  const alike = all.filter(each => each.key && (each.key.startsWith(":") ? usual(each) : attributeOf(each.key).name) === usual(state));
  const rivals = [...new Set(alike.toSorted((a, b) => a.key.startsWith(":") - b.key.startsWith(":")).map(each => (each.key.startsWith(":") ? definitionOf(each) : "")))];
  const place = rivals.indexOf(definitionOf(state));
  return place > 0 ? `${usual(state)} ${place + 1}` : usual(state);
}

// `cloned` holds what the row does not show, such as further attributes.
export function conditionOf(state, name, all) {
  const { attributes: [first, ...others] = [], ...cloned } = state.cloned ?? {};
  if (!state.key) return { ...cloned, name, attributes: [] };
  const score = state.key.startsWith(":") && scoreOf(state, all);
  const inline = {
    [WORDS]: { name: score, words: listOf(state.words, first?.words) },
    [DESCRIBED]: { name: score, description: state.description, against: linesOf(state.against) },
  };
  const attribute = { ...(inline[state.key] ?? attributeOf(state.key)), direction: state.direction, weight: first?.weight };
  return { ...cloned, name, attributes: [attribute, ...others], steering: state.isOriginal ? cloned.steering : { ...cloned.steering, strength: numberOf(state.strength) } };
}

export function conditionDraft(cloned, spec) {
  const [first, steering] = [cloned.attributes?.[0], { ...spec.steering, ...cloned.steering }];
  const key = !first ? "" : first.words ? WORDS : first.description ? DESCRIBED : keyOf(first);
  const texts = { words: first?.words?.join(", "), description: first?.description, against: first?.against?.join("\n") };
  const was = { key, ...texts, direction: first?.direction };
  return { ...was, was, name: cloned.name === usualName(was) ? "" : cloned.name, strength: String(steering.strength ?? 1), isOriginal: steering.method === "original", cloned };
}

export function conditionFields(state, at, options, all) {
  const { choice, text, number, lines } = controlsOf(state);
  const [path, more] = [`spec.conditions[${at}]`, (state.cloned?.attributes?.length ?? 1) - 1];
  const inline = (key, name, others) => ({ when: () => state.key === key, paths: `${path}.attributes[0].${name}`, wide: true, ...others });
  const check = name => name && all.slice(0, at).some(each => each.name?.trim() === name) && "Another condition has this name.";
  const steer = choice("key", "Steer by", options, { named, paths: path });
  const name = text("name", "Label", { maxlength: 200, check, paths: `${path}.name` });
  // A cloned name would mislabel the samples of another attribute.
  const rename = () => (state.name = name.control.value = state.name === state.cloned?.name ? "" : (state.name ?? ""));
  const direction = choice("direction", "Direction", ["toward", "away"], { when: () => state.key });
  const words = text("words", "Own words", inline(WORDS, "words", { hint: "With commas between them", check: words => !listOf(words).length && "Write at least one word." }));
  const description = text("description", "Own description", inline(DESCRIBED, "description", { required: true, placeholder: "a sarcastic remark" }));
  for (const each of [steer, direction, words, description]) each.control.addEventListener("input", rename);
  name.refresh = () => (name.control.placeholder = namesOf(all)[at]);
  return [
    steer,
    direction,
    number("strength", "Strength", { max: 2, required: true, placeholder: "0 to 2", when: () => state.key && !state.isOriginal, paths: `${path}.steering` }),
    name,
    words,
    description,
    lines("against", "Rather than", inline(DESCRIBED, "against", { rows: 1, placeholder: "a sincere remark", hint: "Optional. One on each line." })),
    more > 0 && note(`It is also steered by ${counted(more, "more attribute")} of the earlier job.`),
  ];
}
