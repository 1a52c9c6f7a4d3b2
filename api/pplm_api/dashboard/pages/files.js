// Uploading files, seeing how they are read, and putting them to use.

import { address, items, remove } from "../api.js";
import { button, count, empty, h, heading, link, moment, row, section, show, table } from "../dom.js";
import { fileChooser } from "../files/chooser.js";
import { nameOf } from "../files/files.js";
import { deletion, errorLine } from "../forms/forms.js";

const USES = [
  ["create", "Make a dataset of it"],
  ["generate", "Generate from its prompts"],
  ["attributes", "Train a classifier", "head"],
  ["attributes", "Store its words", "list"],
  ["models", "Train a generator"],
];

export default async function filesPage() {
  const [files, state, stored, uses, errors] = [await items("files", { limit: 1000 }), {}, h("div"), h("div", { class: "verbs" }), errorLine()];
  function fileRow(file) {
    const name = nameOf(file, files);
    function open() {
      chooser.choose(file.id);
      chooser.querySelector("select").focus();
    }
    async function drop() {
      await remove(`files/${file.id}`);
      files.splice(files.indexOf(file), 1);
      chooser.choose(state.id === file.id ? "" : state.id);
      chooser.refresh();
    }
    const verbs = [button("Open", open, { class: "quiet", "aria-label": `Open ${name}` }), deletion(`the file “${name}”`, errors, drop, { class: "quiet" })];
    return [name, count(file.rows), file.columns.join(", ").slice(0, 200), moment(file.created_at), verbs];
  }
  function draw(file) {
    stored.replaceChildren(files.length ? table(["File", "Rows", "Columns", "Uploaded", ""], files.map(fileRow)) : empty("None yet."));
    show(uses, file && row(USES.map(([page, text, kind]) => link(address(page, { file: file.id, kind }), text, "button"))));
  }
  const chooser = fileChooser(state, { label: "File", files, onRead: draw });
  draw();
  return [heading("Files", "Examples, prompts and word lists, from a spreadsheet or elsewhere."), section("Upload or open a file", chooser, uses), section("Your files", errors, stored)];
}
