// measure.js PAGE: prints, as JSON, the milliseconds until the page is drawn and those of its zooms.

import { frameAt, launch, open } from "./browser.js";

const browser = await launch();
const times = { drawn: /** @type {number[]} */ ([]), zoom: /** @type {number[]} */ ([]) };
for (let round = 0; round < 3; round++) {
  const { page, errors } = await open(browser, process.argv[2]);
  times.drawn.push(await page.evaluate(() => performance.getEntriesByName("drawn")[0].startTime));
  for (const depth of [3, 5, 7, 0]) {
    const clicked = page.evaluate(
      () =>
        new Promise((done) => {
          const time = (/** @type {Event} */ { timeStamp }) =>
            requestAnimationFrame(() => setTimeout(() => done(performance.now() - timeStamp)));
          addEventListener("click", time, { once: true, capture: true });
        }),
    );
    await page.click("#canvas", await frameAt(page, depth, 0.01));
    times.zoom.push(await clicked);
    if (depth > 0) await page.waitForSelector("#reset:enabled");
    await page.waitForSelector("#listing-body *", { state: "attached" });
  }
  if (errors.length > 0) throw new Error(errors.join("\n"));
  await page.close();
}
await browser.close();
console.log(JSON.stringify(times));
