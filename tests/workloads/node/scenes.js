// Usage: node scenes.js SCENE SECONDS [ARGUMENT]

const fs = require("node:fs");
const vm = require("node:vm");
const { Worker } = require("node:worker_threads");
const { awaitProfiler, burn, report } = require("./oracle.js");

/** @typedef {(seconds: number) => void} Work */

const ROUNDS = 10;

/** @type {Work} */
const inner = (seconds) => burn(seconds);

class Shape {
  /** @param {number} seconds */
  área(seconds) {
    inner(seconds);
    return 1;
  }
}

/** @param {number} seconds */
function 中(seconds) {
  return new Shape().área(seconds) + 1;
}

/** @type {Work} */
function outer(seconds) {
  中(seconds / 2);
  中(seconds / 2);
}

/**
 * Takes `work` through every tier.
 * @param {Work} work
 * @param {number} seconds
 * @param {number} calls
 */
function heat(work, seconds, calls) {
  for (let round = 0; round < ROUNDS; round++) {
    for (let call = 0; call <= calls; call++) work(call === 0 ? seconds / ROUNDS : 0);
  }
}

/**
 * @param {number} depth
 * @param {number} seconds
 * @returns {number}
 */
function descend(depth, seconds) {
  return depth === 0 ? Number(burn(seconds)) : descend(depth - 1, seconds) + 1;
}

/** @type {Work} */
function viaLibrary(seconds) {
  [1].forEach(function each() {
    [2, 1].sort(function compare() {
      JSON.stringify(0, function replacer() {
        "a".replace(/a/, () => String(burn(seconds)));
      });
      return 0;
    });
  });
}

/** @param {number} seconds */
function* generate(seconds) {
  yield burn(seconds);
}

/**
 * A new script, whose optimized code rests on a constant that changes while it is on the stack.
 * @param {number} number
 * @param {number} seconds
 */
function generation(number, seconds) {
  const source = `${"\n".repeat(number % 7)}(function make(burn) {
    const box = { limit: 1 };
    function change() { Object.defineProperty(box, "limit", { value: 2 }); gc(); }
    function leaf${number}(seconds) { burn(seconds, change); return box.limit; }
    function branch${number}(seconds) { return leaf${number}(seconds) + box.limit; }
    return function root${number}(seconds) { return branch${number}(seconds) + 1; };
  })`;
  const root = vm.runInThisContext(source, { filename: `generated${number}.js` })(burn);
  for (let call = 20_000; call >= 0; call--) root(call === 0 ? seconds : 0);
}

/** Far more code than samples. `stepN` is on line N, and calls the next but for every eighth. */
function chains() {
  const numbers = Array.from({ length: 4000 }, (_, index) => index + 1);
  const steps = numbers.map((number) => {
    const rest = number % 8 === 0 ? "box.count" : `step${number + 1}(box, ${number})`;
    return `function step${number}(box) { return (box.count++ + ${rest}) % 1009; }`;
  });
  const firsts = numbers.filter((number) => number % 8 === 1).map((number) => `step${number}`);
  return vm.runInThisContext(`${steps.join("\n")}[${firsts}]`, { filename: "chains.js" });
}

/** Its function 1, which is exported as `run`, calls the function that it imports. */
const WASM =
  "0061736d01000000010401600000020701016d0166000003020100" + "0707010372756e00010a0601040010000b";

/** @type {Record<string, (seconds: number, argument: string) => unknown>} */
const SCENES = {
  once: (seconds) => outer(seconds),
  plain: (seconds) => heat(outer, seconds, 20_000),
  deep: (seconds) => heat((part) => descend(900, part), seconds, 100),
  library: (seconds) => heat(viaLibrary, seconds, 2000),
  async promises(seconds) {
    await null;
    for (const _ of generate(seconds / 2)) await new Promise((resume) => setTimeout(resume));
    setImmediate(() => burn(seconds / 2));
  },
  churn(seconds) {
    for (let number = 0; number < 25; number++) generation(number, seconds / 25);
  },
  calls(seconds) {
    const [firsts, start] = [chains(), process.cpuUsage()];
    for (let round = 0; process.cpuUsage(start).user < seconds * 1e6; round++) {
      for (const first of firsts) first({ count: round });
      if ([10, 100, 1000].includes(round)) awaitProfiler();
    }
  },
  addon(seconds, path) {
    const { callBack } = require(path);
    callBack(function called() {
      burn(seconds);
    });
  },
  workers(seconds) {
    // Their scripts get the same numbers.
    for (const name of ["left", "right"]) {
      const source = `const { burn, report } = require(${JSON.stringify(`${__dirname}/oracle.js`)});
        setImmediate(function ${name}() { burn(${seconds / 2}); report(); });`;
      new Worker(source, { eval: true });
    }
  },
  wasm(seconds) {
    const module = new WebAssembly.Module(Buffer.from(WASM, "hex"));
    const { run } = new WebAssembly.Instance(module, { m: { f: () => burn(seconds) } }).exports;
    if (typeof run === "function") run();
  },
  regexp(seconds) {
    const start = process.cpuUsage();
    while (process.cpuUsage(start).user < seconds * 1e6) /^(a+)+b/.test("a".repeat(18));
  },
  hung(seconds) {
    const cell = new Int32Array(new SharedArrayBuffer(4));
    fs.writeSync(1, "hanging\n");
    Atomics.wait(cell, 0, 0, seconds * 1000); // stuck here
  },
};

const [scene, seconds, argument] = process.argv.slice(2);
process.on("exit", report);
awaitProfiler();
SCENES[scene](Number(seconds), argument);
