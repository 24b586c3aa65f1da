// The tree of calls. It is never built whole: a node's callees are worked out when they are needed.

import { ROOT } from "./profile.js";

/** @import { Selection } from "./selection.js" */

/** A frame of the graph: the stacks that start, or if inverted end, with one sequence of names. */
export class CallNode {
  /** @type {number[]} */
  #rows = [];
  /** @type {CallNode[] | null} */
  #children = null;
  /** One of its frames: the kernel and libc have functions of one name. */
  frame = -1;
  depth = 0;
  weight = 0;
  base = 0;
  repaired = 0;
  truncated = 0;

  /**
   * @param {Selection} selection
   * @param {boolean} isInverted
   */
  static root(selection, isInverted) {
    const root = new CallNode(selection, isInverted, ROOT, null);
    for (let row = 0; row < selection.rowCount; row++) root.#add(row);
    return root;
  }

  /**
   * @param {Selection} selection
   * @param {boolean} isInverted
   * @param {number} name
   * @param {CallNode | null} parent
   */
  constructor(selection, isInverted, name, parent) {
    this.selection = selection;
    this.isInverted = isInverted;
    this.name = name;
    this.parent = parent;
    if (parent) this.depth = parent.depth + 1;
  }

  /** @param {number} row */
  #add(row) {
    this.#rows.push(row);
    this.weight += this.selection.weights[row];
    this.base += this.selection.base[row];
    this.repaired += this.selection.repaired[row];
    this.truncated += this.selection.truncated[row];
  }

  get isFunction() {
    return this.name > ROOT;
  }

  get text() {
    const { data, rootTitles } = this.selection.profile;
    return this.isFunction ? data.names[this.name] : rootTitles[ROOT - this.name];
  }

  get shortText() {
    return this.selection.profile.data.shortNames[this.name] ?? this.text;
  }

  /** The widest first. */
  children() {
    if (this.#children) return this.#children;
    const { selection, isInverted, depth } = this;
    /** @type {Map<number, CallNode>} */
    const byName = new Map();
    /** @type {CallNode | undefined} */
    let child;
    for (const row of this.#rows) {
      const name = selection.nameAt(row, depth, isInverted);
      if (name === undefined) continue;
      if (child?.name !== name) child = byName.get(name);
      if (!child) {
        child = new CallNode(selection, isInverted, name, this);
        child.frame = selection.frameAt(row, depth, isInverted);
        byName.set(name, child);
      }
      child.#add(row);
    }
    this.#rows = [];
    this.#children = [...byName.values()].sort((a, b) => b.weight - a.weight || a.name - b.name);
    return this.#children;
  }

  /** From the root to this node. */
  path() {
    const path = [];
    for (let node = /** @type {CallNode | null} */ (this); node; node = node.parent) {
      path.push(node);
    }
    return path.reverse();
  }

  /** Where it is, for the address. It goes by names, so that it holds in another selection too. */
  get place() {
    const steps = this.path().slice(1);
    return steps.map((node) => digest(node.text)).join(".") || null;
  }

  /**
   * The node below this root that is nearest to a place.
   * @param {string | null} place
   */
  follow(place) {
    let node = /** @type {CallNode} */ (this);
    for (const step of place?.split(".") ?? []) {
      const next = node.children().find((child) => child.weight > 0 && digest(child.text) === step);
      if (!next) break;
      node = next;
    }
    return node;
  }

  /**
   * The nodes below this root that have one of these names, the widest first. A function that
   * recurs counts where it is outermost.
   * @param {boolean[]} matches
   * @param {number} most
   * @returns {(() => CallNode)[]} lazily, since a node costs the building of all above it
   */
  find(matches, most) {
    const { selection, isInverted } = this;
    /** @type {Map<number, {row: number, depth: number, weight: number}>} */
    const byPath = new Map();
    const lastRow = new Int32Array(matches.length).fill(-1);
    for (let row = 0; row < selection.rowCount; row++) {
      for (let depth = 0, low = 0, high = 0; selection.weights[row] > 0; depth++) {
        const name = selection.nameAt(row, depth, isInverted);
        if (name === undefined) break;
        low = Math.imul(low ^ (low >>> 15) ^ name, 0x9e3779b1) + 1;
        high = Math.imul(high ^ (high >>> 13) ^ name, 0x85ebca6b) + 1;
        if (name < 0 || !matches[name] || lastRow[name] === row) continue;
        lastRow[name] = row;
        const hash = (high >>> 11) * 2 ** 32 + (low >>> 0);
        const known = byPath.get(hash);
        if (known) known.weight += selection.weights[row];
        else if (byPath.size < most)
          byPath.set(hash, { row, depth, weight: selection.weights[row] });
      }
    }
    const found = [...byPath.values()].sort((a, b) => b.weight - a.weight);
    return found.map(({ row, depth }) => () => {
      let node = /** @type {CallNode} */ (this);
      while (node.depth <= depth) {
        const name = selection.nameAt(row, node.depth, isInverted);
        node = /** @type {CallNode} */ (node.children().find((child) => child.name === name));
      }
      return node;
    });
  }
}

/**
 * A few letters that tell a name from its siblings: FNV-1a.
 * @param {string} text
 */
function digest(text) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x1000193);
  return (hash >>> 0).toString(36);
}
