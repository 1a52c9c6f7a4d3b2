// One row under review: its text and label, or the box in which its text is edited.

import { button, chip, h, row as line } from "../dom.js";
import { setOptions } from "../forms/controls.js";

let isPressed = false;
for (const name of ["pointerdown", "pointerup", "pointercancel"]) addEventListener(name, () => (isPressed = name === "pointerdown"), true);

// Closing a box moves what is below it. So under a pressed pointer it waits, and then acts just before the click does.
function afterClick(act) {
  if (!isPressed) return act();
  addEventListener("click", act, { capture: true, once: true });
  for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => setTimeout(act), { once: true });
}

// decide(change, goesOn) stores a decision, edit() opens the editor, and pick() the list of labels. isMixed: whether the
// dataset has real texts, so that a written row is told apart.
export function rowContent(row, labels, { decide, edit, pick, isDelayed, isMixed }) {
  const { original, suggested, status } = row;
  const label = button(row.label, () => pick(), { id: `label-${row.row}`, class: chip(row.label, labels).className, dir: "auto", "aria-label": `Change the label ${row.label}` });
  const changes = [original && original.label !== row.label && `was ${original.label}`, original && original.text !== row.text && "edited"];
  const verb = (text, act) => button(text, event => event.detail > 1 || act(), { class: "quiet", id: `${text}-${row.row}` });
  return [
    h("p", { class: "text", dir: "auto" }, row.text),
    line(
      label,
      status !== "undecided" && h("span", { class: `status ${status === "kept" ? "succeeded" : "failed"}` }, [status, ...changes].filter(Boolean).join(", ")),
      isDelayed && h("span", { class: "status cancelled" }, "not stored yet"),
      isMixed && row.confidence == null && h("small", {}, "written by a model"),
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

// Moving in it changes nothing. close(label) comes with Enter or a click, and close() with Esc or on leaving it.
export function labelList(row, labels, close) {
  const list = h("select", { size: Math.min(Math.max(labels.length, 2), 10), "aria-label": "Its label" });
  let isOpen = true;
  function end(label, isLeft) {
    if (!isOpen) return;
    isOpen = false;
    close(label, isLeft);
  }
  setOptions(list, labels, row.label);
  list.addEventListener("click", event => event.target.matches("option") && end(event.target.value));
  list.onblur = () => afterClick(() => end(null, true));
  list.onkeydown = event => {
    if (!["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    end(event.key === "Enter" && list.value);
  };
  return list;
}

// Tells of a change that was not stored, and offers to make it all the same. isApart: whether its row is not beside it.
export function refusal({ row, change, refusal: { code, message } }, isApart, { retry, discard }) {
  const wanted = change.label ? `the label “${change.label}”` : change.status;
  return h(
    "div",
    { role: "alert" },
    h("p", { class: "error" }, code === "review_conflict" ? "Someone else has decided on this row, so your change was not stored." : `Your change was not stored: ${message}`),
    isApart && h("p", { dir: "auto" }, "The row: ", row.text),
    h("p", { dir: "auto" }, change.text ? `Your text: ${change.text}` : `Yours: ${wanted}`),
    line(button("Make my change anyway", retry), button("Discard it", discard, { class: "quiet" })),
  );
}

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
    { class: "editor", onfocusout: event => made.contains(event.relatedTarget) || !document.hasFocus() || afterClick(() => end(true, true)) },
    box,
    fault,
    line(button("Save", () => end(true), { class: "primary", ...stay }), button("Cancel", () => end(false), stay), h("small", {}, "Enter saves, and Esc cancels.")),
  );
  return made;
}
