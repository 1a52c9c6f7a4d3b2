// Submitting a job from a form.

import { address, get, isActive, pause, remove, send } from "../api.js";
import { link, show } from "../dom.js";

const keys = new Map();

// A request whose answer was lost is sent again under the same key, so it makes one job.
export async function submit(body, parameters) {
  const request = JSON.stringify([body, parameters]);
  if (!keys.has(request)) keys.set(request, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const job = await send("POST", address("jobs", parameters), body, { "Idempotency-Key": keys.get(request) });
  keys.delete(request);
  return job;
}

export const failureOf = job => Object.assign(new Error(job.error.detail), { errors: job.error.errors });

// Goes to a page. It resolves only once this one is gone, so that its button cannot be pressed again meanwhile.
export function open(path, signal) {
  if (signal.aborted) return;
  location.hash = `#/${path}`;
  return new Promise(resolve => signal.addEventListener("abort", resolve));
}

// Only a worker has the model's tokenizer, so some faults show in a job's first step. The form stays until then, for at
// most `patience` seconds, and a job that fails there is withdrawn. query: for the page of a dataset that it makes.
export async function launch(body, signal, status, { patience = 0, query = "" } = {}) {
  let job = await submit(body);
  const end = Date.now() + patience * 1000;
  show(status, "Starting… ", link(`jobs/${job.id}`, "Open the job"));
  while (isActive(job) && !job.waiting && !job.resolved.device && Date.now() < end && !signal.aborted) {
    await pause(0.25);
    job = await get(`jobs/${job.id}`).catch(() => job);
  }
  show(status);
  if (job.result?.dataset) return open(`datasets/${job.result.dataset}${query}`, signal);
  if (signal.aborted || !["invalid_input", "empty_dataset"].includes(job.error?.code)) return open(`jobs/${job.id}`, signal);
  await remove(`jobs/${job.id}`);
  throw failureOf(job);
}
