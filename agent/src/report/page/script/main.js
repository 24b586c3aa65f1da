// The controls and the keys, and what they change.

import { Flame } from "./flame.js";
import { ListingView } from "./listing.js";
import { BASE_LABEL, Profile, Selection } from "./model.js";
import { FunctionTable } from "./table.js";
import { byId, element, percent, quantity, unpack } from "./text.js";

/** These labels get the first menus. */
const USUAL_LABELS = ["process", "thread", "stack"];
/** A longer menu, of request ids say, is filled only if it is used. */
const SHORT_MENU = 200;

const typeMenu = /** @type {HTMLSelectElement} */ (byId("type"));
const rootMenu = /** @type {HTMLSelectElement} */ (byId("root"));
const invertBox = /** @type {HTMLInputElement} */ (byId("invert"));
const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
const help = /** @type {HTMLDialogElement} */ (byId("help"));
const darkSystem = matchMedia("(prefers-color-scheme: dark)");

const profile = new Profile(await unpack("samples-data"));
const { data } = profile;
/** @type {Map<string, string>} */
const filters = new Map();
/** The labels that each entry of the menu roots the graph by. @type {string[][]} */
const rootChoices = [[]];
let selection = new Selection(profile, data.firstType, filters, data.rootBy);
let root = selection.root(false);
const flame = new Flame(root, openFunction);
const table = new FunctionTable(selection, openFunction);
const listing = new ListingView();

/** @param {number} name */
function openFunction(name) {
  listing.name = name;
  table.mark(name);
  afterPaint(() => listing.show(selection));
}

/** @param {() => void} work */
function afterPaint(work) {
  requestAnimationFrame(() => setTimeout(work));
}

function select() {
  const rootBy = rootChoices[rootMenu.selectedIndex];
  selection = new Selection(profile, typeMenu.selectedIndex, filters, rootBy);
  root = selection.root(invertBox.checked);
  flame.zoom(root.follow(flame.zoomed));
  summarize();
  search();
  listing.show(selection);
}

function summarize() {
  const { unit, isDifference, lost } = selection;
  const { weight, base, repaired, truncated } = root;
  let text = `${data.types[typeMenu.selectedIndex].name}: `;
  if (isDifference) text += `${quantity(base, unit)} before, ${quantity(weight, unit)} after`;
  else text += weight > 0 ? quantity(weight, unit) : "no samples";
  if (data.durationNanos > 0) text += ` in ${quantity(data.durationNanos, "nanoseconds")}`;
  if (repaired > 0) text += `, ${percent(repaired, weight)} repaired`;
  if (truncated > 0) text += `, ${percent(truncated, weight)} truncated`;
  if (lost.base > 0) text += `, ${percent(lost.base, base)} lost before`;
  if (lost.weight > 0) text += `, ${percent(lost.weight, weight)} lost`;
  if (lost.weight > 0 && isDifference) text += " after";
  if (data.gaps) text += `, ${data.gaps}`;
  byId("summary").textContent = text;
  for (const key of byId("legend").querySelectorAll("[data-kind]")) {
    const isForDifference = key.getAttribute("data-kind") === "difference";
    key.toggleAttribute("hidden", isForDifference !== isDifference);
  }
}

function search() {
  const typed = searchBox.value.trim().toLowerCase();
  let pattern = /(?!)/;
  try {
    pattern = new RegExp(searchBox.value.trim(), "i");
  } catch {
    // A name such as `operator(` is still found as text.
  }
  const isMatch = (/** @type {string} */ name) =>
    name.toLowerCase().includes(typed) || pattern.test(name);
  const matches = typed ? data.names.map(isMatch) : null;
  const share = matches && percent(selection.costWith(matches), selection.whole);
  byId("matched").textContent = share && `${share} matched`;
  flame.matches = matches;
  flame.draw();
  table.show(selection, matches);
}

