// The selected waits, each beside the stack of the thread that ended it: for a lock, its holder.

import { address } from "./address.js";
import { hasLabel, labelValue, PASSES } from "./profile.js";
import { button, counted, element, percent, quantity } from "./text.js";
import { identify } from "./tracks.js";

/** @import { Selection } from "./selection.js" */
/** @typedef {{stack: number, nanos: number, sets: Set<number>}} Group waits, or their wakers, of one stack */
/** @typedef {Group & {isIdle: boolean, wakers: Map<number, Group>}} Waits */

const WAITS_AT_A_TIME = 8;
const WAKERS_AT_A_TIME = 2;
const FRAMES_AT_A_TIME = 10;

/**
 * @param {Selection} selection
 * @param {number} name of a function that their stacks must hold, or -1
 */
export function waitParts(selection, name) {
  const groups = groupWaits(selection).filter(({ stack }) => {
    const { profile } = selection;
    return name < 0 || profile.framesIn(null, stack).some((at) => profile.frameNames[at] === name);
  });
  const parts = inBatches(groups, WAITS_AT_A_TIME, "stack", (waits) => waitPart(selection, waits));
  const note = element("p", groups.length > 0 ? "" : "No wait is selected. ");
  if (name >= 0)
    note.append(
      button("Show the waits of all functions", () => address.change({ function: null })),
    );
  return [note, ...parts];
}

/**
 * Those that hold work up come first.
 * @param {Selection} selection
 */
function groupWaits({ profile, query }) {
  const { labelSets, wakers } = profile.data;
  const values = profile.values(profile.typeNamed("off_cpu"), query.range);
  const scores = profile.scores(query.filters);
  const idleSets = labelSets.map((labels) => hasLabel(labels, "idle", "yes"));
  /** @type {Map<number, Waits>} */
  const groups = new Map();
  for (let sample = 0; sample < values.length; sample++) {
    const stack = profile.sampleStacks[sample];
    const set = profile.sampleLabels[sample];
    if (values[sample] <= 0 || scores[set] + profile.isLost[stack] < PASSES) continue;
    const isIdle = idleSets[set];
    const key = 2 * stack + Number(isIdle);
    const waits = groups.get(key) ?? {
      stack,
      nanos: 0,
      sets: new Set(),
      isIdle,
      wakers: new Map(),
    };
    groups.set(key, waits);
    waits.nanos += values[sample];
    waits.sets.add(set);
    if (profile.sampleWakers[sample] < 0) continue;
    const [wakerStack, wakerSet] = wakers[profile.sampleWakers[sample]];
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
  const { labelSets } = selection.profile.data;
  const kinds = new Set(
    [...waits.sets].map((set) => labelValue(labelSets[set], "wait") ?? "other"),
  );
  const what = `${waits.isIdle ? "idle in" : "waiting:"} ${[...kinds].join(", ")}`;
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
 * Leaf first. The kernel's frames are the same for every lock, so they are left out.
 * @param {Selection} selection
 * @param {number} stack
 */
function stackParts({ profile, query }, stack) {
  const { names, shortNames, frames } = profile.data;
  const all = Array.from(profile.framesIn(query.kind, stack)).reverse();
  const own = all.filter((frame) => profile.kindOf(frame) !== "kernel");
  return inBatches(own.length > 0 ? own : all, FRAMES_AT_A_TIME, "caller", (frame) => {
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
