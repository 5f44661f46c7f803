import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { after, before, test } from "node:test";

import { PASSWORD, startBrowser, startServer } from "./harness.js";

// A group of one never dials its own address, so this only keeps the port from others.
const port = createServer().listen(0, "127.0.0.1");
let server, browser, page;

const shown = (id, text) => page.locator(`#${id}`).getByText(text, { exact: true }).waitFor();

before(async () => {
  await once(port, "listening");
  const address = `127.0.0.1:${port.address().port}`;
  const settings = { MAYBED_PEERS: address, MAYBED_ADVERTISE: address, MAYBED_CLUSTER_PASSWORD: "nodes".repeat(7) };
  [server, browser] = await Promise.all([startServer(settings), startBrowser()]);
  page = await browser.newPage({ httpCredentials: { username: "anyone", password: PASSWORD } });
  page.setDefaultTimeout(60_000);
  await page.goto(server.url);
});

after(() => Promise.all([browser?.close(), server?.stop(), port.close()]));

test("a leader shows its role and its voters", async () => {
  await shown("group", "leader");
  await shown("health", "healthy");
  assert.match(await page.textContent("#group-note"), /^1 of 1 voters answer · term \d+ · 0 B unapplied$/);
});

test("each trouble of a group shows in the badge", async () => {
  const follower = { role: "follower", voters: 3, answering_voters: null };
  for (const [change, badge] of [
    [{ voters: 3, answering_voters: 2 }, "1 of 3 voters silent"],
    [{ ...follower, leader: null, in_step: false }, "no leader"],
    [{ ...follower, in_step: false }, "catching up"],
    [{ role: "none", leader: null, in_step: false }, "not in a group yet"],
    [{ ...follower, leader: "<b>:1" }, "healthy"],
  ]) {
    await page.route("**/status.json", async (route) => {
      const json = await (await route.fetch()).json();
      await route.fulfill({ json: { ...json, group: { ...json.group, ...change } } });
    });
    await shown("health", badge);
  }
  assert.match(await page.textContent("#group-note"), /^led by <b>:1 /);
  await page.unrouteAll({ behavior: "wait" });
});
