// One function's source or assembly, with the costs of the samples that are selected.

import { byId, costRow, element, unpack } from "./text.js";

/** @import { Selection } from "./model.js" */
/** @typedef {(key: number | undefined, place: string, text: string) => HTMLElement} MakeRow */

export class ListingView {
  /** @type {Promise<Record<number, Listing | undefined>> | undefined} */
  #listings;
  name = -1;
  isAssembly = false;

  /** @param {Selection} selection */
  async show(selection) {
    byId("show-source").ariaPressed = String(!this.isAssembly);
    byId("show-assembly").ariaPressed = String(this.isAssembly);
    if (this.name < 0) return;
    this.#listings ??= unpack("listings-data");
    const listing = (await this.#listings)[this.name];
    const { names, shortNames, frames } = selection.profile.data;
    const { own, total } = selection.costs(this.isAssembly ? frames.instructions : frames.lines);
    /** @type {[HTMLElement, number][]} */
    const costly = [];
    /** @type {MakeRow} */
    const makeRow = (key, place, text) => {
      const costs = key === undefined ? [0, 0] : [own[key], total[key]];
      const row = costRow(selection, costs, place, text);
      row.children[4].className = "place";
      if (costs[1] !== 0) costly.push([row, Math.abs(costs[1])]);
      return row;
    };
    const parts = !listing
      ? [element("p", "The page had no room for it. `rootward annotate` lists any function.")]
      : (this.isAssembly ? assemblyParts : sourceParts)(listing, makeRow);
    byId("listing-name").textContent = shortNames[this.name];
    byId("listing-name").title = names[this.name];
    byId("listing-body").replaceChildren(...parts);

    costly.sort((a, b) => b[1] - a[1]);
    for (const [row, cost] of costly) {
      row.className = "costly";
      row.style.setProperty("--share", `${8 + (42 * cost) / costly[0][1]}%`);
    }
    byId("listing-body").scrollTo(0, 0);
    costly[0]?.[0].firstElementChild?.scrollIntoView({ block: "center" });
  }
}

/**
 * @param {Listing} listing
 * @param {MakeRow} makeRow
 */
function sourceParts({ files }, makeRow) {
  return files.flatMap(({ file, problem, lines }) => {
    const table = element("table");
    for (const [at, { line, text, key }] of lines.entries()) {
      const follows = at === 0 || lines[at - 1].line === line - 1;
      if (!follows && text) table.append(makeRow(undefined, "…", ""));
      table.append(makeRow(key, line ? String(line) : "?", text));
    }
    return [element("h3", file), element("p", problem ?? ""), table];
  });
}

/**
 * @param {Listing} listing
 * @param {MakeRow} makeRow
 */
function assemblyParts({ code, code_problems: problems }, makeRow) {
  const parts = code.flatMap(({ binary, inside, blocks }) => {
    const table = element("table");
    for (const { file, line, text, instructions } of blocks) {
      const heading = makeRow(undefined, "", `${file.split("/").pop()}:${line}  ${text}`);
      heading.className = "heading";
      if (file) table.append(heading);
      for (const { key, address, text, inlined } of instructions) {
        table.append(makeRow(key, address, inlined ? `${text.padEnd(40)} ; ${inlined}` : text));
      }
    }
    return [element("h3", inside ? `${binary}: inlined into ${inside}` : binary), table];
  });
  const reasons = code.length + problems.length > 0 ? problems : ["left out by --no-source"];
  return [...reasons.map((reason) => element("p", `Code is not listed: ${reason}`)), ...parts];
}
