// The profile, and what can be computed from it. There is no tree of all calls: a node's callees
// are worked out when it is first wide enough to be drawn.

/** pprof's mark on the samples of a difference that come from its base. */
export const BASE_LABEL = "pprof::base";
/** The name of the node that stands for all stacks. Those of labels' values count down from it. */
export const ROOT = -1;

export class Profile {
  /** @type {Map<string, number>} */
  #labelNames = new Map();
  /** By `ROOT` less the name. */
  rootTitles = ["all"];

  /** @param {Samples} data */
  constructor(data) {
    this.data = data;
    this.frameNames = Uint32Array.from(data.frames.names);
    this.kernelNames = new Set(data.kernelNames);
    this.lostNames = new Set(data.lostNames);
    const { frames, bounds } = expandStacks(data);
    /** The frames of all stacks, end to end and root first. */
    this.frames = frames;
    /** Stack `i` is from `bounds[i]` to `bounds[i + 1]`. */
    this.bounds = bounds;
    this.stackCount = bounds.length - 1;
  }

  /**
   * The name of the node for the samples that have the same value of `key` as `labels`.
   * @param {[string, string][]} labels
   * @param {string} key
   */
  labelName(labels, key) {
    const values = labels.filter((label) => label[0] === key).map((label) => label[1]);
    const title = values.length > 0 ? `${key}=${values.join()}` : `no ${key}`;
    const name = this.#labelNames.get(title) ?? ROOT + 1 - this.rootTitles.push(title);
    this.#labelNames.set(title, name);
    return name;
  }

  /** @param {number} stack */
  isLost(stack) {
    const [start, end] = [this.bounds[stack], this.bounds[stack + 1]];
    return end > start && this.lostNames.has(this.frameNames[this.frames[end - 1]]);
  }

  /** For each label, its values. */
  labelValues() {
    /** @type {Map<string, Set<string>>} */
    const values = new Map();
    for (const set of new Set(this.data.sampleLabels)) {
      for (const [key, value] of this.data.labelSets[set]) {
        values.set(key, (values.get(key) ?? new Set()).add(value));
      }
    }
    return values;
  }
}

/** @param {Samples} data */
function expandStacks({ stacks, frames: { locationEnds } }) {
  const { numbers, callees, calleeStarts } = stacks;
  const frames = new Uint32Array(stacks.frameCount);
  const bounds = [0];
  // For the root and each location of the stack in hand: the frames up to it, and its first callee.
  const depths = [0];
  const firstCallees = [0];
  for (let at = 0, previous = 0, end = 0; at < numbers.length; ) {
    const start = end;
    let level = numbers[at++];
    for (let shared = depths[level]; shared > 0; shared--) frames[end++] = frames[previous++];
    for (let count = numbers[at++]; count > 0; count--) {
      const location = callees[firstCallees[level] + numbers[at++]];
      const first = location === 0 ? 0 : locationEnds[location - 1];
      for (let frame = first; frame < locationEnds[location]; frame++) frames[end++] = frame;
      depths[++level] = end - start;
      firstCallees[level] = calleeStarts[location + 1];
    }
    bounds.push(end);
    previous = start;
  }
  return { frames, bounds: Uint32Array.from(bounds) };
}

/**
 * The samples of one type that pass the filters, added up in rows: one for each stack, or for each
 * sample if the graph is rooted by labels.
 */
