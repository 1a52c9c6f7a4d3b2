// What a dataset teaches, and which labels get confused.

import { chip, count, counted, details, facts, h, note, percent, scrolling, section } from "../dom.js";
import { warnings } from "../wording.js";

const MOST_IN_A_MATRIX = 20;

export function matrix(labels, counts) {
  if (labels.length > MOST_IN_A_MATRIX) return note("There are too many labels for a table of confusions.");
  const cell = (rows, at, own) => h("td", { class: rows > 0 && (at === own ? "right" : "wrong") }, count(rows));
  const head = h("tr", {}, h("th", { scope: "col" }, "Taken for →"), labels.map((label, at) => h("th", { scope: "col", title: label }, at + 1)));
  const rows = counts.map((each, own) => h("tr", {}, h("th", { scope: "row" }, `${own + 1}. ${labels[own]}`), each.map((number, at) => cell(number, at, own))));
  return scrolling("Confusion matrix", h("table", { class: "matrix" }, h("thead", {}, head), h("tbody", {}, rows)));
}

function inWords({ baseline, chance, rows }) {
  return `of ${counted(rows, "real test row")} get the right label from a small classifier that learned from this dataset, averaged over the labels. From the descriptions and any examples alone it gets ${percent(baseline.accuracy)}, and by guessing ${percent(chance)}.`;
}

// labels: in the order that gives them their colours. measuring: the way to measure it on other rows.
export function worthSection(worth, labels, measuring) {
  if (!worth) return section("What it teaches", note("This has not been measured."), measuring);
  const confusions = Object.assign(details("Confusions", matrix(worth.labels, worth.confusion_matrix)), { open: worth.confusions.length > 0 });
  if (!worth.baseline) return section("What it teaches", note("This has not been measured on real texts."), measuring, details("Confusions among its own rows", warnings(worth.advice), matrix(worth.labels, worth.confusion_matrix)));
  const bar = label => [h("progress", { value: worth.per_label[label].recall, "aria-label": `Right for ${label}` }), h("span", {}, percent(worth.per_label[label].recall))];
  const tested = worth.labels.filter(label => worth.per_label[label].support);
  const bars = facts(tested.map(label => [chip(label, labels), bar(label)]), "bars");
  return section(
    "What it teaches",
    h("p", { class: "headline" }, percent(worth.accuracy)),
    note(inWords(worth)),
    tested.length > 10 ? details("Each label", bars) : bars,
    warnings(worth.advice),
    confusions,
    measuring,
  );
}

export function giveawaysSection(giveaways, labels) {
  const shown = words => words.slice(0, 5).map(({ word, share, others }) => h("div", {}, h("bdi", {}, word), h("small", {}, ` ${percent(share)}, elsewhere ${percent(others)}`)));
  const rows = Object.entries(giveaways ?? {}).filter(([, words]) => words.length).map(([label, words]) => [chip(label, labels), shown(words)]);
  return rows.length > 0 && section("Giveaway words", note("A classifier learns these first. Beware of one that is in most of a label's rows."), details("Each label", facts(rows)));
}
