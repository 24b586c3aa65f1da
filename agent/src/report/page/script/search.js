// The search: which names it finds, what they cost, and the step from one match to the next.

import { address } from "./address.js";
import { byId, describeCost, inputById, withoutScopes } from "./text.js";

/** @import { CallNode } from "./call_tree.js" */
/** @import { Profile } from "./profile.js" */

/** One letter can match millions of frames, and nobody steps through more than these. */
const MOST_MATCHES = 100_000;

/** Each name in every form that the page shows. @type {WeakMap<Profile, string[][]>} */
const spellings = new WeakMap();

/**
 * For each name, whether the search finds it.
 * @param {Profile} profile
 * @param {string} text
 * @param {boolean} isPattern
 * @throws {SyntaxError}
 */
function matchNames(profile, text, isPattern) {
  const { names, shortNames } = profile.data;
  const all =
    spellings.get(profile) ??
    names.map((name, at) => {
      const forms = new Set([name, shortNames[at], withoutScopes(shortNames[at])]);
      return [...forms].map((form) => form.toLowerCase());
    });
  spellings.set(profile, all);
  if (isPattern) {
    const pattern = new RegExp(text, "i");
    return all.map((forms) => forms.some((form) => pattern.test(form)));
  }
  // A narrow frame cuts its name off with an ellipsis. Few keyboards have one.
  const typed = text.toLowerCase().replace(/(?<=.)(…|\.\.\.)$/, "");
  const pieces = [typed, typed.replaceAll("...", "…")];
  return all.map((forms) => forms.some((form) => pieces.some((piece) => form.includes(piece))));
}

export class Search {
  #box = inputById("search");
  /** @type {CallNode | undefined} */
  #root;
  #asked = "";
  #summary = "";
  /** @type {(() => CallNode)[] | undefined} */
  #found;
  #position = -1;
  #reveal;
  /** For each name, whether the search finds it. @type {boolean[] | null} */
  matches = null;

  /** @param {(node: CallNode) => void} reveal */
  constructor(reveal) {
    this.#reveal = reveal;
    const box = this.#box;
    box.addEventListener("input", () => address.change({ search: box.value || null }, "search"));
    box.addEventListener("keydown", ({ key, shiftKey }) => {
      if (key === "Enter") this.step(shiftKey ? -1 : 1);
    });
    byId("regex").addEventListener("change", () =>
      address.change({ regex: !address.has("regex") }),
    );
    byId("previous-match").addEventListener("click", () => this.step(-1));
    byId("next-match").addEventListener("click", () => this.step(1));
  }

  /** @param {CallNode} root */
  show(root) {
    const [typed, isPattern] = [address.get("search") ?? "", address.has("regex")];
    if (this.#box.value !== typed) this.#box.value = typed;
    inputById("regex").checked = isPattern;
    const asked = `${isPattern} ${typed.trim()}`;
    if (root === this.#root && asked === this.#asked) return;
    [this.#root, this.#asked, this.#found, this.#position] = [root, asked, undefined, -1];
    const { selection } = root;
    let cost = { weight: 0, base: 0 };
    this.matches = null;
    try {
      if (typed.trim()) this.matches = matchNames(selection.profile, typed.trim(), isPattern);
      if (this.matches) cost = selection.costWith(this.matches);
      const matched = `${describeCost(selection, cost.weight, cost.base)} matched`;
      this.#summary = cost.weight + cost.base > 0 ? matched : this.matches ? "no match" : "";
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      this.#summary = "not a regular expression";
    }
    byId("matched").textContent = this.#summary;
    byId("match-steps").hidden = cost.weight === 0;
  }

  /** @param {-1 | 1} direction */
  step(direction) {
    if (!this.matches || !this.#root) return;
    this.#found ??= this.#root.find(this.matches, MOST_MATCHES);
    const count = this.#found.length;
    if (count === 0) return;
    this.#position = (Math.max(this.#position + direction, -1) + count) % count;
    const more = count === MOST_MATCHES ? " or more" : "";
    byId("matched").textContent = `${this.#summary}, ${this.#position + 1} of ${count}${more}`;
    this.#reveal(this.#found[this.#position]());
  }
}
