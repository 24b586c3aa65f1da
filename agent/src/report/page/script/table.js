// The table of functions.

import { byId, costRow } from "./text.js";

/** @import { Selection } from "./model.js" */

const ROWS_AT_A_TIME = 100;

export class FunctionTable {
  #body = byId("function-rows");
  /** @type {"own" | "total"} */
  #order = "own";
  /** @type {number[]} */
  #names = [];
  #chosen = -1;
  /** @type {boolean[] | null} */
  #matches = null;
  #selection;
  #costs;

  /**
   * @param {Selection} selection
   * @param {(name: number) => void} open
   */
  constructor(selection, open) {
    this.open = open;
    this.#selection = selection;
    this.#costs = selection.costs(selection.profile.frameNames);
    for (const order of /** @type {const} */ (["own", "total"])) {
      byId(`sort-${order}`).addEventListener("click", () => {
        this.#order = order;
        this.#fill();
      });
    }
    byId("more").addEventListener("click", () => this.#addRows());
    this.#body.addEventListener("keydown", (event) => this.#press(event));
    this.#fill();
  }

  /**
   * @param {Selection} selection
   * @param {boolean[] | null} matches
   */
  show(selection, matches) {
    if (selection !== this.#selection) this.#costs = selection.costs(selection.profile.frameNames);
    this.#selection = selection;
    this.#matches = matches;
    this.#fill();
  }

  /** @param {number} name */
  mark(name) {
    this.#chosen = name;
    for (const [at, row] of [...this.#body.children].entries()) {
      row.ariaSelected = String(this.#names[at] === name);
    }
  }

  focus() {
    const row = this.#body.querySelector("[aria-selected=true]") ?? this.#body.firstElementChild;
    if (row instanceof HTMLElement) row.focus();
  }

  #fill() {
    const { own, total } = this.#costs;
    const [first, second] = this.#order === "own" ? [own, total] : [total, own];
    const size = Math.abs;
    this.#names = Array.from(total.keys())
      .filter((name) => (total[name] !== 0 || own[name] !== 0) && this.#matches?.[name] !== false)
      .sort((a, b) => size(first[b]) - size(first[a]) || size(second[b]) - size(second[a]));
    byId("sort-own").ariaPressed = String(this.#order === "own");
    byId("sort-total").ariaPressed = String(this.#order === "total");
    this.#body.replaceChildren();
    this.#addRows();
  }

  #addRows() {
    const { own, total } = this.#costs;
    const shown = this.#body.childElementCount;
    for (const name of this.#names.slice(shown, shown + ROWS_AT_A_TIME)) {
      const { names, shortNames } = this.#selection.profile.data;
      const row = costRow(this.#selection, [own[name], total[name]], shortNames[name]);
      row.title = names[name];
      row.tabIndex = this.#body.hasChildNodes() ? -1 : 0;
      row.addEventListener("click", () => this.open(name));
      this.#body.append(row);
    }
    const left = this.#names.length - this.#body.childElementCount;
    byId("more").hidden = left === 0;
    byId("more").textContent = `${left} more`;
    this.mark(this.#chosen);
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
