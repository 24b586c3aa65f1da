// The profile, and what can be computed from it. There is no tree of all calls: a node's callees
// are worked out when it is first wide enough to be drawn.

/** pprof's mark on the samples of a difference that come from its base. */
export const BASE_LABEL = "pprof::base";
/** The name of the node that stands for all stacks. */
export const ROOT = -1;

export class Profile {
  /** @param {Samples} data */
  constructor(data) {
    this.data = data;
    this.siteNames = Uint32Array.from(data.sites.names);
    this.kernelNames = new Set(data.kernelNames);
    const { sites, bounds } = expandStacks(data);
    /** The frames of all stacks, end to end and root first. */
    this.sites = sites;
    /** Stack `i` is from `bounds[i]` to `bounds[i + 1]`. */
    this.bounds = bounds;
    this.stackCount = bounds.length - 1;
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
function expandStacks({ stacks, sites: { locationEnds } }) {
  const { numbers, callees, calleeStarts } = stacks;
  const sites = new Uint32Array(stacks.frameCount);
  const bounds = [0];
  // For the root and each location of the stack in hand: the frames up to it, and its first callee.
  const depths = [0];
  const firstCallees = [0];
  for (let at = 0, previous = 0, end = 0; at < numbers.length; ) {
    const start = end;
    let level = numbers[at++];
    for (let shared = depths[level]; shared > 0; shared--) sites[end++] = sites[previous++];
    for (let count = numbers[at++]; count > 0; count--) {
      const location = callees[firstCallees[level] + numbers[at++]];
      const first = location === 0 ? 0 : locationEnds[location - 1];
      for (let site = first; site < locationEnds[location]; site++) sites[end++] = site;
      depths[++level] = end - start;
      firstCallees[level] = calleeStarts[location + 1];
    }
    bounds.push(end);
    previous = start;
  }
  return { sites, bounds: Uint32Array.from(bounds) };
}

/** The samples of one type that pass the filters, added up by stack. */
export class Selection {
  /**
   * @param {Profile} profile
   * @param {number} type
   * @param {Map<string, string>} filters
   */
  constructor(profile, type, filters) {
    const { types, labelSets, sampleStacks, sampleLabels } = profile.data;
    const { unit, values } = types[type];
    this.profile = profile;
    this.unit = unit;
    this.weights = new Float64Array(profile.stackCount);
    /** In a difference, what each stack cost before. */
    this.base = new Float64Array(profile.stackCount);
    this.repaired = new Float64Array(profile.stackCount);
    this.truncated = new Float64Array(profile.stackCount);
    const sets = labelSets.map((labels) => {
      /** @type {(key: string, value: string) => boolean} */
      const has = (key, value) => labels.some((label) => label[0] === key && label[1] === value);
      const isRepaired = has("stack", "repaired");
      return {
        isKept: [...filters].every(([key, value]) => has(key, value)),
        ending: isRepaired ? this.repaired : has("stack", "truncated") ? this.truncated : null,
      };
    });
    for (let sample = 0; sample < values.length; sample++) {
      const { isKept, ending } = sets[sampleLabels[sample]];
      const value = isKept ? values[sample] : 0;
      (value < 0 ? this.base : this.weights)[sampleStacks[sample]] += Math.abs(value);
      if (ending && value > 0) ending[sampleStacks[sample]] += value;
    }
    this.stacks = Array.from(this.weights.keys()).filter(
      (stack) => this.weights[stack] > 0 || this.base[stack] > 0,
    );
    const { weight, base } = this.root(false);
    this.isDifference = base > 0;
    /** What shares are shares of. */
    this.whole = this.isDifference ? base : weight;
  }

  /** @param {boolean} isInverted */
  root(isInverted) {
    const root = new CallNode(this, isInverted, ROOT, null);
    for (const stack of this.stacks) root.add(stack);
    return root;
  }

  /**
   * Self and total by function, line or instruction. Recursion counts once.
   * @param {ArrayLike<number>} keys one for each site
   */
  costs(keys) {
    const { sites, bounds } = this.profile;
    let count = 0;
    for (let site = 0; site < keys.length; site++) count = Math.max(count, keys[site] + 1);
    const own = new Float64Array(count);
    const total = new Float64Array(count);
    const lastStack = new Int32Array(count).fill(-1);
    for (const stack of this.stacks) {
      const weight = this.weights[stack] - this.base[stack];
      const end = bounds[stack + 1];
      for (let at = bounds[stack]; at < end; at++) {
        const key = keys[sites[at]];
        if (lastStack[key] !== stack) total[key] += weight;
        lastStack[key] = stack;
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
    const keys = this.profile.siteNames.map((name) => Number(matches[name]));
    return this.costs(keys).total[1] ?? 0;
  }
}

/** A frame of the graph: the stacks that start, or if inverted end, with one sequence of names. */
export class CallNode {
  /** @type {number[]} */
  stacks = [];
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

  /** @param {number} stack */
  add(stack) {
    this.stacks.push(stack);
    this.weight += this.selection.weights[stack];
    this.base += this.selection.base[stack];
    this.repaired += this.selection.repaired[stack];
    this.truncated += this.selection.truncated[stack];
  }

  get text() {
    return this.name === ROOT ? "all" : this.selection.profile.data.names[this.name];
  }

  get briefText() {
    return this.selection.profile.data.briefNames[this.name] ?? this.text;
  }

  /** The widest first. */
  children() {
    if (this.#children) return this.#children;
    const { selection, isInverted, depth } = this;
    const { sites, bounds, siteNames } = selection.profile;
    /** @type {Map<number, CallNode>} */
    const byName = new Map();
    /** @type {CallNode | undefined} */
    let child;
    for (const stack of this.stacks) {
      if (bounds[stack + 1] - bounds[stack] <= depth) continue;
      const at = isInverted ? bounds[stack + 1] - 1 - depth : bounds[stack] + depth;
      const name = siteNames[sites[at]];
      if (child?.name !== name) child = byName.get(name);
      if (!child) {
        child = new CallNode(selection, isInverted, name, this);
        byName.set(name, child);
      }
      child.add(stack);
    }
    this.stacks = [];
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
