// measure.js flame|timeline|history PAGE: prints, as JSON, how many milliseconds each step took.

import { launch, Tab } from "./browser.js";

const [job, place] = process.argv.slice(2);
/** @type {Record<string, number[]>} */
const times = {};

/** @type {(step: string, milliseconds: number) => void} */
const note = (step, milliseconds) => {
  times[step] = [...(times[step] ?? []), milliseconds];
};

/**
 * From the release of the mouse until the next paint, and until all views have followed.
 * @param {Tab} tab
 * @param {() => Promise<void>} act
 * @returns {Promise<number[]>}
 */
async function timed({ page }, act) {
  const pending = await page.evaluateHandle(() => ({
    times: new Promise((done) => {
      const time = (/** @type {Event} */ { timeStamp }) =>
        requestAnimationFrame(() =>
          setTimeout(async () => {
            const painted = performance.now() - timeStamp;
            while (document.body.ariaBusy === "true") await new Promise((next) => setTimeout(next));
            done([painted, performance.now() - timeStamp]);
          }),
        );
      addEventListener("pointerup", time, { once: true, capture: true });
    }),
  }));
  await act();
  return pending.evaluate(({ times }) => times);
}

/** @type {(tab: Tab, name: string) => Promise<number>} */
async function marked({ page }, name) {
  const time = await page.waitForFunction(
    (it) => performance.getEntriesByName(it)[0]?.startTime,
    {},
    name,
  );
  return time.jsonValue();
}

/** @type {Record<string, (tab: Tab) => Promise<void>>} */
const JOBS = {
  async flame(tab) {
    note("drawn", await marked(tab, "drawn"));
    for (const depth of [3, 5, 7, 0]) {
      note("zoom", (await timed(tab, () => tab.clickAt("#flame", depth, 0.01)))[0]);
      if (depth > 0) await tab.page.waitForSelector("#reset:enabled");
    }
  },
  async timeline(tab) {
    note("drawn", await marked(tab, "drawn"));
    for (const [from, to] of [
      [0.02, 0.98],
      [0.2, 0.7],
      [0.5, 0.55],
    ]) {
      const [painted, listed] = await timed(tab, () => tab.drag("#timeline", from, to));
      note("select", painted);
      note("listed", listed);
      note("zoom", (await timed(tab, () => tab.click("#zoom-in:enabled")))[0]);
      note("zoom", (await timed(tab, () => tab.click("#zoom-out:enabled")))[0]);
    }
  },
  async history(tab) {
    note("charted", await marked(tab, "charted"));
    await tab.waitForText("#history-note", /windows$/);
    note(
      "exact",
      await tab.page.evaluate(() => performance.getEntriesByName("charted").at(-1)?.startTime ?? 0),
    );
  },
};

const browser = await launch();
// A server reads its history only once.
for (let round = 0; round < (job === "history" ? 1 : 3); round++) {
  const tab = await Tab.open(browser, place);
  await JOBS[job](tab);
  // Its windows are links, whose own times are not those of their names: none loads.
  if (job !== "history" && tab.errors.length > 0) throw new Error(tab.errors.join("\n"));
  await tab.page.close();
}
await browser.close();
console.log(JSON.stringify(times));
