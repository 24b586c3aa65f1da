// The samples that the user has selected, and what they cost.

import { hasLabel, PASSES } from "./profile.js";

/** @import { Filters, Span } from "./address.js" */
/** @import { Profile } from "./profile.js" */
/** @import { Costs } from "./text.js" */
/**
 * @typedef {object} Query
 * @property {number} type
 * @property {Filters} filters
 * @property {Span | null} range
 * @property {string | null} kind of the frames that are shown
 * @property {string[]} rootBy
 * @property {{filters: Filters, range: Span | null, factor: number} | null} base The factor is
 *   negative where the profile is itself a difference, whose base has negative values.
 */

/** Adds the samples up in rows: one for each stack under each root of the graph. */
export class Selection {
  /** @type {{now: Costs, base: Costs} | undefined} */
  #functionCosts;
  rowCount = 0;
  /** The cost of all rows, and in a difference that before. */
  all = { weight: 0, base: 0 };
  lost = { weight: 0, base: 0 };

  /**
   * @param {Profile} profile
   * @param {Query} query
   */
  constructor(profile, query) {
    const { types, labelSets } = profile.data;
    this.profile = profile;
    this.query = query;
    this.unit = types[query.type].unit;
    this.stacks = profile.stacks(query.kind);
    /** The names with which each root starts. @type {number[][]} */
    this.roots = [];
    const setRoots = this.#rootOfEachSet();
    // Samples are sorted by stack.
    const most = Math.min(profile.sampleStacks.length, profile.isLost.length * this.roots.length);
    this.rowStacks = new Int32Array(most);
    this.rowRoots = new Int32Array(most);
    this.weights = new Float64Array(most);
    /** In a difference, what each row cost before. */
    this.base = new Float64Array(most);
    this.repaired = new Float64Array(most);
    this.truncated = new Float64Array(most);
    /** What each set of labels costs in the range of time, whatever the filters. */
    this.setCosts = new Float64Array(labelSets.length);
    this.#addSamples(setRoots);
    this.isDifference = query.base !== null || this.all.base > 0;
    /** What shares are shares of. */
    this.whole = this.all.weight;
  }

