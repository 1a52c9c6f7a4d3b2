// Storing a review's decisions. The page shows each at once, and they reach the server in order, through any outage.

import { get, send } from "../api.js";

const recovery = () => new Promise(resolve => addEventListener("recovered", resolve, { once: true }));

function applied(row, { status = "kept", ...changes }) {
  const original = row.original ?? { text: row.text, label: row.label };
  const now = { ...row, ...(status === "undecided" ? original : changes), status };
  return { ...now, original: now.text === original.text && now.label === original.label ? null : original };
}

// draw: shows a row. onStored: takes the review's counts. onRefused: takes the error, the row and the change.
export function decisions(path, { draw, onStored, onRefused }) {
  let history = [];
  let [queue, unsent] = [Promise.resolve(), 0];
  const warn = event => event.preventDefault();

  async function store(change) {
    try {
      return await send("PATCH", path, { rows: [change] });
    } catch (error) {
      if (!error.isOutage) throw error;
      await recovery();
      return store(change);
    }
  }
  // The row as someone else has left it. What this page had decided of it can no longer be undone or sent.
  async function overtaken(row) {
    const page = await get(path, { row: row.row }).catch(() => null);
    if (page) onStored(page.review);
    history = history.filter(([own]) => own.row !== row.row);
    Object.assign(row, page?.items[0], { seen: null });
  }
  function apply(row, change) {
    row.seen ??= { etag: row.etag };
    const [before, { seen }] = [{ ...row }, row];
    draw(Object.assign(row, applied(row, change)));
    if (++unsent === 1) addEventListener("beforeunload", warn);
    queue = queue
      .then(() => store({ row: row.row, ...change, etag: seen.etag }))
      .then(
        ({ items: [{ etag }], review }) => {
          seen.etag = etag;
          onStored(review);
        },
        async error => {
          Object.assign(row, before);
          if (error.code === "review_conflict") await overtaken(row);
          onRefused(error, row, change);
        },
      )
      .finally(() => --unsent || removeEventListener("beforeunload", warn));
  }
  return {
    decide(row, change) {
      const { status, text, label } = row;
      history.push([row, status === "undecided" ? { status } : { status, text, label }]);
      apply(row, change);
    },
    // Takes back the last decision, and returns its row.
    undo() {
      const [row, change] = history.pop() ?? [];
      if (row) apply(row, change);
      return row;
    },
    stored: () => queue,
  };
}
