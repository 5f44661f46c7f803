/** Checks keys against a Bloom filter that `maybed export --format json` wrote. */

import { createXXHash128, type IHasher } from "hash-wasm";

import { readDocument, type Contents } from "./document.js";
import { layerHas } from "./layer.js";
import { tableHas } from "./table.js";

export { FilterError } from "./fields.js";

const utf8 = new TextEncoder();

/** A read-only copy of a filter. */
export class Filter {
  readonly #contents: Contents;
  readonly #hasher: IHasher;

  private constructor(contents: Contents, hasher: IHasher) {
    this.#contents = contents;
    this.#hasher = hasher;
  }

  /**
   * Loads a document from its text, or from what `JSON.parse` made of it.
   * @throws {FilterError} if it is cut, altered or of a kind that this package cannot check.
   */
  static async load(document: string | object): Promise<Filter> {
    const contents = await readDocument(document);
    const { seed } = contents;
    const hasher = await createXXHash128(Number(seed & 0xffffffffn), Number(seed >> 32n));
    return new Filter(contents, hasher);
  }

  /** The ceiling on the false-positive rate. */
  get prob(): number {
    return this.#contents.prob;
  }

  /** The number of keys that it holds. */
  get size(): number {
    return this.#contents.size;
  }

  /**
   * Whether the key may be present. False is certain for the keys added before the export.
   * A string stands for its UTF-8 bytes, with no change of case or Unicode form.
   */
  has(key: string | Uint8Array): boolean {
    const bytes = typeof key === "string" ? utf8.encode(key) : key;
    const hex = this.#hasher.init().update(bytes).digest("hex");
    const digest = { high: BigInt(`0x${hex.slice(0, 16)}`), low: BigInt(`0x${hex.slice(16)}`) };
    const { layers, table } = this.#contents;
    return layers.some((layer) => layerHas(layer, digest)) || (!!table && tableHas(table, digest));
  }
}