  #rootOfEachSet() {
    /** @type {Map<string, number>} */
    const known = new Map();
    return Int32Array.from(this.profile.data.labelSets, (labels) => {
      const names = this.query.rootBy.map((key) => this.profile.labelName(labels, key));
      const root = known.get(names.join()) ?? this.roots.push(names) - 1;
      known.set(names.join(), root);
      return root;
    });
  }

  /** @param {Int32Array} setRoots */
  #addSamples(setRoots) {
    const { profile, query, rowStacks, rowRoots, weights, base, setCosts, all, lost } = this;
    const { sampleStacks, sampleLabels, isLost } = profile;
    const [values, scores] = [
      profile.values(query.type, query.range),
      profile.scores(query.filters),
    ];
    const baseValues = query.base ? profile.values(query.type, query.base.range) : values;
    const baseScores = query.base ? profile.scores(query.base.filters) : scores;
    const factor = query.base?.factor ?? -1;
    const endings = profile.data.labelSets.map((labels) => {
      if (hasLabel(labels, "stack", "repaired")) return this.repaired;
      return hasLabel(labels, "stack", "truncated") ? this.truncated : null;
    });
    const lastRows = new Int32Array(this.roots.length).fill(-1);
    for (let sample = 0; sample < values.length; sample++) {
      if (values[sample] === 0 && baseValues[sample] === 0) continue;
      const stack = sampleStacks[sample];
      const set = sampleLabels[sample];
      const value = Math.max(0, values[sample]);
      const weight = scores[set] + isLost[stack] >= PASSES ? value : 0;
      const isInBase = baseScores[set] + isLost[stack] >= PASSES;
      const before = isInBase ? Math.max(0, baseValues[sample] * factor) : 0;
      setCosts[set] += value;
      if (weight === 0 && before === 0) continue;
      const root = setRoots[set];
      let row = lastRows[root];
      if (row < 0 || rowStacks[row] !== stack) {
        row = lastRows[root] = this.rowCount++;
        rowStacks[row] = stack;
        rowRoots[row] = root;
      }
      weights[row] += weight;
      base[row] += before;
      all.weight += weight;
      all.base += before;
      const ending = endings[set];
      if (ending) ending[row] += weight;
      if (isLost[stack]) {
        lost.weight += weight;
        lost.base += before;
      }
    }
  }

  /**
   * The name that a row has at a depth of the graph, if it gets that far.
   * @param {number} row
   * @param {number} depth
   * @param {boolean} isInverted
   */
  nameAt(row, depth, isInverted) {
    if (depth < this.query.rootBy.length) return this.roots[this.rowRoots[row]][depth];
    const frame = this.frameAt(row, depth, isInverted);
    return frame < 0 ? undefined : this.profile.frameNames[frame];
  }

  /**
   * The same for its frame, or -1.
   * @param {number} row
   * @param {number} depth
   * @param {boolean} isInverted
   */
  frameAt(row, depth, isInverted) {
    const { frames, bounds } = this.stacks;
    const level = depth - this.query.rootBy.length;
    const stack = this.rowStacks[row];
    if (level < 0 || bounds[stack + 1] - bounds[stack] <= level) return -1;
    return frames[isInverted ? bounds[stack + 1] - 1 - level : bounds[stack] + level];
  }

  get functionCosts() {
    this.#functionCosts ??= this.costs(this.profile.frameNames);
    return this.#functionCosts;
  }

  /**
   * Self and total by function, line or instruction. Recursion counts once.
   * @param {ArrayLike<number>} keys one for each frame
   */
  costs(keys) {
    let count = 0;
    for (let frame = 0; frame < keys.length; frame++) count = Math.max(count, keys[frame] + 1);
    const [now, base] = [this.weights, this.base].map((weights) => this.#add(keys, count, weights));
    return { now, base };
  }

  /**
   * @param {ArrayLike<number>} keys
   * @param {number} count
   * @param {Float64Array} weights
   * @returns {Costs}
   */
  #add(keys, count, weights) {
    const { frames, bounds } = this.stacks;
    const own = new Float64Array(count);
    const total = new Float64Array(count);
    const lastRow = new Int32Array(count).fill(-1);
    for (let row = 0, weight = 0; row < this.rowCount; row++) {
      const stack = this.rowStacks[row];
      weight += weights[row];
      // The rows of one stack follow each other, so it is walked once.
      if (weight === 0 || (row + 1 < this.rowCount && this.rowStacks[row + 1] === stack)) continue;
      const end = bounds[stack + 1];
      for (let at = bounds[stack]; at < end; at++) {
        const key = keys[frames[at]];
        if (lastRow[key] !== row) total[key] += weight;
        lastRow[key] = row;
        if (at === end - 1) own[key] += weight;
      }
      weight = 0;
    }
    return { own, total };
  }

  /**
   * The cost of the stacks that have one of these names.
   * @param {boolean[]} matches
   */
  costWith(matches) {
    const { now, base } = this.costs(this.profile.frameNames.map((name) => Number(matches[name])));
    return { weight: now.total[1] ?? 0, base: base.total[1] ?? 0 };
  }

  /**
   * What comes next after a chain of calls, with the cost of the stacks in which it does. A function
   * that calls itself is one link.
   * @param {number[]} chain
   * @param {-1 | 1} step towards callers, or towards callees
   */
  neighbours(chain, step) {
    const { frames, bounds } = this.stacks;
    const { frameNames } = this.profile;
    /** @type {Map<number, {name: number, weight: number, base: number, row: number}>} */
    const found = new Map();
    for (let row = 0; row < this.rowCount; row++) {
      const start = bounds[this.rowStacks[row]];
      const end = bounds[this.rowStacks[row] + 1];
      /** @type {(at: number) => number} */
      const nameAt = (at) => (at >= start && at < end ? frameNames[frames[at]] : -1);
      for (let first = start; first < end; first++) {
        if (frameNames[frames[first]] !== chain[0] || nameAt(first - step) === chain[0]) continue;
        let [at, links] = [first, 0];
        for (; nameAt(at) === chain[links]; links++) while (nameAt(at) === chain[links]) at += step;
        const name = nameAt(at);
        if (links < chain.length || name < 0) continue;
        const next = found.get(name) ?? { name, weight: 0, base: 0, row: -1 };
        if (next.row === row) continue;
        next.weight += this.weights[row];
        next.base += this.base[row];
        next.row = row;
        found.set(name, next);
      }
    }
    return [...found.values()].sort(
      (a, b) => Math.abs(b.weight - b.base) - Math.abs(a.weight - a.base),
    );
  }
}
