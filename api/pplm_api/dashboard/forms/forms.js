// Forms and buttons that act once, and show what is wrong beside the field that it is about.

import { h } from "../dom.js";
import { plainError, plainly } from "../wording.js";

export const errorLine = () => h("p", { class: "error", role: "alert" });

function mark(field, message) {
  field.querySelector(".fault").textContent = message || "";
  field.control.ariaInvalid = message ? "true" : null;
}

const fieldsIn = form => [...form.querySelectorAll(".field")].filter(field => !field.closest("[hidden]"));

function focusFault(form) {
  const marked = [...form.querySelectorAll("[aria-invalid]")].filter(control => !control.closest("[hidden]"));
  for (const part of form.querySelectorAll("details:has([aria-invalid])")) part.open = true;
  marked[0]?.focus();
  return marked.length > 0;
}

// Marks the fields that the page itself can tell are wrong, and says whether there are any.
export function markFaults(form, verb) {
  for (const field of fieldsIn(form)) mark(field, (field.only ?? verb) === verb && field.fault());
  return form.querySelector("[aria-invalid]:not([hidden] *)") !== null;
}

// The field with the longest path that the error's starts with.
function fieldOf(form, path) {
  const pairs = fieldsIn(form).flatMap(field => [typeof field.paths === "function" ? field.paths() : (field.paths ?? [])].flat().map(own => [own, field]));
  const found = pairs.filter(([own]) => path === own || (path.startsWith(own) && ".[,".includes(path[own.length])));
  return found.sort(([a], [b]) => b.length - a.length)[0]?.[1];
}

export function showError(errors, error) {
  const [form, others] = [errors.closest("form"), []];
  for (const each of error.errors ?? []) {
    const field = form && fieldOf(form, each.field);
    if (field) field.control.ariaInvalid ?? mark(field, each.field.includes(", ") ? plainError(each) : plainly(each.message));
    else others.push(plainError(each));
  }
  const message = error.errors?.length ? others.join("\n") : plainly(error.message);
  errors.textContent = message;
  if (form && focusFault(form)) errors.textContent ||= "Change what is marked above.";
  if (others.length || !form?.contains(document.activeElement.closest("[aria-invalid]"))) errors.scrollIntoView({ block: "nearest" });
  if (error.isOutage) addEventListener("recovered", () => errors.textContent === message && errors.replaceChildren(), { once: true });
}

// The button is never disabled outright, which would drop the keyboard's focus.
async function attempt(button, errors, act) {
  if (button.ariaDisabled === "true") return;
  button.ariaDisabled = "true";
  errors.textContent = "";
  try {
    await act();
  } catch (error) {
    showError(errors, error);
  } finally {
    button.ariaDisabled = null;
  }
}

const isSecondClick = event => event.detail > 1;

export const action = (text, errors, act, attributes) =>
  h("button", { type: "button", onclick: event => isSecondClick(event) || attempt(event.currentTarget, errors, act), ...attributes }, text);

// A button that asks first.
export const deletion = (what, errors, act, attributes) =>
  action("Delete", errors, () => confirm(`Delete ${what}? This cannot be undone.`) && act(), { "aria-label": `Delete ${what}`, ...attributes });

// Keeps up to date what in a field depends on others, and takes the mark off one that is being changed.
export function watched(container) {
  function update(event) {
    for (const field of container.querySelectorAll(".field, .drop, .part, .verbs > button")) {
      if (Object.hasOwn(field, "when") && field.when) field.hidden = !field.when();
      field.refresh?.();
    }
    const changed = event?.target.closest(".field");
    if (changed) mark(changed, null);
  }
  container.addEventListener("input", update);
  update();
  for (const gone of container.querySelectorAll(".gone:checked")) mark(gone.closest(".field"), gone.closest(".field").fault());
  return container;
}

// verbs: what each button does, by its text. applies: says whether one is offered. Enter presses the first that is, and the
// last is the main one.
export function form(content, verbs, applies = () => true) {
  const [errors, status, texts] = [errorLine(), h("p", { class: "note", role: "status" }), Object.keys(verbs)];
  const buttons = texts.map(text => h("button", { onclick: event => isSecondClick(event) && event.preventDefault() }, text));
  for (const each of buttons) Object.assign(each, { when: () => applies(each.textContent), refresh: () => each.classList.toggle("primary", each.textContent === texts.findLast(applies)) });
  function onsubmit(event) {
    event.preventDefault();
    const button = event.submitter?.hidden === false ? event.submitter : buttons.find(each => !each.hidden);
    attempt(button, errors, async () => {
      if (!markFaults(made, button.textContent)) return verbs[button.textContent](status);
      throw new Error("Change what is marked above.");
    });
  }
  const made = h("form", { novalidate: true, onsubmit, oninput: () => errors.replaceChildren() }, content, h("div", { class: "row verbs" }, buttons), status, errors);
  return Object.assign(watched(made), { errors });
}
