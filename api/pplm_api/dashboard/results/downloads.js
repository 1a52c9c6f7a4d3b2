// A choice of format, and the button that downloads in it.

import { address, download, downloadExport } from "../api.js";
import { h, row } from "../dom.js";
import { setOptions } from "../forms/controls.js";
import { action, errorLine } from "../forms/forms.js";

const FORMATS = {
  csv: ["CSV, for Excel", "csv"],
  jsonl: ["JSON Lines", "jsonl"],
  parquet: ["Parquet", "parquet"],
  hf: ["Hugging Face folder", "zip"],
  classifier: ["Classifier", "zip"],
  sft: ["Fine-tuning (SFT)", "jsonl"],
};

// parameters: gives the filters as they are when the button is pressed.
export function downloadRow(path, name, formats, parameters) {
  const [format, errors] = [h("select", { "aria-label": "Format" }), errorLine()];
  setOptions(format, formats.map(each => [each, FORMATS[each][0]]));
  async function save() {
    const query = { ...(await parameters()), format: format.value, bom: format.value === "csv" || null };
    // Training may be refused, which the page sees only if it fetches the file itself.
    await (format.value === "classifier" ? download : downloadExport)(address(`${path}/export`, query), `${name}.${FORMATS[format.value][1]}`);
  }
  return h("div", {}, row(format, action("Download", errors, save)), errors);
}
