// Calls to the API. The token lasts as long as the tab, and travels only in a header.

import { h } from "./dom.js";

const trouble = document.getElementById("trouble");

export const setToken = token => sessionStorage.setItem("token", token);
export const pause = seconds => new Promise(resolve => setTimeout(resolve, seconds * 1000));

async function awaitRecovery() {
  trouble.textContent = "The server does not answer. What you typed is kept, and this page keeps trying.";
  do await pause(1);
  while (await call("workers").then(() => false, error => error.isOutage));
  trouble.textContent = "";
  dispatchEvent(new Event("recovered"));
}

// Shows a banner for as long as the outage lasts, and returns the error to throw.
export function reportOutage() {
  if (!trouble.textContent) awaitRecovery();
  return Object.assign(new Error("The server does not answer. Try again when it is back."), { isOutage: true });
}

async function call(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => null);
  if (response?.ok) return response;
  const problem = await response?.json().catch(() => null);
  if (!response || (!problem && response.status > 501) || problem?.code === "database_unavailable") throw reportOutage();
  if (response.status === 401) dispatchEvent(new CustomEvent("unauthorized", { detail: Boolean(token) }));
  throw Object.assign(new Error(problem?.detail ?? `The server answered ${response.status}.`), { status: response.status, code: problem?.code, errors: problem?.errors });
}

// A path with those of the parameters that have a value.
export function address(path, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => (value ?? "") !== "")));
  return query ? `${path}?${query}` : path;
}

export const get = async (path, parameters) => (await call(address(path, parameters))).json();
export const items = async (path, parameters) => (await get(path, parameters)).items;
export const remove = path => call(path, { method: "DELETE" });

// For `catch`, where what is asked for may have been deleted.
export function unlessGone(error) {
  if (!(error.status >= 404 && error.status < 500)) throw error;
}

export async function send(method, path, body, headers) {
  return (await call(path, { method, headers: { "Content-Type": "application/json", ...headers }, body: JSON.stringify(body) })).json();
}
export const post = (path, body) => send("POST", path, body);

export async function upload(file, parameters) {
  const options = { method: "POST", headers: { "Content-Type": "application/octet-stream" }, body: file };
  return (await call(address("files", { filename: file.name, ...parameters }), options)).json();
}

// The browser streams an export to disk itself. Its link cannot carry the token, so the server signs it.
export async function downloadExport(path, filename) {
  const { url } = await post("downloads", { path: `/v1/${path}`, filename });
  h("a", { href: `.${url}`, download: filename }).click();
}

// For a small file, which passes through the page.
export async function download(path, filename) {
  const href = URL.createObjectURL(await (await call(path)).blob());
  h("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const isActive = job => ["queued", "running"].includes(job.status);

// Calls `refresh` every second until it returns false or its page is left, through any outage.
export async function poll(signal, errors, refresh) {
  let shown;
  while (!signal.aborted) {
    try {
      const goesOn = await refresh();
      if (errors.textContent === shown) errors.textContent = "";
      if (goesOn === false) return;
    } catch (error) {
      if (!error.isOutage) errors.textContent = shown = error.message;
      if (error.status === 404) return;
    }
    await pause(1);
  }
}
