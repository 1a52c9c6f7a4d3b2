// Reviewing a dataset's rows by keyboard or pointer, the most doubtful first.

import { count, counted, empty, h, section, show } from "../dom.js";
import { controlsOf } from "../forms/controls.js";
import { action, showError } from "../forms/forms.js";
import { downloadRow } from "../results/downloads.js";
import { listing } from "../results/listing.js";
import { decisions } from "./decisions.js";
import { conflict, editor, rowContent } from "./row.js";

const STATUSES = [["", "all rows"], ["undecided", "not reviewed"], "kept", "rejected", ["changed", "edited or relabelled"]];
const SORTS = [["-doubt", "most doubtful"], ["row", "dataset order"], ["-perplexity", "least fluent"], ["length", "shortest"], ["-length", "longest"]];
const KEYS = [["J", "start"], ["↓ ↑", "move"], ["Enter", "keep"], ["X", "reject"], ["E", "edit"], ["L", "label"], ["U", "undo"], ["/", "search"]];

const legend = labels =>
  h("p", { class: "keys note" }, [KEYS, labels.slice(0, 9).map((label, at) => [at + 1, label])].map(keys => [keys.map(([key, does]) => [h("span", {}, h("kbd", {}, key), " ", does), " "]), h("br")]));

// onCounts: takes the numbers of each decision whenever they change.
export async function reviewSection(dataset, labels, { signal, query }, onCounts) {
  const [path, filters, splits] = [`datasets/${dataset.id}`, Object.fromEntries(query), Object.keys(dataset.splits)];
  const [rows, found, end] = [h("ol", { class: "review", "aria-label": "Rows" }), h("p", { class: "note", role: "status" }), h("div")];
  const itemOf = row => rows.querySelector(`#row-${row.row}`);

  function draw(row, item = itemOf(row)) {
    if (!item) return;
    const hadFocus = item.contains(document.activeElement);
    Object.assign(item, { className: row.status, row });
    show(item, rowContent(row, labels, { decide: (change, goesOn) => decide(item, change, goesOn), edit: () => edit(item) }));
    if (hadFocus && !item.contains(document.activeElement)) item.focus();
    return item;
  }
  function decide(item, change, goesOn) {
    stored.decide(item.row, change);
    if (goesOn) move(item, 1);
  }
  function move(item, step) {
    const next = step > 0 ? item.nextElementSibling : item.previousElementSibling;
    (next ?? item).focus();
    if (step > 0 && [...rows.children].indexOf(item) > rows.children.length - 10) list.more().catch(error => showError(list.errors, error));
  }
  function edit(item, text = item.row.text) {
    item.focus();
    item.replaceChildren(
      editor(text, (edited, isLeft) => {
        if (!isLeft) item.focus();
        if (edited && edited !== item.row.text) decide(item, { text: edited });
        else draw(item.row);
      }),
    );
    item.querySelector("textarea").focus();
    item.querySelector("textarea").setSelectionRange(text.length, text.length);
  }
  function onRefused(error, row, change) {
    const item = draw(row);
    if (item && error.code === "review_conflict") {
      item.append(conflict(change, mine => decide(item, mine)));
      return item.scrollIntoView({ block: "nearest" });
    }
    if (item && change.text) edit(item, change.text);
    showError(list.errors, error);
  }
  const stored = decisions(`${path}/rows`, { draw, onStored: onCounts, onRefused });

  function onkeydown(event) {
    const [item, key] = [event.target.closest(".review li"), event.key.length > 1 ? event.key : event.key.toLowerCase()];
    if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
    if (key === "Escape" && item && event.target.matches("select")) return item.focus();
    if (event.target.matches("input, select, textarea") || event.target.closest(".editor") || (key === "Enter" && event.target !== item)) return;
    const start = () => (rows.querySelector(".undecided") ?? rows.firstChild)?.focus();
    const [down, up, reject] = [() => move(item, 1), () => move(item, -1), () => decide(item, { status: "rejected" }, true)];
    function pick() {
      Object.assign(item.querySelector("select"), { goesOn: true }).focus();
      item.querySelector("select").showPicker?.();
    }
    const relabel = Object.fromEntries(labels.slice(0, 9).map((label, at) => [at + 1, () => decide(item, { label }, true)]));
    const onRow = { ArrowDown: down, j: down, ArrowUp: up, k: up, Enter: () => decide(item, { status: "kept" }, true), x: reject, Delete: reject, e: () => edit(item), l: pick, ...relabel };
    const act = { "/": () => search.control.focus(), ...(item ? { ...onRow, u: () => itemOf(stored.undo() ?? item.row)?.focus() } : { j: start, ArrowDown: scrollY ? null : start }) }[key];
    if (!act) return;
    event.preventDefault();
    // A key that is held down moves on, but decides only once.
    if (!event.repeat || act === down || act === up) act();
  }
  addEventListener("keydown", onkeydown, { signal });
  addEventListener("beforeunload", event => rows.querySelector(".editor") && event.preventDefault(), { signal });

  function drawPage({ items, total, review, hasMore, errors, more }, isNext) {
    const fresh = items.slice(isNext ? rows.children.length : 0).map(row => draw(row, h("li", { id: `row-${row.row}`, tabindex: 0 })));
    rows[isNext ? "append" : "replaceChildren"](...fresh);
    show(found, total === dataset.rows ? `${counted(total, "row")}. A download has your changes, and no rejected row.` : `${count(total)} of ${counted(dataset.rows, "row")} match, and a download holds only these${filters.status === "rejected" ? "" : ", less any that you reject"}.`, splits.length > 1 && !filters.split && " A classifier, or a file for fine-tuning, has only the training split.");
    show(end, !total && empty("No row matches."), hasMore && action("Show more", errors, more, { id: "more" }));
    saving.hidden = !total;
    if (!isNext) onCounts(review);
  }
  const { text, choice } = controlsOf(filters);
  const search = text("q", "Search", { type: "search" });
  search.addEventListener("keydown", event => ["Enter", "ArrowDown"].includes(event.key) && list.shown().then(() => rows.firstChild?.focus()));
  const controls = [search, choice("label", "Label", [["", "all"], ...labels]), choice("status", "Show", STATUSES), choice("sort", "Sort by", SORTS), splits.length > 1 && choice("split", "Split", [["", "all"], ...splits])];
  const list = listing({ path: `${path}/rows`, filters, controls, signal, draw: drawPage, ready: stored.stored });
  const name = dataset.version > 1 ? `${dataset.name} v${dataset.version}` : dataset.name;
  const formats = ["csv", "jsonl", "parquet", "hf", "classifier", ...(dataset.report.labelling ? [] : ["sft"])];
  const saving = downloadRow(path, name, formats, () => stored.stored().then(list.shown));
  await list.reload();
  return { section: section("Review", list.form, h("div", { class: "heading toolbar" }, found, saving), legend(labels), rows, end), stored: stored.stored };
}
