// A sample's text, with the words of the job's bags marked as their scores count them.

import { get, unlessGone } from "../api.js";
import { chip, figure, h } from "../dom.js";

// A letter, mark or digit of a script that sets words apart.
const UNSPACED = ["Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar"].map(script => `\\p{Script=${script}}`).join("");
const LETTER = `(?![${UNSPACED}ー])[\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}]`;
const IS_LETTER = new RegExp(`^${LETTER}`, "u");
const literal = word => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+");
const whole = word => `${IS_LETTER.test(word) ? `(?<!${LETTER})` : ""}${literal(word)}`;

// Null if the spec names no bag, and no word to include.
export async function wordPattern({ conditions = [], constraints }) {
  const attributes = conditions.flatMap(each => [...(each.attributes ?? []), ...(each.selection?.rank_by ?? [])]);
  const stored = new Map(attributes.filter(each => !each.words && !each.description && !each.label).map(each => [each.name, each.version]));
  const bags = await Promise.all([...stored].map(([name, version]) => get(`attributes/${encodeURIComponent(name)}`, { version }).catch(unlessGone)));
  const included = [constraints, ...conditions.map(each => each.constraints)].flatMap(each => each?.include ?? []);
  const words = new Set([...[...attributes, ...bags].flatMap(each => each?.words ?? []), ...included].map(word => word.trim()).filter(Boolean));
  const choices = [...words].sort((a, b) => b.length - a.length).map(whole);
  return choices.length ? new RegExp(`((?:${choices.join("|")})(?:e?s)?)(?!(?<=${LETTER})${LETTER})`, "iu") : null;
}

const marked = (text, pattern) => (pattern ? text.split(pattern) : [text]).map((piece, at) => (at % 2 ? h("mark", {}, piece) : piece));

// names: the job's conditions, if the sample's own is to be shown.
export function sampleView(sample, pattern, task, names) {
  const scores = Object.entries({ ...sample.scores.attributes, perplexity: sample.scores.perplexity });
  const about = [...scores.map(([name, score]) => `${name} ${figure(score)}`), !sample.accepted && "not accepted"];
  const text = h("p", { dir: "auto" }, h("b", {}, sample.prompt), task !== "continue" && "\n", marked(sample.completion.replace(/\n+/g, "\n"), pattern));
  return h("div", { class: "sample" }, text, names && chip(sample.condition, names), h("small", {}, about.filter(Boolean).join(" · ")));
}

export const labelsIn = ({ labels, other }) => [...Object.keys(labels), ...(other ? [other] : [])];

// A sample of a `synthesize` job.
export function rowView({ completion, condition, metadata }, pattern, _task, labels) {
  const about = Object.entries(metadata).map(([name, value]) => `${name}: ${value}`);
  return h("div", { class: "sample" }, h("p", { dir: "auto" }, marked(completion, pattern)), labels && chip(condition, labels), h("small", {}, about.join(" · ")));
}
