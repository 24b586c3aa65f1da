// Draws every view from the address, whenever that changes.

import { address } from "./address.js";
import { CallNode } from "./call_tree.js";
import { Detail } from "./detail.js";
import { Flame } from "./flame.js";
import { HistoryView } from "./history.js";
import { bindKeys } from "./keys.js";
import { Menus } from "./menus.js";
import { palette } from "./palette.js";
import { NOTE, Profile } from "./profile.js";
import { baseText, parseRange, queryOf, rangeText, summaryOf } from "./query.js";
import { Search } from "./search.js";
import { Selection } from "./selection.js";
import { StackChart } from "./stack_chart.js";
import { FunctionTable } from "./table.js";
import { afterPaint, byId, inputById, legendEntry } from "./text.js";
import { Timeline } from "./timeline.js";
import { Tracks } from "./tracks.js";

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
const flame = new Flame();
const search = new Search((node) => flame.reveal(node));
const timeline = new Timeline();
const stackChart = new StackChart();
const table = new FunctionTable();
const detail = new Detail();
const menus = new Menus();
/** A page without data asks `rootward view` for it. */
const historyView = document.getElementById("samples-data") ? null : new HistoryView(setProfile);

/** @type {Profile | null} */
let profile = null;
/** @type {Tracks | null} */
let tracks = null;
/** @type {{root: CallNode, query: string} | null} */
let graph = null;
let renderings = 0;

/** @param {Profile | string} outcome the profile, or why there is none */
function setProfile(outcome) {
  const isFirst = !profile;
  profile = outcome instanceof Profile && outcome.data.types.length > 0 ? outcome : null;
  tracks = profile?.times ? new Tracks(profile, profile.times) : null;
  graph = null;
  document.body.classList.toggle("empty", !profile);
  if (!profile) {
    document.body.ariaBusy = "false";
    byId("summary").textContent = typeof outcome === "string" ? outcome : "The profile is empty.";
    return;
  }
  document.title = `${profile.data.title} · Rootward`;
  byId("title").textContent = profile.data.title;
  byId("holds-source").hidden = !profile.data.hasSource;
  render();
  if (isFirst && document.activeElement === document.body)
    byId("flame").focus({ preventScroll: true, focusVisible: false });
}

/**
 * Adding samples up is most of the work, so it is done only when the query has changed.
 * @param {Profile} profile
 */
function rootOf(profile) {
  const [query, isInverted] = [queryOf(profile), address.has("invert")];
  const text = JSON.stringify(query, (_, value) => (value instanceof Map ? [...value] : value));
  const selection = graph?.query === text ? graph.root.selection : new Selection(profile, query);
  if (selection !== graph?.root.selection || isInverted !== graph.root.isInverted) {
    graph = { root: CallNode.root(selection, isInverted), query: text };
  }
  return graph.root;
}

function render() {
  const rendering = ++renderings;
  document.body.ariaBusy = "true";
  historyView?.show();
  if (!profile) return;
  const root = rootOf(profile);
  const { selection } = root;
  const isChart = Boolean(tracks?.activities.length) && address.get("graph") === "chart";
  showControls(root, isChart);
  search.show(root);
  if (tracks) timeline.show(tracks);
  if (tracks && isChart) stackChart.show(tracks, selection, search.matches);
  else flame.show(root.follow(address.get("zoom")), search.matches);
  // The eye is on the graph, so that is painted before the lists are made.
  afterPaint(async () => {
    if (rendering !== renderings) return;
    const chosen = selection.profile.data.names.indexOf(address.get("function") ?? "\0");
    table.show(selection, search.matches, chosen);
    menus.show(selection);
    await detail.show(selection, chosen);
    if (rendering === renderings) document.body.ariaBusy = "false";
  });
}

/**
 * @param {CallNode} root
 * @param {boolean} isChart
 */
