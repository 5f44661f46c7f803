// relay.js bloomd|redis PORT: answers each line of input, a call in JSON, through that client.

import { argv, stdin, stdout } from "node:process";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

import bloomd from "bloomd";
import { createCluster } from "redis";

function bloomdCalls(port) {
  const client = bloomd.createClient({ port });
  const call = (method, ...args) => promisify(client[method]).apply(client, args);
  return {
    add: (pairs) => Promise.all(pairs.map((pair) => call("set", ...pair))),
    check: (pairs) => Promise.all(pairs.map((pair) => call("check", ...pair))),
    names: async () => (await call("list", "")).map((row) => row.name),
    close: () => client.dispose(),
  };
}

async function redisCalls(port) {
  const cluster = createCluster({ rootNodes: [{ url: `redis://127.0.0.1:${port}` }] });
  // A node that has stopped is an event. Only a call that fails counts.
  await cluster.on("error", () => {}).connect();
  return {
    add: (pairs) => Promise.all(pairs.map((pair) => cluster.bf.add(...pair))),
    check: (pairs) => Promise.all(pairs.map((pair) => cluster.bf.exists(...pair))),
    async names() {
      const names = [];
      for await (const page of cluster.scanIterator()) names.push(...page);
      return names;
    },
    primaries: () => cluster.masters.length,
    close: () => cluster.destroy(),
  };
}

const calls = await { bloomd: bloomdCalls, redis: redisCalls }[argv[2]](Number(argv[3]));
for await (const line of createInterface({ input: stdin })) {
  const [method, ...args] = JSON.parse(line);
  stdout.write(`${JSON.stringify(await calls[method](...args))}\n`);
}
calls.close();
