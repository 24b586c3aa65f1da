// The profile: its names, stacks and samples.

import { Numbers, unpackJson } from "./packed.js";
import { Times } from "./times.js";

/** @import { Filters, Span } from "./address.js" */
/** @typedef {[key: string, value: string][]} Labels */
/**
 * The frames of all stacks, end to end and root first. Stack `i` is from `bounds[i]` to
 * `bounds[i + 1]`.
 * @typedef {{frames: Uint32Array, bounds: Uint32Array}} Stacks
 */

/** The name of the node that stands for all stacks. Those of labels' values count down from it. */
export const ROOT = -1;
/** The kind of frames that stand for no code, such as `[truncated: depth]`. */
export const NOTE = "note";
/** A sample passes the filters if its labels' score, plus one if it is lost, reaches this. */
export const PASSES = 2;

export class Profile {
  /** @type {Map<string, number>} */
  #labelNames = new Map();
  /** @type {Map<string | null, Stacks>} */
  #stacks = new Map();
  /** @type {Promise<Record<number, Listing | undefined>> | undefined} */
  #listings;
  #packedListings;
  #numbers;
  /** By `ROOT` less the name. */
  rootTitles = ["all"];

  /**
   * @param {Packed} packed
   * @param {boolean} hasClockTimes whether times count from the epoch, or from the profile's start
   */
  static async unpack({ samples, numbers, listings }, hasClockTimes) {
    const parts = await Promise.all([unpackJson(samples), Numbers.unpack(numbers)]);
    return new Profile(...parts, listings, hasClockTimes);
  }

  /**
   * @param {Samples} data
   * @param {Numbers} numbers
   * @param {string} listings
   * @param {boolean} hasClockTimes
   */
  constructor(data, numbers, listings, hasClockTimes) {
    this.data = data;
    this.#numbers = numbers;
    this.#packedListings = listings;
    this.frameNames = Uint32Array.from(data.frames.names);
    /** Samples are in the order of their stacks. */
    this.sampleStacks = numbers.indices(data.sampleStacks);
    this.sampleLabels = numbers.indices(data.sampleLabels);
    const { frames, bounds } = expandStacks(data, numbers.indices(data.stacks.numbers));
    this.#stacks.set(null, { frames, bounds });
    this.lostNames = new Set(data.lostNames);
    /** For each stack, 1 if it stands for lost samples. */
    this.isLost = new Uint8Array(bounds.length - 1);
    for (let stack = 0; this.lostNames.size > 0 && stack < this.isLost.length; stack++) {
      const end = bounds[stack + 1];
      const isLost = end > bounds[stack] && this.lostNames.has(this.frameNames[frames[end - 1]]);
      this.isLost[stack] = Number(isLost);
    }
    /** For each sample, its waker's place in `data.wakers`, or -1. */
    this.sampleWakers = numbers.indices(data.sampleWakers);
    const origin = hasClockTimes ? data.startSeconds : 0;
    this.times = data.threads.length > 0 ? new Times(data, numbers, origin) : null;
  }

  /**
   * With only the frames of one kind, or with all.
   * @param {string | null} kind
   * @returns {Stacks}
   */
  stacks(kind) {
    const known = this.#stacks.get(kind);
    if (known) return known;
    const all = this.stacks(null);
    const { frameKinds, frames: table } = this.data;
    const isKept = table.kinds.map((at) => frameKinds[at] === kind || frameKinds[at] === NOTE);
    const frames = new Uint32Array(all.frames.length);
    const bounds = new Uint32Array(all.bounds.length);
    for (let stack = 1, at = 0, end = 0; stack < bounds.length; bounds[stack++] = end) {
      for (; at < all.bounds[stack]; at++) {
        if (isKept[all.frames[at]]) frames[end++] = all.frames[at];
      }
    }
    this.#stacks.set(kind, { frames, bounds });
    return { frames, bounds };
  }

  /**
   * Root first.
   * @param {string | null} kind
   * @param {number} stack
   */
  framesIn(kind, stack) {
    const { frames, bounds } = this.stacks(kind);
    return frames.subarray(bounds[stack], bounds[stack + 1]);
  }

  /** @param {number} frame */
  kindOf(frame) {
    return this.data.frameKinds[this.data.frames.kinds[frame]];
  }

  /**
   * Each sample's value within a range of time. A type that has no times is whole.
   * @param {number} type
   * @param {Span | null} range
   * @returns {Float64Array}
   */
  values(type, range) {
    const { values, parts } = this.data.types[type];
    if (parts.length > 0) {
      const sum = new Float64Array(this.sampleStacks.length);
      for (const part of parts.map((part) => this.values(part, range))) {
        for (let sample = 0; sample < sum.length; sample++) sum[sample] += part[sample];
      }
      return sum;
    }
    return (range && this.times?.cut(type, range)) ?? this.#numbers.floats(values);
  }

  /** @param {string | null} name */
  typeNamed(name) {
    return this.data.types.findIndex((type) => type.name === name);
  }

  /**
   * @param {number} type
   * @returns {boolean}
   */
  hasTimes(type) {
    const { parts, times } = this.data.types[type];
    return parts.length > 0 ? parts.every((part) => this.hasTimes(part)) : times !== null;
  }

  /** @param {number} name */
  async listing(name) {
    this.#listings ??= unpackJson(this.#packedListings);
    return (await this.#listings)[name];
  }

  /**
   * The name of the node for the samples that have the same value of `key` as `labels`.
   * @param {Labels} labels
   * @param {string} key
   */
  labelName(labels, key) {
    const values = labels.filter((label) => label[0] === key).map((label) => label[1]);
    const title = values.length > 0 ? `${key}=${values.join()}` : `no ${key}`;
    const name = this.#labelNames.get(title) ?? ROOT + 1 - this.rootTitles.push(title);
    this.#labelNames.set(title, name);
    return name;
  }

  /**
   * For each set of labels: `PASSES`, or one less if a lost sample lacks the labels to tell by.
   * @param {Filters} filters
   */
  scores(filters) {
    const { labelSets, processLabels } = this.data;
    const conditions = [...filters];
    return Uint8Array.from(labelSets, (labels) => {
      const failed = conditions.filter(([key, value]) => !hasLabel(labels, key, value));
      if (failed.length === 0) return PASSES;
      const isKnown = (/** @type {string} */ key) =>
        labelValue(labels, processLabels.includes(key) ? "process" : key) !== undefined ||
        labelValue(labels, key) !== undefined;
      return failed.some(([key]) => isKnown(key)) ? 0 : PASSES - 1;
    });
  }
}

/**
 * @param {Labels} labels
 * @param {string} key
 */
export function labelValue(labels, key) {
  return labels.find((label) => label[0] === key)?.[1];
}

/**
 * @param {Labels} labels
 * @param {string} key
 * @param {string} value
 */
export function hasLabel(labels, key, value) {
  return labels.some((label) => label[0] === key && label[1] === value);
}

/**
 * @param {Samples} data
 * @param {Int32Array} numbers
 */
function expandStacks({ stacks, frames: { locationEnds } }, numbers) {
  const { callees, calleeStarts } = stacks;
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
