// The timeline's tracks, and what each holds in every column of pixels.

import { hasLabel, labelValue } from "./profile.js";
import { quantity } from "./text.js";

/** @import { Span } from "./address.js" */
/** @import { Labels, Profile } from "./profile.js" */
/** @import { Times } from "./times.js" */
/** @typedef {"running" | "runnable" | "waiting"} Activity */
/** @typedef {{activity: Activity, wait: string, isIdle: boolean, title: string}} ThreadState */
/**
 * @typedef {object} Track
 * @property {string} title
 * @property {Labels} filters that select it
 * @property {number[]} threads
 * @property {number} work its time running, runnable or held up, by which tracks are sorted
 * @property {Track[]} children
 * @property {number} [type] for a track that shows one sample type, and not the threads' states
 */

/** @type {[type: string, Activity][]} */
const ACTIVITIES = [
  ["cpu", "running"],
  ["sched_delay", "runnable"],
  ["off_cpu", "waiting"],
];

const COUNTS_OF_OTHER_TRACKS = ["samples", "waits", "alloc_objects"];

export class Tracks {
  /** @type {ThreadState[]} */
  states = [];

  /**
   * @param {Profile} profile
   * @param {Times} times
   */
  constructor(profile, times) {
    this.profile = profile;
    this.times = times;
    /** The sample types that tell what a thread did. Waits come last, and are the most exact. */
    this.activities = ACTIVITIES.flatMap(([name, activity]) => {
      const type = profile.typeNamed(name);
      const timed = times.of(type);
      if (!timed) return [];
      const values = profile.values(type, null);
      const setStates = new Int32Array(profile.data.labelSets.length).fill(-1);
      const work = new Float64Array(profile.data.threads.length);
      for (let sample = 0; sample < values.length; sample++) {
        const set = profile.sampleLabels[sample];
        if (values[sample] === 0) continue;
        if (setStates[set] < 0) setStates[set] = this.#state(activity, profile.data.labelSets[set]);
        if (!this.states[setStates[set]].isIdle)
          work[profile.data.setThreads[set]] += values[sample];
      }
      // Looked up once, since it takes most of the time of drawing a track.
      const states = new Int16Array(timed.samples.length);
      for (let at = 0; at < states.length; at++)
        states[at] = setStates[profile.sampleLabels[timed.samples[at]]];
      return [{ ...timed, activity, type, states, work }];
    });
    /** By their place in the profile. */
    this.threads = profile.data.threads.map((set, thread) => {
      const work = this.activities.reduce((sum, { work }) => sum + work[thread], 0);
      return { ...identify(profile.data.labelSets[set], "thread", "tid"), threads: [thread], work };
    });
    this.processes = this.#processes();
  }

