// Controls that several forms share, whose options come from the server.

import { get, items } from "./api.js";
import { count, h, note, show, table, warnings } from "./dom.js";
import { field, select } from "./forms.js";

export async function modelSelect() {
  const models = (await items("models")).filter(each => each.can_generate);
  return select("model", models.map(each => each.name), models.find(each => each.default)?.name);
}

const cell = value => (typeof value === "string" ? value : JSON.stringify(value ?? undefined))?.slice(0, 200);

// Shows how a file is read, and lets its sheet, its header and the columns for `roles` be chosen.
export function fileFields(roles) {
  const fields = h("div", { class: "wide", hidden: true });
  const header = select("header", [["", "guess"], ["true", "yes"], ["false", "no"]]);
  let [id, sheet, columns] = ["", null, []];

  async function read() {
    const asked = id;
    try {
      const file = await get(`files/${id}?${new URLSearchParams({ sheet: sheet?.value ?? "", header: header.value })}`);
      if (asked === id) draw(file);
    } catch (error) {
      fields.querySelector(".error")?.remove();
      fields.append(h("p", { class: "error", role: "alert" }, error.message));
    }
  }

  function draw(file) {
    const focused = fields.contains(document.activeElement) && document.activeElement.name;
    sheet = file.sheets.length > 1 ? Object.assign(select("sheet", file.sheets, file.sheet), { onchange: read }) : null;
    columns = roles.map(role => select(role, [["", "guess"], ...file.columns]));
    const named = columns.map(each => field(`Column for the ${each.name}`, each));
    fields.replaceChildren(
      note(`${file.filename}: ${count(file.rows)} rows`),
      table(file.columns, file.preview.map(row => file.columns.map(name => cell(row[name])))),
      ...warnings(file.warnings),
      h("p"),
      h("div", { class: "fields" }, sheet && field("Sheet", sheet), field("Has a header", header), named),
    );
    if (focused) fields.querySelector(`[name=${focused}]`)?.focus();
  }

  header.onchange = read;
  return {
    fields,
    choose(chosen) {
      [id, sheet, columns, header.value, fields.hidden] = [chosen, null, [], "", !chosen];
      show(fields);
      return chosen && read();
    },
    reference(wanted = roles) {
      const named = columns.filter(each => each.value && wanted.includes(each.name)).map(each => [each.name, each.value]);
      return { id, sheet: sheet?.value, header: header.value ? header.value === "true" : null, columns: Object.fromEntries(named) };
    },
  };
}
