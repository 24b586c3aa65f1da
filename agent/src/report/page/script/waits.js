// The selected waits, each beside the stack of the thread that ended it: for a lock, its holder.

import { address } from "./address.js";
import { hasLabel, labelValue, PASSES } from "./profile.js";
import { button, counted, element, percent, quantity } from "./text.js";
import { identify } from "./tracks.js";

/** @import { Selection } from "./selection.js" */
/** @typedef {{stack: number, nanos: number, sets: Set<number>}} Group waits, or their wakers, of one stack */
/** @typedef {Group & {isIdle: boolean, kind: string, wakers: Map<number, Group>}} Waits */

const WAITS_AT_A_TIME = 8;
const WAKERS_AT_A_TIME = 2;
const FRAMES_AT_A_TIME = 10;

/**
 * @param {Selection} selection
 * @param {number} name of a function that their stacks must hold, or -1
 */
export function waitParts(selection, name) {
  const groups = groupWaits(selection, name);
  const parts = inBatches(groups, WAITS_AT_A_TIME, "stack", (waits) => waitPart(selection, waits));
  const note = element("p", groups.length > 0 ? "" : "No wait is selected. ");
  if (name >= 0)
    note.append(
      button("Show the waits of all functions", () => address.change({ function: null })),
    );
  return [note, ...parts];
}

/**
 * Leaf first. The kernel's frames are the same for every lock, so they are left out.
 * @param {Selection} selection
 * @param {number} stack
 */
function shownFrames({ profile, query }, stack) {
  const all = Array.from(profile.framesIn(query.kind, stack)).reverse();
  const own = all.filter((frame) => profile.kindOf(frame) !== "kernel");
  return own.length > 0 ? own : all;
}

/**
 * Gives, for a stack, the first one that is shown with the same names and lines.
 * @param {Selection} selection
 * @returns {(stack: number) => number}
 */
function lookAlikes(selection) {
  const { names, lineNumbers } = selection.profile.data.frames;
  /** @type {Map<number | string, number>} */
  const firsts = new Map();
  return (stack) => {
    const known = firsts.get(stack);
    if (known !== undefined) return known;
    const text = String(shownFrames(selection, stack).map((at) => [names[at], lineNumbers[at]]));
    const first = firsts.get(text) ?? stack;
    firsts.set(text, first).set(stack, first);
    return first;
  };
}

/**
 * Those that hold work up come first.
 * @param {Selection} selection
 * @param {number} name as for `waitParts`
 */
function groupWaits(selection, name) {
  const { profile, query } = selection;
  const lookAlike = lookAlikes(selection);
  const isNamed = (/** @type {number} */ frame) => profile.frameNames[frame] === name;
  /** By stack. @type {Map<number, boolean>} */
  const holdsName = new Map();
  const { labelSets, wakers } = profile.data;
  const values = profile.values(profile.typeNamed("off_cpu"), query.range);
  const scores = profile.scores(query.filters);
  const idleSets = labelSets.map((labels) => hasLabel(labels, "idle", "yes"));
  const kinds = labelSets.map((labels) => labelValue(labels, "wait") ?? "other");
  /** @type {Map<string, Waits>} */
  const groups = new Map();
  for (let sample = 0; sample < values.length; sample++) {
    const stack = profile.sampleStacks[sample];
    const set = profile.sampleLabels[sample];
    if (values[sample] <= 0 || scores[set] + profile.isLost[stack] < PASSES) continue;
    if (name >= 0) {
      if (!holdsName.has(stack)) holdsName.set(stack, profile.framesIn(null, stack).some(isNamed));
      if (!holdsName.get(stack)) continue;
    }
    const [isIdle, kind] = [idleSets[set], kinds[set]];
    const key = `${lookAlike(stack)} ${isIdle} ${kind}`;
    const waits = groups.get(key) ?? {
      stack,
      nanos: 0,
      sets: new Set(),
      isIdle,
      kind,
      wakers: new Map(),
    };
    groups.set(key, waits);
    waits.nanos += values[sample];
    waits.sets.add(set);
    if (profile.sampleWakers[sample] < 0) continue;
    const [exactStack, wakerSet] = wakers[profile.sampleWakers[sample]];
    const wakerStack = lookAlike(exactStack);
    const waker = waits.wakers.get(wakerStack) ?? { stack: wakerStack, nanos: 0, sets: new Set() };
    waits.wakers.set(wakerStack, waker);
    waker.nanos += values[sample];
    waker.sets.add(wakerSet);
  }
  return [...groups.values()].sort(
    (a, b) => Number(a.isIdle) - Number(b.isIdle) || b.nanos - a.nanos,
  );
}

/**
 * @param {Selection} selection
 * @param {Waits} waits
 */
function waitPart(selection, waits) {
  const what = `${waits.isIdle ? "idle in" : "waiting:"} ${waits.kind}`;
  const title = `${quantity(waits.nanos, "nanoseconds")} ${what}, ${threadsText(selection, waits)}`;
  const wakers = [...waits.wakers.values()].sort((a, b) => b.nanos - a.nanos);
  const wakerParts = inBatches(wakers, WAKERS_AT_A_TIME, "stack", (waker) => {
    const title = `${percent(waker.nanos, waits.nanos)} ended by ${threadsText(selection, waker)}`;
    return element("div.waker", element("h3", title), ...stackParts(selection, waker.stack));
  });
  return element(
    "div.wait",
    element("div.waiter", element("h3", title), ...stackParts(selection, waits.stack)),
    element(
      "div",
      ...(wakers.length > 0
        ? wakerParts
        : [element("p", "No sampled thread is known to have ended it.")]),
    ),
  );
}

/**
 * @param {Selection} selection
 * @param {Group} group
 */
function threadsText({ profile }, { sets }) {
  const threads = [...sets].map(
    (set) => identify(profile.data.labelSets[set], "thread", "tid").title,
  );
  const distinct = [...new Set(threads)];
  return distinct.length > 2
    ? `${distinct[0]} and ${counted(distinct.length - 1, "other")}`
    : distinct.join(" and ");
}

/**
 * @param {Selection} selection
 * @param {number} stack
 */
function stackParts(selection, stack) {
  const { names, shortNames, frames } = selection.profile.data;
  return inBatches(shownFrames(selection, stack), FRAMES_AT_A_TIME, "caller", (frame) => {
    const [name, line] = [frames.names[frame], frames.lineNumbers[frame]];
    const link = button(shortNames[name], () =>
      address.change({ function: names[name], detail: "source" }),
    );
    link.title = names[name];
    return element("div.name", link, element("span.faint", line > 0 ? `:${line}` : ""));
  });
}

/**
 * The first few items, and a button for more.
 * @template Item
 * @param {Item[]} items
 * @param {number} count
 * @param {string} noun
 * @param {(item: Item) => HTMLElement} make
 * @returns {HTMLElement[]}
 */
function inBatches(items, count, noun, make) {
  const [parts, rest] = [items.slice(0, count).map(make), items.slice(count)];
  const more = button(counted(rest.length, `more ${noun}`), () =>
    more.replaceWith(...inBatches(rest, 4 * count, noun, make)),
  );
  return rest.length > 0 ? [...parts, more] : parts;
}
