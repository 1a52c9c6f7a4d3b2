// The list of datasets.

import { items, remove } from "../api.js";
import { chip, count, empty, h, heading, link, moment, row, section, show, table } from "../dom.js";
import { controlsOf } from "../forms/controls.js";
import { deletion, errorLine, showError } from "../forms/forms.js";

const LABELS_SHOWN = 8;

export async function deleteDataset(id) {
  try {
    await remove(`datasets/${id}`);
  } catch (error) {
    if (error.code !== "unsaved_decisions") throw error;
    if (!confirm("This version has decisions that no later version has. Delete it, and lose them?")) throw new Error("Nothing was deleted. To keep its decisions, save a new version from it.");
    await remove(`datasets/${id}?force=true`);
  }
}

export default async function datasetsPage() {
  const [list, errors, state] = [h("div"), errorLine(), {}];
  const earlier = Object.assign(controlsOf(state).tick("showsAll", "Show earlier versions"), { onchange: () => refresh().catch(error => showError(errors, error)) });
  function datasetRow({ id, name, version, rows, labels: counts, created_at: created }) {
    const labels = Object.keys(counts);
    const chips = row(labels.slice(0, LABELS_SHOWN).map(label => chip(label, labels)), labels.length > LABELS_SHOWN && `and ${labels.length - LABELS_SHOWN} more`);
    const removal = deletion(`version ${version} of “${name}”`, errors, () => deleteDataset(id).then(refresh), { class: "quiet" });
    return [link(`datasets/${id}`, name), version, count(rows), chips, moment(created), removal];
  }
  async function refresh() {
    const all = await items("datasets", { limit: 1000 });
    const replaced = new Set(all.map(each => each.parent));
    const datasets = all.filter(each => state.showsAll || !replaced.has(each.id));
    earlier.hidden = !all.some(each => replaced.has(each.id));
    show(list, datasets.length ? table(["Dataset", "Version", "Rows", "Labels", "Made", ""], datasets.map(datasetRow)) : empty("None yet. Bring texts to label, or describe the ones that you need."));
  }
  await refresh();
  return [heading("Datasets", null, link("build", "Build from jobs", "button"), link("create", "Create a dataset", "button primary")), section("Newest first", earlier, errors, list)];
}
