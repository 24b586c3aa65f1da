// All that the user has chosen. It lives in the address, after the #, so that a reload, Back and a
// copied link give the same view. Controls only change it, and the page is drawn from it.

/** @typedef {[from: number, to: number]} Span in seconds */
/** @typedef {Map<string, string>} Filters a value for some labels */
/** @typedef {"where" | "base"} Side */
/** @typedef {"range" | "base-range" | "shown" | "time" | "charted"} SpanKey */
/**
 * @typedef {SpanKey | `${Side}.${string}` | "type" | "root" | "frames" | "invert" | "graph" | "zoom"
 *   | "function" | "detail" | "sort" | "search" | "regex" | "compare" | "by"} Key
 */
/** @typedef {Partial<Record<Key, string | Span | boolean | null>>} Changes null or false unsets */

/** Browsers refuse to rewrite the address as often as a wheel turns. */
const SETTLE_MILLISECONDS = 150;

class Address {
  #values = new URLSearchParams(location.hash.slice(1));
  #gesture = "";
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #unwritten;
  onChange = () => {};

  constructor() {
    addEventListener("popstate", () => {
      clearTimeout(this.#unwritten);
      this.#unwritten = undefined;
      this.#values = new URLSearchParams(location.hash.slice(1));
      this.#gesture = "";
      this.onChange();
    });
  }

  /** @param {Key} key */
  get(key) {
    return this.#values.get(key);
  }

  /** @param {Key} key */
  has(key) {
    return this.#values.has(key);
  }

  /**
   * @param {SpanKey} key
   * @returns {Span | null}
   */
  span(key) {
    const [from, to] = (this.get(key) ?? "").split("..").map(Number);
    return from < to && Number.isFinite(to - from) ? [from, to] : null;
  }

  /**
   * @param {Side} side
   * @returns {Filters}
   */
  filters(side) {
    const own = [...this.#values].filter(([key]) => key.startsWith(`${side}.`));
    return new Map(own.map(([key, value]) => [key.slice(side.length + 1), value]));
  }

  /**
   * The changes that leave a side with just these filters.
   * @param {Side} side
   * @param {Iterable<[string, string]>} filters
   * @returns {Changes}
   */
  replacing(side, filters) {
    const old = [...this.filters(side).keys()].map((key) => [key, null]);
    return Object.fromEntries([...old, ...filters].map(([key, to]) => [`${side}.${key}`, to]));
  }

  /**
   * @param {Changes} changes
   * @param {string} gesture Changes in a row with the same one, as in typing, are one step for Back.
   */
  change(changes, gesture = "") {
    const values = this.#with(changes);
    if (String(values) === String(this.#values)) return;
    clearTimeout(this.#unwritten);
    if (gesture && gesture === this.#gesture) {
      this.#unwritten = setTimeout(() => this.#rewrite(), SETTLE_MILLISECONDS);
    } else {
      if (this.#unwritten) this.#rewrite();
      history.pushState(null, "", `#${values}`);
    }
    this.#values = values;
    this.#gesture = gesture;
    this.onChange();
  }

  /**
   * Adds to the last change, without a step for Back and without drawing.
   * @param {Changes} changes
   */
  amend(changes) {
    this.#values = this.#with(changes);
    this.#rewrite();
  }

  /** @param {Changes} changes */
  #with(changes) {
    const values = new URLSearchParams(this.#values);
    for (const [key, value] of Object.entries(changes)) {
      if (Array.isArray(value)) values.set(key, spanText(value));
      else if (typeof value === "string") values.set(key, value);
      else if (value) values.set(key, "1");
      else values.delete(key);
    }
    return values;
  }

  #rewrite() {
    this.#unwritten = undefined;
    history.replaceState(null, "", `#${this.#values}`);
  }
}

/** @param {Span} span */
export function spanText(span) {
  return span.map((end) => Number(end.toFixed(6))).join("..");
}

export const address = new Address();
