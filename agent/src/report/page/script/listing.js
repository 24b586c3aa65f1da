// One function's source or assembly, with the costs of the samples that are selected.

import { costCells, costHeading, element } from "./text.js";

/** @import { Selection } from "./selection.js" */
/** @typedef {(key: number | undefined, place: string, text: string) => HTMLElement} MakeRow */
/** @typedef {(place: string, text: string) => HTMLElement} MakeTable */

/**
 * The costliest row has the id `costliest`.
 * @param {Selection} selection
 * @param {number} name
 * @param {boolean} isAssembly
 */
export async function listingParts(selection, name, isAssembly) {
  const listing = await selection.profile.listing(name);
  if (!listing) {
    return [element("p", "The page had no room for it. `rootward annotate` lists any function.")];
  }
  const { frames } = selection.profile.data;
  const { now, base } = selection.costs(isAssembly ? frames.instructions : frames.lines);
  /** @type {[HTMLElement, number][]} */
  const costly = [];
  /** @type {MakeRow} */
  const makeRow = (key = -1, place, text) => {
    const cells = /** @type {const} */ (["own", "total"]).flatMap((part) =>
      costCells(selection, now[part][key] ?? 0, base[part][key] ?? 0),
    );
    const row = element("tr", ...cells, element("td.faint", place), element("td", text));
    const size = Math.abs(now.total[key] - base.total[key]);
    if (size > 0) costly.push([row, size]);
    return row;
  };
  /** @type {MakeTable} */
  const makeTable = (place, text) =>
    element("table", element("thead", costHeading(selection, ["Self", "Total"], place, text)));
  const parts = (isAssembly ? assemblyParts : sourceParts)(listing, makeTable, makeRow);
  costly.sort((a, b) => b[1] - a[1]);
  for (const [row, cost] of costly) {
    row.className = "costly";
    row.style.setProperty("--share", `${8 + (42 * cost) / costly[0][1]}%`);
  }
  if (costly.length > 0) costly[0][0].id = "costliest";
  return parts;
}

/**
 * @param {Listing} listing
 * @param {MakeTable} makeTable
 * @param {MakeRow} makeRow
 */
function sourceParts({ files }, makeTable, makeRow) {
  return files.flatMap(({ file, problem, lines }) => {
    const table = makeTable("Line", "Source");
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
 * @param {MakeTable} makeTable
 * @param {MakeRow} makeRow
 */
function assemblyParts({ code, code_problems: problems }, makeTable, makeRow) {
  const parts = code.flatMap(({ binary, inside, blocks }) => {
    const table = makeTable("Address", "Instruction");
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
