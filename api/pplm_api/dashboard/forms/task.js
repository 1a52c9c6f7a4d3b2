// The fields that say who writes a task's rows, and in which language.

import { controlsOf, modelOption } from "./controls.js";

const CODES = "ar bg bn ca cs da de el en es et fa fi fr he hi hr hu id it ja ko lt lv ms nb nl pl pt ro ru sk sl sr sv sw ta th tr uk ur vi zh".split(" ");
const NAMES = new Intl.DisplayNames("en", { type: "language" });
const isRemote = name => name?.startsWith("remote:");

export function languageField(state, options) {
  const codes = [...new Set([...CODES, state.language].filter(Boolean))];
  const named = codes.map(code => [code, NAMES.of(code)]).sort(([, a], [, b]) => a.localeCompare(b));
  return controlsOf(state).choice("language", "Language", [["", "detect it"], ...named], { paths: "spec.language", ...options });
}

export function modelField(state, models, options) {
  const chats = models.filter(each => each.chat !== false);
  function check(name) {
    const isEnglishOnly = !name || chats.find(each => each.name === name)?.multilingual === false;
    const other = chats.find(each => each.multilingual) ?? chats.find(each => each.multilingual === null);
    return isEnglishOnly && (state.language || "en") !== "en" && `This model writes only English. Choose another${other ? `, such as ${option(other)[1]}` : ""}.`;
  }
  const option = each => (isRemote(each.name) ? [each.name, `${each.name.slice(7)}, on another server`] : modelOption(each));
  const made = controlsOf(state).choice("model", "Model", [["", "the default"], ...chats.map(option)], { paths: "spec.model", check, ...options });
  made.refresh = () => (made.querySelector("small").textContent = isRemote(state.model) ? "Your description and some of your texts are sent to that server." : "");
  return made;
}

export const maskField = (state, options) => controlsOf(state).tick("mask", "Mask personal details", { hint: "The model reads made-up names and numbers in their place. Turn it off only for public texts.", ...options });
