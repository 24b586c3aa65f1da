// The timeline, the stack chart and the waits.
//
// In stall.html, the thread `worker` runs for 10 s, but waits for a lock from 6 to 6.3 s while
// `flusher` holds it. The rows of the timeline are: 1 and 2 the process, 3 and 4 its memory, then
// `worker`, `flusher` and a thread that is always idle.

import assert from "node:assert/strict";
import { HOSTILE, pageTest } from "./harness.js";

/** @import { Tab } from "./browser.js" */

const [PROCESS, MEMORY, WORKER, FLUSHER, PARKED] = [2, 4, 5, 6, 7];

/** @type {(tab: Tab, range: string) => Promise<void>} */
async function selectTime(tab, range) {
  await tab.fill("#range", range);
  await tab.press("Enter");
}

pageTest("tracks show what each thread did", "stall.html", async (tab) => {
  const describe = (/** @type {number} */ row, /** @type {number} */ share) =>
    tab.describe("#timeline", row, share);
  assert.match(await describe(WORKER, 0.3), /^(2\.99|3\.00)\d s · worker 11 · 100.0% running$/);
  assert.match(await describe(WORKER, 0.615), /worker 11 · 100.0% waiting: lock$/);
  assert.match(await describe(WORKER, 0.645), /worker 11 · 100.0% runnable$/);
  assert.match(await describe(FLUSHER, 0.615), /flusher 12 · 100.0% running$/);
  assert.ok((await describe(PARKED, 0.5)).endsWith(`${HOSTILE} 13 · 100.0% idle in park`));
  assert.match(
    await describe(PROCESS, 0.615),
    /shop 10 · 1.0 threads running, .*1.0 threads waiting: lock/,
  );
  const colours = new Set();
  for (const share of [0.3, 0.61, 0.635])
    colours.add(String(await tab.colours("#timeline", WORKER, share)));
  assert.equal(colours.size, 3);
});

pageTest(
  "selecting the stall gives the waiting stack, and the holder's",
  "stall.html",
  async (tab) => {
    await tab.drag("#timeline", 0.58, 0.65);
    assert.match(await tab.value("#range"), /^5\.[78]\d*s\.\.6\.[45]\d*s$/);
    assert.equal(
      await tab.text(".waiter"),
      "300 ms waiting: lock, worker 11\nlock:3\nserve:2\nmain:1",
    );
    assert.equal(await tab.text(".waker"), "100.0% ended by flusher 12\nunlock:9\nflush:8\nmain:7");
    assert.match((await tab.texts(".waiter"))[1], /^[67]\d\d ms idle in/);
    await tab.clickAt("#timeline", WORKER, 0.3);
    assert.equal(await tab.value("#range"), "");
    await tab.clickAt("#timeline", WORKER, 0.61);
    assert.equal(await tab.value("#range"), "6s..6.3s");
    assert.equal(await tab.text("#summary"), "off_cpu: 300 ms in 300 ms");
    assert.equal((await tab.texts(".waiter")).length, 1);
    assert.match(await tab.describe("#flame", 3, 0.5), / lock$/);
  },
);

pageTest("a real stall is found in the same way", "recorded-stall.html", async (tab) => {
  await selectTime(tab, "0.5s..1.1s");
  await tab.select("[name=wait]", "lock");
  assert.match(await tab.text(".waiter"), /waiting: lock[\s\S]*look_up/);
  assert.match(await tab.text(".waker"), /ended by[\s\S]*reload/);
});

pageTest("a wait is split at the edge, so parts add up to the whole", "stall.html", async (tab) => {
  await tab.select("[name=thread]", "worker");
  await tab.select("#type", "off_cpu");
  for (const [range, summary] of [
    ["..6.1", "off_cpu: 100 ms in 6.10 s"],
    [" 6100 MS .. ", "off_cpu: 200 ms in 3.90 s"],
    ["6s 100ms..0m7s", "off_cpu: 200 ms in 900 ms"],
    ["7s..1m", "off_cpu: no samples in 3.00 s"],
    ["3s..2s", "off_cpu: no samples in 3.00 s"],
  ]) {
    await selectTime(tab, range);
    assert.equal(await tab.text("#summary"), summary, range);
  }
  await selectTime(tab, "5s..8s");
  await tab.select("#type", "wall");
  assert.equal(await tab.text("#summary"), "wall: 3.00 s in 3.00 s");
});

