// The fields of a dataset's `splits`, in per cent.

import { controlsOf, numberOf } from "./controls.js";

const share = text => (numberOf(text) ?? 0) / 100;

export function splitFields(state) {
  const { number } = controlsOf(state);
  const check = () => share(state.validation) + share(state.test) >= 1 && "Together these must be under 100, so that some rows are left for training.";
  return [number("validation", "Validation, %", { max: 100, placeholder: "0" }), number("test", "Test, %", { max: 100, placeholder: "0", check, paths: "spec.splits" })];
}

export const sharesDraft = (splits = {}) => Object.fromEntries(["validation", "test"].map(name => [name, splits[name] ? String(Number((splits[name] * 100).toFixed(4))) : ""]));

// cloned: an earlier job's splits, which may have other names. They stand until a field is changed.
export function sharesOf(state, cloned) {
  if (cloned && Object.entries(sharesDraft(cloned)).every(([name, text]) => text === state[name])) return cloned;
  const [validation, test] = [share(state.validation), share(state.test)];
  return { train: Number((1 - validation - test).toFixed(6)), validation, test };
}
