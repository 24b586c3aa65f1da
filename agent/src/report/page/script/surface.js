// A canvas as large as its pane, redrawn as that scrolls.

import { palette } from "./palette.js";
import { byId, element, shorten } from "./text.js";

/** The height of a frame or a track, in pixels. */
export const ROW = 18;

export class Surface {
  canvas = document.createElement("canvas");
  context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
  #extent = element("div", this.canvas);
  #letterWidth = 1;

  /**
   * @param {string} id of the pane
   * @param {() => void} draw
   */
  constructor(id, draw) {
    this.pane = byId(id);
    this.pane.append(this.#extent);
    const drawIfShown = () => this.width > 0 && draw();
    this.pane.addEventListener("scroll", drawIfShown);
    new ResizeObserver(drawIfShown).observe(this.pane);
  }

  get width() {
    return this.pane.clientWidth;
  }

  /** @param {number} pixels of all that can be scrolled to */
  setHeight(pixels) {
    this.#extent.style.height = `${pixels}px`;
  }

  /** Clears the canvas. Its origin is then the top of what is in sight. */
  begin() {
    const { clientWidth: width, clientHeight: height, scrollTop } = this.pane;
    const { canvas, context } = this;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    canvas.style.width = `${width}px`;
    canvas.style.height = `${height}px`;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px ui-monospace, monospace";
    this.#letterWidth = context.measureText("m").width;
    return { context, width, height, scrollTop };
  }

  /**
   * Writes as much of a name as fits in a row.
   * @param {string} text
   * @param {number} x
   * @param {number} y
   * @param {number} width
   */
  label(text, x, y, width, colour = palette.ink) {
    const letters = Math.floor((width - 6) / this.#letterWidth);
    if (letters < 3) return;
    this.context.fillStyle = colour;
    this.context.fillText(shorten(text, letters), x + 3, y + ROW - 6, width - 6);
  }

  /** @param {string} text for the status bar and the tooltip */
  describe(text) {
    byId("status").textContent = this.canvas.title = text;
  }
}
