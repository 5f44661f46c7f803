import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { PASSWORD, startBrowser, startServer } from "./harness.js";

const MARKUP = '<img/src="x"onerror="document.title=1">&amp;';
const complaints = [];
let server, browser, page;

const shown = (id, text) => page.locator(`#${id}`).getByText(text, { exact: true }).waitFor();
const names = () => page.locator("#rows button").allTextContents();

before(async () => {
  [server, browser] = await Promise.all([startServer(), startBrowser()]);
  await server.send([
    ...Array.from({ length: 99_998 }, (_, n) => `create f${`${n}`.padStart(5, "0")} capacity=10 in_memory=1`),
    `create ${MARKUP} capacity=10 loading=1`,
    "create users kind=cuckoo capacity=1000000 prob=0.001",
    "bulk users a b c",
  ]);
  page = await browser.newPage({ httpCredentials: { username: "anyone", password: PASSWORD } });
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => complaints.push(error));
  page.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
  page.on("request", (request) => request.url().startsWith(server.url) || complaints.push(request.url()));
  await page.goto(server.url);
});

after(() => Promise.all([browser?.close(), server?.stop()]));

test("100,000 filters are shown a page at a time", async () => {
  await shown("range", "1–50 of 100,000");
  await shown("filters-note", "1 loading, 0 damaged");
  await shown("health", "healthy");
  assert.equal(await page.isVisible("#group-figure"), false);
  await page.click("#next");
  await shown("range", "51–100 of 100,000");
  assert.deepEqual((await names()).slice(0, 2), ["f00049", "f00050"]);
  assert.equal((await names()).length, 50);
});

test("sorting by memory puts the largest first, with its figures", async () => {
  await page.getByRole("button", { name: "Memory" }).click();
  await shown("rows", "users");
  const row = await page.locator("#rows tr:first-child td").allTextContents();
  assert.match(row.join("|"), /^users\|cuckoo\|ready\|3 of 1[\d.]*M\|\S+ of 0\.001\|no checks\|[\d.]+ MiB$/);
});

test("a search covers every filter", async () => {
  await page.fill("#search", "F9999");
  await shown("range", "1–8 of 8");
  assert.equal((await names()).at(-1), "f99997");
  await page.fill("#search", "absent");
  await shown("range", "No filter matches");
});

test("a filter that has outgrown its capacity says so, and what a key costs", async () => {
  await server.send([`bulk f00007 ${Array.from({ length: 500 }, (_, n) => n).join(" ")}`]);
  await page.fill("#search", "f00007");
  await page.locator("#rows").getByText(/grown from 10, \d\d\.\d bits a key/).waitFor();
});

test("a name that is markup is shown as text", async () => {
  await page.fill("#search", "&amp");
  await page.selectOption("#state", "loading");
  await page.locator("#rows").getByText(MARKUP).waitFor();
  assert.deepEqual(await names(), [MARKUP]);
  assert.equal(await page.locator("#rows img").count(), 0);
});

test("traffic appears in the chart", async () => {
  assert.equal(await page.getAttribute("#checks-line", "d"), "");
  await server.send([`multi users ${"key ".repeat(5000)}`]);
  await page.locator('#checks-line[d^="M"]').waitFor({ state: "attached" });
});

test("a filter shows the lookups that it saved, and opens its details", async () => {
  await server.send(["set f00003 a", "multi f00003 a b c d", "expire f00003 3h"]);
  await page.selectOption("#state", "");
  await page.fill("#search", "f00003");
  await shown("rows", "75% of 4");
  await page.getByRole("button", { name: "f00003" }).click();
  await shown("details-name", "f00003");
  for (const text of ["3 of 4 checks, or 75%", "1 of 10", "never saved"]) await shown("details", text);
  await server.send(["check f00003 e"]);
  await shown("details", "4 of 5 checks, or 80%");
  await page.keyboard.press("Escape");
  await page.locator("#rows button:focus").waitFor();
  assert.equal(await page.isVisible("#details"), false);
});

test("it is not healthy while a filter refuses adds", async () => {
  await server.send(["create small capacity=2 grow=0", "bulk small a b c d e f"]);
  await page.fill("#search", "");
  await page.selectOption("#state", "full");
  await shown("health", "1 filter refuses adds");
  await shown("range", "1–1 of 1");
  await shown("rows", "full");
  await server.send(["reset small"]);
  await shown("health", "healthy");
});

test("nothing was loaded from elsewhere, and nothing broke the content policy", () => {
  assert.deepEqual(complaints, []);
});

test("the page says so when the server is gone", async () => {
  await server.stop();
  await shown("health", "unreachable");
});
