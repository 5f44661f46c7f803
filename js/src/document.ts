/** Reads and checks the JSON document. It throws on any fault, so that no key gets a wrong No. */

import { crc32, createCRC32 } from "hash-wasm";

import { ensure, fieldsOf, FilterError, isCount, isWord } from "./fields.js";
import { LAYOUTS, LINE_BITS, MULTIPLIERS, type Layer } from "./layer.js";
import { readTable, type Table } from "./table.js";

const HASH = "xxh3-128";
const MAX_PROBES = 64;

export interface Contents {
  seed: bigint;
  prob: number;
  size: number;
  layers: Layer[];
  table: Table | undefined;
}

export async function readDocument(source: string | object): Promise<Contents> {
  const document = fieldsOf(typeof source === "string" ? parse(source) : source);
  const { format, version, hash, seed, prob, layers: entries } = document;
  ensure(format === "maybed-bloom", "this is not the JSON of a maybed filter");
  ensure(version === 1 || version === 2, "this package reads only versions 1 and 2 of the document");
  ensure(hash === HASH, "this package checks only filters with hash=xxh3");
  const layout = LAYOUTS.find((name) => name === document.layout);
  ensure(layout !== undefined, "the filter's layout is unknown");
  ensure(
    typeof seed === "string" && /^\d{1,20}$/.test(seed) && BigInt(seed) < 1n << 64n,
    "the filter's seed is not a 64-bit number in a string",
  );
  ensure(typeof prob === "number", "the filter has no prob");
  const table = version === 2 ? readTable(document.table) : undefined;
  ensure(Array.isArray(entries) && (entries.length > 0 || !!table), "the filter has no layers");

  const layers = entries.map((entry) => readLayer(entry, layout));
  const crc = await checksum(`${hash} ${seed} ${layout}`, layers, table);
  ensure(document.crc32 === crc, "the filter fails its checksum");
  ensure(
    document.figures_crc32 === undefined ||
      document.figures_crc32 === (await figuresChecksum(document, entries)),
    "the filter's figures fail their checksum",
  );
  const size = layers.reduce((sum, layer) => sum + layer.size, table?.size ?? 0);
  return { seed: BigInt(seed), prob, size, layers, table };
}

function readLayer(entry: unknown, layout: Layer["layout"]): Layer & { size: number } {
  const { bits, hashes, probes, size, words } = fieldsOf(entry);
  ensure(
    isCount(bits) && isCount(hashes) && isCount(probes) && isCount(size),
    "a layer lacks its bits, hashes, probes or size",
  );
  const unitBits = { lines: LINE_BITS, standard: 1, partitioned: probes }[layout];
  const mostHashes = probes * (layout === "lines" ? MULTIPLIERS.length : 1);
  ensure(
    bits > 0 && bits % unitBits === 0 && probes <= MAX_PROBES,
    "a layer's bits do not fit its layout",
  );
  ensure(
    hashes > 0 && hashes <= mostHashes && hashes % probes === 0,
    "a layer's hashes do not fit its probes",
  );
  ensure(
    Array.isArray(words) && words.length === Math.ceil(bits / 32) && words.every(isWord),
    "a layer's words do not fit its bits",
  );
  return { layout, bits, hashes, probes, size, words: Uint32Array.from(words) };
}

async function checksum(settings: string, layers: Layer[], table?: Table): Promise<number> {
  const crc = (await createCRC32()).init().update(settings);
  for (const { bits, hashes, probes, words } of layers) {
    crc.update(` ${bits} ${hashes} ${probes} `).update(words);
  }
  if (table) {
    for (const { groupBits, slots, slotBits } of [table.shape, table.nextShape]) {
      crc.update(` ${groupBits} ${slots} ${slotBits}`);
    }
    crc.update(` ${table.steps} ${table.stashed} `);
    for (const words of [...table.written, ...table.unswept, table.stash]) crc.update(words);
  }
  return Number.parseInt(crc.digest("hex"), 16);
}

async function figuresChecksum(
  document: Record<string, unknown>,
  layers: unknown[],
): Promise<number> {
  const { bits = 0, hashes = 0 } = fieldsOf(document.shape);
  const { share, size, sweep } = fieldsOf(document.table);
  const figures = [
    ...[document.secret_seed, document.capacity, document.prob, document.growth, bits, hashes],
    ...layers.map(fieldsOf).flatMap(({ capacity, share, size }) => [capacity, share, size]),
    ...(document.version === 2 ? [share ?? 0, size, fieldsOf(sweep).due ?? 0] : []),
  ];
  const bytes = new Uint8Array(Float64Array.from(figures, Number).buffer);
  return Number.parseInt(await crc32(bytes), 16);
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text.replace(/^\uFEFF/, ""));
  } catch (cause) {
    throw new FilterError("the filter is cut short, or was not exported with --format json", {
      cause,
    });
  }
}
