// The pane beside the table: the chosen function's calls, source or assembly, or the waits.

import { address } from "./address.js";
import { callParts } from "./calls.js";
import { listingParts } from "./listing.js";
import { byId, element } from "./text.js";
import { waitParts } from "./waits.js";

/** @import { Selection } from "./selection.js" */

const TABS = ["calls", "source", "assembly", "waits"];

export class Detail {
  #body = byId("detail-body");
  /** @type {Selection | undefined} */
  #selection;
  #subject = "";

  constructor() {
    for (const detail of TABS) {
      byId(`show-${detail}`).addEventListener("click", () => address.change({ detail }));
    }
  }

  /**
   * @param {Selection} selection
   * @param {number} name of the chosen function, or -1
   */
  async show(selection, name) {
    const { profile } = selection;
    const hasWaits = profile.typeNamed("off_cpu") >= 0 && !profile.data.isDifference;
    const asked = TABS.find(
      (tab) => tab === address.get("detail") && (tab !== "waits" || hasWaits),
    );
    const tab = asked ?? (name < 0 && hasWaits ? "waits" : "calls");
    const subject = `${tab} ${profile.data.names[name]}`;
    if (selection === this.#selection && subject === this.#subject) return;
    const isNew = subject !== this.#subject;
    [this.#selection, this.#subject] = [selection, subject];
    const parts = await partsOf(tab, selection, name);
    if (selection !== this.#selection || subject !== this.#subject) return;

    for (const each of TABS) byId(`show-${each}`).ariaPressed = String(each === tab);
    byId("show-waits").hidden = !hasWaits;
    byId("detail-name").textContent = profile.data.shortNames[name] ?? "";
    byId("detail-name").title = profile.data.names[name] ?? "";
    const body = this.#body;
    const { scrollLeft, scrollTop } = body;
    body.replaceChildren(...parts);
    if (!isNew && tab !== "waits") return body.scrollTo(scrollLeft, scrollTop);
    body.scrollTo(0, 0);
    const costliest = document.getElementById("costliest")?.getBoundingClientRect();
    if (costliest)
      body.scrollTop = costliest.top - body.getBoundingClientRect().top - body.clientHeight / 2;
  }
}

/**
 * @param {string} tab
 * @param {Selection} selection
 * @param {number} name
 */
function partsOf(tab, selection, name) {
  if (tab === "waits") return waitParts(selection, name);
  if (name < 0)
    return [element("p", "Click a function to see its callers, callees, source and assembly.")];
  return tab === "calls"
    ? callParts(selection, name)
    : listingParts(selection, name, tab === "assembly");
}
