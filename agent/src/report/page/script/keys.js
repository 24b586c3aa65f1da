// The keys that work anywhere in the page.

import { byId, inputById } from "./text.js";

/** @param {Record<string, (() => void) | undefined>} actions by key */
export function bindKeys(actions) {
  const help = /** @type {HTMLDialogElement} */ (byId("help"));
  const focusGraph = () => byId(byId("flame").hidden ? "stack-chart" : "flame").focus();
  /** @type {typeof actions} */
  const keys = {
    ...actions,
    "/": () => inputById("search").select(),
    "?": () => help.showModal(),
    g: focusGraph,
    l: () => byId("timeline").focus(),
  };
  byId("show-help").addEventListener("click", () => help.showModal());

  let isByPointer = false;
  document.addEventListener("pointerdown", () => {
    isByPointer = true;
  });
  // Whoever clicks a menu expects the arrows to go on moving in the graph.
  document.addEventListener("change", ({ target }) => {
    if (isByPointer && !isTextBox(target)) focusGraph();
  });
  document.addEventListener("keydown", (event) => {
    isByPointer = false;
    if (event.ctrlKey || event.metaKey || event.altKey || help.open) return;
    const { key, target } = event;
    if (isTextBox(target)) {
      if (key === "Enter" || key === "Escape") focusGraph();
      if (key !== "Escape" || target !== byId("search")) return;
    }
    if (!Object.hasOwn(keys, key)) return;
    event.preventDefault();
    keys[key]?.();
  });
}

/** @param {EventTarget | null} target */
function isTextBox(target) {
  return target instanceof HTMLInputElement && target.type !== "checkbox";
}
