// Elements, and the text in them. Nothing here or elsewhere parses a string as HTML.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} tag
 * @param {(string | Node)[]} children
 */
export function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

/** @param {string} id of a script element that holds gzipped JSON in base64 */
export function unpack(id) {
  const binary = atob(byId(id).textContent ?? "");
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(inflated).json();
}

const NANOSECONDS = new Map([
  ["nanoseconds", 1],
  ["microseconds", 1e3],
  ["milliseconds", 1e6],
  ["seconds", 1e9],
]);

/**
 * @param {number} value
 * @param {string} unit
 */
export function quantity(value, unit) {
  if (unit === "thousandths") return String(value / 1000);
  const nanoseconds = NANOSECONDS.get(unit);
  if (value === 0 || (!nanoseconds && unit !== "bytes")) return String(value);
  const step = nanoseconds ? 1000 : 1024;
  const names = nanoseconds ? ["ns", "µs", "ms", "s"] : ["B", "KiB", "MiB", "GiB"];
  let size = value * (nanoseconds ?? 1);
  let steps = 0;
  for (; Math.abs(size) >= step && steps < names.length - 1; steps++) size /= step;
  const digits = steps === 0 || Math.abs(size) >= 100 ? size.toFixed(0) : size.toPrecision(3);
  return `${digits} ${names[steps]}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  return `${(whole === 0 ? 0 : (100 * part) / whole).toFixed(1)}%`;
}

/**
 * A row that starts with a self and a total cost, each with its share.
 * @param {{unit: string, whole: number, isDifference: boolean}} scale
 * @param {number[]} costs
 * @param {string[]} rest
 */
export function costRow({ unit, whole, isDifference }, costs, ...rest) {
  const cells = costs.flatMap((cost) => {
    const sign = isDifference && cost > 0 ? "+" : "";
    return cost === 0 ? ["", ""] : [sign + quantity(cost, unit), sign + percent(cost, whole)];
  });
  return element("tr", ...[...cells, ...rest].map((cell) => element("td", cell)));
}
