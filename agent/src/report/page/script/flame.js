// The flame graph: a canvas as large as its window, redrawn as that scrolls.

import { ROOT } from "./model.js";
import { byId, percent, quantity } from "./text.js";

/** @import { CallNode } from "./model.js" */
/** @typedef {{node: CallNode, x: number, width: number}} Box */

const ROW = 18;
/** In pixels. */
const NARROWEST = 0.5;
const CALLERS_IN_SIGHT = 2;

export class Flame {
  #pane = byId("flame");
  #canvas = /** @type {HTMLCanvasElement} */ (byId("canvas"));
  #context = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d"));
  #repaired = this.#stripes("#0a7d52", true);
  #truncated = this.#stripes("#555", false);
  /** @type {Box[][]} */
  #rows = [];
  /** For each name, whether the search finds it. @type {boolean[] | null} */
  matches = null;
  isDark = false;

  /**
   * @param {CallNode} root
   * @param {(name: number) => void} open
   */
  constructor(root, open) {
    /** The node that has the whole width. */
    this.zoomed = root;
    this.cursor = root;
    this.open = open;
    this.#pane.addEventListener("scroll", () => this.draw());
    this.#pane.addEventListener("keydown", (event) => this.#press(event));
    this.#canvas.addEventListener("mousemove", (event) => this.#describe(this.#nodeAt(event)));
    this.#canvas.addEventListener("mouseleave", () => this.#describe(this.cursor));
    this.#canvas.addEventListener("click", (event) => this.#choose(this.#nodeAt(event)));
    new ResizeObserver(() => this.#layOut()).observe(this.#pane);
  }

  /** @param {CallNode} node */
  zoom(node) {
    this.zoomed = node;
    byId("reset").toggleAttribute("disabled", node.name === ROOT);
    this.#layOut();
    this.#moveTo(node);
  }

  /** @param {CallNode | undefined} node */
  #choose(node) {
    if (!node) return;
    this.zoom(node);
    // Its callees are what the user came for, and would be out of sight.
    const { scrollTop, clientHeight } = this.#pane;
    if (node.depth * ROW > scrollTop + clientHeight / 2) {
      this.#pane.scrollTop = (node.depth - CALLERS_IN_SIGHT) * ROW;
      this.draw();
    }
    if (node.isFunction) this.open(node.name);
  }

  #layOut() {
    const width = this.#pane.clientWidth;
    const scale = width / this.zoomed.weight;
    this.#rows = this.zoomed.path().map((node) => [{ node, x: 0, width }]);
    for (let row = this.#rows[this.zoomed.depth]; row.length > 0; this.#rows.push(row)) {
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
    byId("flame-extent").style.height = `${this.#rows.length * ROW}px`;
    this.draw();
  }

  draw() {
    const { clientWidth: width, clientHeight: height, scrollTop } = this.#pane;
    const context = this.#context;
    this.#canvas.width = width * devicePixelRatio;
    this.#canvas.height = height * devicePixelRatio;
    this.#canvas.style.width = `${width}px`;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px ui-monospace, monospace";
    const letter = context.measureText("m").width;
    const first = Math.floor(scrollTop / ROW);
    for (const row of this.#rows.slice(first, first + Math.ceil(height / ROW) + 1)) {
      for (const box of row) this.#drawBox(box, box.node.depth * ROW - scrollTop, letter);
    }
  }

