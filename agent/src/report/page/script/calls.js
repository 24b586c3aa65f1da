// A function's callers and callees, by total cost. Each opens to show the next link of the chain.

import { address } from "./address.js";
import { button, costCells, costHeading, element } from "./text.js";

/** @import { Selection } from "./selection.js" */

const NEIGHBOURS_AT_A_TIME = 8;

/**
 * @param {Selection} selection
 * @param {number} name
 */
export function callParts(selection, name) {
  const { now, base } = selection.functionCosts;
  if (now.total[name] + base.total[name] === 0)
    return [element("p", "It is not in the selection.")];
  // Shares are of the function's total.
  const scale = { ...selection, whole: now.total[name] };
  const { names, shortNames } = selection.profile.data;

  /**
   * @param {number[]} chain
   * @param {-1 | 1} step
   */
  function rowsAfter(chain, step) {
    const neighbours = selection.neighbours(chain, step);
    const indent = "  ".repeat(chain.length - 1);
    /** @type {(...cells: HTMLElement[]) => HTMLElement} */
    const makeRow = (...cells) => {
      const row = element("tr", ...cells);
      row.dataset.depth = String(chain.length);
      return row;
    };
    /** @type {(from: number, count: number) => HTMLElement[]} */
    const rowsFrom = (from, count) => {
      const rows = neighbours.slice(from, from + count).map(({ name, weight, base }) => {
        const toggle = button("▸", () => {
          const isOpen = toggle.ariaExpanded === "true";
          if (isOpen) removeRowsBelow(row);
          else row.after(...rowsAfter([...chain, name], step));
          toggle.ariaExpanded = String(!isOpen);
          toggle.textContent = isOpen ? "▸" : "▾";
        });
        toggle.ariaExpanded = "false";
        toggle.ariaLabel = step < 0 ? "Its callers" : "Its callees";
        const link = button(shortNames[name], () => address.change({ function: names[name] }));
        const row = makeRow(
          ...costCells(scale, weight, base),
          element("td.name", indent, toggle, link),
        );
        row.title = names[name];
        return row;
      });
      const left = neighbours.length - from - count;
      if (left <= 0) return rows;
      const more = button(`${left} more`, () =>
        last.replaceWith(...rowsFrom(from + count, 10 * count)),
      );
      const last = makeRow(...costCells(scale, 0, 0), element("td.faint", `${indent}  `, more));
      return [...rows, last];
    };
    if (neighbours.length > 0) return rowsFrom(0, NEIGHBOURS_AT_A_TIME);
    return [makeRow(...costCells(scale, 0, 0), element("td.faint", `${indent}  none`))];
  }

  return /** @type {const} */ ([-1, 1]).map((step) => {
    const title = step < 0 ? "Callers" : "Callees";
    const heading = element("thead", costHeading(scale, ["Total"], title));
    const body = element("tbody", ...rowsAfter([name], step));
    body.id = title.toLowerCase();
    return element("table.calls", heading, body);
  });
}

/** @param {HTMLElement} row */
function removeRowsBelow(row) {
  for (
    let next = row.nextElementSibling;
    next instanceof HTMLElement;
    next = row.nextElementSibling
  ) {
    if (Number(next.dataset.depth) <= Number(row.dataset.depth)) return;
    next.remove();
  }
}
