// The flame graph, the table and the listings, as a user meets them.

import assert from "node:assert/strict";
import { test } from "node:test";
import { launch, Tab } from "./browser.js";
import { HOSTILE, pageTest } from "./harness.js";

pageTest("the table has self and total, and counts recursion once", "app.html", async (tab) => {
  assert.equal(await tab.text("#summary"), "cpu: 100 ms, 20.0% repaired, 10.0% truncated");
  assert.deepEqual((await tab.rows("#functions")).slice(0, 4), [
    "Self|%|Total|%|Function",
    "60.0 ms|60.0%|60.0 ms|60.0%|hash",
    "20.0 ms|20.0%|70.0 ms|70.0%|parse",
    "20.0 ms|20.0%|20.0 ms|20.0%|render",
  ]);
  await tab.click("#sort-total");
  assert.equal((await tab.rows("#function-rows"))[0], "||90.0 ms|90.0%|main");
  assert.ok(!(await tab.isShown("#timeline, #show-chart, #show-waits")));
});

pageTest("a click zooms and opens the function, and Escape undoes it", "app.html", async (tab) => {
  assert.match(await tab.describe("#flame", 2, 0.1), /^70.0 ms \(70.0%\).* parse$/);
  await tab.clickAt("#flame", 2, 0.8);
  assert.match(await tab.describe("#flame", 2, 0.1), /render$/);
  await tab.press("Escape s");
  await tab.clickAt("#flame", 2, 0.1);
  const lines = await tab.rows("#detail-body");
  assert.equal(lines[0], "Self|%|Total|%|Line|Source");
  assert.ok(lines.includes("||50.0 ms|50.0%|11|line 11"), lines.join("\n"));
  assert.ok(lines.includes("20.0 ms|20.0%|20.0 ms|20.0%|13|line 13"), lines.join("\n"));
});

pageTest("a zoom far down brings the callees into sight", "deep.html", async (tab) => {
  await tab.clickAt("#flame", 22, 0.5);
  assert.match(await tab.describe("#flame", 3, 0.5), / f23$/);
});

pageTest("inversion starts from the leaves", "app.html", async (tab) => {
  await tab.click("#invert");
  assert.match(await tab.describe("#flame", 1, 0.1), /^60.0 ms.* hash$/);
  assert.match(await tab.describe("#flame", 2, 0.1), /^50.0 ms.* parse$/);
});

pageTest("filters reach every view, and menus give each value's cost", "app.html", async (tab) => {
  await tab.openFunction("parse");
  await tab.press("s");
  assert.deepEqual((await tab.texts("[name=thread] option")).slice(0, 3), [
    "all",
    "main · 50.0 ms",
    "io · 30.0 ms",
  ]);
  await tab.select("[name=thread]", "io");
  assert.match(await tab.text("#summary"), /^cpu: 30.0 ms/);
  assert.deepEqual(await tab.texts("#type option"), ["samples · 3", "cpu · 30.0 ms"]);
  assert.ok((await tab.texts("[name=stack] option")).includes("whole · 0"));
  assert.equal((await tab.rows("#function-rows"))[0], "20.0 ms|66.7%|20.0 ms|66.7%|parse");
  await tab.select("#type", "samples");
  assert.ok((await tab.rows("#detail-body")).includes("2|66.7%|2|66.7%|13|line 13"));
  await tab.select("[name=stack]", "whole");
  assert.equal(await tab.text("#summary"), "samples: no samples");
});

pageTest("repaired and truncated stacks look different", "app.html", async (tab) => {
  const [whole, repaired, truncated] = [
    await tab.colours("#flame", 0, 0.5),
    await tab.colours("#flame", 0, 0.8),
    await tab.colours("#flame", 0, 0.95),
  ];
  assert.deepEqual([whole.length, repaired.length, truncated.length], [1, 2, 2]);
  assert.notDeepEqual(repaired, truncated);
  assert.match(await tab.describe("#flame", 1, 0.95), /100.0% truncated/);
});

pageTest("each kind of frame has a colour, and can be shown alone", "kinds.html", async (tab) => {
  const colours = new Set();
  for (const depth of [1, 2, 5]) colours.add(String(await tab.colours("#flame", depth, 0.5)));
  assert.equal(colours.size, 3);
  const kinds = await tab.texts("#colours > span");
  assert.deepEqual(kinds.toSorted(), ["generated", "kernel", "native"]);
  await tab.select("#frames", "generated");
  assert.match(await tab.describe("#flame", 2, 0.5), / inner$/);
  assert.deepEqual(await tab.rows("#function-rows"), [
    "10.0 ms|100.0%|10.0 ms|100.0%|inner",
    "||10.0 ms|100.0%|outer",
  ]);
});

pageTest("the keyboard alone is enough, after a menu too", "app.html", async (tab) => {
  await tab.press("ArrowDown ArrowDown ArrowRight Enter");
  assert.equal(await tab.text("#detail-name"), "render");
  await tab.press("Escape");
  await tab.page.focus("[name=thread]");
  await tab.press("i g ArrowDown");
  assert.match(await tab.text("#status"), /hash$/);
  await tab.press("/ m a i n Enter f Enter");
  assert.equal(await tab.text("#detail-name"), "main");
  await tab.press("?");
  assert.ok(await tab.isShown("#help"));
});

