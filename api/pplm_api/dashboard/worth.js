// What a dataset was asked to be, and what it teaches.

import { count, figure, h, note, section, table, warnings } from "./dom.js";

const MOST_IN_A_MATRIX = 20;
const score = number => number.toFixed(3);

export function description({ about, labels }) {
  if (!about) return null;
  return section("Description", h("p", {}, "One text is: ", h("b", {}, about)), table(["Label", "Meaning"], Object.entries(labels)));
}

export function worthInWords({ accuracy, baseline, chance, rows, on_examples: examples }) {
  const student = "a small classifier (logistic regression on TF-IDF) has a balanced accuracy of ";
  if (baseline) {
    const others = `Trained only on the labels' descriptions and any examples, it has ${score(baseline.accuracy)}. Chance is ${score(chance)}.`;
    return h("p", {}, `Trained on the dataset, ${student}`, h("b", {}, score(accuracy)), ` on ${count(rows)} real test rows. ${others}`);
  }
  return h(
    "p",
    {},
    h("b", {}, "Not measured on real test rows."),
    ` Cross-validated on the dataset's own rows, ${student}${score(accuracy)}, where chance is ${score(chance)}. Expect less on real texts.`,
    examples && ` On the ${count(examples.rows)} examples it has ${score(examples.accuracy)}, which flatters it too, since the rows were written to be like them.`,
  );
}

export function worthSection(worth) {
  if (!worth) return null;
  const { labels, baseline, per_label: measured } = worth;
  const tested = labels.filter(label => measured[label].support);
  const columns = ["Label", baseline ? "Test rows" : "Own rows", "Recall", ...(baseline ? ["Baseline's recall"] : [])];
  const recalls = label => [worth, baseline].filter(Boolean).map(each => figure(each.per_label[label].recall));
  const number = label => labels.indexOf(label) + 1;
  const counts = label => worth.confusion_matrix[labels.indexOf(label)].map((rows, at) => (labels[at] === label ? h("b", {}, count(rows)) : count(rows)));
  return section(
    "What it teaches",
    worthInWords(worth),
    warnings(worth.advice),
    table(columns, tested.map(label => [label, count(measured[label].support), ...recalls(label)])),
    labels.length <= MOST_IN_A_MATRIX
      ? [h("h3", {}, "Confusion matrix"), table(["true / predicted", ...labels.map(number)], tested.map(label => [`${number(label)}. ${label}`, ...counts(label)]))]
      : note("The report in the dataset's download has the confusion matrix."),
  );
}
