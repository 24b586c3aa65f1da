// The stack chart: one thread's calls over the selected time.

import { address } from "./address.js";
import { palette } from "./palette.js";
import { hasLabel, PASSES } from "./profile.js";
import { ROW, Surface } from "./surface.js";
import { byId, quantity } from "./text.js";
import { TimeAxis, within } from "./time_axis.js";

/** @import { Selection } from "./selection.js" */
/** @import { Tracks } from "./tracks.js" */
/**
 * What the thread did in one column of pixels. `shared` is how many frames it has in common with
 * the column before.
 * @typedef {{state: number, frames: Uint32Array, shared: number}} Moment
 */

/** The ruler, and the thread's state. */
const ROWS_ABOVE = 2;

export class StackChart {
  #surface = new Surface("stack-chart", () => this.draw());
  #axis = new TimeAxis(this.#surface, {
    draw: () => this.draw(),
    select: (range) => address.change({ range }),
    click: (event) => this.#click(event),
    hover: (event) => this.#hover(event),
    zoom: (span) => {
      if (this.#shown)
        address.change({ range: within(span, this.#shown.tracks.times.span) }, "range");
    },
  });
  /** @type {{tracks: Tracks, selection: Selection, thread: number} | undefined} */
  #shown;
  /** @type {boolean[] | null} */
  #matches = null;
  /** @type {Moment[]} */
  #moments = [];

  /**
   * @param {Tracks} tracks
   * @param {Selection} selection
   * @param {boolean[] | null} matches
   */
  show(tracks, selection, matches) {
    const { times, profile } = tracks;
    // Of the threads that the filters leave, the costliest. Idle time would outweigh any work.
    const costs = tracks.threads.map(() => -1);
    for (const [set, score] of profile.scores(selection.query.filters).entries()) {
      const thread = profile.data.setThreads[set];
      if (score < PASSES || thread < 0) continue;
      const isIdle = hasLabel(profile.data.labelSets[set], "idle", "yes");
      costs[thread] = Math.max(0, costs[thread]) + (isIdle ? 0 : selection.setCosts[set]);
    }
    const thread = costs.reduce((best, cost, at) => (cost > (costs[best] ?? -1) ? at : best), -1);
    const isOneOfMany = costs.filter((cost) => cost >= 0).length > 1;
    const advice = isOneOfMany ? ", the costliest. Click a thread's name for another" : "";
    byId("graph-note").textContent =
      thread < 0 ? "no thread" : tracks.threads[thread].title + advice;
    this.#axis.span =
      selection.query.range ?? within(address.span("shown"), times.span) ?? times.span;
    this.#axis.hasClockTimes = times.origin > 0;
    [this.#shown, this.#matches, this.#moments] = [{ tracks, selection, thread }, matches, []];
    this.draw();
  }

  #layOut() {
    if (!this.#shown) return;
    const { tracks, selection, thread } = this.#shown;
    const { profile } = tracks;
    const { samples, states } = this.#samplesByColumn(tracks, thread);
    const { frameNames, sampleStacks } = profile;
    /** @type {Uint32Array} */
    let frames = new Uint32Array();
    this.#moments = Array.from(samples, (sample, x) => {
      const before = frames;
      frames =
        sample < 0
          ? new Uint32Array()
          : profile.framesIn(selection.query.kind, sampleStacks[sample]);
      let shared = sample === samples[x - 1] ? frames.length : 0;
      while (shared < frames.length && frameNames[frames[shared]] === frameNames[before[shared]])
        shared++;
      return { state: states[x], frames, shared };
    });
    const depth = this.#moments.reduce((most, { frames }) => Math.max(most, frames.length), 0);
    this.#surface.setHeight((ROWS_ABOVE + depth + 1) * ROW);
  }

  /**
   * Each column shows what was going on at its middle, so that widths are fair at any zoom.
   * @param {Tracks} tracks
   * @param {number} thread
   */
  #samplesByColumn({ times, activities }, thread) {
    const { span, columns } = this.#axis;
    const from = times.nanos(span[0]);
    const scale = columns / (times.nanos(span[1]) - from);
    const found = {
      samples: new Int32Array(columns).fill(-1),
      states: new Int32Array(columns).fill(-1),
    };
    for (const { ofThread, samples, starts, lengths, amounts, states } of thread < 0
      ? []
      : activities) {
      for (let [at, end] = ofThread(thread); at < end; at++) {
        // The timer is not exact: a tick that is a little late still joins the one before.
        const since = starts[at] - starts[at - 1];
        const tick = since > 0 && since < 1.5 * amounts[at] ? since : amounts[at];
        const right = (starts[at] + lengths[at] - from) * scale;
        const left = right - (lengths[at] || tick) * scale;
        for (let x = Math.max(0, Math.floor(left)); x < Math.min(columns, right); x++) {
          if (found.samples[x] >= 0 && (left > x + 0.5 || right <= x + 0.5)) continue;
          found.samples[x] = samples[at];
          found.states[x] = states[at];
        }
      }
    }
    return found;
  }

