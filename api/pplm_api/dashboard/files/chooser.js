// Choosing, uploading or dropping a file, with a preview of how it is read.

import { get, items, send, upload } from "../api.js";
import { button, counted, h, note, row, show } from "../dom.js";
import { controlsOf, fields } from "../forms/controls.js";
import { errorLine, markFaults, watched } from "../forms/forms.js";
import { plainError, plainly } from "../wording.js";
import { CLONED, NO_LABEL, READING, ROLES, choicesOf, fileOptions, picked, recall } from "./files.js";
import { previewOf, readingFields } from "./preview.js";

const ACCEPTED = ".csv,.tsv,.txt,.xlsx,.json,.jsonl,.ndjson,.parquet,.yml,.yaml,.train,.valid,.test";

// readAs: what its rows are. cloned: an earlier job's rows, to offer as well. onRead: takes the file as it was read, or
// nothing if none is chosen.
export function fileChooser(state, { label, files, readAs, roles = [], cloned, required, when, paths = [], onRead }) {
  const [preview, options, errors] = [h("div", { "aria-live": "polite" }), h("div"), errorLine()];
  let [reads, refused, fault] = [0, null, null];
  const offered = () => [["", "none"], ...(cloned?.length ? [[CLONED, `the ${counted(cloned.length, "row")} that came with this form`]] : []), ...fileOptions(files)];
  const chosen = controlsOf(state).choice("id", label, offered(), { wide: true, required: required && "Choose a file, or upload one.", check: () => fault, named: () => "a file", when: () => required || state.id || refused || offered().length > 1, paths });

  function draw(file, problem) {
    const focused = [...options.querySelectorAll("select")].find(each => each === document.activeElement)?.labels[0].textContent;
    show(errors, problem);
    fault = problem && "This file cannot be read as it is. Mend what is said below, or choose another.";
    show(preview, file && previewOf(file, readAs));
    options.replaceChildren(file || problem ? fields(readingFields(state, file, roles, paths[0], readAs)) : "");
    markFaults(options);
    [...options.querySelectorAll("label")].find(each => each.textContent === focused)?.control.focus();
  }
  async function shown() {
    const { id } = state;
    if (state.recalled !== id) {
      const stored = await get(`files/${id}`);
      if (state.id === id) recall(state, stored, roles);
    }
    return get(`files/${id}`, { read_as: readAs, recall: false, no_label: state.label === NO_LABEL || null, ...picked(state, readAs ? [...READING, ...roles] : READING) });
  }
  async function corrected() {
    const stored = await send("PATCH", `files/${state.id}`, choicesOf(state, roles));
    Object.assign(files.find(each => each.id === stored.id) ?? {}, { rows: stored.rows, columns: stored.columns });
    chosen.offer(offered());
    return shown();
  }
  // `ask` gets the file, unless a later choice overtakes it.
  async function read(ask = shown) {
    const own = ++reads;
    fault = "Wait until the file has been read.";
    try {
      const file = refused || (state.id && state.id !== CLONED) ? await ask() : null;
      if (own !== reads) return;
      const error = file?.reading?.error;
      draw(file, error && !error.field ? plainly(error.message) : null);
      onRead?.(file);
    } catch (error) {
      if (own !== reads) return;
      if (error.isOutage) addEventListener("recovered", () => own === reads && read(ask), { once: true });
      draw(null, error.errors?.length ? error.errors.map(plainError).join("\n") : plainly(error.message));
    }
  }
  const forget = () => {
    for (const key of [...READING, ...ROLES, "recalled"]) delete state[key];
  };
  // A file stays `refused` until the server has taken it, so that another encoding or delimiter can be tried.
  async function store() {
    show(preview, note(`Reading ${refused.name}…`));
    const sent = refused;
    const { id } = await upload(sent, picked(state, ["encoding", "delimiter"]));
    files.splice(0, Infinity, ...(await items("files", { limit: 1000 })));
    if (sent !== refused) return;
    [state.id, refused] = [id, null];
    chosen.offer(offered());
    chosen.dispatchEvent(new Event("input", { bubbles: true }));
    read();
  }
  function take([file]) {
    if (!file) return;
    // Or a refusal would leave the form with the file before.
    forget();
    state.id = chosen.control.value = "";
    refused = file;
    onRead?.(null);
    read(store);
  }

  chosen.control.addEventListener("input", () => {
    forget();
    refused = null;
    read();
  });
  options.addEventListener("input", event => {
    // Another layout may have other columns, and another sheet another header.
    const changed = event.target.labels[0].textContent;
    if (!/^Column for|last reply/.test(changed)) for (const role of ROLES) delete state[role];
    if (changed === "Sheet") delete state.header;
    read(refused ? store : corrected);
  });
  const picker = h("input", { type: "file", accept: ACCEPTED, hidden: true });
  picker.onchange = () => {
    take(picker.files);
    picker.value = "";
  };
  const hover = event => made.classList.toggle("over", event.type === "dragover" && event.dataTransfer.types.includes("Files"));
  function ondrop(event) {
    hover(event);
    take(event.dataTransfer.files);
  }
  const made = h(
    "div",
    { class: "drop", role: "group", "aria-label": `${label}, and how it is read`, ondragover: hover, ondragleave: hover, ondrop },
    row(button("Upload a file", () => picker.click()), h("small", {}, "or drop one here: Excel, CSV, text, JSON, Parquet, or a labelling tool's export"), picker),
    fields(chosen),
    errors,
    preview,
    options,
  );
  if (state.id) read();
  return Object.assign(watched(made), { when, take, choose: id => Object.assign(chosen.control, { value: id }).dispatchEvent(new Event("input")), refresh: () => chosen.offer(offered()) });
}