pageTest(
  "a gauge has a track, and its level at the end of the selection",
  "stall.html",
  async (tab) => {
    assert.match(await tab.describe("#timeline", MEMORY, 0.3), /inuse_space · 1.00 MiB$/);
    assert.match(await tab.describe("#timeline", MEMORY, 0.7), /inuse_space · 5.00 MiB$/);
    await tab.select("#type", "inuse_space");
    assert.equal(await tab.text("#summary"), "inuse_space: 1.00 MiB at the end of 10.0 s");
    await selectTime(tab, "7s..8s");
    assert.equal(await tab.text("#summary"), "inuse_space: 5.00 MiB at the end of 1.00 s");
    await tab.click("#compare");
    await selectTime(tab, "0s..4s");
    assert.match(await tab.text("#summary"), /^inuse_space: 5.00 MiB before, 1.00 MiB after/);
  },
);

pageTest(
  "the stack chart has one thread's calls over the selected time",
  "stall.html",
  async (tab) => {
    await selectTime(tab, "5.5s..7s");
    await tab.press("v");
    assert.match(await tab.text("#graph-note"), /^worker 11, the costliest/);
    assert.match(
      await tab.describe("#stack-chart", 1, 0.45),
      /^about (29\d|30\d) ms .* waiting: lock$/,
    );
    assert.match(await tab.describe("#stack-chart", 2, 0.45), /^about 1.50 s from 5.500 s · main$/);
    assert.match(await tab.describe("#stack-chart", 4, 0.2), / work$/);
    await tab.clickAt("#stack-chart", 4, 0.45);
    assert.equal(await tab.text("#detail-name"), "lock");
    await tab.clickAt("#timeline", FLUSHER, -0.1);
    assert.equal(await tab.text("#graph-note"), "flusher 12");
    assert.match(await tab.describe("#stack-chart", 4, 0.45), /^about (29\d|30\d) ms .* compress$/);
  },
);

pageTest("two selections are compared at equal lengths", "stall.html", async (tab) => {
  await selectTime(tab, "1s..4s");
  await tab.click("#compare");
  await selectTime(tab, "6s..6.3s");
  assert.equal(await tab.text("#base"), "base: 1s..4s, × 0.100 for equal lengths");
  assert.deepEqual((await tab.rows("#function-rows")).slice(0, 2).sort(), [
    "0|300 ms|+300 ms|0|300 ms|+300 ms|compress",
    "300 ms|0|-300 ms|300 ms|0|-300 ms|work",
  ]);
  await tab.press("b");
  assert.equal(await tab.text("#summary"), "cpu: 300 ms in 300 ms");
});

pageTest("the timeline zooms, and takes keys", "stall.html", async (tab) => {
  await selectTime(tab, "6s..6.6s");
  await tab.click("#zoom-in");
  assert.match(await tab.describe("#timeline", WORKER, 0.25), /^6\.1[45]\d* s .* lock$/);
  await tab.click("#zoom-out");
  await tab.press("l ArrowRight ArrowDown ArrowDown");
  assert.deepEqual(
    [await tab.value("#range"), await tab.value("[name=tid]")],
    ["6.3s..6.9s", "11"],
  );
  assert.equal(await tab.text("#summary"), "cpu: 300 ms in 600 ms");
});

pageTest("a program that hardly ran opens on its waits", "asleep.html", async (tab) => {
  assert.equal(await tab.text("#summary"), "off_cpu: 3.60 s in 3.70 s");
  assert.ok((await tab.texts("#type option")).includes("cpu · 10.0 ms"));
});

pageTest("waits whose stacks look alike are listed as one", "asleep.html", async (tab) => {
  await tab.press("w");
  assert.deepEqual(await tab.texts(".waiter"), ["3.60 s idle in park, worker 11\npark:20\nmain:1"]);
});
