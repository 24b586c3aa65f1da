// The page as a user meets it. tests/suites/reports/page.rs writes the files, in the folder $PAGES.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { frameAt, launch, open } from "./browser.js";

/** @import { Page } from "playwright-core" */

const HOSTILE = "</script><img src=x onerror=alert(1)>";
const browser = await launch();
after(() => browser.close());

/**
 * @param {string} title
 * @param {string} file
 * @param {(page: Page) => Promise<void>} body
 * @param {"light" | "dark"} [scheme]
 */
function pageTest(title, file, body, scheme) {
  test(title, async () => {
    const { page, errors } = await open(browser, `${process.env.PAGES}/${file}`, scheme);
    await body(page);
    assert.deepEqual(errors, []);
    await page.close();
  });
}

/** @type {(page: Page, selector: string) => Promise<string[]>} */
const rows = (page, selector) =>
  page
    .locator(`${selector} tr`)
    .evaluateAll((all) => all.map((row) => [...row.children].map((c) => c.textContent).join("|")));

/** @type {(page: Page, depth: number, share: number) => Promise<string>} */
async function describe(page, depth, share) {
  await page.hover("#canvas", await frameAt(page, depth, share));
  return page.innerText("#status");
}

/** @type {(page: Page, depth: number, share: number) => Promise<number[][]>} The colours there. */
async function colours(page, depth, share) {
  const { position } = await frameAt(page, depth, share);
  const found = await page.evaluate(({ x, y }) => {
    const context = document.querySelector("canvas")?.getContext("2d");
    const data = context?.getImageData(x, y, 12, 1).data ?? [];
    return Array.from({ length: 12 }, (_, at) => data.slice(4 * at, 4 * at + 3).join());
  }, position);
  return [...new Set(found)].map((colour) => colour.split(",").map(Number));
}

/** @type {(page: Page, name: string) => Promise<unknown>} */
const listed = (page, name) =>
  page.waitForFunction((it) => document.getElementById("listing-name")?.textContent === it, name);

pageTest("the table has self and total, and counts recursion once", "app.html", async (page) => {
  assert.equal(await page.innerText("#summary"), "cpu: 100 ms, 20.0% repaired, 10.0% truncated");
  assert.deepEqual((await rows(page, "#function-rows")).slice(0, 3), [
    "60.0 ms|60.0%|60.0 ms|60.0%|hash",
    "20.0 ms|20.0%|70.0 ms|70.0%|parse",
    "20.0 ms|20.0%|20.0 ms|20.0%|render",
  ]);
  await page.click("#sort-total");
  assert.equal((await rows(page, "#function-rows"))[0], "||90.0 ms|90.0%|main");
});

pageTest("a click zooms and opens the source, and Escape undoes it", "app.html", async (page) => {
  assert.match(await describe(page, 2, 0.1), /^70.0 ms \(70.0%\).* parse$/);
  await page.click("#canvas", await frameAt(page, 2, 0.8));
  assert.match(await describe(page, 2, 0.1), /render$/);
  await page.keyboard.press("Escape");
  await page.click("#canvas", await frameAt(page, 2, 0.1));
  await listed(page, "parse");
  const lines = await rows(page, "#listing-body");
  assert.ok(lines.includes("||50.0 ms|50.0%|11|line 11"), lines.join("\n"));
  assert.ok(lines.includes("20.0 ms|20.0%|20.0 ms|20.0%|13|line 13"), lines.join("\n"));
});

pageTest("a zoom far down brings the callees into sight", "deep.html", async (page) => {
  await page.click("#canvas", await frameAt(page, 22, 0.5));
  assert.match(await describe(page, 3, 0.5), / f23$/);
});

pageTest("inversion starts from the leaves", "app.html", async (page) => {
  await page.check("#invert");
  assert.match(await describe(page, 1, 0.1), /^60.0 ms.* hash$/);
  assert.match(await describe(page, 2, 0.1), /^50.0 ms.* parse$/);
});

pageTest("a search gives the share that it finds, and marks it", "app.html", async (page) => {
  const before = await colours(page, 2, 0.3);
  await page.fill("#search", "^(PARSE|hash)$");
  assert.equal(await page.innerText("#matched"), "80.0% matched");
  assert.equal((await rows(page, "#function-rows")).length, 2);
  assert.notDeepEqual(await colours(page, 2, 0.3), before);
  await page.fill("#search", "alert(");
  assert.equal(await page.innerText("#matched"), "20.0% matched");
});

pageTest("type, thread and label filters reach every view", "app.html", async (page) => {
  await page.click("#function-rows >> text=parse");
  await page.selectOption("select[name=thread]", "io");
  assert.match(await page.innerText("#summary"), /^cpu: 30.0 ms/);
  assert.equal((await rows(page, "#function-rows"))[0], "20.0 ms|66.7%|20.0 ms|66.7%|parse");
  await page.selectOption("#type", "samples");
  await page.waitForSelector("#listing-body tr.costly:has-text('266.7%266.7%13')");
  await page.selectOption("select[name=stack]", "whole");
  assert.equal(await page.innerText("#summary"), "samples: no samples");
});

