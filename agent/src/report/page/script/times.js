// When the cost of each sample arose: profile/times.rs has the meaning of each number.

/** @import { Span } from "./address.js" */
/** @import { Numbers } from "./packed.js" */

export class Times {
  #data;
  #numbers;
  /** The last few, since each view asks for the same. @type {Map<string, Float64Array>} */
  #cuts = new Map();

  /**
   * @param {Samples} data
   * @param {Numbers} numbers
   * @param {number} origin the profile's start, on the clock of the address
   */
  constructor(data, numbers, origin) {
    this.#data = data;
    this.#numbers = numbers;
    this.origin = origin;
    /** @type {Span} */
    this.span = [origin, origin + Math.max(Math.ceil(data.spanNanos / 1e3), 1) / 1e6];
  }

  /**
   * From the profile's start. The address has whole microseconds.
   * @param {number} seconds
   */
  nanos(seconds) {
    return Math.round((seconds - this.origin) * 1e6) * 1e3;
  }

  /** @param {number} nanos */
  seconds(nanos) {
    return this.origin + nanos / 1e9;
  }

  /**
   * How much of a range lies in the profile, and in no pause between its parts.
   * @param {Span | null} range
   */
  secondsIn(range) {
    const [from, to] = (range ?? this.span).map((time) => this.nanos(time));
    let nanos = 0;
    for (const [start, end] of this.#data.recordedNanos) {
      nanos += Math.max(0, Math.min(to, end) - Math.max(from, start));
    }
    return nanos / 1e9;
  }

  /** @param {number} type */
  of(type) {
    const times = this.#data.types[type]?.times;
    if (!times) return null;
    return {
      /** @type {(thread: number) => [first: number, end: number]} */
      ofThread: (thread) => [times.threadEnds[thread - 1] ?? 0, times.threadEnds[thread]],
      samples: this.#numbers.indices(times.samples),
      starts: this.#numbers.floats(times.starts),
      lengths: this.#numbers.floats(times.lengths),
      amounts: this.#numbers.floats(times.amounts),
    };
  }

  /**
   * Each sample's value within a range, as `--range` gives it: a wait is split at the edges, and a
   * gauge has its level at the end.
   * @param {number} type
   * @param {Span} range
   */
  cut(type, range) {
    const times = this.of(type);
    const key = `${type} ${range}`;
    if (!times || this.#cuts.has(key)) return this.#cuts.get(key) ?? null;
    const { samples, starts, lengths, amounts } = times;
    const isFromStart = this.#data.types[type].isGauge || range[0] <= this.span[0];
    const from = isFromStart ? -Infinity : this.nanos(range[0]);
    const to = range[1] >= this.span[1] ? Infinity : this.nanos(range[1]);
    const values = new Float64Array(this.#data.sampleStacks.count);
    for (let at = 0; at < samples.length; at++) {
      const start = starts[at];
      const end = start + lengths[at];
      if (start >= to || end < from) continue;
      const isInside = start >= from && end <= to;
      const share = isInside ? 1 : (Math.min(end, to) - Math.max(start, from)) / lengths[at];
      values[samples[at]] += amounts[at] * share;
    }
    if (this.#cuts.size >= 2 * this.#data.types.length) this.#cuts.clear();
    this.#cuts.set(key, values);
    return values;
  }
}