  draw() {
    if (!this.#shown) return;
    if (this.#moments.length !== this.#axis.columns) this.#layOut();
    const { context, height, scrollTop } = this.#surface.begin();
    const { profile, states } = this.#shown.tracks;
    const first = Math.floor(scrollTop / ROW) - 1;
    for (let depth = first; depth <= first + height / ROW; depth++) {
      const y = (depth + ROWS_ABOVE) * ROW - scrollTop;
      for (let x = 0; x < this.#moments.length; ) {
        const end = this.#endOfRun(x, depth);
        const { state, frames } = this.#moments[x];
        const [name, width] = [
          profile.frameNames[frames[depth]],
          end - x > 3 ? end - x - 1 : end - x,
        ];
        if (depth < 0 && state >= 0) {
          context.fillStyle = palette.state(states[state]);
          context.fillRect(x, y + ROW - 7, end - x, 5);
          this.#surface.label(states[state].title, x, y - 3, width, palette.faint);
        } else if (name !== undefined) {
          const isFound = this.#matches?.[name];
          context.globalAlpha = isFound === false ? 0.55 : 1;
          context.fillStyle = isFound ? palette.found : palette.frame(profile, frames[depth]);
          context.fillRect(x, y, width, ROW - 1);
          context.globalAlpha = 1;
          this.#surface.label(profile.data.shortNames[name], x, y, width);
        }
        x = end;
      }
    }
    this.#axis.drawRuler();
    this.#axis.drawSelection(null);
  }

  /**
   * Whether a column goes on with the frame of the one before. At depth -1 is the thread's state.
   * @param {number} x
   * @param {number} depth
   */
  #continues(x, depth) {
    const [before, moment] = [this.#moments[x - 1], this.#moments[x]];
    if (!before || !moment) return false;
    return depth < 0 ? before.state === moment.state : moment.shared > depth;
  }

  /**
   * @param {number} x
   * @param {number} depth
   */
  #endOfRun(x, depth) {
    let end = x + 1;
    while (this.#continues(end, depth)) end++;
    return end;
  }

  /** @param {MouseEvent} event */
  #runAt({ offsetX, offsetY }) {
    const depth = Math.floor((offsetY + this.#surface.pane.scrollTop) / ROW) - ROWS_ABOVE;
    let x = Math.floor(offsetX);
    const [moment, tracks] = [this.#moments[x], this.#shown?.tracks];
    if (!moment || !tracks || offsetY < ROW) return;
    const text =
      depth < 0
        ? tracks.states[moment.state]?.title
        : tracks.profile.data.names[tracks.profile.frameNames[moment.frames[depth]]];
    while (this.#continues(x, depth)) x--;
    const [from, to] = [x, this.#endOfRun(x, depth)].map((edge) => this.#axis.timeAt(edge));
    return text === undefined ? undefined : { text, from, to, isFunction: depth >= 0 };
  }

  /** @param {MouseEvent} event */
  #hover(event) {
    const run = this.#runAt(event);
    if (!run) return this.#surface.describe("");
    const length = quantity(run.to - run.from, "seconds");
    this.#surface.describe(`about ${length} from ${this.#axis.timeText(run.from)} · ${run.text}`);
  }

  /** @param {MouseEvent} event */
  #click(event) {
    const run = this.#runAt(event);
    if (run?.isFunction) address.change({ function: run.text });
  }
}
