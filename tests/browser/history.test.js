// `rootward view` at $VIEW, on ten minutes of history with a spike from 60 to 70 s.

import assert from "node:assert/strict";
import { renameSync } from "node:fs";
import { pageTest } from "./harness.js";

const { VIEW = "", PAGES } = process.env;
const NOON = 1_772_625_600;

pageTest("only the time that is selected in the chart is loaded", VIEW, async (tab) => {
  await tab.waitForText("#summary", /^cpu: 6.00 s in 300 s/);
  assert.equal(await tab.text("#history-note"), "60 windows");
  assert.match(await tab.describe("#history", 3, 0.108), /web 0.5 cores, db 0.01 cores/);
  assert.ok(!(await tab.text("#function-rows")).includes("spike"));
  await tab.drag("#history", 0.09, 0.13);
  await tab.waitForText("#function-rows", /spike/);
  assert.match((await tab.rows("#function-rows"))[0], /^5.00 s\|.*spike$/);
  assert.ok(await tab.isShown("#timeline"));
  await tab.click("#series button:last-child");
  assert.match((await tab.rows("#function-rows"))[0], /100.0%\|query$/);
});

pageTest(
  "two times of the history are compared",
  `${VIEW}#time=${NOON}..${NOON + 60}`,
  async (tab) => {
    await tab.waitForText("#summary", /^cpu: 1.20 s in 60.0 s/);
    await tab.click("#compare");
    await tab.page.evaluate(
      (time) => {
        location.hash = location.hash.replace(/time=[\d.]+/, time);
      },
      `time=${NOON + 60}..${NOON + 70}`,
    );
    await tab.waitForText("#summary", /^cpu: 200 ms before, 5.10 s after/);
    assert.equal((await tab.rows("#function-rows"))[0], "0|5.00 s|+5.00 s|0|5.00 s|+5.00 s|spike");
  },
);

pageTest(
  "a gauge has its stacks at any time, and in a base within the new time",
  `${VIEW}#type=inuse_space&time=${NOON}..${NOON + 60}&range=${NOON}..${NOON + 25}`,
  async (tab) => {
    await tab.waitForText("#function-rows", /cache/);
    assert.match((await tab.rows("#function-rows"))[0], /^3.00 MiB\|.*cache$/);
    await tab.click("#compare");
    await tab.page.evaluate(
      (time) => {
        location.hash = location.hash.replace(/time=[\d.]+/, time);
      },
      `time=${NOON}..${NOON + 60}`,
    );
    await tab.waitForText("#summary", /^inuse_space: 3.00 MiB before, 6.00 MiB after/);
    assert.match((await tab.rows("#function-rows"))[0], /^3.00 MiB\|6.00 MiB\|.*cache$/);
  },
);

pageTest("new windows are followed", VIEW, async (tab) => {
  await tab.waitForText("#summary", /^cpu: 6.00 s/);
  const name = "20260304T121000.000Z.pb.gz";
  renameSync(`${PAGES}/next/${name}`, `${PAGES}/state/history/${name}`);
  await tab.waitForText("#summary", /^cpu: 6.10 s in 300 s/);
  assert.equal(await tab.text("#history-note"), "61 windows");
});