pageTest("repaired and truncated stacks look different", "app.html", async (page) => {
  const [whole, repaired, truncated] = [
    await colours(page, 0, 0.5),
    await colours(page, 0, 0.8),
    await colours(page, 0, 0.95),
  ];
  assert.deepEqual([whole.length, repaired.length, truncated.length], [1, 2, 2]);
  assert.notDeepEqual(repaired, truncated);
  assert.match(await describe(page, 1, 0.95), /100.0% truncated/);
});

pageTest("the keyboard alone is enough", "app.html", async (page) => {
  /** @param {string} keys */
  const press = async (keys) => {
    for (const key of keys.split(" ")) await page.keyboard.press(key);
  };
  await press("ArrowDown ArrowDown ArrowRight Enter");
  await listed(page, "render");
  await press("Escape i ArrowDown");
  assert.match(await page.innerText("#status"), /hash$/);
  await press("/ m a i n Enter f Enter");
  await listed(page, "main");
  await press("?");
  assert.ok(await page.isVisible("#help"));
});

pageTest(
  "it is dark where the system is, until told otherwise",
  "app.html",
  async (page) => {
    const paper = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    assert.equal(await paper(), "rgb(23, 25, 29)");
    assert.ok((await colours(page, 0, 0.5))[0][0] < 128);
    await page.keyboard.press("t");
    assert.equal(await paper(), "rgb(255, 255, 255)");
    assert.ok((await colours(page, 0, 0.5))[0][0] > 128);
  },
  "dark",
);

pageTest("markup in a name, a label or a source line stays text", "app.html", async (page) => {
  await page.click("#canvas", await frameAt(page, 3, 0.8));
  await listed(page, HOSTILE);
  assert.ok((await page.innerText("#status")).endsWith(HOSTILE));
  assert.ok((await page.innerText("#listing-body")).includes(HOSTILE));
  await page.selectOption("select[name=thread]", HOSTILE);
  assert.equal(await page.locator("img").count(), 0);
});

pageTest("markup in a name stays text in SVG", "app.svg", async (page) => {
  const titles = await page.locator("title").allTextContents();
  assert.ok(titles.some((title) => title.startsWith(`${HOSTILE} (`)));
  assert.equal(await page.locator("img, parsererror").count(), 0);
});

pageTest(
  "a difference is red where it grew and blue where it shrank",
  "diff.html",
  async (page) => {
    assert.equal(await page.innerText("#summary"), "samples: 100 before, 110 after");
    assert.equal((await rows(page, "#function-rows"))[0], "+30|+30.0%|+30|+30.0%|grew");
    const [[grew], [shrank]] = [await colours(page, 2, 0.5), await colours(page, 2, 0.95)];
    assert.ok(grew[0] > grew[2] && shrank[0] < shrank[2]);
  },
);

pageTest("a recording has its source and assembly, and says so", "recorded.html", async (page) => {
  assert.ok(await page.isVisible("#holds-source"));
  await page.click("#function-rows >> text=half");
  await page.waitForSelector("tr.costly:has-text('void half(double s)')");
  await page.click("#show-assembly");
  await page.waitForSelector("tr.costly:has-text('<burn>')");
});

pageTest("without source, lines keep their costs", "bare.html", async (page) => {
  assert.ok(await page.isHidden("#holds-source"));
  await page.click("#function-rows >> text=half");
  await listed(page, "half");
  assert.match((await rows(page, "#listing-body")).join("\n"), /^\|\|\d+ ms\|[\d.]+%\|5\|$/);
});

pageTest("no filter hides lost samples that might belong to it", "lossy.html", async (page) => {
  const gap = "no data for 5.00 s in 1 gap from 2026-03-04T12:00:00Z";
  assert.equal(await page.innerText("#summary"), `cpu: 10.0 s, 40.0% lost, ${gap}`);
  await page.selectOption("select[name=container_id]", "c1");
  assert.equal(await page.innerText("#summary"), `cpu: 4.00 s, 50.0% lost, ${gap}`);
});

pageTest("several processes have a root each", "lossy.html", async (page) => {
  assert.match(await describe(page, 1, 0.1), /^6.00 s.* process=web$/);
  assert.match(await describe(page, 1, 0.95), /^1.00 s.* no process$/);
  assert.match(await describe(page, 3, 0.1), /^4.00 s.* serve$/);
  assert.equal((await rows(page, "#function-rows")).length, 4);
  await page.check("#invert");
  assert.match(await describe(page, 2, 0.65), /^2.00 s.* query$/);
  await page.selectOption("#root", "nothing");
  assert.match(await describe(page, 1, 0.95), /^2.00 s.* query$/);
});

pageTest("the graph can be rooted by any labels", "rooted.html", async (page) => {
  assert.match(await describe(page, 1, 0.1), /^50.0 ms.* thread=main$/);
  assert.match(await describe(page, 2, 0.1), /^50.0 ms.* stack=whole$/);
});
