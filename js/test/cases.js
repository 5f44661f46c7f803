// Filters that the maybed binary builds, with its own answer for each key.

import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";

const binary = process.env.MAYBED ?? join(import.meta.dirname, "../../target/debug/maybed");
const folder = mkdtempSync(join(tmpdir(), "maybed-js-"));
after(() => rmSync(folder, { recursive: true }));

// Composed and decomposed accents are different keys, and XXH3 has a path for each range of lengths.
const stems = ["key", "naïve", "nai\u0308ve", "Ελληνικά", "日本語", "🦀👩‍🔬", "two words"];
const lengths = [1, 3, 4, 8, 9, 16, 17, 128, 129, 240, 241, 256, 257, 1024, 1025, 20000, 40000];
export const keys = [
  ...lengths.map((length) => "x".repeat(length)),
  ...Array.from({ length: 4000 }, (_, number) => `${stems[number % stems.length]}${number >> 1}`),
];
export const addedCount = 1500;
for (const [name, start, end] of [
  ["all", 0, keys.length],
  ["added", 0, addedCount],
  ["first", 0, 1000],
  ["second", 1000, addedCount],
]) {
  writeFileSync(join(folder, name), keys.slice(start, end).join("\n"));
}
writeFileSync(
  join(folder, "many"),
  [...keys.slice(0, addedCount), ...Array.from({ length: 3_152_500 }, (_, n) => n)].join("\n"),
);

function maybed(words) {
  return execFileSync(binary, words.split(" "), { cwd: folder, encoding: "utf8", stdio: "pipe" });
}

/** Runs commands that leave a document in `out`. */
export function made(...commands) {
  rmSync(join(folder, "out"), { force: true });
  commands.forEach(maybed);
  const lines = maybed("check --offline out --file all").trimEnd().split("\n");
  const answers = lines.map((line) => line.startsWith("Yes"));
  return { text: readFileSync(join(folder, "out"), "utf8"), answers };
}

// High rates, so that false positives are compared too.
export const cases = ["lines", "standard", "partitioned"].flatMap((layout) => {
  const build = (file, from, options) => `build ${file} --from ${from} --layout ${layout} ${options}`;
  const json = "--format json";
  return Object.entries({
    plain: [build("out", "added", `--prob 0.1 ${json}`)],
    precise: [build("out", "added", `--prob 1e-9 ${json}`)],
    shaped: [build("out", "added", `--capacity 1500 --bits 9001 --hashes 3 ${json}`)],
    grown: [build("out", "added", `--capacity 50 --prob 0.2 --seed 18446744073709551557 ${json}`)],
    "precise and grown": [build("out", "added", `--capacity 5 --prob 1e-12 ${json}`)],
    merged: [
      build("a", "first", "--capacity 300 --prob 0.05 --seed 7"),
      build("b", "second", "--capacity 700 --prob 0.02 --seed 7"),
      `merge --offline out a b --prob 0.2 ${json}`,
    ],
    shrunk: [
      build("out", "added", "--capacity 4000 --prob 0.1 --seed random"),
      `shrink --offline out ${json}`,
    ],
  }).map(([shape, commands]) => ({ name: `${shape}, ${layout}`, ...made(...commands) }));
});
