// One job: its progress, and its samples or its result.

import { address, get, isActive, items, poll, remove } from "../api.js";
import { count, counted, figure, h, heading, link, moment, note, percent, row, section, show } from "../dom.js";
import { deletion, errorLine } from "../forms/forms.js";
import { open } from "../forms/launch.js";
import { curves } from "../results/curves.js";
import { neighboursView } from "../results/neighbours.js";
import { cancelOrResume, jobName, progress, status } from "../results/progress.js";
import { samplesView } from "../results/samples.js";
import { matrix } from "../results/worth.js";
import { plainFailure, warnings } from "../wording.js";

const VIEWS = { generate: samplesView, synthesize: samplesView, embed: neighboursView };
const FORMS = { generate: "generate", synthesize: "create", label: "create", embed: "use", build_dataset: "build", train_classifier: "attributes", train_vae: "models", train_masked_lm: "models" };

function facts({ id, created_at: created, resolved: { model, base, seed, tokens_per_second: speed, file } }) {
  const known = [model ?? base, file && `from ${file.filename}`, seed != null && `seed ${seed}`, speed && `${count(Math.round(speed))} tokens/s`, moment(created), id];
  return h("p", {}, h("small", {}, known.filter(Boolean).join(" · ")));
}

function generator(result) {
  const latent = "kl" in result && `, reconstruction ${figure(result.reconstruction)} and KL ${figure(result.kl)} nats a text, and ${result.active_units} of ${result.latent_size} units active`;
  const scores = `On ${count(result.held_out_examples)} held-out examples: perplexity ${figure(result.perplexity)}${latent || ""}`;
  return [h("p", {}, `Stored “${result.model}”, version ${result.version}. ${scores}.`), link(address("use", { model: `${result.model}@${result.revision}` }), "Use it", "button primary")];
}

function classifier({ attribute, version, labels, ...result }, model) {
  const scores = `It labels ${percent(result.accuracy)} of ${counted(result.examples.held_out, "held-out example")} rightly, with a macro F1 of ${figure(result.f1)}.`;
  const steering = link(address("generate", { attribute, version, label: labels[0], model }), "Steer by it", "button primary");
  return [h("p", {}, `Stored “${attribute}”, version ${version}. ${scores}`), steering, matrix(labels, result.confusion_matrix)];
}

function style({ attribute, version, ...result }, model) {
  const scores = `On ${counted(result.held_out, "held-out text")}, the model's perplexity went from ${figure(result.plain_perplexity)} to ${figure(result.perplexity)}.`;
  return [h("p", {}, `Stored “${attribute}”, version ${version}. ${scores}`), link(address("generate", { attribute, version, model }), "Steer by it", "button primary")];
}

function outcome({ id, kind, result, resolved }) {
  if (!result) return null;
  if (result.dataset) return h("p", {}, link(`datasets/${result.dataset}`, `Review the dataset: ${counted(result.report.rows, "row")}`, "button primary"));
  if (kind === "generate") return h("p", {}, link(`build?job=${id}`, "Build a dataset", "button primary"));
  if (result.attribute) return (kind === "train_style" ? style : classifier)(result, resolved.model_version ? `${resolved.model}@${resolved.model_revision}` : resolved.model);
  return result.model && generator(result);
}

// A trained generator's tasks other than `continue` have a form of their own.
async function formOf({ kind, resolved }) {
  const hasLabels = async () => (await items("models")).find(each => each.name === resolved.model)?.versions.find(each => each.version === resolved.model_version)?.labels.length;
  return kind === "generate" && resolved.model_version && (resolved.task !== "continue" || (await hasLabels())) ? "use" : FORMS[kind];
}

export default async function jobPage(page) {
  const { id, signal } = page;
  const first = await get(`jobs/${id}`);
  const [state, errors, samples, form] = [h("div"), errorLine(), await VIEWS[first.kind]?.(first, page), await formOf(first)];
  const removal = deletion("this job", errors, () => remove(`jobs/${id}`).then(() => open("jobs", signal)));
  const again = form ? link(`${form}?from=${id}`, "Change and run again", "button") : first.resolved.dataset && link(`datasets/${first.resolved.dataset}`, "Back to the review", "button");
  async function draw(job) {
    removal.hidden = isActive(job);
    show(
      state,
      row(status(job), progress(job), cancelOrResume(job, errors)),
      job.error && h("p", { class: "error" }, plainFailure(job.error)),
      warnings([job.waiting, ...job.warnings].filter(Boolean)),
      isActive(job) && note("You can leave this page. The job goes on, and is listed under Jobs."),
      outcome(job),
      facts(job),
      curves(job),
    );
    // Labelling has nothing to show before its dataset.
    if (job.kind === "label" && job.result && !signal.aborted && isActive(first)) location.replace(`#/datasets/${job.result.dataset}`);
    await samples?.catchUp(job);
    return job.status !== "succeeded";
  }
  if (await draw(first)) poll(signal, errors, async () => draw(await get(`jobs/${id}`)));
  return [heading(jobName(first), null, again, removal), section("Progress", state, errors), samples?.sections];
}
