// Uploading files, and making attributes of them.

import { items, launch, post, remove, upload } from "../api.js";
import { fileFields, modelSelect } from "../choosers.js";
import { count, figure, h, moment, note, section, show, table, warnings } from "../dom.js";
import { action, errorLine, field, form, input, select } from "../forms.js";

const ACCEPTED = ".csv,.tsv,.txt,.xlsx,.json,.jsonl,.ndjson,.parquet";

export async function filesPage() {
  const [stored, made, outcome, errors] = [h("div"), h("div"), h("div", { role: "status" }), errorLine()];
  const [model, chosen, file] = [await modelSelect(), select("file", []), fileFields(["text", "label"])];

  async function refresh(wanted = chosen.value) {
    const [files, attributes] = await Promise.all([items("files?limit=1000"), items("attributes")]);
    chosen.replaceChildren(...select("", [["", "none"], ...files.map(each => [each.id, each.filename])], wanted).options);
    chosen.value = files.some(each => each.id === wanted) ? wanted : "";
    const deletion = each => action("Delete", errors, async () => {
      if (!confirm(`Delete ${each.filename}?`)) return;
      await remove(`files/${each.id}`);
      return refresh();
    }, each.id);
    const fileRow = each => [each.filename, count(each.rows), each.columns.join(", "), moment(each.created_at), deletion(each)];
    show(stored, files.length ? table(["File", "Rows", "Columns", "Uploaded", ""], files.map(fileRow), true) : note("None yet."));
    const own = attributes.filter(each => !each.builtin).map(each => [each.name, each.version, each.kind, each.labels.join(", "), figure(each.metrics.accuracy)]);
    show(made, own.length ? table(["Attribute", "Version", "Kind", "Labels", "Accuracy"], own, true) : note("None yet."));
    await file.choose(chosen.value);
  }

  const picked = input("upload", { type: "file", accept: ACCEPTED, required: true });
  const hint = "Prompts, labelled examples or words, as CSV, TSV, text, xlsx, JSON, JSONL or Parquet";
  const uploading = form("Upload", [field("File to upload", picked, hint, true)], async () => refresh((await upload(picked.files[0])).id));

  const kind = select("kind", [["head", "classifier"], ["bag", "bag of words"]]);
  const name = input("attribute", { required: true, maxlength: 100 });
  const fields = [field("File", chosen), file.fields, field("Attribute name", name), field("Kind", kind, "A classifier needs labelled examples"), field("Model", model, "The one that a classifier will steer")];
  const training = form("Train or store", fields, async () => {
    if (kind.value === "head") return launch({ kind: "train_classifier", name: `Training ${name.value}`, spec: { name: name.value, model: model.value, file: file.reference() } });
    const bag = await post("attributes", { name: name.value, file: file.reference(["text"]) });
    show(outcome, h("p", {}, `Stored “${bag.name}”, version ${bag.version}: ${count(bag.words.length)} words.`), warnings(bag.warnings));
    return refresh();
  });

  chosen.required = true;
  chosen.onchange = () => file.choose(chosen.value);
  await refresh();
  return [
    h("h1", {}, "Files and training"),
    section("Upload a file", uploading),
    section("Make an attribute", training, outcome),
    section("Your files", errors, stored),
    section("Your attributes", made),
  ];
}