export class Selection {
  /**
   * @param {Profile} profile
   * @param {number} type
   * @param {Map<string, string>} filters
   * @param {string[]} rootBy
   */
  constructor(profile, type, filters, rootBy) {
    const { types, labelSets, sampleStacks, sampleLabels, processLabels } = profile.data;
    const { unit, values } = types[type];
    this.profile = profile;
    this.unit = unit;
    this.rootDepth = rootBy.length;
    const rowCount = this.rootDepth > 0 ? values.length : profile.stackCount;
    this.weights = new Float64Array(rowCount);
    /** In a difference, what each row cost before. */
    this.base = new Float64Array(rowCount);
    this.repaired = new Float64Array(rowCount);
    this.truncated = new Float64Array(rowCount);
    /** The cost of lost samples, and in a difference that before. */
    this.lost = { weight: 0, base: 0 };
    const conditions = [...filters];
    this.sets = labelSets.map((labels) => {
      /** @type {(key: string, value: string) => boolean} */
      const has = (key, value) => labels.some((label) => label[0] === key && label[1] === value);
      /** @type {(key: string) => boolean} */
      const hasKey = (key) => labels.some((label) => label[0] === key);
      /** @type {(key: string) => boolean} */
      const isKnown = (key) => hasKey(key) || (hasKey("process") && processLabels.includes(key));
      const isRepaired = has("stack", "repaired");
      return {
        isKept: conditions.every(([key, value]) => has(key, value)),
        // A lost sample may lack the label to tell by.
        mayBelong: conditions.every(([key, value]) => has(key, value) || !isKnown(key)),
        ending: isRepaired ? this.repaired : has("stack", "truncated") ? this.truncated : null,
        rootNames: rootBy.map((key) => profile.labelName(labels, key)),
      };
    });
    for (let sample = 0; sample < values.length; sample++) {
      const { isKept, mayBelong, ending } = this.sets[sampleLabels[sample]];
      const isLost = profile.lostNames.size > 0 && profile.isLost(sampleStacks[sample]);
      const value = (isLost ? mayBelong : isKept) ? values[sample] : 0;
      const row = this.rootDepth > 0 ? sample : sampleStacks[sample];
      (value < 0 ? this.base : this.weights)[row] += Math.abs(value);
      if (ending && value > 0) ending[row] += value;
      if (isLost) this.lost[value < 0 ? "base" : "weight"] += Math.abs(value);
    }
    this.rows = Array.from(this.weights.keys()).filter(
      (row) => this.weights[row] > 0 || this.base[row] > 0,
    );
    const { weight, base } = this.root(false);
    this.isDifference = base > 0;
    /** What shares are shares of. */
    this.whole = this.isDifference ? base : weight;
  }

  /** @param {boolean} isInverted */
  root(isInverted) {
    const root = new CallNode(this, isInverted, ROOT, null);
    for (const row of this.rows) root.add(row);
    return root;
  }

  /** @param {number} row */
  stackOf(row) {
    return this.rootDepth > 0 ? this.profile.data.sampleStacks[row] : row;
  }

  /**
   * The name that a row has at a depth of the graph, if it gets that far.
   * @param {number} row
   * @param {number} depth
   * @param {boolean} isInverted
   */
  nameAt(row, depth, isInverted) {
    const { frames, bounds, frameNames, data } = this.profile;
    if (depth < this.rootDepth) return this.sets[data.sampleLabels[row]].rootNames[depth];
    const stack = this.stackOf(row);
    const level = depth - this.rootDepth;
    if (bounds[stack + 1] - bounds[stack] <= level) return undefined;
    return frameNames[frames[isInverted ? bounds[stack + 1] - 1 - level : bounds[stack] + level]];
  }

  /**
   * Self and total by function, line or instruction. Recursion counts once.
   * @param {ArrayLike<number>} keys one for each frame
   */
  costs(keys) {
    const { frames, bounds } = this.profile;
    let count = 0;
    for (let frame = 0; frame < keys.length; frame++) count = Math.max(count, keys[frame] + 1);
    const own = new Float64Array(count);
    const total = new Float64Array(count);
    const lastRow = new Int32Array(count).fill(-1);
    for (const row of this.rows) {
      const stack = this.stackOf(row);
      const weight = this.weights[row] - this.base[row];
      const end = bounds[stack + 1];
      for (let at = bounds[stack]; at < end; at++) {
        const key = keys[frames[at]];
        if (lastRow[key] !== row) total[key] += weight;
        lastRow[key] = row;
        if (at === end - 1) own[key] += weight;
      }
    }
    return { own, total };
  }

  /**
   * The cost of the stacks that have one of these names.
   * @param {boolean[]} matches
   */
  costWith(matches) {
    const keys = this.profile.frameNames.map((name) => Number(matches[name]));
    return this.costs(keys).total[1] ?? 0;
  }
}

/** A frame of the graph: the stacks that start, or if inverted end, with one sequence of names. */
export class CallNode {
  /** @type {number[]} */
  rows = [];
  depth = 0;
  weight = 0;
  base = 0;
  repaired = 0;
  truncated = 0;
  /** @type {CallNode[] | null} */
  #children = null;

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
  add(row) {
    this.rows.push(row);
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
    for (const row of this.rows) {
      const name = selection.nameAt(row, depth, isInverted);
      if (name === undefined) continue;
      if (child?.name !== name) child = byName.get(name);
      if (!child) {
        child = new CallNode(selection, isInverted, name, this);
        byName.set(name, child);
      }
      child.add(row);
    }
    this.rows = [];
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

  /**
   * The node of this tree that is nearest to where `other` is in its own.
   * @param {CallNode} other
   */
  follow(other) {
    let node = /** @type {CallNode} */ (this);
    for (const { name } of other.path().slice(1)) {
      const next = node.children().find((child) => child.name === name && child.weight > 0);
      if (!next) break;
      node = next;
    }
    return node;
  }
}
