// The agent's history, as `rootward view` serves it: a chart of all of it, and the loading of the
// time that is selected there.

import { address, spanText } from "./address.js";
import { palette } from "./palette.js";
import { Profile } from "./profile.js";
import { queryOf } from "./query.js";
import { ROW, Surface } from "./surface.js";
import { afterPaint, button, byId, counted, legendEntry, menuById, quantity } from "./text.js";
import { scaled, shifted, TimeAxis, within } from "./time_axis.js";

/** @import { Span } from "./address.js" */

/** What is loaded while no time is selected: the history's last so many seconds. */
const LATEST_SECONDS = 300;
const POLL_MILLISECONDS = 2000;
/** While the server still reads windows. */
const QUICK_POLL_MILLISECONDS = 50;
const COLUMN_PIXELS = 3;
const SERIES_HUES = [215, 28, 140, 2, 270, 50, 187, 325];

export class HistoryView {
  #surface = new Surface("history", () => this.#draw());
  #axis = new TimeAxis(this.#surface, {
    draw: () => this.#draw(),
    select: (time) => selectTime(time),
    click: ({ offsetX }) => {
      const time = this.#axis.timeAt(offsetX);
      const half = Math.max(5, this.#axis.timeAt(COLUMN_PIXELS) - this.#axis.span[0]);
      selectTime([time - half, time + half]);
    },
    hover: (event) => this.#hover(event),
    zoom: (span) =>
      this.#chart && address.change({ charted: within(span, this.#chart.whole) }, "charted"),
  });
  /** @type {Chart | undefined} */
  #chart;
  #charting = { query: "", request: new AbortController() };
  #loading = { query: "", request: new AbortController(), isDone: true };
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #nextPoll;
  #loaded;
  /** The last that was loaded without a base. @type {Profile | undefined} */
  #profile;
  /** The time that is loaded, or being loaded. @type {Span | null} */
  time = null;

  /** @param {(outcome: Profile | string) => void} loaded gets the profile, or why there is none */
  constructor(loaded) {
    this.#loaded = loaded;
    this.#axis.hasClockTimes = true;
    byId("history-part").hidden = false;
    byId("by").addEventListener("change", () => address.change({ by: menuById("by").value }));
    byId("follow").addEventListener("click", () =>
      selectTime(address.has("time") ? null : this.time),
    );
    byId("chart-in").addEventListener("click", () => address.change({ charted: this.time }));
    byId("chart-out").addEventListener("click", () => address.change({ charted: null }));
    document.addEventListener("visibilitychange", () => document.hidden || this.#poll());
    this.#surface.pane.addEventListener("keydown", (event) => this.#press(event));
  }

  show() {
    // A part of the latest windows would soon be a part of nothing.
    const isHeld = address.has("range") || address.has("shown") || address.has("compare");
    if (isHeld && !address.has("time")) address.amend({ time: this.time });
    // Only the last window that is loaded has a gauge's stacks.
    if (address.has("range") && this.#chosenType().isGauge)
      address.amend({ time: address.span("range"), range: null, shown: null });
    menuById("by").value = chartedLabel();
    byId("follow").ariaPressed = String(!address.has("time"));
    byId("chart-out").toggleAttribute("disabled", !address.has("charted"));
    if (this.#chartQuery() !== this.#charting.query) this.#poll();
    this.#load();
    this.#draw();
  }

  #chosenType() {
    const profile = this.#profile;
    if (!profile?.data.types.length) return { isGauge: false, hasTimes: true };
    const { type } = queryOf(profile);
    return { isGauge: profile.data.types[type].isGauge, hasTimes: profile.hasTimes(type) };
  }

  /**
   * Whether the page can cut `part` out of the profile of `time`, without the server.
   * @param {Span} part
   * @param {Span} time
   */
  #canCut(part, time) {
    const margins = [part[0] - time[0], time[1] - part[1]];
    const { isGauge, hasTimes } = this.#chosenType();
    return margins.every((it) => Math.abs(it) <= 1e-6 || (it > 0 && hasTimes && !isGauge));
  }

  #chartQuery() {
    const columns = Math.max(1, Math.floor(this.#surface.width / COLUMN_PIXELS));
    const query = new URLSearchParams({ by: chartedLabel(), columns: String(columns) });
    const [type, span] = [address.get("type"), address.span("charted")];
    if (type) query.set("type", type);
    if (span) query.set("span", spanText(span));
    return String(query);
  }

  async #poll() {
    clearTimeout(this.#nextPoll);
    this.#charting.request.abort();
    const request = new AbortController();
    this.#charting = { query: this.#chartQuery(), request };
    let isReading = false;
    try {
      /** @type {Chart} */
      const chart = await ask(`chart?${this.#charting.query}`, request);
      if (chart.windowsRead > (this.#chart?.windowsRead ?? 0))
        afterPaint(() => performance.mark("charted"));
      this.#chart = chart;
      isReading = chart.windowsRead < chart.windows;
      const estimate = isReading ? `, estimated from ${chart.windowsRead} so far` : "";
      byId("history-note").textContent = counted(chart.windows, "window") + estimate;
      if (chart.windows === 0) this.#loaded("The history holds no window yet.");
      else if (!isReading && chart.peaks.length === 0)
        this.#loaded("The history holds no readable window of that time.");
      if (this.#loading.isDone) this.#load();
      this.#draw();
    } catch (error) {
      if (request.signal.aborted) return;
      byId("history-note").textContent = String(error);
    }
    // The server may be a production host, which a forgotten tab must not keep busy.
    const wait = isReading ? QUICK_POLL_MILLISECONDS : POLL_MILLISECONDS;
    this.#nextPoll = setTimeout(() => document.hidden || this.#poll(), wait);
  }

  async #load() {
    const end = this.#chart?.windowsRead ? this.#chart.whole[1] : null;
    const time = address.span("time") ?? (end && /** @type {Span} */ ([end - LATEST_SECONDS, end]));
    if (!time) return;
    const query = new URLSearchParams({ time: spanText(time) });
    const base = address.has("compare") && address.span("base-range");
    if (base && !this.#canCut(base, time)) query.set("base", spanText(base));
    if (String(query) === this.#loading.query) return;
    this.#loading.request.abort();
    const loading = { query: String(query), request: new AbortController(), isDone: false };
    [this.#loading, this.time] = [loading, time];
    if (address.has("time")) this.#loaded("Loading…");
    const outcome = await ask(`profile?${query}`, loading.request)
      .then((packed) => Profile.unpack(packed, true))
      .catch((error) => String(error));
    if (loading.request.signal.aborted) return;
    loading.isDone = true;
    if (outcome instanceof Profile && !query.has("base")) this.#profile = outcome;
    this.#loaded(outcome);
  }

  #draw() {
    const { context, width, height } = this.#surface.begin();
    const chart = this.#chart;
    if (!chart?.windowsRead) return;
    const { series, peaks } = chart;
    this.#axis.span = chart.span;
    const top = Math.max(...peaks.map((peak) => peak ?? 0)) || 1;
    const scale = (height - ROW - 4) / top;
    const colours = series.map(({ name }, at) =>
      name === null ? palette.strong(0, 0) : palette.strong(SERIES_HUES[at]),
    );
    for (const [column, peak] of peaks.entries()) {
      if (peak === null) continue;
      const [x, right] = [column, column + 1].map((at) => Math.round((at * width) / peaks.length));
      context.fillStyle = palette.rule;
      context.fillRect(x, height, right - x, -Math.max(1, peak * scale));
      let y = height;
      for (const [at, { values }] of series.entries()) {
        context.fillStyle = colours[at];
        context.fillRect(x, y, right - x, -values[column] * scale);
        y -= values[column] * scale;
      }
    }
    this.#axis.drawRuler();
    const time = address.span("time");
    this.#axis.drawSelection(time, address.has("compare") ? address.span("base-range") : null);
    this.#surface.label(
      `${chart.type}, up to ${rateText(chart, top)}`,
      4,
      ROW,
      width,
      palette.faint,
    );
    this.#showLegend(series, colours);
  }

  /**
   * @param {Chart["series"]} series
   * @param {string[]} colours
   */
  #showLegend(series, colours) {
    const key = /** @type {const} */ (`where.${chartedLabel()}`);
    const legend = byId("series");
    const shown = JSON.stringify([series.map(({ name }) => name), colours, key, address.get(key)]);
    if (legend.dataset.shown === shown) return;
    legend.dataset.shown = shown;
    const entries = series.map(({ name }, at) => {
      if (name === null) return legendEntry(colours[at], "others");
      const isChosen = address.get(key) === name;
      const entry = button("", () => address.change({ [key]: !isChosen && name }));
      entry.append(legendEntry(colours[at], name));
      entry.ariaPressed = String(isChosen);
      return entry;
    });
    legend.replaceChildren(...entries);
  }

  /** @param {MouseEvent} event */
  #hover({ offsetX }) {
    const chart = this.#chart;
    if (!chart) return;
    const column = Math.floor((offsetX / this.#surface.width) * chart.peaks.length);
    const peak = chart.peaks[column] ?? null;
    const parts = chart.series
      .filter(({ values }) => values[column] > 0)
      .map(({ name, values }) => `${name ?? "others"} ${rateText(chart, values[column])}`);
    const text =
      peak === null ? "no data" : [...parts, `highest window ${rateText(chart, peak)}`].join(", ");
    this.#surface.describe(`${this.#axis.timeText(this.#axis.timeAt(offsetX))} · ${text}`);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const [time, whole] = [this.time, this.#chart?.whole];
    if (!time || !whole || event.altKey || event.ctrlKey || event.metaKey) return;
    /** @type {Record<string, Span | undefined>} */
    const moves = {
      ArrowLeft: shifted(time, -1),
      ArrowRight: shifted(time, 1),
      "+": scaled(time, 0.5),
      "-": scaled(time, 2),
    };
    const moved = moves[event.key];
    if (!moved) return;
    event.preventDefault();
    selectTime(within(moved, whole) ?? whole);
  }
}

function chartedLabel() {
  return address.get("by") === "process" ? "process" : "service_name";
}

/** @param {Span | null} time or null to follow the latest windows */
function selectTime(time) {
  const endOfComparison = { compare: null, "base-range": null, ...address.replacing("base", []) };
  address.change({ time, range: null, shown: null, ...(!time && endOfComparison) });
}

/**
 * @param {Chart} chart
 * @param {number} value
 */
function rateText({ type, unit, isGauge }, value) {
  if (isGauge) return quantity(value, unit);
  if (unit !== "nanoseconds") return `${quantity(value, unit)}/s`;
  return `${Number((value / 1e9).toPrecision(3))} ${type === "cpu" ? "cores" : "threads"}`;
}

/**
 * @param {string} path
 * @param {AbortController} request
 * @throws {string} in words for the user
 */
async function ask(path, { signal }) {
  const response = await fetch(path, { signal }).catch(() => null);
  if (!response) throw "rootward view does not answer.";
  if (!response.ok) throw await response.text();
  return response.json();
}
