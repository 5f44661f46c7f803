import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { after, before, test } from "node:test";

import { PASSWORD, startBrowser, startServer } from "./harness.js";

const NAMES = Array.from({ length: 60 }, (_, n) => `f${`${n}`.padStart(2, "0")}`);
const nodes = [];
let browser, page;

const shown = (id, text) => page.locator(`#${id}`).getByText(text, { exact: true }).waitFor();

/** Starts a group of one node. */
async function startGroup(settings = {}) {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const address = `127.0.0.1:${probe.address().port}`;
  await once(probe.close(), "close");
  const group = { MAYBED_PEERS: address, MAYBED_CLUSTER_PASSWORD: "nodes".repeat(7), MAYBED_REDIS_CLUSTER_LISTEN: "127.0.0.1:0" };
  nodes.push({ address, ...(await startServer({ ...group, ...settings }, address)) });
}

before(async () => {
  browser = await startBrowser();
  await startGroup();
  await startGroup({ MAYBED_JOIN: nodes[0].address });
  page = await browser.newPage({ httpCredentials: { username: "anyone", password: PASSWORD } });
  page.setDefaultTimeout(60_000);
  await page.goto(nodes[1].url);
  await shown("cluster", "2 groups");
  await nodes[0].send(NAMES.map((name) => `create ${name} capacity=2 grow=0 prob=1e-9`));
  const env = { MAYBED_SERVER: nodes[0].address, MAYBED_PASSWORD: PASSWORD };
  execFileSync(process.env.MAYBED, ["shards", "rebalance"], { env, stdio: "pipe" });
});

after(() => Promise.all([browser?.close(), ...nodes.map((node) => node.stop())]));

test("one node's page has the filters of every group", async () => {
  await page.locator("#cluster-note").getByText(/with [1-9][\d,]+ slots$/).waitFor();
  await shown("range", "1–50 of 60");
  await shown("health", "healthy");
  assert.deepEqual(await page.locator("#rows button").allTextContents(), NAMES.slice(0, 50));
});

test("it has their lookups saved, and knows which are full", async () => {
  await nodes[1].send(NAMES.flatMap((name) => [`bulk ${name} a b c d e f`, `multi ${name} a x y z`]));
  await shown("health", "60 filters refuse adds");
  await page.locator("#rows tr:last-child").getByText("75% of 4").waitFor();
  assert.equal(await page.locator("#rows").getByText("75% of 4").count(), 50);
});

test("it says so when a group does not answer", async () => {
  await nodes[0].stop();
  await page.locator("#health").getByText("a group does not answer").waitFor();
});
