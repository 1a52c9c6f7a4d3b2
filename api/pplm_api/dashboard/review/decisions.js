// A review's decisions. The page shows each at once, and takes it back if the server refuses it.

import { get } from "../api.js";
import { outbox, post } from "./outbox.js";

function applied(row, { status = "kept", ...changes }) {
  const original = row.original ?? { text: row.text, label: row.label };
  const now = { ...row, ...(status === "undecided" ? original : changes), status };
  return { ...now, original: now.text === original.text && now.label === original.label ? null : original };
}

// find: gives the row of an id, if the page has it. draw: shows a row. onCounts: takes an answer with the counts. onRefused:
// takes the outbox's entry and the error.
export function decisions(dataset, signal, { find, draw, onCounts, onRefused }) {
  let history = [];
  const on = (name, act) => outbox.addEventListener(name, ({ detail: { entry, answer } }) => entry.dataset === dataset && act(entry, find(entry.row.row), answer), { signal });

  on("delayed", (_, row) => row && draw(row));
  on("stored", (_, row, answer) => {
    if (row) draw(Object.assign(row, { etag: answer.items[0].etag }));
    onCounts(answer);
  });
  // What this page had decided of the row can no longer be undone.
  on("refused", async (entry, row, error) => {
    history = history.filter(([own]) => own.row !== entry.row.row);
    const page = await get(`datasets/${dataset}/rows`, { row: entry.row.row }).catch(() => null);
    if (page) onCounts(page);
    if (row) draw(Object.assign(row, page?.items[0] ?? entry.row));
    onRefused(entry, error);
  });

  function apply(row, change) {
    post(dataset, row, change);
    draw(Object.assign(row, applied(row, change)));
  }
  return {
    decide(row, change) {
      const { status, text, label } = row;
      history.push([row, status === "undecided" ? { status } : { status, text, label }]);
      apply(row, change);
    },
    // Takes back the last decision, unless its row is no longer shown, and returns that row.
    undo() {
      const [earlier, change] = history.at(-1) ?? [];
      const row = earlier && find(earlier.row);
      if (!row) return null;
      history.pop();
      apply(row, change);
      return row;
    },
  };
}
