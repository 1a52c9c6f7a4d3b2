// Building elements. Children are nodes or text, never markup, so users' text stays text.

const flat = children => children.flat(Infinity).filter(child => child || child === 0);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...flat(children));
  return element;
}

export const h = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// For parts that refresh. What has not changed stays, and the keyboard's focus goes to the same id.
export function show(container, ...children) {
  const fresh = filled(container.cloneNode(), {}, children);
  if (fresh.isEqualNode(container)) return;
  const focused = container.contains(document.activeElement) && document.activeElement.id;
  container.replaceChildren(...fresh.childNodes);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

export const section = (title, ...children) => h("section", { "aria-label": title }, h("h2", {}, title), children);
export const note = (...children) => h("p", { class: "note" }, children);
export const warnings = sentences => sentences.map(sentence => h("p", { class: "warning" }, sentence));
export const link = (path, text) => h("a", { href: `#/${path}`, id: `link-${path}` }, text);

// On a narrow screen, a stacked table shows each row as a block and any other scrolls.
export function table(columns, rows, stacked = false) {
  const cells = row => row.map((cell, at) => h("td", { "data-column": columns[at] }, cell));
  const head = h("thead", {}, h("tr", {}, columns.map(name => h("th", { scope: "col" }, name))));
  const body = h("tbody", {}, rows.map(row => h("tr", {}, cells(row))));
  return h("div", { class: "scroll" }, h("table", { class: stacked && "stacked" }, head, body));
}

export const count = number => number.toLocaleString("en");
export const figure = number => (number == null ? "–" : number.toFixed(number < 10 ? 2 : 1));
export const moment = time => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}
