import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { after, test } from "node:test";

import { chromium } from "playwright-core";

import { cases, keys, made } from "./cases.js";

const executablePath =
  process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

/** The example page. Its requests are answered from this package's files, with no server. */
async function examplePage(words) {
  const page = await browser.newPage();
  await page.route("**/*", (route) => {
    const path = join(import.meta.dirname, "..", new URL(route.request().url()).pathname);
    return route.fulfill(path.endsWith("words.json") ? words : { path });
  });
  await page.goto("http://localhost/example/index.html");
  return page;
}

test("Chromium agrees with Rust", async () => {
  const page = await examplePage({ body: cases[0].text });
  for (const { name, text, answers } of cases) {
    const check = async ([text, lines]) => {
      const filter = await (await import("maybed")).Filter.load(text);
      return JSON.stringify(lines.split("\n").map((key) => filter.has(key)));
    };
    const found = await page.evaluate(check, [text, keys.join("\n")]);
    assert.deepEqual(JSON.parse(found), answers, name);
  }
});

test("the example page marks the typed words that are in a word list", async () => {
  const { text } = made("build out --from /usr/share/dict/words --format json");
  const page = await examplePage({ body: text });
  await page.getByText("The filter holds").waitFor();
  const typed = "The café isn’t <b>opne</b>";
  await page.fill("textarea", typed);
  const marked = (mark) => page.locator(`output .${mark}`).allTextContents();
  assert.deepEqual(await marked("present"), ["The", "café", "isn’t", "b", "b"]);
  assert.deepEqual(await marked("absent"), ["opne"]);
  assert.equal(await page.textContent("output"), typed);
});

test("the example page says when its filter is missing", async () => {
  const page = await examplePage({ status: 404 });
  assert.match(await page.getByText("did not load").textContent(), /words.json is missing/);
});
