// Reviewing a dataset's rows by keyboard or pointer, the most doubtful first.

import { get } from "../api.js";
import { count, counted, empty, h, section, show } from "../dom.js";
import { controlsOf } from "../forms/controls.js";
import { action, showError } from "../forms/forms.js";
import { downloadRow } from "../results/downloads.js";
import { listing } from "../results/listing.js";
import { decisions } from "./decisions.js";
import { discard, post, settled, unsent } from "./outbox.js";
import { editor, labelList, refusal, rowContent } from "./row.js";

const STATUSES = [["", "all rows"], ["undecided", "not reviewed"], "kept", "rejected", ["changed", "edited or relabelled"]];
const SORTS = [["-doubt", "most doubtful"], ["row", "dataset order"], ["-perplexity", "least fluent"], ["length", "shortest"], ["-length", "longest"]];
const KEYS = [["J", "start"], ["↓ ↑", "move"], ["Enter", "keep"], ["X", "reject"], ["E", "edit"], ["L", "label"], ["U", "undo"], ["S", "save"], ["/", "search"]];

const legend = (labels, learns) =>
  h("p", { class: "keys note" }, [KEYS.map(([key, does]) => [key, key === "S" && learns ? "learn" : does]), labels.slice(0, 9).map((label, at) => [at + 1, label])].map(keys => [keys.map(([key, does]) => [h("span", {}, h("kbd", {}, key), " ", does), " "]), h("br")]));

