// A training job's curves, a plot for each measure.

import { count, figure, h, svg } from "../dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [420, 150, 44, 372, 8, 130];
const TITLES = {
  training_loss: "Training loss, nats a token",
  loss: "Held-out loss, nats a token",
  reconstruction: "Held-out reconstruction, nats a text",
  kl: "Held-out KL, nats a text",
  active_units: "Active units",
};

function linePlot(title, points, steps) {
  const highest = Math.max(...points.map(([, value]) => value), 0.01);
  const unit = 10 ** Math.floor(Math.log10(highest / 4));
  const end = 4 * unit * Math.ceil(highest / 4 / unit);
  const x = step => LEFT + ((RIGHT - LEFT) * step) / steps;
  const y = value => BOTTOM - ((BOTTOM - TOP) * Math.max(value, 0)) / end;
  const grid = [0, 1, 2, 3, 4].map(quarter => (end * quarter) / 4).map(value => [
    svg("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, String(Number(value.toPrecision(3)))),
  ]);
  const [step, last] = points.at(-1);
  const shown = Number.isInteger(last) ? count(last) : figure(last);
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${title}: ${shown} at step ${count(step)}` },
    grid,
    svg("text", { x: LEFT, y: HEIGHT - 4 }, "0"),
    svg("text", { x: RIGHT, y: HEIGHT - 4, "text-anchor": "end" }, `${count(steps)} steps`),
    svg("polyline", { class: "curve", points: points.map(([at, value]) => `${x(at)},${y(value)}`).join(" ") }),
    svg("circle", { class: "latest", cx: x(step), cy: y(last), r: 3 }),
    svg("text", { x: x(step) + 7, y: y(last) + 4 }, shown),
  );
  return h("figure", {}, h("figcaption", {}, title), picture);
}

export function curves({ curve, progress }) {
  if (!curve?.length) return null;
  const measures = Object.keys(TITLES).filter(name => name in curve[0]);
  return h("div", { class: "plots" }, measures.map(name => linePlot(TITLES[name], curve.map(point => [point.step, point[name]]), progress.total)));
}
