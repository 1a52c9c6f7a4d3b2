// Box plots, a row for each condition or label.

import { count, figure, h, note, section, svg } from "../dom.js";

const [WIDTH, LEFT, RIGHT, ROW] = [420, 118, 372, 24];

// With the names that a dataset's report uses. Null for no values.
function spread(values) {
  const sorted = Float64Array.from(values.filter(value => value != null)).sort();
  const at = share => {
    const place = share * (sorted.length - 1);
    return sorted[Math.floor(place)] + (place % 1) * (sorted[Math.ceil(place)] - sorted[Math.floor(place)]);
  };
  return sorted.length ? { min: at(0), p10: at(0.1), median: at(0.5), p90: at(0.9), max: at(1) } : null;
}

// rows: pairs of a name and a spread. With no `top`, the axis ends at a round number past the boxes.
export function boxPlot(title, rows, top) {
  const drawn = rows.filter(([, each]) => each);
  if (!drawn.length) return null;
  const highest = Math.max(...drawn.map(([, each]) => each.p90)) * 1.15;
  const step = 10 ** Math.floor(Math.log10(highest / 4));
  const end = top ?? 4 * step * Math.ceil(highest / 4 / step);
  const x = value => LEFT + (RIGHT - LEFT) * Math.min(value / end, 1);
  const bottom = drawn.length * ROW + 4;
  const ticks = [0, 1, 2, 3, 4].map(quarter => (end * quarter) / 4).map(value => [
    svg("line", { class: "grid", x1: x(value), x2: x(value), y1: 0, y2: bottom }),
    svg("text", { x: x(value), y: bottom + 14, "text-anchor": "middle" }, String(Number(value.toPrecision(3)))),
  ]);
  const boxes = drawn.map(([name, { min, p10, median, p90, max }], at) =>
    svg(
      "g",
      { transform: `translate(0 ${at * ROW + 14})` },
      svg("title", {}, `${name}: median ${figure(median)}, from ${figure(min)} to ${figure(max)}`),
      svg("text", { x: LEFT - 8, y: 4, "text-anchor": "end" }, name.length > 17 ? `${name.slice(0, 8)}…${name.slice(-8)}` : name),
      svg("line", { class: "whisker", x1: x(min), x2: x(max) }),
      svg("rect", { class: "box", x: x(p10), width: x(p90) - x(p10), y: -7, height: 14 }),
      svg("line", { class: "median", x1: x(median), x2: x(median), y1: -8, y2: 8 }),
      svg("text", { x: WIDTH, y: 4, "text-anchor": "end" }, figure(median)),
    ),
  );
  const label = `${title}. Medians: ${drawn.map(([name, each]) => `${name} ${figure(each.median)}`).join(", ")}`;
  const picture = svg("svg", { viewBox: `0 0 ${WIDTH} ${bottom + 20}`, role: "img", "aria-label": label }, ticks, boxes);
  return h("figure", {}, h("figcaption", {}, title), picture);
}

export const LEGEND = "A box spans the middle 80%, its bar and number are the median, and its line is the range.";

// The keys of a condition's attributes among a sample's scores.
const ownKeys = ({ name, attributes }) => attributes.map((each, at) => (each.name ? [each.name, each.label].filter(Boolean).join(":") : `${name}[${at}]`));

// Each condition is plotted by its own attributes, and an unsteered one by all of them.
export function scorePlots(samples, conditions, total) {
  const byCondition = Map.groupBy(samples, sample => sample.condition);
  const row = ({ name }, value) => [name, spread((byCondition.get(name) ?? []).map(value))];
  const keys = [...new Set(conditions.flatMap(ownKeys))].slice(0, 11);
  const scored = key => conditions.filter(each => !each.attributes.length || ownKeys(each).includes(key));
  const figures = keys.map(key => boxPlot(`Score of ${key}`, scored(key).map(each => row(each, sample => sample.scores.attributes[key])), 1));
  const fluency = boxPlot("Perplexity: lower reads more fluently", conditions.map(each => row(each, sample => sample.scores.perplexity)));
  const part = samples.length < total && ` They are of the first ${count(samples.length)} samples.`;
  return section("Scores by condition", h("div", { class: "plots" }, figures, fluency), note(LEGEND, " These are the job's own scores, not an independent judge's.", part));
}
