// The data as the page carries it: gzipped, in base64, with its long lists of numbers apart.

/** @param {string} base64 */
function inflate(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

/** @param {string} base64 */
export function unpackJson(base64) {
  return inflate(base64).json();
}

/** What numbers.rs writes. */
export class Numbers {
  #bytes;
  /** Equal columns are stored once. @type {Map<number, Float64Array>} */
  #floats = new Map();
  /** @type {Map<number, Int32Array>} */
  #indices = new Map();

  /** @param {ArrayBuffer} buffer */
  constructor(buffer) {
    this.#bytes = new Uint8Array(buffer);
  }

  /** @param {string} base64 */
  static async unpack(base64) {
    return new Numbers(await inflate(base64).arrayBuffer());
  }

  /** @param {Column} column */
  floats(column) {
    return this.#read(column, this.#floats, Float64Array);
  }

  /** @param {Column} column */
  indices(column) {
    return this.#read(column, this.#indices, Int32Array);
  }

  /**
   * @template {Float64Array | Int32Array} List
   * @param {Column} column
   * @param {Map<number, List>} known
   * @param {new (length: number) => List} NewList
   */
  #read({ offset, count, step, isDeltas }, known, NewList) {
    const earlier = count > 0 && known.get(offset);
    if (earlier) return earlier;
    const [bytes, list] = [this.#bytes, new NewList(count)];
    if (count > 0) known.set(offset, list);
    for (let index = 0, at = offset, previous = 0; index < count; index++) {
      let byte = bytes[at++];
      const isNegative = byte & 1;
      let size = (byte & 127) >> 1;
      // Shifts would stop at 32 bits.
      for (let scale = 64; byte > 127; scale *= 128) {
        byte = bytes[at++];
        size += (byte & 127) * scale;
      }
      previous = (isDeltas ? previous : 0) + (isNegative ? -size - 1 : size);
      list[index] = previous * step;
    }
    return list;
  }
}
