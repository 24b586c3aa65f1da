// Spins, and tells from V8's own stack trace where it did.

const fs = require("node:fs");
const path = require("node:path");
const url = require("node:url");

/** @type {Map<string, number>} */
const burned = new Map();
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

/** @param {number} end */
function spin(end) {
  let sum = 0;
  do {
    for (let i = 0; i < 20_000; i++) sum = (sum + i) % 1009;
  } while (threadSeconds() < end);
}

/**
 * @param {number} seconds With 0 it returns at once, so that its callers can be made hot.
 * @param {() => void} [first] It is called with all the callers on the stack.
 */
function burn(seconds, first) {
  if (seconds === 0) return;
  first?.();
  const stack = callers();
  burned.set(stack, (burned.get(stack) ?? 0) + seconds);
  spin(threadSeconds() + seconds);
}

/** Each line is one write, since threads share the file. */
function report() {
  for (const [stack, seconds] of burned) fs.writeSync(1, `burned ${seconds} ${stack}\n`);
  burned.clear();
}

module.exports = { burn, report };
