// A server with its status page, and a browser. MAYBED names the binary.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";

import { chromium } from "playwright-core";

export const PASSWORD = "secret";

export async function startServer(settings = {}, listen = "127.0.0.1:0") {
  const folder = mkdtempSync(join(tmpdir(), "maybed-page-"));
  const flags = ["serve", "--listen", listen, "--http", "127.0.0.1:0"];
  const child = spawn(process.env.MAYBED, flags, { cwd: folder, env: { MAYBED_PASSWORD: PASSWORD, ...settings } });
  const exited = once(child, "exit");
  let log = "";
  const port = await new Promise((resolve, reject) => {
    exited.then(() => reject(new Error(log)));
    child.stderr.on("data", (chunk) => {
      log += chunk;
      const found = /listening on 127\.0\.0\.1:(\d+)\n/.exec(log);
      if (found) resolve(Number(found[1]));
    });
  });
  return {
    url: /http:\S+/.exec(log)[0],
    /** Sends text commands on a new connection, and gives all the replies. */
    send: (commands) => text(connect(port, "127.0.0.1").end(`auth ${PASSWORD}\n${commands.join("\n")}\n`)),
    async stop() {
      child.kill("SIGKILL");
      await exited;
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

export function startBrowser() {
  return chromium.launch({ executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim() });
}
