// Shows the page that the address names. A page is a function of a signal that says when it has been left.

import { setToken } from "./api.js";
import { datasetPage, datasetsPage } from "./pages/datasets.js";
import { h, section } from "./dom.js";
import { filesPage } from "./pages/files.js";
import { field, form, input } from "./forms.js";
import { generatePage } from "./pages/generate.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { modelsPage } from "./pages/models.js";

const PAGES = new Map([
  ["jobs", [jobsPage, jobPage]],
  ["generate", [generatePage]],
  ["files", [filesPage]],
  ["models", [modelsPage]],
  ["datasets", [datasetsPage, datasetPage]],
]);
const main = document.querySelector("main");
let visit;

function leave() {
  visit?.abort();
  document.getElementById("trouble").textContent = "";
  visit = new AbortController();
  return visit.signal;
}

async function route() {
  const [isFirst, signal] = [!visit, leave()];
  const [, asked, id, query] = location.hash.match(/^#\/(\w+)(?:\/(\w+))?(?:\?(.*))?/) ?? [];
  const name = PAGES.has(asked) ? asked : "jobs";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  const page = PAGES.get(name).at(id ? -1 : 0);
  const content = await page(signal, id, new URLSearchParams(query)).catch(error => [
    h("h1", {}, "This page cannot be shown"),
    h("p", { class: "error", role: "alert" }, error.message),
  ]);
  if (signal.aborted) return;
  main.replaceChildren(...content.filter(Boolean));
  document.title = `${main.querySelector("h1").textContent} · pplm`;
  if (!isFirst) main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function askForToken({ detail: wasWrong }) {
  if (main.querySelector("[name=token]") && visit.signal.aborted) return;
  leave();
  visit.abort();
  const token = input("token", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const signIn = form("Sign in", [field("Token", token, "The server's PPLM_API_TOKEN")], () => {
    setToken(token.value.trim());
    return route();
  });
  const refusal = wasWrong && h("p", { class: "error", role: "alert" }, "The server did not accept that token.");
  main.replaceChildren(h("h1", {}, "Sign in"), section("This server needs a token", refusal, signIn));
  token.focus();
}

addEventListener("unauthorized", askForToken);
addEventListener("hashchange", route);
route();