function showControls(root, isChart) {
  const { profile, query, isDifference } = root.selection;
  byId("summary").textContent = summaryOf(root);
  byId("timeline-part").hidden = !tracks;
  byId("graph-tabs").hidden = !tracks?.activities.length;
  byId("flame").hidden = byId("flame-controls").hidden = isChart;
  byId("stack-chart").hidden = byId("graph-note").hidden = !isChart;
  byId("show-flame").ariaPressed = String(!isChart);
  byId("show-chart").ariaPressed = String(isChart);
  inputById("invert").checked = root.isInverted;
  byId("reset").toggleAttribute("disabled", !address.has("zoom"));
  byId("compare").hidden = profile.data.isDifference && !query.base;
  byId("compare").ariaPressed = String(query.base !== null);
  byId("base").textContent = baseText(profile, query);
  inputById("range").value = query.range ? rangeText(query.range, profile.times?.origin ?? 0) : "";
  inputById("range").setCustomValidity("");
  byId("clear-range").toggleAttribute("disabled", !query.range);
  const kinds = profile.data.frameKinds.filter((kind) => kind !== NOTE);
  const entries =
    isDifference && !isChart
      ? [legendEntry(palette.shade(4, 95), "grew"), legendEntry(palette.shade(215, 95), "shrank")]
      : kinds.map((kind) => legendEntry(palette.kind(kind), kind));
  byId("colours").replaceChildren(...entries);
}

/** Makes what is selected the base, against which whatever is selected next is shown. */
function toggleComparison() {
  if (byId("compare").hidden) return;
  const starts = !address.has("compare");
  address.change({
    compare: starts,
    "base-range": starts && (address.span("range") ?? historyView?.time ?? null),
    ...address.replacing("base", starts ? address.filters("where") : []),
  });
}

function enterRange() {
  const box = inputById("range");
  const range = box.value.trim() ? parseRange(box.value, profile?.times?.span ?? [0, 0]) : null;
  if (range !== undefined) return address.change({ range });
  box.setCustomValidity("Expected FROM..TO within the profile, such as 1.5s..3s");
  box.reportValidity();
}

/** Undoes one choice, the narrowest first. */
function backOut() {
  const keys = /** @type {const} */ (["search", "zoom", "range", "shown", "function"]);
  const key = keys.find((key) => address.has(key));
  if (key) address.change({ [key]: null });
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.style.colorScheme = isDark ? "dark" : "light";
  palette.isDark = isDark;
  render();
}

const invert = () => address.change({ invert: !address.has("invert"), zoom: null });
const toggleTheme = () => setTheme(!palette.isDark);
bindKeys({
  a: () => address.change({ detail: "assembly" }),
  b: toggleComparison,
  c: () => address.change({ detail: "calls" }),
  f: () => table.focus(),
  i: invert,
  n: () => search.step(1),
  N: () => search.step(-1),
  s: () => address.change({ detail: "source" }),
  t: toggleTheme,
  v: () => {
    address.change({ graph: !address.has("graph") && "chart" });
    byId(byId("flame").hidden ? "stack-chart" : "flame").focus();
  },
  w: () => address.change({ detail: "waits" }),
  Escape: backOut,
});
byId("invert").addEventListener("change", invert);
byId("range").addEventListener("change", enterRange);
byId("clear-range").addEventListener("click", () => address.change({ range: null }));
byId("compare").addEventListener("click", toggleComparison);
byId("reset").addEventListener("click", () => address.change({ zoom: null }));
byId("show-flame").addEventListener("click", () => address.change({ graph: null }));
byId("show-chart").addEventListener("click", () => address.change({ graph: "chart" }));
byId("theme").addEventListener("click", toggleTheme);
darkSystem.addEventListener("change", () => setTheme(darkSystem.matches));
address.onChange = render;
setTheme(darkSystem.matches);

if (!historyView) {
  const [samples, numbers, listings] = ["samples-data", "numbers", "listings-data"].map(
    (id) => byId(id).textContent ?? "",
  );
  const damaged = () => "This file is damaged. Write or copy it again.";
  setProfile(await Profile.unpack({ samples, numbers, listings }, false).catch(damaged));
  afterPaint(() => performance.mark("drawn"));
}
