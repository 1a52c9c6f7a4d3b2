// Labelled controls, and actions that show their own errors.

import { h } from "./dom.js";

let ids = 0;

export function field(label, control, hint, wide = false) {
  control.id = `field-${++ids}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const parts = [h("label", { for: control.id }, label), control, hint && h("small", { id: `${control.id}-hint` }, hint)];
  return h("div", { class: wide ? "field wide" : "field" }, parts);
}

export const input = (name, attributes = {}) => h("input", { name, ...attributes });
export const number = (name, attributes = {}) => input(name, { type: "number", step: "any", ...attributes });
export const numberOf = control => (control.value === "" ? null : Number(control.value));

// An option is a value, or a value and its text.
export function select(name, options, chosen) {
  const pairs = options.map(option => (Array.isArray(option) ? option : [option, option]));
  return h("select", { name }, pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
}

export const tick = (name, value, text, checked = false) => h("label", {}, input(name, { type: "checkbox", value, checked }), " ", text);
export const group = (legend, ...children) => h("fieldset", {}, h("legend", {}, legend), children);
export const ticked = (form, name) => new FormData(form).getAll(name);

// The button is never disabled outright, which would drop the keyboard's focus.
async function attempt(button, errors, act) {
  if (button.ariaDisabled === "true") return;
  button.ariaDisabled = "true";
  errors.textContent = "";
  try {
    await act();
  } catch (error) {
    errors.textContent = error.message;
  } finally {
    button.ariaDisabled = null;
  }
}

export const errorLine = () => h("p", { class: "error", role: "alert" });

export const action = (text, errors, act, id) =>
  h("button", { type: "button", id, onclick: event => attempt(event.currentTarget, errors, act) }, text);

export function form(verb, fields, submit) {
  const [button, errors] = [h("button", { type: "submit" }, verb), errorLine()];
  const onsubmit = event => {
    event.preventDefault();
    attempt(button, errors, () => submit(event.target));
  };
  return h("form", { onsubmit }, h("div", { class: "fields" }, fields), button, errors);
}
