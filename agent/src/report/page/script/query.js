// What the address selects of a profile, and that in words.

import { address } from "./address.js";
import { percent, quantity } from "./text.js";

/** @import { Span } from "./address.js" */
/** @import { CallNode } from "./call_tree.js" */
/** @import { Profile } from "./profile.js" */
/** @import { Query } from "./selection.js" */

/**
 * @param {Profile} profile
 * @returns {Query}
 */
export function queryOf(profile) {
  const { data, times } = profile;
  const named = profile.typeNamed(address.get("type"));
  const type = named >= 0 ? named : data.firstType;
  const range = times && address.span("range");
  /** @type {Query["base"]} */
  let base = null;
  if (address.has("compare")) {
    base = {
      filters: address.filters("base"),
      range: times && address.span("base-range"),
      factor: 1,
    };
    if (data.isDifference) base.factor = -data.types[type].baseFactor;
    else if (times && profile.hasTimes(type) && !data.types[type].isGauge) {
      base.factor = times.secondsIn(range) / (times.secondsIn(base.range) || Infinity);
    }
  }
  const kind = address.get("frames");
  return {
    type,
    filters: address.filters("where"),
    range,
    kind: kind && data.frameKinds.includes(kind) ? kind : null,
    rootBy: address.get("root")?.split(",").filter(Boolean) ?? (base ? [] : data.rootBy),
    base,
  };
}

/** @param {CallNode} root */
export function summaryOf({ selection, weight, base, repaired, truncated }) {
  const { profile, query, unit, isDifference, lost } = selection;
  const { types, durationNanos, notes, hasBase } = profile.data;
  const { name, isGauge } = types[query.type];
  const isCut = query.range !== null && profile.hasTimes(query.type);
  const nanos = isCut
    ? Math.round(1e6 * (profile.times?.secondsIn(query.range) ?? 0)) * 1e3
    : durationNanos;
  let text = `${name}: `;
  const [before, after] = [base, weight].map((cost) => quantity(cost, unit));
  if (isDifference && (query.base || hasBase)) text += `${before} before, ${after} after`;
  else if (isDifference) text += `${after} added, ${before} removed`;
  else text += weight > 0 ? after : "no samples";
  if (nanos > 0) text += ` ${isGauge ? "at the end of" : "in"} ${quantity(nanos, "nanoseconds")}`;
  if (query.range && !isCut) text += ", taken whole since it has no times";
  if (repaired > 0) text += `, ${percent(repaired, weight)} repaired`;
  if (truncated > 0) text += `, ${percent(truncated, weight)} truncated`;
  if (lost.base > 0) text += `, ${percent(lost.base, base)} lost before`;
  if (lost.weight > 0) text += `, ${percent(lost.weight, weight)} lost`;
  if (lost.weight > 0 && isDifference) text += " after";
  return [text, ...notes].join(", ");
}

/**
 * @param {Profile} profile
 * @param {Query} query
 */
export function baseText({ times, data }, { base }) {
  if (!base) return "";
  const span = address.span("base-range");
  const clock = (/** @type {number} */ time) => new Date(time * 1000).toLocaleString();
  const time =
    span &&
    (times && !data.isDifference ? rangeText(span, times.origin) : span.map(clock).join(" to "));
  const parts = [time, ...[...base.filters].map((filter) => filter.join("="))].filter(Boolean);
  const factor = Math.abs(base.factor);
  const isScaled = Math.abs(factor - 1) > 0.005;
  const scaling = isScaled ? `, × ${factor.toPrecision(3)} for equal lengths` : "";
  return `base: ${parts.join(", ") || "all"}${scaling}`;
}

/**
 * As `--range` has it.
 * @param {Span} range
 * @param {number} origin
 */
export function rangeText(range, origin) {
  const digits = Math.min(6, Math.max(0, 3 - Math.floor(Math.log10(range[1] - range[0]))));
  return range.map((time) => `${Number((time - origin).toFixed(digits))}s`).join("..");
}

const SECONDS = new Map([
  ["", 1],
  ["us", 1e-6],
  ["µs", 1e-6],
  ["ms", 1e-3],
  ["s", 1],
  ["m", 60],
  ["h", 3600],
]);

/** @param {string} text such as `1m30s`, or a bare number */
function seconds(text) {
  const parts = text.trim().split(/(?<=[a-zµ])\s*(?=[\d.])/);
  return parts.reduce((sum, part) => {
    const [, number, unit] = /^(\d+(?:\.\d+)?|\.\d+)\s*(\D*)$/.exec(part) ?? [];
    return sum + Number(number) * (SECONDS.get(unit) ?? Number.NaN);
  }, 0);
}

/**
 * The reverse of `rangeText`. Either end may be left out.
 * @param {string} text
 * @param {Span} whole
 * @returns {Span | undefined}
 */
export function parseRange(text, whole) {
  const ends = text.toLowerCase().split("..");
  const [from, to] = ends.map((end, at) => (end.trim() ? whole[0] + seconds(end) : whole[at]));
  return ends.length === 2 && from < to && from < whole[1]
    ? [from, Math.min(to, whole[1])]
    : undefined;
}
