// Headless Chromium, with no way out to a network.

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** @import { Browser, Page } from "playwright-core" */

const ROW = 18;

export function launch() {
  const onPath = () => execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? onPath(),
    args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"],
  });
}

/**
 * Opens a file. `errors` also collects its dialogs, and all else that it tries to load.
 * @param {Browser} browser
 * @param {string} path
 * @param {"light" | "dark"} colorScheme
 */
export async function open(browser, path, colorScheme = "light") {
  const url = pathToFileURL(path).href;
  const page = await browser.newPage({ viewport: { width: 1400, height: 900 }, colorScheme });
  page.setDefaultTimeout(120_000);
  /** @type {string[]} */
  const errors = [];
  page.on("pageerror", (error) => errors.push(String(error.stack)));
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("request", (request) => request.url() !== url && errors.push(request.url()));
  page.on("dialog", (dialog) => {
    errors.push(dialog.message());
    dialog.dismiss();
  });
  await page.goto(url);
  if (path.endsWith(".html")) {
    await page.waitForFunction(() => performance.getEntriesByName("drawn").length > 0);
  }
  return { page, errors };
}

/**
 * The place in the flame graph that is `share` of the way along the row `depth`.
 * @param {Page} page
 * @param {number} depth
 * @param {number} share
 */
export async function frameAt(page, depth, share) {
  const width = await page.locator("#canvas").evaluate((canvas) => canvas.clientWidth);
  return { position: { x: share * width, y: (depth + 0.5) * ROW } };
}
