// The personal details that a model was kept from.

import { get } from "../api.js";
import { counted, details, h, note, section, show } from "../dom.js";

// The texts are read only when they are asked for, since they may be many.
export function maskedSection({ spec, report: { privacy, masks, labelling } }) {
  const own = labelling && note("Your own rows are not masked, so a download holds whatever they do.");
  if (!privacy || spec.mask === false) return (own || privacy) && section("Personal details", privacy && note("Masking was off, so the model read your texts as they are."), own);
  const shown = h("div", {}, "…");
  function marked(text, spans) {
    const marks = [...text];
    const ends = [0, ...spans.map(([, end]) => end)];
    const pieces = spans.map(([start, end, kind], at) => [marks.slice(ends[at], start).join(""), h("mark", {}, marks.slice(start, end).join(""), h("small", {}, ` ${kind}`))]);
    return h("p", { class: "sample", dir: "auto" }, pieces, marks.slice(ends.at(-1)).join(""));
  }
  async function ontoggle() {
    const { examples, texts } = await get(`jobs/${masks.job}/spec`);
    const real = [...examples, ...texts];
    show(shown, note("The model read made-up details in place of the marked ones."), masks.texts.map(({ index, details }) => marked(real[index].text, details)));
  }
  const said = `${counted(privacy.masked, "detail")} masked before the model read your texts, and ${counted(privacy.dropped, "draft")} dropped for repeating a detail or a passage.`;
  return section("Personal details", h("p", {}, said), masks && Object.assign(details("Show what was masked", shown), { ontoggle: () => ontoggle().catch(error => show(shown, error.message)) }), own);
}
