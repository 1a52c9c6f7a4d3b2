// The fields of a spec's `constraints`.

import { controlsOf, fields, listOf, numberOf } from "./controls.js";

function schemaFault(text) {
  try {
    return text && Object.getPrototypeOf(JSON.parse(text)) !== Object.prototype && "Write one object, between { and }.";
  } catch {
    return 'This is not JSON. Write a schema such as {"type": "object"}.';
  }
}

export function constraintFields(state) {
  const { text, number, lines } = controlsOf(state);
  const at = (name, options) => ({ paths: `spec.constraints.${name}`, ...options });
  const hint = "Words or phrases, with commas between them";
  const check = most => most && numberOf(most) < numberOf(state.min_words) && "This is less than “Words at least”.";
  return fields(
    text("include", "Must include", at("include", { hint, wide: true })),
    text("exclude", "Must not include", at("exclude", { hint, wide: true })),
    number("min_words", "Words at least", at("min_words", { whole: true, max: 1000 })),
    number("max_words", "Words at most", at("max_words", { whole: true, min: 1, max: 1000, check })),
    text("regex", "Pattern", at("regex", { wide: true, hint: "A regular expression that the whole text matches" })),
    lines("json_schema", "JSON Schema", at("json_schema", { rows: 2, check: schemaFault, hint: "The text is JSON that this accepts" })),
  );
}

export const constraintsOf = (state, cloned) => ({
  include: listOf(state.include, cloned?.include),
  exclude: listOf(state.exclude, cloned?.exclude),
  min_words: numberOf(state.min_words),
  max_words: numberOf(state.max_words),
  regex: state.regex || undefined,
  json_schema: state.json_schema?.trim() ? JSON.parse(state.json_schema) : undefined,
});

export function constraintsDraft(constraints) {
  const { include, exclude, json_schema: schema, ...others } = constraints ?? {};
  return { ...others, include: include?.join(", "), exclude: exclude?.join(", "), json_schema: schema && JSON.stringify(schema) };
}

export const hasAny = state => Object.values(state).some(Boolean);
