// One browser and one tab for all tests of a file. tests/suites/reports/browser.rs writes their files, in the folder $PAGES.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch, Tab } from "./browser.js";

export const HOSTILE = "</script><img src=x onerror=alert(1)>";
export const browser = await launch();
const tab = new Tab(await browser.newPage());
after(() => browser.close());

/**
 * @param {string} title
 * @param {string} place a file in $PAGES, or a URL
 * @param {(tab: Tab) => Promise<void>} body
 * @param {number} [width]
 * @param {number} [height]
 */
export function pageTest(title, place, body, width, height) {
  test(title, async () => {
    const whole = place.includes("://") ? place : `${process.env.PAGES}/${place}`;
    tab.errors.length = 0;
    await tab.visit(whole, width, height);
    await body(tab);
    assert.deepEqual(tab.errors, []);
  });
}
