// Calls to the API. The token lasts as long as the tab, and travels only in a header.

import { h } from "./dom.js";

export const setToken = token => sessionStorage.setItem("token", token);

async function call(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer. Check that it is running.");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new CustomEvent("unauthorized", { detail: Boolean(token) }));
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(problem.detail), { status: response.status });
}

export const get = async path => (await call(path)).json();
export const items = async path => (await get(path)).items;
export const remove = path => call(path, { method: "DELETE" });

export async function post(path, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await call(path, options)).json();
}

export async function upload(file) {
  const options = { method: "POST", headers: { "Content-Type": "application/octet-stream" }, body: file };
  return (await call(`files?${new URLSearchParams({ filename: file.name })}`, options)).json();
}

// A link could not carry the token, so the file passes through the page.
export async function download(path, filename) {
  const href = URL.createObjectURL(await (await call(path)).blob());
  h("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function launch(job) {
  location.hash = `#/jobs/${(await post("jobs", job)).id}`;
}

export const isActive = job => ["queued", "running"].includes(job.status);

// Calls `refresh` every second until it returns false or its page is left, through any outage.
export async function poll(signal, refresh) {
  const trouble = document.getElementById("trouble");
  while (!signal.aborted) {
    try {
      const goesOn = await refresh();
      trouble.textContent = "";
      if (goesOn === false) return;
    } catch (error) {
      if (!signal.aborted) trouble.textContent = error.message;
      if (error.status === 404) return;
    }
    await new Promise(resolve => setTimeout(resolve, 1000));
  }
}
