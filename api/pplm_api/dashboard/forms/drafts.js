// A form's state, which the browser keeps through Back, a reload or a closed tab, and which a job can fill.

import { get, unlessGone } from "../api.js";
import { button, h, link, show } from "../dom.js";

// What can fill a form, by the parameter that names it. Each gives a spec, its job, and where it came from.
const SOURCES = {
  async from(id) {
    const [spec, job] = [await get(`jobs/${id}/spec`, { editable: true }), await get(`jobs/${id}`)];
    const { model, model_version, model_revision, adapter_revision } = job.resolved;
    const pins = model && !model_version && model_revision && { revision: model_revision, adapter_revision };
    return [{ ...spec, ...pins }, job, [link(`jobs/${id}`, "an earlier job"), ", whose other settings are kept. "]];
  },
  async kept(id) {
    const { spec, metadata: { unreviewed } } = await get(`datasets/${id}/more`);
    const others = unreviewed && `You kept none of ${unreviewed.map(each => `“${each}”`).join(", ")}, so rows that nobody has reviewed stand in for those. `;
    return [spec, null, [link(`datasets/${id}`, "a dataset"), ". The rows that you kept are its examples. ", others]];
  },
};

// A cloned spec under the form's model. A revision and an adapter belong to the model that they came with.
export function withModel(base, key) {
  const [model, own] = key ? nameAndRevision(key) : [key];
  const { revision, adapter, adapter_revision, ...others } = base;
  return { ...(model === base.model ? base : others), model, ...(own && { revision: own }) };
}

// A trained generator's version is named by its revision.
export const nameAndRevision = key => key.split(/@(?=[0-9a-f]{40}$)/);

// blank: a new form's state. fromJob: the state that stands for a job's spec. It returns the `draft`, and as `base` the
// spec of any job that was cloned, for the settings that the form does not show. afresh: a state to begin with.
export async function openDraft({ signal, query }, name, blank, fromJob, afresh) {
  const [key, notice] = [`draft:${name}`, h("div")];
  const filled = given => ({ ...structuredClone(blank), ...given });
  // Whatever replaces typed work can be taken back.
  const over = ({ undone, ...typed }, given) => filled({ ...given, undone: typed.isEdited ? typed : undone });
  let draft = filled(JSON.parse(localStorage.getItem(key)));
  if (afresh) draft = over(draft, afresh);
  const asked = [...query].find(([name]) => Object.hasOwn(SOURCES, name));
  const from = asked ?? draft.from;
  const [base, job, source] = (from && (await SOURCES[from[0]](encodeURIComponent(from[1])).catch(error => (asked ? Promise.reject(error) : unlessGone(error))))) || [];
  if (asked) draft = over(draft, { ...fromJob(base, job), from });
  if (!base) draft.from = undefined;
  // The address must not be applied again over later edits.
  if (!signal.aborted) history.replaceState(null, "", location.hash.split("?")[0]);

  function save(state = draft) {
    try {
      if (!signal.aborted) localStorage.setItem(key, JSON.stringify(state));
    } catch {
      show(notice, h("p", { class: "warning", role: "alert" }, "This is too long for the browser to keep once you leave the page. Put long lists in a file."));
    }
  }
  function reopen(state) {
    save(state);
    dispatchEvent(new HashChangeEvent("hashchange"));
  }
  const replace = given => reopen(over(draft, given));
  const undo = draft.undone && button("Bring back what I had typed", () => replace(draft.undone), { class: "quiet" });
  if (base && draft.takesNewest) base.revision = base.adapter_revision = undefined;
  const unpin = base?.revision && button("Use the model's newest revision", () => reopen({ ...draft, takesNewest: true }), { class: "quiet" });
  const origin = base && ["Filled in from ", source, unpin];
  const lost = from && !base && "What this form was filled in from has been deleted. ";
  show(notice, (origin || lost || undo) && h("p", { class: "notice" }, origin, lost, undo));
  return {
    draft,
    base: base ?? {},
    save,
    replace,
    forget: () => localStorage.removeItem(key),
    // The form, under a word on where its values came from.
    keep(form) {
      save();
      form.addEventListener("input", () => save(Object.assign(draft, { isEdited: true })));
      form.querySelector(".verbs").append(button("Clear", () => replace({}), { class: "quiet", "aria-label": "Clear the form" }));
      return [notice, form];
    },
  };
}