test("it is dark where the system is, until told otherwise", async (context) => {
  const browser = await launch(true);
  context.after(() => browser.close());
  const tab = await Tab.open(browser, `${process.env.PAGES}/app.html`);
  const paper = () => tab.page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  assert.equal(await paper(), "rgb(23, 25, 29)");
  assert.ok((await tab.colours("#flame", 0, 0.5))[0][0] < 128);
  await tab.press("t");
  assert.equal(await paper(), "rgb(255, 255, 255)");
  assert.ok((await tab.colours("#flame", 0, 0.5))[0][0] > 128);
});

pageTest("markup in a name, a label or a source line stays text", "app.html", async (tab) => {
  await tab.clickAt("#flame", 3, 0.8);
  assert.equal(await tab.text("#detail-name"), HOSTILE);
  assert.ok((await tab.text("#status")).endsWith(HOSTILE));
  await tab.press("s");
  assert.ok((await tab.text("#detail-body")).includes(HOSTILE));
  await tab.select("[name=thread]", HOSTILE);
  await tab.click("#compare");
  assert.equal(await tab.text("#base"), `base: thread=${HOSTILE}`);
  assert.deepEqual(await tab.texts("img"), []);
});

pageTest("markup in a name stays text in SVG", "app.svg", async (tab) => {
  assert.ok((await tab.texts("title")).some((title) => title.startsWith(`${HOSTILE} (`)));
  assert.deepEqual(await tab.texts("img, parsererror"), []);
});

pageTest("a difference gives base, new and change everywhere", "diff.html", async (tab) => {
  assert.equal(await tab.text("#summary"), "cpu: 1.05 s before, 1.10 s after");
  assert.deepEqual((await tab.rows("#functions")).slice(0, 4), [
    "Self base|new|change|Total base|new|change|Function",
    "500 ms|800 ms|+300 ms|500 ms|800 ms|+300 ms|grew",
    "500 ms|300 ms|-200 ms|500 ms|300 ms|-200 ms|shrank",
    "50.0 ms|0|-50.0 ms|50.0 ms|0|-50.0 ms|went",
  ]);
  const [[grew], [shrank]] = [
    await tab.colours("#flame", 2, 0.5),
    await tab.colours("#flame", 2, 0.95),
  ];
  assert.ok(grew[0] > grew[2] && shrank[0] < shrank[2]);
  assert.deepEqual(
    [await tab.isShown("[name=pid]"), await tab.isShown("[name=thread]")],
    [false, true],
  );
  await tab.fill("#search", "shrank");
  assert.equal(await tab.text("#matched"), "500 ms → 300 ms (-200 ms) matched");
});

pageTest("a recording has its source and assembly, and says so", "recorded.html", async (tab) => {
  assert.ok(await tab.isShown("#holds-source"));
  await tab.openFunction("half");
  await tab.click("#show-source");
  assert.match(await tab.text("#costliest"), /void half\(double s\)/);
  await tab.click("#show-assembly");
  assert.match((await tab.texts(".costly")).join(), /<burn>/);
});

pageTest("without source, lines keep their costs", "bare.html", async (tab) => {
  assert.ok(!(await tab.isShown("#holds-source")));
  await tab.openFunction("half");
  await tab.press("s");
  assert.match((await tab.rows("#detail-body")).slice(1).join("\n"), /^\|\|\d+ ms\|[\d.]+%\|5\|$/);
});

pageTest("no filter hides lost samples that might belong to it", "lossy.html", async (tab) => {
  const gap = "no data for 5.00 s in 1 gap from 2026-03-04T12:00:00Z";
  assert.equal(await tab.text("#summary"), `cpu: 10.0 s, 40.0% lost, ${gap}`);
  await tab.select("[name=container_id]", "c1");
  assert.equal(await tab.text("#summary"), `cpu: 4.00 s, 50.0% lost, ${gap}`);
});

pageTest("several processes have a root each", "lossy.html", async (tab) => {
  assert.match(await tab.describe("#flame", 1, 0.1), /^6.00 s.* process=web$/);
  assert.match(await tab.describe("#flame", 1, 0.95), /^1.00 s.* no process$/);
  assert.match(await tab.describe("#flame", 3, 0.1), /^4.00 s.* serve$/);
  assert.equal((await tab.rows("#function-rows")).length, 4);
  await tab.click("#invert");
  assert.match(await tab.describe("#flame", 2, 0.65), /^2.00 s.* query$/);
  await tab.select("#root", "");
  assert.match(await tab.describe("#flame", 1, 0.95), /^2.00 s.* query$/);
});

pageTest("the graph can be rooted by any labels", "rooted.html", async (tab) => {
  assert.match(await tab.describe("#flame", 1, 0.1), /^50.0 ms.* thread=main$/);
  assert.match(await tab.describe("#flame", 2, 0.1), /^50.0 ms.* stack=whole$/);
});

for (const file of ["cut-in-data.html", "cut-in-script.html"]) {
  pageTest(`${file} says that it is cut`, file, async (tab) => {
    assert.match(await tab.text("body"), /^This file is cut short/);
  });
}

pageTest("a damaged file says so", "damaged.html", async (tab) => {
  await tab.waitForText("#summary", /^This file is damaged/);
  // Browsers also log why.
  tab.errors.length = 0;
});