  /**
   * @param {Activity} activity
   * @param {Labels} labels
   */
  #state(activity, labels) {
    const wait = activity === "waiting" ? (labelValue(labels, "wait") ?? "other") : "";
    const isIdle = activity === "waiting" && hasLabel(labels, "idle", "yes");
    const title = isIdle ? `idle in ${wait}` : wait ? `waiting: ${wait}` : activity;
    const known = this.states.findIndex((state) => state.title === title);
    return known >= 0 ? known : this.states.push({ activity, wait, isIdle, title }) - 1;
  }

  #processes() {
    const { threads, labelSets, types } = this.profile.data;
    /** @type {Map<string, Track>} */
    const byId = new Map();
    for (const thread of this.threads.toSorted((a, b) => b.work - a.work)) {
      const identity = identify(labelSets[threads[thread.threads[0]]], "process", "pid");
      const id = identity.filters.join();
      const process = byId.get(id) ?? { ...identity, threads: [], work: 0, children: [] };
      byId.set(id, process);
      process.threads.push(...thread.threads);
      process.work += thread.work;
      thread.filters.unshift(...process.filters);
      if (this.activities.some((timed) => isIn(timed, thread.threads)))
        process.children.push(thread);
    }
    for (const [type, { name, unit, isGauge }] of types.entries()) {
      const isCounted = !isGauge && unit === "count" && !COUNTS_OF_OTHER_TRACKS.includes(name);
      const timed = (isCounted || (isGauge && unit === "bytes")) && this.times.of(type);
      for (const process of byId.values()) {
        if (!timed || !isIn(timed, process.threads)) continue;
        process.children.unshift({ ...process, title: name, children: [], type });
      }
    }
    return [...byId.values()].sort((a, b) => b.work - a.work);
  }

  /**
   * For each state, the mean number of these threads that were in it in each column.
   * @param {number[]} threads
   * @param {Span} span
   * @param {number} columns
   */
  occupancy(threads, span, columns) {
    const from = this.times.nanos(span[0]);
    const scale = columns / (this.times.nanos(span[1]) - from);
    const all = this.states.map(() => new Float32Array(columns));
    for (const activity of this.activities) {
      for (const thread of threads) addOccupancy(activity, thread, from, scale, all);
    }
    return all;
  }

  /**
   * A gauge's level at the end of each column, or another type's cost per second in it.
   * @param {number} type
   * @param {number[]} threads
   * @param {Span} span
   * @param {number} columns
   */
  levels(type, threads, span, columns) {
    const levels = new Float64Array(columns);
    const timed = this.times.of(type);
    if (!timed) return levels;
    const { isGauge } = this.profile.data.types[type];
    const from = this.times.nanos(span[0]);
    const scale = columns / (this.times.nanos(span[1]) - from);
    for (const thread of threads) {
      for (let [at, end] = timed.ofThread(thread); at < end; at++) {
        const left = (timed.starts[at] - from) * scale;
        const width = timed.lengths[at] * scale;
        if (!isGauge && left < 0 && left + width <= 0) continue;
        let reached = isGauge || left >= 0 ? 0 : -left / width;
        for (let x = Math.max(0, Math.floor(left)); reached < 1 && x < columns; x++) {
          const share = x + 1 >= left + width ? 1 : (x + 1 - left) / width;
          levels[x] += timed.amounts[at] * (share - reached);
          reached = share;
        }
      }
    }
    if (!isGauge) return levels.map((cost) => cost * scale * 1e9);
    for (let x = 1; x < columns; x++) levels[x] += levels[x - 1];
    return levels;
  }

  /**
   * @param {number} type
   * @param {number} level
   */
  levelText(type, level) {
    const { unit, isGauge } = this.profile.data.types[type];
    return quantity(Math.round(level), unit) + (isGauge ? "" : "/s");
  }

  /**
   * The wait of a thread that is nearest to a time, if one is within `reach` seconds. One that held
   * work up is preferred.
   * @param {number} thread
   * @param {number} time
   * @param {number} reach
   * @returns {Span | undefined}
   */
  waitAt(thread, time, reach) {
    const waits = this.activities.find(({ activity }) => activity === "waiting");
    if (!waits) return;
    const { starts, lengths, states } = waits;
    const nanos = this.times.nanos(time);
    let [best, bestScore] = [-1, 0];
    for (let [at, end] = waits.ofThread(thread); at < end; at++) {
      const distance = Math.max(starts[at] - nanos, nanos - starts[at] - lengths[at]);
      if (distance > reach * 1e9) continue;
      const isIdle = this.states[states[at]]?.isIdle;
      const score = isIdle ? 1 : 1 + lengths[at];
      if (score > bestScore) [best, bestScore] = [at, score];
    }
    if (best < 0) return;
    return [this.times.seconds(starts[best]), this.times.seconds(starts[best] + lengths[best])];
  }
}

/**
 * @param {Tracks["activities"][number]} activity
 * @param {number} thread
 * @param {number} from the time of the first column
 * @param {number} scale columns in a nanosecond
 * @param {Float32Array[]} layers the columns of each state
 */
function addOccupancy({ ofThread, starts, lengths, amounts, states }, thread, from, scale, layers) {
  const [first, end] = ofThread(thread);
  const columns = layers[0]?.length ?? 0;
  for (let at = first; at < end; at++) {
    // A tick of the timer stands for the time just before it.
    const length = lengths[at] || amounts[at];
    const right = (starts[at] + lengths[at] - from) * scale;
    const left = right - length * scale;
    if (right <= 0 || left >= columns || states[at] < 0) continue;
    const sums = layers[states[at]];
    let x = left > 0 ? left | 0 : 0;
    if (left >= 0 && right <= x + 1) {
      sums[x] += amounts[at] * scale;
      continue;
    }
    const density = amounts[at] / length;
    for (; x < right && x < columns; x++) {
      sums[x] += (Math.min(right, x + 1) - Math.max(left, x)) * density;
    }
  }
}

/**
 * @param {{ofThread: (thread: number) => number[]}} timed
 * @param {number[]} threads
 */
function isIn({ ofThread }, threads) {
  return threads.map(ofThread).some(([first, end]) => first < end);
}

/**
 * The title of a thread or a process, and the filter that selects it.
 * @param {Labels} labels
 * @param {string} nameKey
 * @param {string} idKey
 */
export function identify(labels, nameKey, idKey) {
  const [name, id] = [labelValue(labels, nameKey), labelValue(labels, idKey)];
  /** @type {Labels} */
  const filters = id ? [[idKey, id]] : name ? [[nameKey, name]] : [];
  const title = [name, id].filter(Boolean).join(" ") || `no ${nameKey}`;
  return { title, filters, children: /** @type {Track[]} */ ([]) };
}
