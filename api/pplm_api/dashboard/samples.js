// A job's samples, with filters and plots. Both work on those that the page has loaded.

import { get } from "./api.js";
import { count, h, note, section, show } from "./dom.js";
import { action, errorLine, field, number, numberOf, select } from "./forms.js";
import { sampleView, wordPattern } from "./highlight.js";
import { LEGEND, boxPlot, spread } from "./plots.js";

const [LOADED, SHOWN] = [20_000, 25];

export async function samplesView(job) {
  const { conditions, task } = await get(`jobs/${job.id}/spec`);
  const [pattern, names] = [await wordPattern(conditions), conditions.map(each => each.name)];
  const keys = Object.keys(job.resolved.attributes);
  const [condition, attribute] = [select("condition", [["", "all"], ...names]), select("attribute", keys)];
  const [least, most] = ["least", "most"].map(name => number(name, { min: 0, max: 1 }));
  const perplexity = number("perplexity", { min: 1 });
  const [plots, list, errors, samples] = [h("div"), h("div"), errorLine(), []];
  let [room, shown, stored] = [LOADED, SHOWN, 0];

  const scoreOf = sample => sample.scores.attributes[attribute.value] ?? 0;
  const passes = sample =>
    [sample.condition, ""].includes(condition.value) &&
    scoreOf(sample) >= (numberOf(least) ?? 0) &&
    scoreOf(sample) <= (numberOf(most) ?? 1) &&
    (sample.scores.perplexity ?? Infinity) <= (numberOf(perplexity) ?? Infinity);

  function draw() {
    const byCondition = Map.groupBy(samples, sample => sample.condition);
    const rows = value => names.map(name => [name, spread((byCondition.get(name) ?? []).map(value))]);
    const figures = [keys.length > 0 && boxPlot(`Score of ${attribute.value}`, rows(scoreOf), 1), boxPlot("Perplexity", rows(sample => sample.scores.perplexity))];
    const about = samples.length ? `${LEGEND} These are the job's own scores, not an independent judge's.` : "No sample is stored yet.";
    show(plots, h("div", { class: "plots" }, figures), note(about));
    const found = samples.filter(passes);
    const isCut = samples.length >= room && stored > samples.length;
    show(
      list,
      note(`${count(found.length)} of ${isCut ? "the first " : ""}${count(samples.length)} samples match. `, isCut && action("Load more", errors, loadMore, "load")),
      found.slice(0, shown).map(sample => sampleView(sample, pattern, task)),
      found.length > shown && action("Show more", errors, () => {
        shown += 4 * SHOWN;
        draw();
      }, "more"),
    );
  }

  async function load(signal) {
    while (samples.length < Math.min(stored, room) && !signal?.aborted) {
      const after = samples.length;
      const page = await get(`jobs/${job.id}/samples?limit=1000&after=${after}`);
      if (after === samples.length) samples.push(...page.items);
      draw();
    }
  }
  const loadMore = () => {
    room += LOADED;
    return load();
  };

  const filters = [
    field("Condition", condition),
    keys.length > 0 && [field("Score at least", least), field("Score at most", most)],
    field("Perplexity at most", perplexity),
  ];
  const oninput = () => {
    shown = SHOWN;
    draw();
  };
  draw();
  return {
    sections: [
      section("Scores by condition", keys.length > 0 && h("div", { class: "fields", oninput }, field("Attribute to plot and filter by", attribute)), plots),
      section("Samples", h("div", { class: "fields", oninput }, filters), errors, list),
    ],
    catchUp(now, signal) {
      stored = now.progress.done;
      return load(signal);
    },
  };
}
