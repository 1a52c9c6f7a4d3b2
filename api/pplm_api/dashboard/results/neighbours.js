// The first prompts of an `embed` job, each with its nearest.

import { get, items } from "../api.js";
import { count, figure, h, note, section, show, table } from "../dom.js";
import { downloadRow } from "./downloads.js";
import { jobName } from "./progress.js";

const [SHOWN, NEAREST] = [100, 3];

export async function neighboursView(job) {
  const [{ prompts }, list] = [await get(`jobs/${job.id}/spec`), h("div", {}, note("No sample is stored yet."))];
  const near = each => h("div", {}, h("small", {}, figure(each.similarity)), " ", prompts[each.prompt_index].text);
  let drawn = 0;
  return {
    sections: [section("Nearest neighbours", list, downloadRow(`jobs/${job.id}`, jobName(job), ["jsonl", "csv", "parquet"], () => ({ partial: true })))],
    async catchUp({ progress: { done } }) {
      if (drawn >= Math.min(done, SHOWN)) return;
      const samples = await items(`jobs/${job.id}/samples`, { limit: SHOWN });
      const rows = samples.map(sample => [sample.prompt, sample.neighbours.slice(0, NEAREST).map(near)]);
      drawn = samples.length;
      show(list, note(`${count(drawn)} of ${count(prompts.length)} prompts. A download has them all, with their embeddings.`), table(["Prompt", "Nearest, by cosine"], rows));
    },
  };
}
