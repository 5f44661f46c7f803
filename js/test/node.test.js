import assert from "node:assert/strict";
import { test } from "node:test";

import { Filter } from "maybed";

import { addedCount, cases, keys, made } from "./cases.js";

for (const { name, text, answers } of cases) {
  test(`Node agrees with Rust: ${name}`, async () => {
    const filter = await Filter.load(text);
    assert.deepEqual(keys.map((key) => filter.has(key)), answers);
    assert.ok(answers.indexOf(false) >= addedCount);
    assert.equal(answers.includes(true, addedCount), !name.startsWith("precise"));
    const { layers, table } = JSON.parse(text);
    assert.equal(layers.length > 1 || !!table, /grown|merged/.test(name));
    assert.equal(!!table, /(grown|merged), lines/.test(name));
  });
}

test("a table in the middle of a split is read, with its stash", async () => {
  const { text, answers } = made("build out --from many --capacity 100 --format json");
  const { shape, sweep, stashed } = JSON.parse(text).table;
  assert.ok(sweep.shape.group_bits > shape.group_bits && stashed > 200);
  const filter = await Filter.load(text);
  assert.deepEqual(keys.map((key) => filter.has(key)), answers);
  // About one key in 6,000 is in the stash.
  for (let number = 0; number < 100_000; number++) assert.ok(filter.has(`${number}`));
});

test("an altered table is refused", async () => {
  for (const [change, message] of [
    [(table) => table.arrays[0].reverse(), /checksum/],
    [(table) => (table.size += 1), /checksum/],
    [(table) => (table.shape.group_bits += 1), /do not fit/],
    [(table) => (table.shape.group_bits = 99), /impossible/],
    [(table) => table.arrays.pop(), /do not fit/],
  ]) {
    const document = JSON.parse(cases.find(({ name }) => name === "grown, lines").text);
    change(document.table);
    await assert.rejects(Filter.load(document), { name: "FilterError", message });
  }
});

test("a parsed document, a byte order mark and keys as bytes work alike", async () => {
  const { text, answers } = cases[0];
  for (const document of [JSON.parse(text), `\uFEFF${text}`]) {
    const filter = await Filter.load(document);
    assert.deepEqual(keys.map((key) => filter.has(Buffer.from(key))), answers);
  }
});

test("a document may lack the checksum of its figures", async () => {
  const filter = await Filter.load({ ...JSON.parse(cases[0].text), figures_crc32: undefined });
  assert.ok(filter.has(keys[0]));
});

test("a cut, altered or oversized document is refused with the cause", async () => {
  const { text } = cases[0];
  const altered = (change) => {
    const document = JSON.parse(text);
    change(document, document.layers[0]);
    return document;
  };
  for (const [document, message] of [
    [text.slice(0, -20), /cut short/],
    ["null", /not the JSON of a maybed filter/],
    [altered((whole) => (whole.version = 3)), /only versions 1 and 2/],
    [altered((whole) => (whole.seed = "1")), /checksum/],
    [altered((whole) => (whole.prob = 0.5)), /checksum/],
    [altered((_, layer) => (layer.size += 1)), /checksum/],
    [altered((whole) => (whole.layers = [])), /no layers/],
    [altered((_, layer) => layer.words.reverse()), /checksum/],
    [altered((_, layer) => (layer.words[0] = -1)), /words do not fit/],
    [altered((_, layer) => (layer.bits = 2 ** 50)), /words do not fit/],
    [altered((_, layer) => (layer.probes = 0)), /hashes do not fit/],
    [made("build out --from added --hash siphash --format json").text, /hash=xxh3/],
  ]) {
    await assert.rejects(Filter.load(document), { name: "FilterError", message });
  }
});
