/** Where a digest's bits lie in a layer. This mirrors filter/src/bloom/geometry.rs. */

export const LAYOUTS = ["lines", "standard", "partitioned"] as const;
export const LINE_BITS = 512;

/** One for each bit that a probe tests in its line. */
export const MULTIPLIERS = [
  0x6a09e667, 0xbb67ae85, 0x3c6ef373, 0xa54ff53b, 0x510e527f, 0x9b05688d, 0x1f83d9ab, 0x5be0cd19,
];

export interface Layer {
  layout: (typeof LAYOUTS)[number];
  bits: number;
  hashes: number;
  probes: number;
  /** Bit `i` is bit `i % 32` of word `i / 32`. */
  words: Uint32Array;
}

export interface Digest {
  high: bigint;
  low: bigint;
}

export function layerHas(layer: Layer, digest: Digest): boolean {
  for (let index = 0; index < layer.probes; index++) {
    if (!passes(layer, index, probe(digest, index))) return false;
  }
  return true;
}

function passes(layer: Layer, index: number, value: bigint): boolean {
  switch (layer.layout) {
    case "standard":
      return isSet(layer, scale(value, layer.bits));
    case "partitioned": {
      const sliceBits = layer.bits / layer.probes;
      return isSet(layer, index * sliceBits + scale(value, sliceBits));
    }
    case "lines": {
      const lineStart = scale(value, layer.bits / LINE_BITS) * LINE_BITS;
      const pattern = Number(BigInt.asUintN(32, value));
      return MULTIPLIERS.slice(0, layer.hashes / layer.probes).every((multiplier) =>
        isSet(layer, lineStart + (Math.imul(pattern, multiplier) >>> 23)),
      );
    }
  }
}

function probe({ high, low }: Digest, index: number): bigint {
  const sum = BigInt.asUintN(64, low + high * BigInt(index));
  return BigInt.asUintN(64, (sum ^ (sum >> 32n)) * 0xd6e8feb86659fd93n);
}

function scale(value: bigint, range: number): number {
  return Number((value * BigInt(range)) >> 64n);
}

function isSet({ words }: Layer, bit: number): boolean {
  return (((words[Math.floor(bit / 32)] ?? 0) >>> (bit % 32)) & 1) === 1;
}
