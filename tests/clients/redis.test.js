// node-redis and ioredis with their default settings, against the server on PORT.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { env } from "node:process";
import { test } from "node:test";

import { Cluster, Redis } from "ioredis";
import { createClient, createCluster } from "redis";

const keys = Array.from({ length: 5000 }, (_, number) => `key-${number}`);
const oddKey = Buffer.from([0xff, 0x0d, 0x0a, 0x00]);

test("node-redis", async (t) => {
  const client = await createClient({ url: `redis://127.0.0.1:${env.PORT}` }).connect();
  t.after(() => client.close());

  assert.equal(await client.bf.reserve("node", 1e-9, 1000), "OK");
  const added = await Promise.all(keys.map((key) => client.bf.add("node", key)));
  assert.deepEqual(added, keys.map(() => true));
  assert.deepEqual(await client.bf.mExists("node", [keys[0], oddKey]), [true, false]);
  assert.equal((await client.bf.info("node"))["Number of items inserted"], keys.length);
  await assert.rejects(client.bf.reserve("node", 0.01, 1000), /exists/);

  const batch = () => client.multi().bf.add("node", oddKey).bf.exists("node", oddKey);
  assert.deepEqual(await batch().exec(), [true, true]);
  assert.deepEqual(await batch().execAsPipeline(), [false, true]);

  assert.equal(await client.cf.add("node-cuckoo", "ann"), true);
  assert.equal(await client.cf.del("node-cuckoo", "ann"), true);
  assert.equal(await client.cf.exists("node-cuckoo", "ann"), false);

  const names = [];
  for await (const page of client.scanIterator({ MATCH: "node*" })) names.push(...page);
  assert.deepEqual(names.sort(), ["node", "node-cuckoo"]);
  assert.equal(await client.del(names), 2);
});

test("ioredis", async (t) => {
  const client = new Redis(Number(env.PORT), "127.0.0.1");
  t.after(() => client.quit());

  assert.equal(await client.call("BF.RESERVE", "io", 1e-9, 1000), "OK");
  const pipeline = client.pipeline();
  for (const key of keys) pipeline.call("BF.ADD", "io", key);
  assert.deepEqual(await pipeline.exec(), keys.map(() => [null, 1]));
  assert.deepEqual(await client.call("BF.MEXISTS", "io", keys[0], oddKey), [1, 0]);
  await assert.rejects(client.call("BF.RESERVE", "io", 0.01, 1000), /exists/);

  const replies = await client.multi().call("BF.ADD", "io", oddKey).expire("io", 1000).exec();
  assert.deepEqual(replies, [[null, 1], [null, 1]]);
  assert.ok((await client.ttl("io")) > 900);
  assert.equal(await client.del("io"), 1);
});

test("node-redis's cluster client", async (t) => {
  const rootNodes = [{ url: `redis://127.0.0.1:${env.PORT}` }];
  const cluster = await createCluster({ rootNodes }).connect();
  t.after(() => cluster.close());

  assert.deepEqual(await cluster.bf.mAdd("spread", ["ann", oddKey]), [true, true]);
  assert.deepEqual(await cluster.multi().bf.exists("spread", "ann").exec(), [true]);
  assert.deepEqual(await cluster.keys("spread*"), ["spread"]);
  const [shard] = await (await cluster.nodeClient(cluster.masters[0])).sendCommand(["CLUSTER", "SHARDS"]);
  assert.deepEqual([shard.slots, shard.nodes[0].port], [[0, 16383], Number(env.PORT)]);
  assert.equal(await cluster.del("spread"), 1);
});

test("ioredis's cluster client", async (t) => {
  const cluster = new Cluster([{ host: "127.0.0.1", port: Number(env.PORT) }]);
  t.after(() => cluster.quit());

  assert.equal(await cluster.call("BF.ADD", "io-spread", oddKey), 1);
  assert.deepEqual(await cluster.call("BF.MEXISTS", "io-spread", "ann", oddKey), [0, 1]);
  assert.deepEqual(await cluster.pipeline().exists("io-spread").del("io-spread").exec(), [[null, 1], [null, 1]]);
});
