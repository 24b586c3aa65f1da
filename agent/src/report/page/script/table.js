// The table of functions.

import { address } from "./address.js";
import { button, byId, costCells, costHeading, element } from "./text.js";

/** @import { Selection } from "./selection.js" */

const ROWS_AT_A_TIME = 100;

export class FunctionTable {
  #body = byId("function-rows");
  #sortByOwn = button("Self", () => address.change({ sort: null }));
  #sortByTotal = button("Total", () => address.change({ sort: "total" }));
  /** @type {number[]} */
  #names = [];
  #chosen = -1;
  /** What it was filled from. @type {unknown[]} */
  #inputs = [];
  /** @type {Selection | undefined} */
  #selection;

  constructor() {
    this.#sortByOwn.id = "sort-own";
    this.#sortByTotal.id = "sort-total";
    byId("more").addEventListener("click", () => this.#addRows());
    this.#body.addEventListener("keydown", (event) => this.#press(event));
  }

  /**
   * @param {Selection} selection
   * @param {boolean[] | null} matches
   * @param {number} chosen
   */
  show(selection, matches, chosen) {
    const isByTotal = address.get("sort") === "total";
    const inputs = [selection, matches, isByTotal];
    this.#chosen = chosen;
    if (inputs.every((input, at) => input === this.#inputs[at])) return this.#mark();
    [this.#inputs, this.#selection] = [inputs, selection];
    const { now, base } = selection.functionCosts;
    const [own, total] = /** @type {const} */ (["own", "total"]).map((part) =>
      now[part].map((cost, name) => Math.abs(cost - base[part][name])),
    );
    const [first, second] = isByTotal ? [total, own] : [own, total];
    this.#names = Array.from(total.keys())
      .filter((name) => now.total[name] + base.total[name] > 0 && matches?.[name] !== false)
      .sort((a, b) => first[b] - first[a] || second[b] - second[a]);
    this.#sortByOwn.ariaPressed = String(!isByTotal);
    this.#sortByTotal.ariaPressed = String(isByTotal);
    const sorters = [this.#sortByOwn, this.#sortByTotal];
    const focused = sorters.find((sorter) => sorter === document.activeElement);
    byId("function-heading").replaceChildren(costHeading(selection, sorters, "Function"));
    focused?.focus();
    this.#body.replaceChildren();
    byId("functions").scrollTo(0, 0);
    this.#addRows();
  }

  focus() {
    const row = this.#body.querySelector("[aria-selected=true]") ?? this.#body.firstElementChild;
    if (row instanceof HTMLElement) row.focus();
  }

  #mark() {
    for (const [at, row] of [...this.#body.children].entries()) {
      row.ariaSelected = String(this.#names[at] === this.#chosen);
    }
  }

  #addRows() {
    const selection = this.#selection;
    if (!selection) return;
    const { now, base } = selection.functionCosts;
    const { names, shortNames } = selection.profile.data;
    const shown = this.#body.childElementCount;
    for (const name of this.#names.slice(shown, shown + ROWS_AT_A_TIME)) {
      const row = element(
        "tr",
        ...costCells(selection, now.own[name], base.own[name]),
        ...costCells(selection, now.total[name], base.total[name]),
        element("td.name", shortNames[name]),
      );
      row.title = names[name];
      row.tabIndex = this.#body.hasChildNodes() ? -1 : 0;
      row.addEventListener("click", () => address.change({ function: names[name] }, "table"));
      this.#body.append(row);
    }
    const left = this.#names.length - this.#body.childElementCount;
    byId("more").hidden = left === 0;
    byId("more").textContent = `${left} more`;
    this.#mark();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const row = /** @type {HTMLElement} */ (event.target);
    if (event.key === "ArrowDown" && !row.nextElementSibling) this.#addRows();
    /** @type {Record<string, Element | null>} */
    const moves = {
      ArrowUp: row.previousElementSibling,
      ArrowDown: row.nextElementSibling,
      Enter: row,
    };
    const next = moves[event.key];
    if (!(next instanceof HTMLElement)) return;
    event.preventDefault();
    next.focus();
    next.click();
  }
}
