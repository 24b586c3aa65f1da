// What the charts over time share: a ruler, and selecting by a drag.

import { palette } from "./palette.js";
import { ROW } from "./surface.js";

/** @import { Span } from "./address.js" */
/** @import { Surface } from "./surface.js" */

/** In pixels. A shorter drag is a click. */
const SHORTEST_DRAG = 4;
const TICK_DISTANCE = 110;
/** In seconds. The address has whole microseconds. */
const SHORTEST_SPAN = 1e-5;
const DAY = 86400;
const CLOCK_STEPS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, DAY];

export class TimeAxis {
  /** @type {Span} */
  span = [0, 1];
  /** The pixels before the start of `span`. */
  left = 0;
  /** Whether times are seconds since the epoch. */
  hasClockTimes = false;
  #surface;
  /** @type {number | null} */
  #pressedAt = null;
  /** @type {Span | null} */
  #dragged = null;

  /**
   * @param {Surface} surface
   * @param {object} handlers
   * @param {() => void} handlers.draw
   * @param {(span: Span) => void} handlers.select
   * @param {(event: MouseEvent) => void} handlers.click
   * @param {(event: MouseEvent) => void} handlers.hover
   * @param {(span: Span) => void} [handlers.zoom]
   */
  constructor(surface, { draw, select, click, hover, zoom }) {
    this.#surface = surface;
    const { canvas } = surface;
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.#pressedAt = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      const from = this.#pressedAt;
      if (from === null) return hover(event);
      if (!this.#dragged && Math.abs(event.offsetX - from) < SHORTEST_DRAG) return;
      this.#dragged = [
        this.timeAt(Math.min(from, event.offsetX)),
        this.timeAt(Math.max(from, event.offsetX)),
      ];
      draw();
    });
    /** @param {PointerEvent} event */
    const release = (event) => {
      const [dragged, wasPressed] = [this.#dragged, this.#pressedAt !== null];
      this.#pressedAt = this.#dragged = null;
      if (event.type === "pointerup" && wasPressed) {
        if (!dragged) click(event);
        else if (dragged[1] - dragged[0] >= SHORTEST_SPAN) select(dragged);
      }
      if (dragged) draw();
    };
    canvas.addEventListener("pointerup", release);
    canvas.addEventListener("pointercancel", release);
    /** @param {WheelEvent} event */
    const turn = (event) => {
      const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      if (!zoom || !(event.ctrlKey || isSideways)) return;
      event.preventDefault();
      if (isSideways) zoom(shifted(this.span, event.deltaX / this.columns));
      else zoom(scaled(this.span, 2 ** (event.deltaY / 200), this.timeAt(event.offsetX)));
    };
    canvas.addEventListener("wheel", turn, { passive: false });
  }

  get columns() {
    return Math.max(1, this.#surface.width - this.left);
  }

  /** @param {number} x */
  timeAt(x) {
    const share = Math.min(1, Math.max(0, (x - this.left) / this.columns));
    return this.span[0] + share * (this.span[1] - this.span[0]);
  }

  /** @param {number} time */
  xAt(time) {
    const share = (time - this.span[0]) / (this.span[1] - this.span[0]);
    return this.left + Math.min(1, Math.max(0, share)) * this.columns;
  }

  /**
   * With as many digits as tell times `step` seconds apart.
   * @param {number} time
   */
  timeText(time, step = (this.span[1] - this.span[0]) / this.columns) {
    const digits = Math.min(6, Math.max(0, Math.ceil(-Math.log10(step) - 1e-9)));
    if (!this.hasClockTimes) return `${time.toFixed(digits)} s`;
    const [seconds, fraction] = time.toFixed(digits).split(".");
    const date = new Date(Number(seconds) * 1000);
    const clock =
      date.toTimeString().slice(0, step >= 60 ? 5 : 8) + (fraction ? `.${fraction}` : "");
    const isLong = this.span[1] - this.span[0] > DAY / 2;
    return isLong ? `${date.toDateString().slice(4, 10)} ${clock}` : clock;
  }

  /** Covers the first row, over whatever has scrolled there. */
  drawRuler() {
    const { context, width } = this.#surface;
    context.clearRect(0, 0, width, ROW);
    const least = ((this.span[1] - this.span[0]) * TICK_DISTANCE) / this.columns;
    const unit = this.hasClockTimes && least > DAY ? DAY : 1;
    const power = unit * 10 ** Math.floor(Math.log10(least / unit));
    const isByClock = this.hasClockTimes && least > 1 && least <= DAY;
    const steps = isByClock ? CLOCK_STEPS : [1, 2, 5, 10].map((factor) => factor * power);
    const step = steps.find((step) => step >= least) ?? least;
    const zone = this.hasClockTimes ? -60 * new Date(this.span[0] * 1000).getTimezoneOffset() : 0;
    const first = Math.ceil((this.span[0] + zone) / step);
    for (let tick = 0; tick <= this.columns / TICK_DISTANCE; tick++) {
      const time = (first + tick) * step - zone;
      if (time >= this.span[1]) break;
      const x = Math.round(this.xAt(time));
      context.fillStyle = palette.faint;
      context.fillRect(x, 4, 1, ROW - 4);
      this.#surface.label(this.timeText(time, step), x + 1, 0, TICK_DISTANCE, palette.faint);
    }
    context.fillStyle = palette.rule;
    context.fillRect(0, ROW - 1, width, 1);
  }

  /**
   * @param {Span | null} selected unless a drag is under way
   * @param {Span | null} base of a comparison
   */
  drawSelection(selected, base = null) {
    const { context, width, pane } = this.#surface;
    const height = pane.clientHeight;
    const range = this.#dragged ?? selected;
    if (range) {
      const [from, to] = range.map((time) => Math.round(this.xAt(time)));
      context.fillStyle = palette.veil;
      context.fillRect(this.left, ROW, from - this.left, height);
      context.fillRect(to, ROW, width - to, height);
      context.fillStyle = palette.accent;
      context.fillRect(from, ROW - 3, to - from, 3);
      for (const x of [from, Math.max(from, to - 1)]) context.fillRect(x, ROW - 3, 1, height);
    }
    if (base && base[1] > this.span[0] && base[0] < this.span[1]) {
      const [from, to] = base.map((time) => Math.round(this.xAt(time)));
      context.strokeStyle = palette.ink;
      context.setLineDash([3, 3]);
      context.strokeRect(from + 0.5, ROW - 0.5, to - from - 1, height - ROW);
      context.setLineDash([]);
    }
  }
}

/**
 * @param {Span} span
 * @param {number} share of its length
 * @returns {Span}
 */
export function shifted([from, to], share) {
  return [from + share * (to - from), to + share * (to - from)];
}

/**
 * @param {Span} span
 * @param {number} factor
 * @param {number} fixed the time that stays where it is
 * @returns {Span}
 */
export function scaled([from, to], factor, fixed = (from + to) / 2) {
  const bounded = Math.max(factor, SHORTEST_SPAN / (to - from));
  return [fixed + (from - fixed) * bounded, fixed + (to - fixed) * bounded];
}

/**
 * Moved into `whole`, or null if it is no shorter.
 * @param {Span | null} span
 * @param {Span} whole
 * @returns {Span | null}
 */
export function within(span, whole) {
  if (!span || span[1] - span[0] >= whole[1] - whole[0]) return null;
  const move = Math.max(0, whole[0] - span[0]) - Math.max(0, span[1] - whole[1]);
  return [span[0] + move, span[1] + move];
}