function invert() {
  root = selection.root(invertBox.checked);
  flame.zoom(root);
}

function backOut() {
  if (!searchBox.value) return flame.zoom(root);
  searchBox.value = "";
  search();
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.style.colorScheme = isDark ? "dark" : "light";
  flame.isDark = isDark;
  flame.draw();
}

/** @param {boolean} isAssembly */
function setListing(isAssembly) {
  listing.isAssembly = isAssembly;
  listing.show(selection);
}

function addFilterMenus() {
  const rank = (/** @type {string} */ key) => `${USUAL_LABELS.includes(key) ? 0 : 1}${key}`;
  const { compare } = new Intl.Collator("en", { numeric: true });
  const labels = [...profile.labelValues()].sort(([a], [b]) => compare(rank(a), rank(b)));
  const usedSets = [...new Set(data.sampleLabels)].map((set) => data.labelSets[set]);
  for (const [key, values] of labels) {
    const isOnAll = usedSets.every((set) => set.some((label) => label[0] === key));
    if (key === BASE_LABEL || (values.size === 1 && isOnAll)) continue;
    const menu = document.createElement("select");
    menu.name = key;
    menu.add(new Option("all"));
    const fill = () => {
      for (const value of [...values].sort(compare)) menu.add(new Option(value, value));
    };
    if (values.size <= SHORT_MENU) fill();
    else menu.addEventListener("focus", fill, { once: true });
    menu.addEventListener("change", () => {
      if (menu.selectedIndex > 0) filters.set(key, menu.value);
      else filters.delete(key);
      select();
    });
    byId("filters").append(element("label", `${key} `, menu));
    rootChoices.push([key]);
  }
}

function fillRootMenu() {
  const isFirst = (/** @type {string[]} */ keys) => keys.join() === data.rootBy.join();
  if (!rootChoices.some(isFirst)) rootChoices.push(data.rootBy);
  rootMenu.append(...rootChoices.map((keys) => new Option(keys.join(", ") || "nothing")));
  rootMenu.selectedIndex = rootChoices.findIndex(isFirst);
  byId("root-by").hidden = rootChoices.length === 1;
}

/** @type {Record<string, (() => void) | undefined>} */
const KEYS = {
  "/": () => searchBox.select(),
  "?": () => help.showModal(),
  a: () => setListing(true),
  f: () => table.focus(),
  g: () => byId("flame").focus(),
  i: () => invertBox.click(),
  s: () => setListing(false),
  t: () => setTheme(!flame.isDark),
  Escape: backOut,
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || help.open) return;
  const { key, target } = event;
  const endsSearch = target === searchBox && (key === "Enter" || key === "Escape");
  if (endsSearch) byId("flame").focus();
  else if (target === searchBox || target instanceof HTMLSelectElement) return;
  if (!KEYS[key]) return;
  event.preventDefault();
  KEYS[key]();
});
typeMenu.addEventListener("change", select);
rootMenu.addEventListener("change", select);
invertBox.addEventListener("change", invert);
searchBox.addEventListener("input", search);
darkSystem.addEventListener("change", () => setTheme(darkSystem.matches));
byId("reset").addEventListener("click", () => flame.zoom(root));
byId("theme").addEventListener("click", () => setTheme(!flame.isDark));
byId("show-help").addEventListener("click", () => help.showModal());
byId("show-source").addEventListener("click", () => setListing(false));
byId("show-assembly").addEventListener("click", () => setListing(true));

document.title = `${data.title} · Rootward`;
byId("title").textContent = data.title;
byId("holds-source").hidden = !data.hasSource;
typeMenu.append(...data.types.map(({ name }) => new Option(name)));
typeMenu.selectedIndex = data.firstType;
addFilterMenus();
fillRootMenu();
summarize();
setTheme(darkSystem.matches);
flame.zoom(root);
byId("flame").focus({ focusVisible: false });
afterPaint(() => performance.mark("drawn"));
