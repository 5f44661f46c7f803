// npm's bloomd client with its default settings, and telnet, against the server on PORT.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { env } from "node:process";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { promisify } from "node:util";

import bloomd from "bloomd";

const client = bloomd.createClient({ port: Number(env.PORT) });
after(() => client.dispose());

const call = (method, ...args) => promisify(client[method]).apply(client, args);

/** Pipelines the keys in batches, and returns those that got Yes. */
async function keysWithYes(method, name, keys) {
  const batches = [];
  for (let start = 0; start < keys.length; start += 1000) {
    batches.push(call(method, name, keys.slice(start, start + 1000)));
  }
  const answers = (await Promise.all(batches)).flatMap(Object.entries);
  return answers.filter(([, yes]) => yes).map(([key]) => key);
}

test("Debian's word list is loaded and checked", async () => {
  const words = readFileSync("/usr/share/dict/american-english", "utf8").trimEnd().split("\n");
  assert.ok(words.length > 100_000);
  await call("create", "words", {});
  const added = await keysWithYes("bulk", "words", words);

  await call("close", "words");
  assert.deepEqual(await keysWithYes("multi", "words", words), words);
  // The default prob allows about ten.
  const falsePositives = await keysWithYes("multi", "words", words.map((word) => `${word}#`));
  assert.ok(falsePositives.length < 30, `${falsePositives.length} false positives`);

  const info = await call("info", "words");
  assert.deepEqual([info.size, info.kind], [String(added.length), "bloom"]);
  const [row] = await call("list", "words");
  assert.deepEqual([row.name, row.probability, row.size], ["words", "0.000100", info.size]);
});

test("a safe call creates its filter, and errors are errors", async () => {
  await assert.rejects(call("check", "later", "ann"), /Filter does not exist/);
  assert.equal(await call("setSafe", "later", "ann"), true);
  assert.equal(await call("check", "later", "ann"), true);
  assert.equal(await call("check", "later", "bo"), false);
  await assert.rejects(call("create", "bad", { prob: 2 }), /Bad arguments: prob/);
  await call("flush", "later");
  await call("drop", "later");
  assert.deepEqual(await call("list", "later"), []);
});

test("telnet works beside the client", async (t) => {
  await call("setSafe", "shared", "Zürich");
  const telnet = spawn("telnet", ["127.0.0.1", env.PORT], { stdio: ["pipe", "pipe", "ignore"] });
  t.after(() => telnet.kill());
  const lines = createInterface({ input: telnet.stdout })[Symbol.asyncIterator]();
  const nextLine = async () => (await lines.next()).value;
  while (!(await nextLine()).startsWith("Escape character"));

  for (const [typed, reply] of [
    ["Ping", "Pong"],
    ["check shared Zürich", "Yes"],
    ["set shared typed by hand", "Yes"],
    ["multi shared Zürich typed", "Yes No"],
    ["chekc shared", "Client Error: Command not supported; did you mean check?"],
  ]) {
    telnet.stdin.write(`${typed}\n`);
    assert.equal(await nextLine(), reply, typed);
  }
  assert.equal(await call("check", "shared", "typed by hand"), true);

  telnet.stdin.write("quit\n");
  while ((await nextLine()) !== undefined);
});
