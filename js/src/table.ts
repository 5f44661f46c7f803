/** The table of a filter that has outgrown its capacity. This mirrors filter/src/table/. */

import { ensure, fieldsOf, isCount, isWord } from "./fields.js";
import { LINE_BITS, type Digest } from "./layer.js";

const EXTENT_GROUP_BITS = 16;
const MAX_GROUP_BITS = 32;
const MAX_SLOT_BITS = 57;
const CELL_BITS = 4;
const TAIL_SLOTS = 32;
const SPARE_BITS = 128;
/** The parts of a group's header. */
const COUNT_BITS = 55;
const STASH_FLAG = 55;
const OFFSET_START = 56;
const NODE_WORDS = 6;

interface Shape {
  groupBits: number;
  slots: number;
  slotBits: number;
}

export interface Table {
  shape: Shape;
  /** In a sweep, the shape that it leads to and how many extents it has rewritten. */
  nextShape: Shape;
  steps: number;
  /** The extents in the next shape, and those still in the old one. */
  written: Uint32Array[];
  unswept: Uint32Array[];
  stash: Uint32Array;
  stashed: number;
  size: number;
}

export function readTable(entry: unknown): Table {
  const { shape: shapeEntry, sweep, stashed, size, arrays } = fieldsOf(entry);
  const { shape: nextEntry = shapeEntry, steps = 0 } = fieldsOf(sweep);
  const [shape, nextShape] = [readShape(shapeEntry), readShape(nextEntry)];
  ensure(
    isCount(steps) && isCount(stashed) && isCount(size) && Array.isArray(arrays),
    "the table lacks its counts or arrays",
  );
  ensure(
    steps < extents(shape) && [0, 1].includes(nextShape.groupBits - shape.groupBits),
    "the table's sweep is impossible",
  );
  const all = arrays.map((words: unknown) => {
    ensure(Array.isArray(words) && words.every(isWord), "a table's array does not hold words");
    return Uint32Array.from(words);
  });
  const stash = all.pop();
  const written = all.splice(0, (steps * extents(nextShape)) / extents(shape));
  ensure(
    stash !== undefined &&
      stash.length >= stashed * NODE_WORDS &&
      all.length === extents(shape) - steps &&
      written.every((words) => words.length === extentWords(nextShape)) &&
      all.every((words) => words.length === extentWords(shape)),
    "the table's arrays do not fit its shape",
  );
  return { shape, nextShape, steps, written, unswept: all, stash, stashed, size };
}

export function tableHas(table: Table, { high, low }: Digest): boolean {
  const digest = (high << 64n) | low;
  const leading = (bits: number): number => Number(digest >> BigInt(128 - bits));
  const extentIn = (shape: Shape): number => leading(Math.log2(extents(shape)));
  const isSwept = extentIn(table.shape) < table.steps;
  const shape = isSwept ? table.nextShape : table.shape;
  const words = isSwept ? table.written[extentIn(shape)] : table.unswept[extentIn(shape) - table.steps];
  ensure(words !== undefined, "the table lacks an extent");

  const group = leading(shape.groupBits) % extentGroups(shape);
  const cell = leading(shape.groupBits + CELL_BITS) % 2 ** CELL_BITS;
  const rest = digest >> BigInt(128 - shape.groupBits - CELL_BITS - shape.slotBits);
  const isSet = (bit: number): boolean => (((words[2 * group + (bit >> 5)] ?? 0) >>> bit) & 1) === 1;
  let slot = group * shape.slots + Number(field(words, 64 * group + OFFSET_START, 8));
  // The counts have a 1 for each entry, and a 0 to end each cell.
  for (let bit = 0, passed = 0; bit < COUNT_BITS && passed <= cell; bit++) {
    if (!isSet(bit)) {
      passed++;
      continue;
    }
    const start = 64 * extentGroups(shape) + slot++ * shape.slotBits;
    if (passed < cell) continue;
    if (covers(field(words, start, shape.slotBits), BigInt.asUintN(shape.slotBits, rest))) return true;
  }
  return isSet(STASH_FLAG) && stashHas(table, digest);
}

function stashHas({ stash, stashed }: Table, digest: bigint): boolean {
  for (let node = 0, bit = 127n; node < stashed; bit--) {
    if (covers(field(stash, 32 * NODE_WORDS * node, 128), digest)) return true;
    const child = stash[NODE_WORDS * node + 4 + Number((digest >> bit) & 1n)] ?? 0;
    if (child <= node) break;
    node = child;
  }
  return false;
}

/** An entry is some leading bits, then a 1, then zeros. */
function covers(entry: bigint, bits: bigint): boolean {
  return (entry ^ bits) < 2n * (entry & -entry);
}

function field(words: Uint32Array, start: number, width: number): bigint {
  const spanned = words.subarray(Math.floor(start / 32), Math.ceil((start + width) / 32));
  const value = spanned.reduceRight((higher, word) => (higher << 32n) | BigInt(word), 0n);
  return BigInt.asUintN(width, value >> BigInt(start % 32));
}

function readShape(entry: unknown): Shape {
  const { group_bits: groupBits, slots, slot_bits: slotBits } = fieldsOf(entry);
  ensure(
    isCount(groupBits) && isCount(slots) && isCount(slotBits),
    "the table lacks its shape",
  );
  ensure(groupBits <= MAX_GROUP_BITS && slotBits <= MAX_SLOT_BITS, "the table's shape is impossible");
  return { groupBits, slots, slotBits };
}

function extentGroups({ groupBits }: Shape): number {
  return 2 ** Math.min(groupBits, EXTENT_GROUP_BITS);
}

function extents(shape: Shape): number {
  return 2 ** shape.groupBits / extentGroups(shape);
}

function extentWords(shape: Shape): number {
  const groups = extentGroups(shape);
  const bits = 64 * groups + (groups * shape.slots + TAIL_SLOTS) * shape.slotBits + SPARE_BITS;
  return (Math.ceil(bits / LINE_BITS) * LINE_BITS) / 32;
}