  /**
   * @param {Box} box
   * @param {number} y
   * @param {number} letter its width
   */
  #drawBox({ node, x, width: room }, y, letter) {
    const context = this.#context;
    const width = room > 3 ? room - 1 : room;
    /** @type {(style: string | CanvasPattern, from: number, part: number) => void} */
    const fill = (style, from, part) => {
      context.fillStyle = style;
      context.fillRect(x + from * width, y, part * width, ROW - 1);
    };
    const isFound = this.matches?.[node.name];
    context.globalAlpha = node.depth < this.zoomed.depth || (this.matches && !isFound) ? 0.55 : 1;
    fill(isFound ? this.#shade(290, 75) : this.#colour(node), 0, 1);
    // The stripes cover as much of a frame as such stacks have of its cost.
    const [truncated, repaired] = [node.truncated / node.weight, node.repaired / node.weight];
    if (repaired > 0) fill(this.#repaired, 1 - truncated - repaired, repaired);
    if (truncated > 0) {
      if (!isFound) fill(this.#shade(0, 0), 1 - truncated, truncated);
      fill(this.#truncated, 1 - truncated, truncated);
    }
    context.globalAlpha = 1;
    context.fillStyle = context.strokeStyle = this.isDark ? "#f4f4f0" : "#16171a";
    const letters = Math.floor((width - 6) / letter);
    if (letters >= 3)
      context.fillText(shorten(node.shortText, letters), x + 3, y + ROW - 6, width - 6);
    if (node === this.cursor && node.name !== ROOT) {
      context.strokeRect(x + 0.5, y + 0.5, width - 1, ROW - 2);
    }
  }

  /** @param {CallNode} node */
  #colour({ name, text, isFunction, weight, base, selection }) {
    if (selection.profile.lostNames.has(name)) return this.#shade(0, 0);
    if (selection.isDifference) {
      const change = (weight - base) / Math.max(weight, base);
      return this.#shade(change > 0 ? 4 : 215, Math.min(95, 300 * Math.abs(change)));
    }
    if (!isFunction) return this.#shade(40, 10);
    if (selection.profile.kernelNames.has(name)) return this.#shade(210, 55);
    let hash = 0;
    for (let at = Math.min(text.length, 48); at-- > 0; )
      hash = (hash * 31 + text.charCodeAt(at)) % 997;
    return this.#shade(12 + (hash % 36), 85);
  }

  /**
   * @param {number} hue
   * @param {number} saturation
   */
  #shade(hue, saturation) {
    return this.isDark ? `hsl(${hue} ${saturation * 0.75}% 34%)` : `hsl(${hue} ${saturation}% 74%)`;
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
    return /** @type {CanvasPattern} */ (this.#context.createPattern(tile, "repeat"));
  }

  /** @param {MouseEvent} event */
  #nodeAt({ offsetX, offsetY }) {
    const row = this.#rows[Math.floor((offsetY + this.#pane.scrollTop) / ROW)];
    return row?.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.node;
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const { cursor } = this;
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
    this.cursor = node;
    const { scrollTop, clientHeight } = this.#pane;
    const top = node.depth * ROW;
    this.#pane.scrollTop = Math.min(top, Math.max(scrollTop, top + 2 * ROW - clientHeight));
    this.#describe(node);
    this.draw();
  }

  /** @param {CallNode | undefined} node */
  #describe(node = this.cursor) {
    const { unit, whole, isDifference } = node.selection;
    const change = `${node.weight > node.base ? "+" : ""}${percent(node.weight - node.base, whole)}`;
    const parts = isDifference
      ? [`${quantity(node.base, unit)} → ${quantity(node.weight, unit)} (${change})`]
      : [`${quantity(node.weight, unit)} (${percent(node.weight, whole)})`];
    if (node.repaired > 0) parts.push(`${percent(node.repaired, node.weight)} repaired`);
    if (node.truncated > 0) parts.push(`${percent(node.truncated, node.weight)} truncated`);
    byId("status").textContent = this.#canvas.title = `${parts.join(", ")} · ${node.text}`;
  }
}

/**
 * A name that is too long loses its outer scopes first, which its neighbours mostly share.
 * @param {string} name
 * @param {number} letters
 */
function shorten(name, letters) {
  if (name.length <= letters) return name;
  const inner = name.replace(/(?:[\w.-]+\/)+|\b(?:[a-z_][a-z_0-9]*::)+(?=[A-Za-z_])/g, "");
  return inner.length <= letters ? inner : `${inner.slice(0, letters - 1)}…`;
}
