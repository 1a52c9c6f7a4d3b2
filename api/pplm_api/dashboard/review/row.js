// One row under review: its text and label, or the box in which its text is edited.

import { button, chip, h, row as line } from "../dom.js";
import { setOptions } from "../forms/controls.js";

// decide(change, goesOn) stores a decision, and edit() opens the editor.
export function rowContent(row, labels, { decide, edit }) {
  const { original, suggested, status } = row;
  const label = h("select", { id: `label-${row.row}`, class: chip(row.label, labels).className, "aria-label": "Its label", onchange: () => decide({ label: label.value }, label.goesOn) });
  setOptions(label, labels, row.label);
  label.querySelector(":checked").defaultSelected = true;
  const changes = [original && original.label !== row.label && `was ${original.label}`, original && original.text !== row.text && "edited"];
  const verb = (text, act) => button(text, event => event.detail > 1 || act(), { class: "quiet", id: `${text}-${row.row}` });
  return [
    h("p", { class: "text", dir: "auto" }, row.text),
    line(
      label,
      status !== "undecided" && h("span", { class: `status ${status === "kept" ? "succeeded" : "failed"}` }, [status, ...changes].filter(Boolean).join(", ")),
      status === "undecided" && row.confidence != null && h("small", {}, row.confidence < 1 ? `confidence ${row.confidence.toFixed(2)}` : "your label"),
      status === "undecided" && suggested && suggested !== row.label && h("small", {}, "could be ", h("b", {}, suggested)),
      line(
        status !== "undecided" && verb("Reset", () => decide({ status: "undecided" })),
        verb("Keep", () => decide({ status: "kept" }, true)),
        verb("Reject", () => decide({ status: "rejected" }, true)),
        verb("Edit", edit),
      ),
    ),
  ];
}

// Tells of a change that was not stored, and offers to make it all the same.
export const conflict = (change, decide) =>
  h(
    "div",
    { role: "alert" },
    h("p", { class: "error" }, "Someone else has decided on this row, as it now shows, so your change was not stored."),
    change.text && h("p", { dir: "auto" }, "Your text: ", change.text),
    line(button("Make my change anyway", () => decide(change))),
  );

// close(text) ends the edit, with nothing to drop it. Leaving the box saves it, so that no typing is lost.
export function editor(text, close) {
  const [box, fault] = [h("textarea", { rows: 3, dir: "auto", "aria-label": "Its text" }, text), h("p", { class: "error", role: "alert" })];
  let isOpen = true;
  function end(saves, isLeft) {
    fault.textContent = saves && !box.value.trim() ? "A row needs a text. To drop the row, cancel and reject it." : "";
    if (!isOpen || fault.textContent) return;
    isOpen = false;
    close(saves ? box.value.trim() : null, isLeft);
  }
  box.addEventListener("keydown", event => {
    if (event.isComposing || !(event.key === "Escape" || (event.key === "Enter" && !event.shiftKey))) return;
    event.preventDefault();
    end(event.key === "Enter");
  });
  // Safari gives no focus to a button that is clicked, which would count as leaving.
  const stay = { onmousedown: event => event.preventDefault() };
  const made = h(
    "div",
    { class: "editor", onfocusout: event => made.contains(event.relatedTarget) || !document.hasFocus() || end(true, true) },
    box,
    fault,
    line(button("Save", () => end(true), { class: "primary", ...stay }), button("Cancel", () => end(false), stay), h("small", {}, "Enter saves, and Esc cancels.")),
  );
  return made;
}