// onCounts: takes the numbers of each decision and label whenever they change. onSave: makes the next version.
export async function reviewSection(dataset, name, labels, { signal, query }, { onCounts, onSave }) {
  const [path, filters, splits] = [`datasets/${dataset.id}`, Object.fromEntries(query), Object.keys(dataset.splits)];
  const [rows, found, end] = [h("ol", { class: "review", "aria-label": "Rows" }), h("p", { class: "note", role: "status" }), h("div")];
  const [apart, isMixed] = [h("div"), Boolean(dataset.report.labelling)];
  const itemOf = row => rows.querySelector(`#row-${row.row}`);

  // The refused decisions on a row that is shown, or with none, those on all others.
  function refusals(row) {
    function view(entry) {
      function drop() {
        discard(entry);
        if (row) draw(row).focus();
        else drawApart();
      }
      async function retry() {
        const now = row ?? (await get(`${path}/rows`, { row: entry.row.row })).items[0];
        drop();
        if (row) stored.decide(row, entry.change);
        else post(dataset.id, now, entry.change);
      }
      return refusal(entry, !row, { retry: () => retry().catch(error => showError(list.errors, error)), discard: drop });
    }
    return unsent(dataset.id).filter(each => each.refusal && (row ? each.row.row === row.row : !itemOf(each.row))).map(view);
  }
  const drawApart = () => apart.replaceChildren(...refusals());

  function draw(row, item = itemOf(row)) {
    if (!item || item.querySelector(".editor, select")) return item;
    const isDelayed = unsent(dataset.id).some(each => each.row.row === row.row && each.isDelayed && !each.refusal);
    const hadFocus = item.contains(document.activeElement);
    Object.assign(item, { className: row.status, row });
    show(item, rowContent(row, labels, { decide: (change, goesOn) => decide(item, change, goesOn), edit: () => edit(item), pick: () => pick(item), isDelayed, isMixed }), refusals(row));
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
  function edit(item) {
    const { text } = item.row;
    item.focus();
    item.replaceChildren(
      editor(text, (edited, isLeft) => {
        if (!isLeft) item.focus();
        item.replaceChildren();
        if (edited && edited !== item.row.text) decide(item, { text: edited });
        else draw(item.row);
      }),
    );
    item.querySelector("textarea").focus();
    item.querySelector("textarea").setSelectionRange(text.length, text.length);
  }
  function pick(item, goesOn) {
    const choices = labelList(item.row, labels, (label, isLeft) => {
      if (!isLeft) item.focus();
      choices.remove();
      if (label) decide(item, { label }, goesOn);
      else draw(item.row);
    });
    item.querySelector(".chip").replaceWith(choices);
    choices.focus();
  }
  function onRefused(entry, error) {
    drawApart();
    if (entry.refusal) (itemOf(entry.row) ?? apart).scrollIntoView({ block: "nearest" });
    else showError(list.errors, error);
  }
  // The rows that match change as they are decided on, so the server counts them again.
  async function recount(answer) {
    onCounts(answer);
    const { query } = list;
    if (!(query.status || query.label || query.q) || unsent(dataset.id).some(each => !each.refusal)) return;
    const page = await get(`${path}/rows`, { ...query, limit: 1 }).catch(() => null);
    if (page && query === list.query) drawTotal(page.total);
  }
  const stored = decisions(dataset.id, signal, { find: row => itemOf({ row })?.row, draw, onCounts: recount, onRefused });

  function onkeydown(event) {
    const [item, key] = [event.target.closest(".review li"), event.key.length > 1 ? event.key : event.key.toLowerCase()];
    if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
    if (event.target.matches("input, select, textarea") || event.target.closest(".editor") || (key === "Enter" && event.target !== item)) return;
    const start = () => (rows.querySelector(".undecided") ?? rows.firstChild)?.focus();
    const [down, up, reject] = [() => move(item, 1), () => move(item, -1), () => decide(item, { status: "rejected" }, true)];
    const relabel = Object.fromEntries(labels.slice(0, 9).map((label, at) => [at + 1, () => decide(item, { label }, true)]));
    const onRow = { ArrowDown: down, j: down, ArrowUp: up, k: up, Enter: () => decide(item, { status: "kept" }, true), x: reject, Delete: reject, e: () => edit(item), l: () => pick(item, true), ...relabel };
    const act = { "/": () => search.control.focus(), ...(item ? { ...onRow, s: onSave, u: () => itemOf(stored.undo() ?? item.row)?.focus() } : { j: start, ArrowDown: scrollY ? null : start }) }[key];
    if (!act) return;
    event.preventDefault();
    // A key that is held down moves on, but decides only once.
    if (!event.repeat || act === down || act === up) act();
  }
  addEventListener("keydown", onkeydown, { signal });
  addEventListener("beforeunload", event => rows.querySelector(".editor") && event.preventDefault(), { signal });

  function drawTotal(total) {
    const which = total === dataset.rows ? `${counted(total, "row")}. A download has your changes, and no rejected row.` : `${count(total)} of ${counted(dataset.rows, "row")} ${total === 1 ? "matches" : "match"}, and a download here holds only these${filters.status === "rejected" ? "" : ", less any that you reject"}.`;
    show(found, which, splits.length > 1 && !filters.split && " A classifier, or a file for fine-tuning, has only the training split.");
  }
  function drawPage({ items, total, hasMore, errors, more }, isNext) {
    const fresh = items.slice(isNext ? rows.children.length : 0).map(row => draw(row, h("li", { id: `row-${row.row}`, tabindex: 0 })));
    rows[isNext ? "append" : "replaceChildren"](...fresh);
    drawTotal(total);
    drawApart();
    show(end, !total && empty("No row matches."), hasMore && action("Show more", errors, more, { id: "more" }));
    saving.hidden = !total;
    if (!isNext) onCounts(list);
  }
  const { text, choice } = controlsOf(filters);
  const search = text("q", "Search", { type: "search" });
  search.addEventListener("keydown", event => ["Enter", "ArrowDown"].includes(event.key) && list.shown().then(() => rows.firstChild?.focus()));
  const controls = [search, choice("label", "Label", [["", "all"], ...labels]), choice("status", "Show", STATUSES), choice("sort", "Sort by", SORTS), splits.length > 1 && choice("split", "Split", [["", "all"], ...splits])];
  const list = listing({ path: `${path}/rows`, filters, controls, signal, draw: drawPage, ready: settled });
  const formats = ["csv", "jsonl", "parquet", "hf", "classifier", ...(dataset.report.labelling ? [] : ["sft"])];
  const saving = downloadRow(path, name, formats, () => settled().then(list.shown));
  await list.reload();
  return section("Review", list.form, h("div", { class: "heading toolbar" }, found, saving), apart, legend(labels, isMixed), rows, end);
}
