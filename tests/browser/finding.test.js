// Callers and callees, the search, and the address.

import assert from "node:assert/strict";
import { Tab } from "./browser.js";
import { browser, pageTest } from "./harness.js";

pageTest("callers and callees are ranked by total cost", "calls.html", async (tab) => {
  await tab.openFunction("malloc");
  assert.deepEqual(await tab.rows("#callers"), ["60|75.0%|▸xmalloc", "20|25.0%|▸lex"]);
  assert.deepEqual(await tab.rows("#callees"), ["60|75.0%|▸sysmalloc"]);
  await tab.click("#callers [aria-expanded]");
  assert.deepEqual((await tab.rows("#callers")).slice(1, 3), [
    "40|50.0%|  ▸parse",
    "20|25.0%|  ▸emit",
  ]);
  await tab.click("#callers [aria-expanded]");
  assert.equal((await tab.rows("#callers")).length, 2);
  await tab.click("#callers [title=lex] button:last-child");
  assert.equal(await tab.text("#detail-name"), "lex");
});

pageTest("recursion is no caller, and counts once", "app.html", async (tab) => {
  await tab.openFunction("parse");
  assert.deepEqual(await tab.rows("#callers"), ["70.0 ms|100.0%|▸main"]);
  await tab.openFunction("render");
  assert.deepEqual(
    (await tab.rows("#callers")).map((row) => row.split("|")[0]),
    ["20.0 ms", "20.0 ms"],
  );
});

pageTest("a search is for text, unless a pattern is asked for", "calls.html", async (tab) => {
  const before = await tab.colours("#flame", 2, 0.3);
  for (const [typed, matched] of [
    ["operator()", "10 (0.1%) matched"],
    ["Less::operator()(Key const&)", "10 (0.1%) matched"],
    ["Less::operator()(Ke…", "10 (0.1%) matched"],
    ["Table<...>::find", "1 (0.0%) matched"],
    ["^(SPIN|lex)$", "no match"],
  ]) {
    await tab.fill("#search", typed);
    assert.equal(await tab.text("#matched"), matched, typed);
  }
  await tab.click("#regex");
  assert.equal(await tab.text("#matched"), "9909 (99.1%) matched");
  assert.equal((await tab.rows("#function-rows")).length, 2);
  assert.notDeepEqual(await tab.colours("#flame", 2, 0.3), before);
  await tab.fill("#search", "operator(");
  assert.equal(await tab.text("#matched"), "not a regular expression");
});

pageTest("steps reach every match, however narrow", "calls.html", async (tab) => {
  await tab.fill("#search", "xmalloc");
  await tab.press("Enter");
  assert.match(await tab.text("#matched"), /, 1 of 2$/);
  assert.match(await tab.describe("#flame", 2, 0.5), /^40 .* parse$/);
  await tab.press("n");
  assert.match(await tab.describe("#flame", 2, 0.5), /^20 .* emit$/);
  await tab.fill("#search", "::find");
  await tab.click("#previous-match");
  assert.match(await tab.describe("#flame", 2, 0.5), /^1 .*::find/);
});

/** @param {Tab} tab */
const everything = async (tab) => [
  await tab.text("#summary"),
  await tab.describe("#flame", 1, 0.95),
  await tab.rows("main"),
  await tab.page.$$eval("input, select", (all) =>
    all.map((it) => ("checked" in it && it.checked) || it.value),
  ),
];

pageTest("a reload, Back and a copied address give the same view", "app.html", async (tab) => {
  const views = [await everything(tab)];
  for (const step of [
    () => tab.select("#type", "samples"),
    () => tab.select("[name=thread]", "io"),
    () => tab.click("#invert"),
    () => tab.clickAt("#flame", 1, 0.1),
    () => tab.press("/ p a r s"),
  ]) {
    await step();
    views.push(await everything(tab));
    assert.notDeepEqual(views.at(-1), views.at(-2));
  }
  await tab.page.waitForFunction(() => location.hash.endsWith("search=pars"));
  const copy = await Tab.open(browser, await tab.page.evaluate(() => location.href));
  assert.deepEqual(await everything(copy), views.at(-1));
  await copy.page.close();
  await tab.page.bringToFront();
  await tab.page.reload();
  await tab.settle();
  for (const view of views.reverse()) {
    assert.deepEqual(await everything(tab), view);
    if (view === views.at(-1)) break;
    await tab.page.evaluate(
      () =>
        new Promise((done) => {
          addEventListener("popstate", () => done(null), { once: true });
          history.back();
        }),
    );
    await tab.settle();
  }
});

const nonsense = "type=x&zoom=a.b&range=3..1&shown=a&function=%&frames=x&detail=x&root=,&graph=x";
pageTest(
  "an address that makes no sense gives the start",
  `file://${process.env.PAGES}/stall.html#${nonsense}`,
  async (tab) => {
    assert.equal(await tab.text("#summary"), "cpu: 9.70 s in 10.0 s");
  },
);

pageTest(
  "another function's listing starts at its own top",
  "app.html",
  async (tab) => {
    await tab.openFunction("render");
    await tab.press("s");
    await tab.page.$eval("#detail-body", (pane) => pane.scrollTo(0, 1e6));
    assert.ok((await tab.page.$eval("#detail-body", (pane) => pane.scrollTop)) > 0);
    await tab.openFunction("main");
    assert.equal(await tab.page.$eval("#detail-body", (pane) => pane.scrollTop), 0);
  },
  1400,
  500,
);

pageTest(
  "in a narrow window all can be reached",
  "stall.html",
  async (tab) => {
    const boxes = await tab.page.$$eval(
      "#timeline, #flame, #functions, #detail-body, select, input, .bar button",
      (all) =>
        all
          .filter((it) => it.checkVisibility())
          .map((it) => ({
            id: it.id,
            isPane: !it.matches(".bar *"),
            ...it.getBoundingClientRect().toJSON(),
          })),
    );
    assert.ok(boxes.length > 15);
    assert.deepEqual(
      boxes.filter(({ right, height, isPane }) => right > 600 || (isPane && height < 100)),
      [],
    );
    await tab.openFunction("work");
    assert.deepEqual(await tab.rows("#callers"), ["9.40 s|100.0%|▸serve"]);
  },
  600,
  500,
);
