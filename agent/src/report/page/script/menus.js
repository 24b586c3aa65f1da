// The menus: of sample types, of each label's values, of roots and of kinds of frame.

import { address } from "./address.js";
import { hasLabel, NOTE, PASSES } from "./profile.js";
import { byId, element, menuById, quantity } from "./text.js";

/** @import { Key } from "./address.js" */
/** @import { Profile } from "./profile.js" */
/** @import { Selection } from "./selection.js" */

/** pprof's mark on the samples of a difference that come from its base. */
const BASE_LABEL = "pprof::base";
/** These labels get the first menus. */
const USUAL_LABELS = ["process", "thread", "wait", "idle", "stack"];
/** In the two sides of a difference, these are equal only by chance. */
const ID_LABELS = ["pid", "tid", "ppid"];
/** A longer menu, of request ids say, is filled only if it is used. */
const SHORT_MENU = 200;

export class Menus {
  /** @type {Selection | undefined} */
  #selection;
  /** For each label that has a menu, its values. @type {Map<string, Set<string>>} */
  #labels = new Map();
  /** @type {Map<string, HTMLSelectElement>} */
  #menus = new Map();

  constructor() {
    for (const key of /** @type {const} */ (["type", "root", "frames"])) {
      byId(key).addEventListener("change", () => {
        const { value } = menuById(key);
        address.change(key === "frames" ? { frames: value || null, zoom: null } : { [key]: value });
      });
    }
  }

  /** @param {Selection} selection */
  show(selection) {
    if (selection === this.#selection) return;
    const { profile, query } = selection;
    if (profile !== this.#selection?.profile) this.#labels = labelsThatVary(profile);
    this.#selection = selection;
    const rank = (/** @type {string} */ key) => USUAL_LABELS.indexOf(key) >>> 0;
    // A filter from the address has a menu even where it selects nothing, or it could not be undone.
    const keys = [...new Set([...this.#labels.keys(), ...query.filters.keys()])];
    keys.sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
    if (`${keys}` !== `${[...this.#menus.keys()]}`) {
      this.#menus = new Map(keys.map((key) => [key, this.#newMenu(key)]));
      byId("filters").replaceChildren(
        ...[...this.#menus].map(([key, menu]) => element("label", `${key} `, menu)),
      );
    }
    for (const [key, menu] of this.#menus) this.#fill(key, menu);

    const scores = profile.scores(query.filters);
    const types = profile.data.types.map(({ name, unit }, type) => {
      const values = profile.values(type, query.range);
      let total = 0;
      for (let sample = 0; sample < values.length; sample++) {
        if (values[sample] <= 0) continue;
        const score =
          scores[profile.sampleLabels[sample]] + profile.isLost[profile.sampleStacks[sample]];
        if (score >= PASSES) total += values[sample];
      }
      return new Option(`${name} · ${quantity(total, unit)}`, name);
    });
    setOptions(menuById("type"), types, profile.data.types[query.type].name);
    const roots = new Set(["", ...keys, profile.data.rootBy.join(), query.rootBy.join()]);
    const rootOptions = [...roots].map(
      (root) => new Option(root.replaceAll(",", ", ") || "nothing", root),
    );
    setOptions(menuById("root"), rootOptions, query.rootBy.join());
    byId("root-by").hidden = roots.size === 1;
    const kinds = profile.data.frameKinds
      .filter((kind) => kind !== NOTE)
      .map((kind) => new Option(kind));
    setOptions(menuById("frames"), [new Option("all", ""), ...kinds], query.kind ?? "");
    byId("frame-kinds").hidden = kinds.length < 2 && !query.kind;
  }

  /** @param {string} key */
  #newMenu(key) {
    const menu = document.createElement("select");
    menu.name = key;
    menu.addEventListener("focus", () => menu.length > SHORT_MENU && this.#fill(key, menu));
    menu.addEventListener("change", () => {
      address.change({
        [/** @type {Key} */ (`where.${key}`)]: menu.selectedIndex > 0 && menu.value,
      });
    });
    return menu;
  }

  /**
   * Each value has what it would cost with the other filters, and the costliest is first.
   * @param {string} key
   * @param {HTMLSelectElement} menu
   */
  #fill(key, menu) {
    if (!this.#selection) return;
    const { profile, query, setCosts, unit } = this.#selection;
    const chosen = query.filters.get(key);
    const costs = new Map([...(this.#labels.get(key) ?? [])].map((value) => [value, 0]));
    const scores = profile.scores(new Map([...query.filters].filter(([other]) => other !== key)));
    for (const [set, labels] of profile.data.labelSets.entries()) {
      if (scores[set] < PASSES || setCosts[set] === 0) continue;
      for (const [other, value] of labels) {
        if (other === key) costs.set(value, (costs.get(value) ?? 0) + setCosts[set]);
      }
    }
    const sorted = [...costs].sort((a, b) => b[1] - a[1]).map(([value]) => value);
    const listed = new Set(menu === document.activeElement ? sorted : sorted.slice(0, SHORT_MENU));
    if (chosen !== undefined) listed.add(chosen);
    const options = document.createDocumentFragment();
    for (const value of listed) {
      options.append(new Option(`${value} · ${quantity(costs.get(value) ?? 0, unit)}`, value));
    }
    menu.replaceChildren(new Option("all", ""), options);
    menu.selectedIndex = chosen === undefined ? 0 : 1 + [...listed].indexOf(chosen);
    menu.classList.toggle("chosen", chosen !== undefined);
  }
}

/**
 * @param {HTMLSelectElement} menu
 * @param {HTMLOptionElement[]} options
 * @param {string} value
 */
function setOptions(menu, options, value) {
  menu.replaceChildren(...options);
  menu.value = value;
}

/**
 * The labels by which a filter would leave some samples out and keep others, with their values. In
 * a difference, it must keep some of both sides.
 * @param {Profile} profile
 */
function labelsThatVary({ data, sampleLabels }) {
  const isUsed = new Uint8Array(data.labelSets.length);
  for (const set of sampleLabels) isUsed[set] = 1;
  const sets = data.labelSets.filter((_, set) => isUsed[set]);
  /** For each value, the sides that have it, as bits. @type {Map<string, {sets: number, sides: Map<string, number>}>} */
  const found = new Map();
  for (const labels of sets) {
    const side = hasLabel(labels, BASE_LABEL, "true") ? 2 : 1;
    for (const [key, value] of labels) {
      const label = found.get(key) ?? { sets: 0, sides: new Map() };
      found.set(key, label);
      label.sets++;
      label.sides.set(value, (label.sides.get(value) ?? 0) | side);
    }
  }
  const hasTwoSides = found.has(BASE_LABEL) && !address.has("compare");
  const useful = [...found].filter(([key, { sets: count, sides }]) => {
    if (key === BASE_LABEL || (sides.size === 1 && count >= sets.length)) return false;
    return !hasTwoSides || (!ID_LABELS.includes(key) && [...sides.values()].includes(3));
  });
  return new Map(useful.map(([key, { sides }]) => [key, new Set(sides.keys())]));
}
