// Spins, and tells from V8's own stack trace where it did.

const fs = require("node:fs");
const path = require("node:path");
const url = require("node:url");

/** @type {Map<string, number>} */
const burned = new Map();
let warmUps = 2;
Error.stackTraceLimit = Number.POSITIVE_INFINITY;

/** @param {NodeJS.CallSite} site */
function describe(site) {
  const script = site.getFileName() ?? "";
  const file = script.startsWith("file:") ? url.fileURLToPath(script) : script;
  const anonymous = `(anonymous ${path.basename(file)}:${site.getEnclosingLineNumber()})`;
  return `${site.getFunctionName() || anonymous}@${file}:${site.getLineNumber()}`;
}

/** The callers of `burn`, from the root, but for builtins and those that only await. */
function callers() {
  const [holder, usual] = [{ stack: [] }, Error.prepareStackTrace];
  Error.prepareStackTrace = (_, sites) => sites;
  Error.captureStackTrace(holder, burn);
  /** @type {NodeJS.CallSite[]} */
  const sites = holder.stack;
  Error.prepareStackTrace = usual;
  const running = sites.filter((site) => site.getFileName() && !site.isAsync());
  return running.reverse().map(describe).join(";");
}

/** The kernel brings the thread's CPU time up to date when it is asked for the process's. */
function threadSeconds() {
  process.cpuUsage();
  return Number.parseInt(fs.readFileSync("/proc/thread-self/schedstat", "latin1"), 10) / 1e9;
}

/**
 * The clock also runs while a hypervisor holds the CPU back, so a long lap counts as an ordinary one.
 * @param {number} seconds
 */
function spin(seconds) {
  let [sum, left, before] = [0, seconds, threadSeconds()];
  while (left > 0) {
    for (let i = 0; i < 20_000; i++) sum = (sum + i) % 1009;
    const now = threadSeconds();
    left -= now - before > 0.005 ? 0.001 : now - before;
    before = now;
  }
}

/**
 * A field of a task's status, or nothing if the task has gone.
 * @param {string} task Its folder.
 * @param {string} field
 */
function status(task, field) {
  try {
    return new RegExp(`^${field}:\\t(.*)`, "m").exec(
      fs.readFileSync(`${task}/status`, "latin1"),
    )?.[1];
  } catch {
    return undefined;
  }
}

/**
 * The folder of the profiler's sampling thread, if the profiler has started us.
 * @param {string} child
 * @param {number} generations
 * @returns {string | undefined}
 */
function findSampler(child, generations) {
  const parent = `/proc/${status(child, "PPid")}`;
  if (generations === 0 || !fs.existsSync(parent)) return undefined;
  const tasks = fs.readdirSync(`${parent}/task`).map((task) => `${parent}/task/${task}`);
  const own = tasks.find((task) => status(task, "Name") === "sampler");
  return own ?? findSampler(parent, generations - 1);
}

/**
 * Sleeps until the profiler has read all samples so far. On a busy machine it gets behind while it
 * loads the rules for Node's start, and the copies of stacks then fill its ring.
 */
function awaitProfiler() {
  const sampler = findSampler("/proc/self", 3);
  const [cell, sleeps] = [new Int32Array(new SharedArrayBuffer(4)), new Set()];
  // Between two sleeps it empties the ring. A wait for the disk is none.
  while (sampler !== undefined && sleeps.size < 2) {
    const [count, state] = [status(sampler, "voluntary_ctxt_switches"), status(sampler, "State")];
    if (state === undefined) return;
    if (state.startsWith("S")) sleeps.add(count);
    Atomics.wait(cell, 0, 0, 10);
  }
}

/**
 * @param {number} seconds With 0 it returns at once, so that its callers can be made hot.
 * @param {() => void} [first] It is called with all the callers on the stack.
 */
function burn(seconds, first) {
  if (seconds === 0) return;
  first?.();
  const stack = callers();
  for (; warmUps > 0; warmUps--) {
    spin(0.005);
    awaitProfiler();
  }
  burned.set(stack, (burned.get(stack) ?? 0) + seconds);
  spin(seconds); // spins here
}

/** Each line is one write, since threads share the file. */
function report() {
  for (const [stack, seconds] of burned) fs.writeSync(1, `burned ${seconds} ${stack}\n`);
  burned.clear();
}

module.exports = { awaitProfiler, burn, report };
