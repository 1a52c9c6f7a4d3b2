// The rows that a `synthesize` job has written so far.

import { get } from "./api.js";
import { count, h, note, section, show } from "./dom.js";
import { action, errorLine, field, select } from "./forms.js";
import { description } from "./worth.js";

const [LOADED, SHOWN] = [20_000, 25];

function rowView({ completion, condition, metadata }) {
  const about = [condition, ...Object.entries(metadata).map(([name, value]) => `${name}: ${value}`)];
  return h("div", { class: "sample" }, h("p", {}, completion), h("small", {}, about.join(" · ")));
}

export async function rowsView(job) {
  const spec = await get(`jobs/${job.id}/spec`);
  const label = select("label", [["", "all"], ...Object.keys(spec.labels)]);
  const [list, errors, rows] = [h("div"), errorLine(), []];
  let shown = SHOWN;

  function draw(most = shown) {
    shown = most;
    const found = rows.filter(row => [row.condition, ""].includes(label.value));
    show(
      list,
      note(rows.length ? `${count(found.length)} of ${rows.length >= LOADED ? "the first " : ""}${count(rows.length)} rows.` : "No row is stored yet."),
      found.slice(0, shown).map(rowView),
      found.length > shown && action("Show more", errors, () => draw(shown + 4 * SHOWN), "more"),
    );
  }

  draw();
  return {
    sections: [description(spec), section("Rows", h("div", { class: "fields", oninput: () => draw(SHOWN) }, field("Label", label)), errors, list)],
    async catchUp(now, signal) {
      while (rows.length < Math.min(now.progress.done, LOADED) && !signal?.aborted) {
        rows.push(...(await get(`jobs/${job.id}/samples?limit=1000&after=${rows.length}`)).items);
        draw();
      }
    },
  };
}
