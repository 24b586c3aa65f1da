// Headless Chromium or Firefox, as $BROWSER says, with no way out to a network.

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

/** @import { Browser, KeyInput, Page } from "puppeteer-core" */

const ROW = 18;
const PATIENCE_MILLISECONDS = 120_000;
export const isFirefox = process.env.BROWSER === "firefox";

/** @param {string} program */
const onPath = (program) => execFileSync("which", [program], { encoding: "utf8" }).trim();

/** @param {boolean} isDark whether the system is */
export function launch(isDark = false) {
  if (isFirefox) {
    return puppeteer.launch({
      browser: "firefox",
      executablePath: process.env.FIREFOX ?? onPath("firefox-esr"),
      timeout: PATIENCE_MILLISECONDS,
      extraPrefsFirefox: {
        "layout.css.prefers-color-scheme.content-override": isDark ? 0 : 1,
        "network.dns.disabled": true,
      },
    });
  }
  return puppeteer.launch({
    executablePath: process.env.CHROMIUM ?? onPath("chromium"),
    timeout: PATIENCE_MILLISECONDS,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      `--blink-settings=preferredColorScheme=${isDark ? 0 : 1}`,
      ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
    ],
  });
}

let visits = 0;

/** The page in a tab. Each action returns once all views have followed it. */
export class Tab {
  /** Also its dialogs, and all else that it tries to load. @type {string[]} */
  errors = [];

  #url = "";

  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    const { errors } = this;
    page.setDefaultTimeout(PATIENCE_MILLISECONDS);
    page.on("pageerror", (error) => errors.push(String(error)));
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    page.on("request", (request) => {
      const isOwn = [this.#url.split("#")[0], "data:", "about:"].some((start) =>
        request.url().startsWith(start),
      );
      if (!isOwn) errors.push(request.url());
    });
    page.on("dialog", (dialog) => {
      errors.push(dialog.message());
      dialog.dismiss();
    });
  }

  /**
   * @param {Browser} browser
   * @param {string} place
   */
  static async open(browser, place) {
    const tab = new Tab(await browser.newPage());
    await tab.visit(place);
    return tab;
  }

  /** @param {string} place a path or a URL */
  async visit(place, width = 1400, height = 900) {
    this.#url = place.includes("://") ? place : pathToFileURL(place).href;
    await this.page.setViewport({ width, height });
    // Only another query makes a browser load the same file again.
    await this.page.goto(this.#url.replace(/#|$/, `?${++visits}$&`));
    await this.settle();
  }

  async settle() {
    await this.page.waitForFunction(() => document.body?.ariaBusy !== "true");
  }

  /**
   * @param {string} selector
   * @param {RegExp} pattern
   */
  async waitForText(selector, pattern) {
    await this.page.waitForFunction(
      (selector, source) =>
        new RegExp(source).test(document.querySelector(selector)?.textContent ?? ""),
      {},
      selector,
      pattern.source,
    );
    await this.settle();
  }

  /** @param {string} selector */
  texts(selector) {
    return this.page.$$eval(selector, (all) =>
      // biome-ignore lint/performance/useDomNodeTextContent: the tests read what a user sees
      all.map((one) => /** @type {HTMLElement} */ (one).innerText ?? one.textContent),
    );
  }

  /** @param {string} selector */
  async text(selector) {
    return (await this.texts(selector))[0];
  }

  /** @param {string} selector */
  value(selector) {
    return this.page.$eval(selector, (one) => /** @type {HTMLInputElement} */ (one).value);
  }

  /** @param {string} selector of a table, whose cells are joined by bars */
  rows(selector) {
    return this.page.$$eval(`${selector} tr`, (all) =>
      all.map((row) => [...row.children].map((cell) => cell.textContent).join("|")),
    );
  }

  /** @param {string} selector */
  isShown(selector) {
    return this.page.$$eval(selector, (all) => all.some((one) => one.checkVisibility()));
  }

  /** @param {string} selector */
  async click(selector) {
    await this.page.click(selector);
    await this.settle();
  }

  /** @param {string} name */
  openFunction(name) {
    return this.click(`#function-rows tr[title=${JSON.stringify(name)}]`);
  }

  /**
   * @param {string} selector
   * @param {string} value
   */
  async select(selector, value) {
    await this.page.select(selector, value);
    await this.settle();
  }

  /** @param {string} keys parted by spaces */
  async press(keys) {
    for (const key of keys.split(" ")) {
      await this.page.keyboard.press(/** @type {KeyInput} */ (key));
      await this.settle();
    }
  }

  /**
   * @param {string} selector
   * @param {string} text in place of what is there
   */
  async fill(selector, text) {
    await this.page.$eval(
      selector,
      (box, text) => {
        /** @type {HTMLInputElement} */ (box).focus();
        /** @type {HTMLInputElement} */ (box).select();
        document.execCommand("insertText", false, text);
      },
      text,
    );
    await this.settle();
  }

  /**
   * The point that is `share` of the way along a row of a canvas. On the timeline the shares start
   * after the names of the tracks.
   * @param {string} pane
   * @param {number} row
   * @param {number} share
   * @returns {Promise<[x: number, y: number]>}
   */
  async point(pane, row, share) {
    const { left, top, width } = await this.page.$eval(`${pane} canvas`, (canvas) => {
      const { left, top, width } = canvas.getBoundingClientRect();
      return { left, top, width };
    });
    const names = pane === "#timeline" ? 190 : 0;
    return [
      Math.round(left + names + share * (width - names)),
      Math.round(top + (row + 0.5) * ROW),
    ];
  }

  /** @param {Parameters<Tab["point"]>} place */
  async clickAt(...place) {
    await this.page.mouse.click(...(await this.point(...place)));
    await this.settle();
  }

  /**
   * @param {string} pane
   * @param {number} from
   * @param {number} to
   */
  async drag(pane, from, to) {
    const { mouse } = this.page;
    await mouse.move(...(await this.point(pane, 1, from)));
    await mouse.down();
    await mouse.move(...(await this.point(pane, 1, to)), { steps: 2 });
    await mouse.up();
    await this.settle();
  }

  /**
   * What the status bar says of a point.
   * @param {Parameters<Tab["point"]>} place
   */
  async describe(...place) {
    const [x, y] = await this.point(...place);
    await this.page.mouse.move(x, y + 1);
    await this.page.mouse.move(x, y);
    await this.page.evaluate(() => new Promise(requestAnimationFrame));
    return this.text("#status");
  }

  /**
   * The distinct colours of a few pixels from a point on.
   * @param {Parameters<Tab["point"]>} place
   */
  async colours(...place) {
    const found = await this.page.$eval(
      `${place[0]} canvas`,
      (canvas, [x, y]) => {
        const { left, top } = canvas.getBoundingClientRect();
        const data = canvas.getContext("2d")?.getImageData(x - left, y - top, 12, 1).data ?? [];
        return Array.from({ length: 12 }, (_, at) => data.slice(4 * at, 4 * at + 3).join());
      },
      await this.point(...place),
    );
    return [...new Set(found)].map((colour) => colour.split(",").map(Number));
  }
}
