// The timeline: a track for each process and thread. What is selected in it holds for all views.

import { address } from "./address.js";
import { palette } from "./palette.js";
import { PASSES } from "./profile.js";
import { ROW, Surface } from "./surface.js";
import { byId, legendEntry, percent } from "./text.js";
import { scaled, shifted, TimeAxis, within } from "./time_axis.js";

/** @import { Changes, Span } from "./address.js" */
/** @import { Track, Tracks } from "./tracks.js" */
/** @typedef {{track: Track, top: number, height: number}} Row */
/** @typedef {{layers: ArrayLike<number>[], peak: number}} Columns a layer for each state, or a level */

/** With more processes than this, only the busiest starts with its threads shown. */
const FEW_PROCESSES = 4;
/** In pixels. */
const TOGGLE_WIDTH = 18;
const CLICK_REACH = 2;
const FILTERS_OF_TRACKS = ["pid", "tid", "process", "thread"];

export class Timeline {
  #surface = new Surface("timeline", () => this.draw());
  #axis = new TimeAxis(this.#surface, {
    draw: () => this.draw(),
    select: (range) => address.change({ range }),
    click: (event) => this.#click(event),
    hover: (event) => this.#hover(event),
    zoom: (span) => this.#zoom(span),
  });
  /** @type {Tracks | undefined} */
  #tracks;
  /** @type {Row[]} */
  #rows = [];
  /** The processes, by title, that the user has opened or closed. @type {Map<string, boolean>} */
  #isOpen = new Map();
  /** By span and width: the whole profile's, and the last other. @type {Map<string, Map<Track, Columns>>} */
  #columns = new Map();
  /** For each thread, whether the filters leave any of its samples. */
  #passes = new Uint8Array();

  constructor() {
    this.#surface.pane.addEventListener("keydown", (event) => this.#press(event));
    byId("zoom-in").addEventListener("click", () =>
      address.change({ shown: address.span("range") }),
    );
    byId("zoom-out").addEventListener("click", () => address.change({ shown: null }));
  }

  /** @param {Tracks} tracks */
  show(tracks) {
    const { profile, times, states } = tracks;
    if (tracks !== this.#tracks) {
      this.#tracks = tracks;
      this.#columns.clear();
      this.#layOut();
    }
    this.#axis.span = within(address.span("shown"), times.span) ?? times.span;
    this.#axis.hasClockTimes = times.origin > 0;
    this.#passes = new Uint8Array(tracks.threads.length);
    for (const [set, score] of profile.scores(address.filters("where")).entries()) {
      if (score === PASSES) this.#passes[profile.data.setThreads[set]] = 1;
    }
    const idle = states.filter(({ isIdle }) => isIdle).slice(0, 1);
    const listed = [...states.filter(({ isIdle }) => !isIdle), ...idle];
    byId("states").replaceChildren(
      ...listed.map((it) =>
        legendEntry(palette.state(it), it.isIdle ? "idle" : it.wait || it.title),
      ),
    );
    byId("zoom-in").toggleAttribute("disabled", !address.has("range"));
    byId("zoom-out").toggleAttribute("disabled", !address.has("shown"));
    this.draw();
  }

  #layOut() {
    const processes = this.#tracks?.processes ?? [];
    let top = ROW;
    this.#rows = processes
      .flatMap((process) =>
        this.#showsThreads(process) ? [process, ...process.children] : process,
      )
      .map((track) => {
        const isTall =
          track.type !== undefined ||
          (track.children.length > 0 && processes.length <= FEW_PROCESSES);
        const height = isTall ? 2 * ROW : ROW;
        top += height;
        return { track, top: top - height, height };
      });
    this.#surface.setHeight(top);
    this.#surface.pane.style.setProperty("--needed", `${top + 1}px`);
  }

  /** @param {Track} process */
  #showsThreads(process) {
    const processes = this.#tracks?.processes ?? [];
    const startsOpen = processes.length <= FEW_PROCESSES || process === processes[0];
    return this.#isOpen.get(process.title) ?? startsOpen;
  }

  draw() {
    const tracks = this.#tracks;
    if (!tracks) return;
    const { context, width, height, scrollTop } = this.#surface.begin();
    this.#axis.left = Math.round(Math.min(190, width / 3.5));
    for (const row of this.#rows) {
      const y = row.top - scrollTop;
      if (y + row.height <= ROW || y >= height) continue;
      this.#drawTitle(row.track, y);
      this.#drawColumns(tracks, row, y + row.height - 2);
      context.fillStyle = palette.rule;
      context.fillRect(0, y + row.height - 1, width, 1);
    }
    this.#axis.drawRuler();
    this.#axis.drawSelection(address.span("range"), address.span("base-range"));
  }

  /**
   * @param {Track} track
   * @param {number} y
   */
  #drawTitle(track, y) {
    const isProcess = track.children.length > 0;
    const passes = track.threads.some((thread) => this.#passes[thread]);
    const colour = isChosen(track) ? palette.accent : passes ? palette.ink : palette.faint;
    const x = isProcess ? 4 : TOGGLE_WIDTH + 6;
    const toggle = isProcess ? (this.#showsThreads(track) ? "▾ " : "▸ ") : "";
    this.#surface.label(toggle + track.title, x, y, this.#axis.left - x, colour);
  }

  /**
   * @param {Tracks} tracks
   * @param {Row} row
   * @param {number} bottom
   */
  #drawColumns(tracks, { track, height }, bottom) {
    const { context } = this.#surface;
    const { columns, left } = this.#axis;
    const { layers, peak } = this.#columnsOf(tracks, track);
    const room = height - 3;
    const used = new Float32Array(columns);
    // What holds work up is drawn first, so that it is never crowded out.
    const rank = (/** @type {number} */ at) =>
      tracks.states[at]?.isIdle ? 2 : tracks.states[at]?.wait ? 0 : 1;
    for (const at of [...layers.keys()].sort((a, b) => rank(a) - rank(b))) {
      const state = track.type === undefined ? tracks.states[at] : null;
      if (state?.isIdle && track.children.length > 0) continue;
      context.fillStyle = state ? palette.state(state) : palette.strong(265, 45);
      // Neighbouring columns that look alike are one rectangle.
      for (let x = 0, start = 0, top = 0, size = 0; x <= columns; x++) {
        const wanted = x < columns ? (layers[at][x] / peak) * room : 0;
        const from = Math.round(used[x] ?? 0);
        if (wanted > 0) used[x] = Math.min(room, used[x] + Math.max(wanted, 0.5));
        const to = Math.round(used[x] ?? 0);
        if (to === top && to - from === size && x < columns) continue;
        if (size > 0) context.fillRect(left + start, bottom - top, x - start, size);
        [start, top, size] = [x, to, to - from];
      }
    }
    if (track.type === undefined) return;
    const text = `up to ${tracks.levelText(track.type, peak)}`;
    this.#surface.label(
      text,
      TOGGLE_WIDTH + 6,
      bottom - ROW + 1,
      left - TOGGLE_WIDTH,
      palette.faint,
    );
  }

  /**
   * @param {Tracks} tracks
   * @param {Track} track
   * @returns {Columns}
   */
  #columnsOf(tracks, track) {
    const { span, columns } = this.#axis;
    const [key, whole] = [span, tracks.times.span].map((span) => `${span} ${columns}`);
    for (const old of this.#columns.keys()) {
      if (old !== key && old !== whole) this.#columns.delete(old);
    }
    const byTrack = this.#columns.get(key) ?? new Map();
    this.#columns.set(key, byTrack);
    const known = byTrack.get(track);
    if (known) return known;
    const { type, threads, children } = track;
    const layers =
      type === undefined
        ? tracks.occupancy(threads, span, columns)
        : [tracks.levels(type, threads, span, columns)];
    const stacked = layers.filter((_, at) => type !== undefined || !tracks.states[at].isIdle);
    let peak = 1;
    for (let x = 0; x < columns && (type !== undefined || children.length > 0); x++) {
      peak = Math.max(
        peak,
        stacked.reduce((sum, layer) => sum + layer[x], 0),
      );
    }
    byTrack.set(track, { layers, peak });
    return { layers, peak };
  }

  /** @param {MouseEvent} event */
  #trackAt({ offsetY }) {
    const y = offsetY + this.#surface.pane.scrollTop;
    return this.#rows.find(({ top, height }) => offsetY >= ROW && y >= top && y < top + height)
      ?.track;
  }

  /** @param {MouseEvent} event */
  #hover(event) {
    const [tracks, track] = [this.#tracks, this.#trackAt(event)];
    const x = Math.floor(event.offsetX - this.#axis.left);
    if (!tracks || !track || x < 0) return this.#surface.describe(track?.title ?? "");
    const parts = this.#columnsOf(tracks, track).layers.flatMap((layer, at) => {
      if (track.type !== undefined) return tracks.levelText(track.type, layer[x] ?? 0);
      if (!(layer[x] > 0.005)) return [];
      const size =
        track.children.length > 0
          ? `${layer[x].toFixed(1)} threads`
          : percent(Math.min(1, layer[x]), 1);
      return `${size} ${tracks.states[at].title}`;
    });
    const time = this.#axis.timeText(this.#axis.timeAt(event.offsetX));
    this.#surface.describe([time, track.title, parts.join(", ")].filter(Boolean).join(" · "));
  }

  /** @param {MouseEvent} event */
  #click(event) {
    const [track, x] = [this.#trackAt(event), event.offsetX];
    if (track && x < TOGGLE_WIDTH && track.children.length > 0) return this.#toggle(track);
    if (track && x < this.#axis.left)
      return address.change(choosing(isChosen(track) ? null : track));
    const [time, { span, columns }] = [this.#axis.timeAt(x), this.#axis];
    const isThread = track?.children.length === 0 && track.type === undefined;
    const reach = (CLICK_REACH * (span[1] - span[0])) / columns;
    const range = isThread && this.#tracks?.waitAt(track.threads[0], time, reach);
    if (!range) return address.change({ range: null });
    const showing = { type: "off_cpu", detail: "waits", function: null, zoom: null };
    address.change({ range, ...showing, ...choosing(track) });
  }

  /** @param {Track} process */
  #toggle(process) {
    this.#isOpen.set(process.title, !this.#showsThreads(process));
    this.#layOut();
    this.draw();
  }

  /** @param {Span} span */
  #zoom(span) {
    if (this.#tracks) address.change({ shown: within(span, this.#tracks.times.span) }, "shown");
  }

  /** @param {-1 | 1} direction */
  #chooseNext(direction) {
    const rows = this.#rows.filter(
      ({ track }) => track.type === undefined && track.filters.length > 0,
    );
    const row = rows[rows.findLastIndex(({ track }) => isChosen(track)) + direction];
    if (!row && direction > 0) return;
    const { pane } = this.#surface;
    const top = row?.top ?? 0;
    pane.scrollTop = Math.min(
      top - ROW,
      Math.max(pane.scrollTop, top + 2 * ROW - pane.clientHeight),
    );
    address.change(choosing(row?.track ?? null), "track");
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const { span } = this.#axis;
    const range = address.span("range");
    const move = (/** @type {number} */ share) => {
      const moved = range ? shifted(range, share) : scaled(span, 0.1, span[0]);
      address.change({ range: within(moved, this.#tracks?.times.span ?? span) }, "range");
    };
    const middle = range ? (range[0] + range[1]) / 2 : undefined;
    const process = this.#rows.find(({ track }) => isChosen(track) && track.children.length > 0);
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowLeft: () => move(-0.5),
      ArrowRight: () => move(0.5),
      ArrowUp: () => this.#chooseNext(-1),
      ArrowDown: () => this.#chooseNext(1),
      Enter: () => process && this.#toggle(process.track),
      "+": () => this.#zoom(scaled(span, 0.5, middle)),
      "-": () => this.#zoom(scaled(span, 2, middle)),
    };
    const action = actions[event.key];
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  }
}

/** @param {Track} track */
function isChosen({ filters, type }) {
  const chosen = [...address.filters("where")].filter(([key]) => FILTERS_OF_TRACKS.includes(key));
  return type === undefined && filters.length > 0 && `${chosen.sort()}` === `${filters.toSorted()}`;
}

/**
 * @param {Track | null} track
 * @returns {Changes}
 */
function choosing(track) {
  const others = [...address.filters("where")].filter(([key]) => !FILTERS_OF_TRACKS.includes(key));
  return address.replacing("where", [...others, ...(track?.filters ?? [])]);
}
