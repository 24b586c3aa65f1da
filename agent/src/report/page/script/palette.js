// The colours of what is drawn on a canvas.

import { NOTE } from "./profile.js";

/** @import { Profile } from "./profile.js" */
/** @import { ThreadState } from "./tracks.js" */

/** Native frames vary from red to yellow. Violet is for what a search finds. */
const KIND_HUES = new Map([
  ["kernel", 210],
  ["generated", 62],
  ["python", 125],
  ["jvm", 165],
  ["node", 88],
  ["ruby", 335],
  ["php", 245],
  ["perl", 187],
]);
const WAIT_HUES = new Map([
  ["lock", 2],
  ["gil", 330],
  ["disk", 285],
  ["net", 215],
  ["poll", 187],
  ["sleep", 245],
]);

class Palette {
  isDark = false;

  get ink() {
    return this.isDark ? "#f4f4f0" : "#16171a";
  }

  get faint() {
    return this.isDark ? "#9a9ea6" : "#62656b";
  }

  get rule() {
    return this.isDark ? "#363a42" : "#d9d9d4";
  }

  get accent() {
    return this.isDark ? "#7fb0ff" : "#1f5fc4";
  }

  /** Lies over the time that is not selected. */
  get veil() {
    return this.isDark ? "#17191d99" : "#ffffff99";
  }

  get found() {
    return this.shade(290, 75);
  }

  /**
   * A ground for text.
   * @param {number} hue
   * @param {number} saturation
   */
  shade(hue, saturation) {
    return this.isDark ? `hsl(${hue} ${saturation * 0.75}% 34%)` : `hsl(${hue} ${saturation}% 74%)`;
  }

  /**
   * For marks of a pixel or two.
   * @param {number} hue
   * @param {number} saturation
   */
  strong(hue, saturation = 65) {
    return `hsl(${hue} ${saturation}% ${this.isDark ? 56 : 48}%)`;
  }

  /**
   * @param {string} kind
   * @param {number} variation from 0 to 1
   */
  kind(kind, variation = 0.5) {
    const hue = KIND_HUES.get(kind);
    if (hue !== undefined) return this.shade(hue + 10 * (variation - 0.5), 55);
    return kind === NOTE ? this.shade(0, 0) : this.shade(12 + 36 * variation, 85);
  }

  /**
   * @param {Profile} profile
   * @param {number} frame
   */
  frame(profile, frame) {
    const name = profile.frameNames[frame];
    if (profile.lostNames.has(name)) return this.kind(NOTE);
    const text = profile.data.names[name];
    let hash = 0;
    for (let at = Math.min(text.length, 48); at-- > 0; ) {
      hash = (hash * 31 + text.charCodeAt(at)) % 997;
    }
    return this.kind(profile.kindOf(frame), (hash % 36) / 36);
  }

  /** @param {ThreadState} state */
  state({ activity, wait, isIdle }) {
    if (activity === "running") return this.strong(140, 50);
    if (activity === "runnable") return this.strong(42, 90);
    if (isIdle) return this.isDark ? "#33373f" : "#e3e3e0";
    const hue = WAIT_HUES.get(wait);
    return hue === undefined ? this.strong(25, 30) : this.strong(hue, 70);
  }
}

export const palette = new Palette();
