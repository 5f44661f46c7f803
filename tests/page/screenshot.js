// Remakes the manual's picture of the status page, with a minute of made-up traffic:
// MAYBED=$PWD/target/release/maybed node tests/page/screenshot.js docs/status-page.png

import { setTimeout as sleep } from "node:timers/promises";

import { PASSWORD, startBrowser, startServer } from "./harness.js";

const FILTERS = [
  ["breached-passwords", "capacity=5000000 prob=0.00001", 1_600_000],
  ["crawled-urls", "capacity=2000000", 1_100_000],
  ["event-ids", "kind=window window=1h capacity=500000 prob=0.001", 90_000],
  ["revoked-tokens", "kind=cuckoo capacity=100000", 41_000],
  ["usernames", "capacity=250000 prob=0.001", 218_000],
  ["usernames-next", "capacity=1000000 prob=0.001 loading=1", 130_000],
];

let made = 0;
const keys = (count) => Array.from({ length: Math.round(count) }, () => made++).join(" ");

const [server, browser] = await Promise.all([startServer(), startBrowser()]);
try {
  for (const [name, options, count] of FILTERS) {
    await server.send([`create ${name} ${options}`, `bulk ${name} ${keys(count)}`]);
  }
  for (const [name, members, others] of [["breached-passwords", 300, 9700], ["event-ids", 4100, 5900], ["usernames", 2600, 1400]]) {
    const known = keys(members);
    await server.send([`bulk ${name} ${known}`, `multi ${name} ${known} ${keys(others)}`]);
  }
  await server.send(["flush", "close revoked-tokens"]);
  const seen = keys(170);
  await server.send([`bulk crawled-urls ${seen}`]);
  const batch = `multi crawled-urls ${seen} ${keys(830)}`;
  const end = Date.now() + 62_000;
  const traffic = (async () => {
    for (let tick = 0; Date.now() < end; tick++) {
      const batches = Math.round(330 + 90 * Math.sin(tick / 70) + 40 * Math.sin(tick / 23));
      await Promise.all([server.send([...Array(batches).fill(batch), `bulk crawled-urls ${keys(1000)}`]), sleep(100)]);
    }
  })();
  await sleep(55_000);
  const page = await browser.newPage({
    httpCredentials: { username: "anyone", password: PASSWORD },
    viewport: { width: 1180, height: 600 },
    deviceScaleFactor: 1.5,
  });
  await page.goto(server.url);
  await page.getByText("usernames-next").waitFor();
  await page.getByText("healthy").waitFor();
  await page.screenshot({ path: process.argv[2], fullPage: true });
  await traffic;
} finally {
  await Promise.all([browser.close(), server.stop()]);
}
