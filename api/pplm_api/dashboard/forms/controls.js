// Labelled controls, each of which reads and writes one key of a form's state. Values stay as they were typed.

import { button, count, h } from "../dom.js";

let ids = 0;

export const numberOf = text => (String(text ?? "").trim() === "" ? null : Number(String(text).replace(",", ".")));
export const linesOf = text => (text ?? "").split("\n").filter(line => line.trim());
// `cloned` is the list that the text was made from, whose items may hold commas.
export const listOf = (text, cloned) => (cloned && cloned.join(", ") === text ? cloned : (text ?? "").split(/[,;\n，；、]/).map(each => each.trim()).filter(Boolean));

// Browsers' own number fields silently read 0,2 as 2, so these are text.
export function numberFault(text, { min = 0, max = Infinity, whole }) {
  if (whole && !/^-?\d+$/.test(text)) return "Write a whole number, in digits alone.";
  if (!/^-?\d*[.,]?\d+$/.test(text) || /,\d{3}$/.test(text)) return "Write a number, such as 0.5.";
  if (numberOf(text) >= min && numberOf(text) <= max) return null;
  return max < Infinity ? `Give a number from ${count(min)} to ${count(max)}.` : `Give ${count(min)} or more.`;
}

// What `forms.js` asks of a field. `paths` are the places in a request whose errors it shows. `when` says whether it
// applies, `only` names the one button that needs it, and `check` returns what is wrong with its value.
export function field(label, control, { hint, wide, required, check, paths, when, only } = {}) {
  const id = `field-${++ids}`;
  control.id = id;
  control.setAttribute("aria-describedby", `${id}-hint ${id}-fault`);
  const parts = [h("label", { for: id }, label), control];
  const made = h(
    "div",
    { class: `field${wide ? " wide" : ""}${control.type === "checkbox" ? " tick" : ""}` },
    control.type === "checkbox" ? parts.reverse() : parts,
    h("small", { id: `${id}-hint` }, hint),
    h("small", { id: `${id}-fault`, class: "fault" }),
  );
  if (required) control.ariaRequired = "true";
  const fault = () => (required && !control.value.trim() ? (required === true ? "Fill this in." : required) : check?.(control.value.trim()));
  return Object.assign(made, { control, fault, paths, when, only });
}

// An option is a value, or a value with its text and any group. A value that is no option stays chosen and is refused,
// so that nothing else silently takes its place. `named` gives such a value's text.
export function setOptions(select, options, chosen, named = String) {
  const pairs = options.map(option => (Array.isArray(option) ? option : [option, option]));
  const isGone = chosen && !pairs.some(([value]) => value === chosen);
  const gone = isGone && h("option", { value: chosen, class: "gone" }, `${named(chosen)} (not available)`);
  const groups = [...Map.groupBy(pairs, each => each[2])].flatMap(([label, own]) => {
    const made = own.map(([value, text]) => h("option", { value }, text));
    return label ? h("optgroup", { label }, made) : made;
  });
  select.replaceChildren(...[gone, ...groups].filter(Boolean));
  select.value = chosen || pairs[0]?.[0];
  return select.value;
}

export function controlsOf(state) {
  function bound(control, key, property = "value") {
    control[property] = state[key] ?? "";
    control.addEventListener("input", () => (state[key] = control[property]));
    return control;
  }
  const input = (key, { type, placeholder, maxlength, inputmode }) => bound(h("input", { type, placeholder, maxlength, inputmode, autocomplete: "off", dir: "auto" }), key);
  return {
    text: (key, label, options = {}) => field(label, input(key, options), options),
    lines: (key, label, { rows = 3, placeholder, ...options } = {}) => field(label, bound(h("textarea", { rows, placeholder, dir: "auto" }), key), { wide: true, ...options }),
    tick: (key, label, options) => field(label, bound(h("input", { type: "checkbox" }), key, "checked"), options),
    number(key, label, options = {}) {
      const check = text => (text && numberFault(text, options)) || options.check?.(text);
      return field(label, input(key, { inputmode: options.whole ? "numeric" : "decimal", ...options }), { ...options, check });
    },
    choice(key, label, choices, options = {}) {
      const select = bound(h("select"), key);
      const check = value => (select.selectedOptions[0]?.className ? "This has been deleted, or is not on this server. Choose another." : options.check?.(value));
      const offer = others => (state[key] = setOptions(select, others, state[key], options.named));
      offer(choices);
      return Object.assign(field(label, select, { ...options, check }), { offer });
    },
  };
}

// The model's own name comes before its maker's, so that a narrow box still shows it.
export const modelOption = ({ name }) => [name, name.replace(/^([^/]+)\/([^/]+)$/, "$2 ($1)")];

// Each version of a trained generator is an option of its own, since a classifier reads only the one it was trained for.
export const versionOptions = ({ name, versions }) => versions.toReversed().map(each => [`${name}@${each.revision}`, `${name}, version ${each.version}`]);
export const generatorOptions = models => models.filter(each => each.can_generate).flatMap(each => (each.versions.length ? versionOptions(each) : [modelOption(each)]));

export const fields = (...children) => h("div", { class: "fields" }, children);
export const group = (legend, hint, ...children) => h("fieldset", {}, h("legend", {}, legend), hint && h("p", { class: "note" }, hint), children);

// Rows of fields that can be added and removed. `view` makes the fields of one of `list`, and `blank` a new one.
export function repeated(list, noun, blank, view) {
  const rows = h("div");
  function change(edit) {
    edit();
    draw();
    made.dispatchEvent(new Event("input", { bubbles: true }));
  }
  const add = button(`Add a ${noun}`, () => {
    change(() => list.push(blank()));
    rows.lastChild.querySelector("input, select").focus();
  });
  const removal = at => () => {
    change(() => list.splice(at, 1));
    add.focus();
  };
  const draw = () =>
    rows.replaceChildren(
      ...list.map((each, at) =>
        h(
          "div",
          { class: "item", role: "group", "aria-label": `${noun} ${at + 1}` },
          fields(view(each, at)),
          button("×", removal(at), { class: "quiet", "aria-label": `Remove ${noun} ${at + 1}` }),
        ),
      ),
    );
  const made = h("div", { class: `repeated ${noun}s` }, rows, add);
  draw();
  return Object.assign(made, { change });
}
