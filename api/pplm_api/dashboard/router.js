// Shows the page that the address names, and loads only that page's scripts. A page is a function of its `id`, its
// `query` and a `signal` that says when it has been left.

import { reportOutage, setToken } from "./api.js";
import { h, note, section } from "./dom.js";
import { controlsOf } from "./forms/controls.js";
import { form } from "./forms/forms.js";
import "./review/outbox.js";
import { plainly } from "./wording.js";

const PAGES = new Map(
  Object.entries({
    create: [() => import("./pages/create.js")],
    datasets: [() => import("./pages/datasets.js"), () => import("./pages/dataset.js")],
    build: [() => import("./pages/build.js")],
    generate: [() => import("./pages/generate.js")],
    jobs: [() => import("./pages/jobs.js"), () => import("./pages/job.js")],
    files: [() => import("./pages/files.js")],
    attributes: [() => import("./pages/attributes.js")],
    use: [() => import("./pages/use.js")],
    models: [() => import("./pages/models.js")],
  }),
);
const UNDER = { build: "datasets", use: "models" };
const [main, menu] = ["main", "nav details"].map(each => document.querySelector(each));
const noPlace = h("p", { class: "warning", role: "alert" }, "Nothing here takes a file. Drop it on the page ", h("a", { href: "#/create" }, "Create"), ".");
let visit;

function leave() {
  visit?.abort();
  visit = new AbortController();
  return visit.signal;
}

function failure(error, signal) {
  // A browser does not ask again for a script that it once failed to get.
  if (error.isOutage) addEventListener("recovered", () => location.reload(), { signal });
  return [h("h1", {}, "This page cannot be shown"), error.isOutage ? note("It will open when the server is back.") : h("p", { class: "error", role: "alert" }, plainly(error.message))];
}

async function route() {
  const [isFirst, signal] = [!visit, leave()];
  const [, asked, id, query] = location.hash.match(/^#\/(\w+)(?:\/(\w+))?(?:\?(.*))?/) ?? [];
  const name = PAGES.has(asked) ? asked : "create";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${UNDER[name] ?? name}` ? "page" : null;
  menu.open = false;
  main.inert = true;
  const content = await PAGES.get(name)
    .at(id ? -1 : 0)()
    .then(
      script => script.default({ signal, id, query: new URLSearchParams(query) }),
      error => Promise.reject(error instanceof TypeError ? reportOutage() : error),
    )
    .catch(error => failure(error, signal));
  if (signal.aborted) return;
  main.inert = false;
  main.replaceChildren(...content.flat().filter(Boolean));
  document.title = `${main.querySelector("h1").textContent} · pplm`;
  if (!isFirst) main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function askForToken({ detail: wasWrong }) {
  if (main.querySelector("[type=password]") && visit.signal.aborted) return;
  leave();
  visit.abort();
  const given = {};
  const check = token => /[^ -~]/.test(token) && "A token has only Latin letters, digits and punctuation.";
  const token = controlsOf(given).text("token", "Token", { type: "password", required: true, check, hint: "Whoever runs the server set it as PPLM_API_TOKEN." });
  const signIn = form(token, {
    "Sign in": () => {
      setToken(given.token.trim());
      dispatchEvent(new Event("recovered"));
      return route();
    },
  });
  const refusal = wasWrong && h("p", { class: "error", role: "alert" }, "The server did not accept that token.");
  main.inert = false;
  main.replaceChildren(h("h1", {}, "Sign in"), section("This server needs a token", refusal, signIn));
  token.control.focus();
}

document.getElementById("skip").onclick = () => main.focus();
addEventListener("unauthorized", askForToken);
addEventListener("hashchange", route);
addEventListener("click", event => {
  if (!event.target.closest("nav summary")) menu.open = false;
});
menu.addEventListener("keydown", event => event.key === "Escape" && Object.assign(menu, { open: false }).firstElementChild.focus());
// A file that misses its box goes to the first one that shows, and would otherwise replace the page.
for (const name of ["dragover", "drop"]) addEventListener(name, event => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", ({ target, dataTransfer: { files } }) => {
  if (!files.length || target.closest(".drop")) return;
  const box = [...main.querySelectorAll(".drop")].find(each => each.checkVisibility());
  if (box) box.take(files);
  else main.prepend(noPlace);
  (box ?? noPlace).scrollIntoView({ block: "nearest" });
});
route();
