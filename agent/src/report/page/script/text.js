// Elements, and the text in them. Nothing here or elsewhere parses a string as HTML.

/** @typedef {{own: Float64Array, total: Float64Array}} Costs by function, line or instruction */
/** @typedef {{unit: string, whole: number, isDifference: boolean}} Scale */

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/** @param {string} id */
export function menuById(id) {
  return /** @type {HTMLSelectElement} */ (byId(id));
}

/**
 * @param {string} tag which may end in `.class`
 * @param {(string | Node)[]} children
 */
export function element(tag, ...children) {
  const [name, className] = tag.split(".");
  const node = document.createElement(name);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

/**
 * @param {string} text
 * @param {() => void} press
 */
export function button(text, press) {
  const node = element("button", text);
  node.addEventListener("click", press);
  return node;
}

/**
 * @param {string} colour
 * @param {string} text
 */
export function legendEntry(colour, text) {
  const swatch = element("i");
  swatch.style.background = colour;
  return element("span", swatch, text);
}

/** @param {() => void} work */
export function afterPaint(work) {
  requestAnimationFrame(() => setTimeout(work));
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
  if (unit === "thousandths") return String(Math.round(value) / 1000);
  const nanoseconds = NANOSECONDS.get(unit);
  if (value === 0 || (!nanoseconds && unit !== "bytes")) return String(Number(value.toFixed(1)));
  const step = nanoseconds ? 1000 : 1024;
  const names = nanoseconds ? ["ns", "µs", "ms", "s"] : ["B", "KiB", "MiB", "GiB"];
  let size = value * (nanoseconds ?? 1);
  let steps = 0;
  for (; Math.abs(size) >= step - 0.5 && steps < names.length - 1; steps++) size /= step;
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
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * @param {number} change
 * @param {string} unit
 */
function signed(change, unit) {
  return (change > 0 ? "+" : "") + quantity(change, unit);
}

/**
 * A cost with its share, or in a difference both sides and the change.
 * @param {Scale} scale
 * @param {number} cost
 * @param {number} base
 */
export function describeCost({ unit, whole, isDifference }, cost, base) {
  if (!isDifference) return `${quantity(cost, unit)} (${percent(cost, whole)})`;
  return `${quantity(base, unit)} → ${quantity(cost, unit)} (${signed(cost - base, unit)})`;
}

/**
 * The same as cells of a table.
 * @param {Scale} scale
 * @param {number} cost
 * @param {number} base
 */
export function costCells({ unit, whole, isDifference }, cost, base) {
  const cell = (/** @type {string} */ tag, /** @type {string} */ text) =>
    element(tag, cost === 0 && base === 0 ? "" : text);
  if (!isDifference) {
    return [cell("td", quantity(cost, unit)), cell("td.faint", percent(cost, whole))];
  }
  const trend = cost === base ? "faint" : cost > base ? "more" : "less";
  return [
    cell("td.faint", quantity(base, unit)),
    cell("td", quantity(cost, unit)),
    cell(`td.${trend}`, signed(cost - base, unit)),
  ];
}

/**
 * The heading of a table whose rows start with `costCells` for each of `costs`.
 * @param {Scale} scale
 * @param {(string | Node)[]} costs
 * @param {string[]} rest
 */
export function costHeading({ isDifference }, costs, ...rest) {
  const cells = costs.flatMap((title) =>
    isDifference
      ? [element("th", title, " base"), element("th", "new"), element("th", "change")]
      : [element("th", title), element("th", "%")],
  );
  return element("tr", ...cells, ...rest.map((title) => element("th", title)));
}

/**
 * A name without the outer scopes and folders, which its neighbours mostly share.
 * @param {string} name
 */
export function withoutScopes(name) {
  return name.replace(
    /(?<![\w.-])(?:[\w.-]+\/)+|(?<![\w:])(?:[a-z_][a-z_0-9]*::)+(?=[A-Za-z_])/g,
    "",
  );
}

/**
 * @param {string} name
 * @param {number} letters
 */
export function shorten(name, letters) {
  if (name.length <= letters) return name;
  const inner = withoutScopes(name);
  return inner.length <= letters ? inner : `${inner.slice(0, letters - 1)}…`;
}
