// Decisions on their way to the server. The browser keeps each until it is stored or discarded, so that none is lost to
// an outage, a reload or a closed tab.

import { send } from "../api.js";
import { counted, link, show } from "../dom.js";

const PREFIX = "unsent:";
const PATIENCE = 700; // ms, after which a decision counts as delayed
const recovery = () => new Promise(resolve => addEventListener("recovered", resolve, { once: true }));
const kept = Object.keys(localStorage).filter(key => key.startsWith(PREFIX)).sort();

// Each has its `dataset`, its `row` as the reviewer saw it, the `change`, the row's `etag`, and perhaps a `refusal`.
const entries = new Set(kept.map(key => JSON.parse(localStorage[key])));
let [queue, made] = [Promise.resolve(), 0];

// Fires "stored" and "refused" with the entry and the server's answer, and "delayed" with the entry.
export const outbox = new EventTarget();
export const unsent = dataset => [...entries].filter(each => each.dataset === dataset);
export const settled = () => queue;

function tell(name, entry, answer) {
  const all = [...entries];
  const [refused, delayed] = [all.filter(each => each.refusal), all.filter(each => each.isDelayed && !each.refusal)];
  const review = refused.length > 0 && [`${counted(refused.length, "decision")} could not be stored. `, link(`datasets/${refused[0].dataset}`, "Open that review")];
  show(document.getElementById("unsent"), delayed.length > 0 && `${counted(delayed.length, "decision")} not stored yet. This browser keeps trying. `, review);
  outbox.dispatchEvent(new CustomEvent(name, { detail: { entry, answer } }));
}

function keep(entry) {
  try {
    localStorage[entry.key] = JSON.stringify(entry);
  } catch {
    // It has no room. Leaving the page then asks first.
  }
}

export function discard(entry, name = "discarded", answer = null) {
  entries.delete(entry);
  localStorage.removeItem(entry.key);
  tell(name, entry, answer);
}

async function store(entry) {
  const { dataset, row, change, etag } = entry;
  try {
    const answer = await send("PATCH", `datasets/${dataset}/rows`, { rows: [{ row: row.row, ...change, etag }] });
    for (const later of unsent(dataset).filter(each => each.row.row === row.row && each.etag === etag && !each.refusal)) keep(Object.assign(later, { etag: answer.items[0].etag }));
    discard(entry, "stored", answer);
  } catch (error) {
    if (error.isOutage || error.status === 401) return recovery().then(() => store(entry));
    if (error.status === 404) return discard(entry, "refused", error);
    keep(Object.assign(entry, { refusal: { code: error.code, message: error.errors?.[0]?.message ?? error.message } }));
    tell("refused", entry, error);
  }
}

function enqueue(entry) {
  setTimeout(() => entries.has(entry) && tell("delayed", Object.assign(entry, { isDelayed: true })), PATIENCE);
  if (!entry.refusal) queue = queue.then(() => store(entry));
}

export function post(dataset, { row, text, label, status, original, etag }, change) {
  const entry = { key: `${PREFIX}${Date.now()}-${String(made++).padStart(6, "0")}`, dataset, row: { row, text, label, status, original }, change, etag };
  entries.add(entry);
  keep(entry);
  enqueue(entry);
}

entries.forEach(enqueue);
addEventListener("beforeunload", event => [...entries].some(each => !localStorage[each.key]) && event.preventDefault());
