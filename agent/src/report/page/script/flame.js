// The flame graph.

import { address } from "./address.js";
import { palette } from "./palette.js";
import { ROOT } from "./profile.js";
import { ROW, Surface } from "./surface.js";
import { describeCost, percent } from "./text.js";

/** @import { CallNode } from "./call_tree.js" */
/** @typedef {{node: CallNode, x: number, width: number}} Box */

/** In pixels. */
const NARROWEST = 0.5;
const CALLERS_IN_SIGHT = 2;
/** The share of the width that a frame needs for its name to be read. */
const LEGIBLE = 0.1;

export class Flame {
  #surface = new Surface("flame", () => this.draw());
  #repaired = this.#stripes("#0a7d52", true);
  #truncated = { light: this.#stripes("#555", false), dark: this.#stripes("#999", false) };
  /** @type {Box[][]} */
  #rows = [];
  #laidOutWidth = 0;
  /** The node that has the whole width. @type {CallNode | undefined} */
  #zoomed;
  /** @type {CallNode | undefined} */
  #cursor;
  /** For each name, whether the search finds it. @type {boolean[] | null} */
  #matches = null;
  #isDark = false;

  constructor() {
    const { pane, canvas } = this.#surface;
    pane.addEventListener("keydown", (event) => this.#press(event));
    canvas.addEventListener("mousemove", (event) => this.#describe(this.#nodeAt(event)));
    canvas.addEventListener("mouseleave", () => this.#describe(this.#cursor));
    canvas.addEventListener("click", (event) => this.#choose(this.#nodeAt(event)));
  }

  /**
   * @param {CallNode} zoomed
   * @param {boolean[] | null} matches
   */
  show(zoomed, matches) {
    const isRecoloured = matches !== this.#matches || palette.isDark !== this.#isDark;
    [this.#matches, this.#isDark] = [matches, palette.isDark];
    if (zoomed === this.#zoomed) return isRecoloured ? this.draw() : undefined;
    this.#zoomed = zoomed;
    this.#layOut();
    // Its callees are what the user came for, and may be out of sight.
    const { pane } = this.#surface;
    if (zoomed.depth * ROW > pane.scrollTop + pane.clientHeight / 2) {
      pane.scrollTop = (zoomed.depth - CALLERS_IN_SIGHT) * ROW;
    }
    this.#moveTo(zoomed);
  }

  /**
   * Puts the cursor on a node, and zooms no further than it takes to read its name.
   * @param {CallNode} node
   */
  reveal(node) {
    const around = node.path().find(({ weight }) => node.weight >= LEGIBLE * weight) ?? node;
    address.change({ graph: null, zoom: around.place, function: node.text }, "match");
    this.#moveTo(node);
  }

  /** @param {CallNode | undefined} node */
  #choose(node) {
    if (!node) return;
    address.change({ zoom: node.place, ...(node.isFunction && { function: node.text }) });
  }

  #layOut() {
    const [zoomed, { width }] = [this.#zoomed, this.#surface];
    if (!zoomed) return;
    const scale = width / zoomed.weight;
    this.#rows = zoomed.path().map((node) => [{ node, x: 0, width }]);
    for (let row = this.#rows[zoomed.depth]; row.length > 0; this.#rows.push(row)) {
      const above = row;
      row = [];
      for (let { node, x } of above) {
        for (const child of node.children()) {
          if (!(child.weight * scale >= NARROWEST)) break;
          row.push({ node: child, x, width: child.weight * scale });
          x += child.weight * scale;
        }
      }
    }
    this.#laidOutWidth = width;
    this.#surface.setHeight(this.#rows.length * ROW);
  }

  draw() {
    if (this.#surface.width !== this.#laidOutWidth) this.#layOut();
    const { height, scrollTop } = this.#surface.begin();
    const first = Math.floor(scrollTop / ROW);
    for (const row of this.#rows.slice(first, first + Math.ceil(height / ROW) + 1)) {
      for (const box of row) this.#drawBox(box, box.node.depth * ROW - scrollTop);
    }
  }

  /**
   * @param {Box} box
   * @param {number} y
   */
  #drawBox({ node, x, width: room }, y) {
    const { context } = this.#surface;
    const width = room > 3 ? room - 1 : room;
    /** @type {(style: string | CanvasPattern, from: number, part: number) => void} */
    const fill = (style, from, part) => {
      context.fillStyle = style;
      context.fillRect(x + from * width, y, part * width, ROW - 1);
    };
    const isFound = this.#matches?.[node.name];
    const isCaller = node.depth < (this.#zoomed?.depth ?? 0);
    context.globalAlpha = !isFound && (isCaller || this.#matches) ? 0.55 : 1;
    fill(isFound ? palette.found : this.#colour(node), 0, 1);
    // The stripes cover as much of a frame as such stacks have of its cost.
    const [truncated, repaired] = [node.truncated / node.weight, node.repaired / node.weight];
    if (repaired > 0) fill(this.#repaired, 1 - truncated - repaired, repaired);
    if (truncated > 0) {
      if (!isFound) fill(palette.shade(0, 0), 1 - truncated, truncated);
      fill(this.#truncated[palette.isDark ? "dark" : "light"], 1 - truncated, truncated);
    }
    context.globalAlpha = 1;
    this.#surface.label(node.shortText, x, y, width);
    if (node === this.#cursor && node.name !== ROOT) {
      context.strokeStyle = palette.ink;
      context.strokeRect(x + 0.5, y + 0.5, width - 1, ROW - 2);
    }
  }

  /** @param {CallNode} node */
  #colour({ name, frame, isFunction, weight, base, selection: { profile, isDifference } }) {
    if (isDifference && !profile.lostNames.has(name)) {
      const change = (weight - base) / Math.max(weight, base) || 0;
      return palette.shade(change > 0 ? 4 : 215, Math.min(95, 300 * Math.abs(change)));
    }
    return isFunction ? palette.frame(profile, frame) : palette.shade(40, 10);
  }

  /**
   * @param {string} colour
   * @param {boolean} rises
   */
  #stripes(colour, rises) {
    const size = 6;
    const tile = new OffscreenCanvas(size, size);
    const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
    pen.fillStyle = colour;
    pen.globalAlpha = 0.7;
    for (let x = 0; x < size; x++) pen.fillRect(x, rises ? size - 1 - x : x, 1, 1);
    return /** @type {CanvasPattern} */ (this.#surface.context.createPattern(tile, "repeat"));
  }

  /** @param {MouseEvent} event */
  #nodeAt({ offsetX, offsetY }) {
    const row = this.#rows[Math.floor((offsetY + this.#surface.pane.scrollTop) / ROW)];
    return row?.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.node;
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const cursor = this.#cursor;
    if (!cursor) return;
    const row = this.#rows[cursor.depth] ?? [];
    const at = row.findIndex(({ node }) => node === cursor);
    /** @type {Record<string, CallNode | null | undefined>} */
    const moves = {
      ArrowUp: cursor.parent,
      ArrowDown: this.#rows[cursor.depth + 1]?.find(({ node }) => node.parent === cursor)?.node,
      ArrowLeft: row[at - 1]?.node,
      ArrowRight: row[at + 1]?.node,
    };
    if (event.key === "Enter") this.#choose(cursor);
    else if (event.key in moves && !event.altKey) this.#moveTo(moves[event.key] ?? cursor);
    else return;
    event.preventDefault();
  }

  /** @param {CallNode} node */
  #moveTo(node) {
    this.#cursor = node;
    const { pane } = this.#surface;
    const top = node.depth * ROW;
    pane.scrollTop = Math.min(top, Math.max(pane.scrollTop, top + 2 * ROW - pane.clientHeight));
    this.#describe(node);
    this.draw();
  }

  /** @param {CallNode | undefined} node */
  #describe(node = this.#cursor) {
    if (!node) return;
    const parts = [describeCost(node.selection, node.weight, node.base)];
    if (node.repaired > 0) parts.push(`${percent(node.repaired, node.weight)} repaired`);
    if (node.truncated > 0) parts.push(`${percent(node.truncated, node.weight)} truncated`);
    this.#surface.describe(`${parts.join(", ")} · ${node.text}`);
  }
}
