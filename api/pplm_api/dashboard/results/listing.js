// A list that the server filters, sorts and cuts into pages. Its filters stay in the address, so Back finds them again.

import { address, get } from "../api.js";
import { h } from "../dom.js";
import { fields } from "../forms/controls.js";
import { errorLine, markFaults, showError, watched } from "../forms/forms.js";

const PAGE = 40;

// filters: the state of `controls`. toQuery: the parameters that they stand for. draw: called when the list changes.
// ready: resolves once the server has every change that the page made.
export function listing({ path, filters, controls, toQuery = () => filters, signal, draw, ready }) {
  const list = { items: [], query: toQuery(), errors: errorLine() };
  let [requests, timer, nextPage] = [0, null, null];

  async function load(limit, isNext) {
    const request = ++requests;
    const query = { ...(isNext ? list.query : toQuery()) };
    await ready?.();
    const page = await get(path, { ...query, limit, after: isNext ? list.next : null });
    if (request !== requests) return;
    Object.assign(list, page, { query, items: isNext ? [...list.items, ...page.items] : page.items });
    // A review's total falls as its rows are decided on, so only its cursor says where it ends.
    list.hasMore = page.review ? page.next !== null : page.items.length === limit && list.items.length < page.total;
    list.errors.textContent = "";
    draw(list, isNext);
  }
  async function apply() {
    timer = null;
    if (signal.aborted || markFaults(form)) return;
    history.replaceState(null, "", address(location.hash.split("?")[0], filters));
    await load(PAGE).catch(error => showError(list.errors, error));
  }
  function oninput(event) {
    clearTimeout(timer);
    timer = setTimeout(apply, event.target.tagName === "SELECT" ? 0 : 250);
  }
  const form = watched(h("form", { role: "search", oninput, onsubmit: event => event.preventDefault() }, fields(controls), list.errors));
  addEventListener("recovered", () => list.errors.textContent && apply(), { signal });
  return Object.assign(list, {
    form,
    reload: () => form.querySelector("[aria-invalid]") || load(Math.min(Math.max(list.items.length, PAGE), 1000)),
    async more() {
      if (list.hasMore && !timer) nextPage ??= load(PAGE, true).finally(() => (nextPage = null));
      await nextPage;
    },
    // The parameters of what is shown, once a filter that was just typed has been applied.
    async shown() {
      clearTimeout(timer);
      timer = null;
      if (JSON.stringify(list.query) !== JSON.stringify(toQuery())) await apply();
      return list.query;
    },
  });
}
