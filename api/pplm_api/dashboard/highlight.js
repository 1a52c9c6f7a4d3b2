// A sample's text, with the words of the job's bags marked as their scores count them.

import { get } from "./api.js";
import { figure, h } from "./dom.js";

// A letter or digit of a script that sets words apart.
const LETTER = "(?![\\u0e00-\\u0eff\\u3040-\\u30ff\\u3400-\\u9fff\\uac00-\\ud7af])[\\p{L}\\p{N}_]";
const literal = word => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+");

// Null if the conditions name no bag. A stored bag's words are those of its newest version.
export async function wordPattern(conditions) {
  const attributes = conditions.flatMap(each => [...each.attributes, ...(each.selection?.rank_by ?? [])]);
  const stored = new Set(attributes.filter(each => !each.words && !each.description && !each.label).map(each => each.name));
  const bags = await Promise.all([...stored].map(name => get(`attributes/${encodeURIComponent(name)}`)));
  const words = [...new Set([...attributes, ...bags].flatMap(each => each.words ?? []))].sort((a, b) => b.length - a.length);
  return words.length ? new RegExp(`(?<!${LETTER})((?:${words.map(literal).join("|")})(?:e?s)?)(?!${LETTER})`, "iu") : null;
}

export function sampleView(sample, pattern, task, showsCondition = true) {
  const completion = sample.completion.replace(/\n+/g, "\n");
  const pieces = (pattern ? completion.split(pattern) : [completion]).map((piece, at) => (at % 2 ? h("mark", {}, piece) : piece));
  const scores = Object.entries({ ...sample.scores.attributes, perplexity: sample.scores.perplexity });
  const about = [showsCondition && sample.condition, ...scores.map(([name, score]) => `${name} ${figure(score)}`), !sample.accepted && "not accepted"];
  return h("div", { class: "sample" }, h("p", {}, h("b", {}, sample.prompt), task !== "continue" && "\n", pieces), h("small", {}, about.filter(Boolean).join(" · ")));
}
