"""redis-py with its default settings, against the server on PORT."""

import os
import unittest

import redis


class DefaultSettings(unittest.TestCase):
    settings = ()

    def setUp(self):
        port = int(os.environ["PORT"])
        self.client = redis.Redis("127.0.0.1", port, **dict(self.settings))
        self.addCleanup(self.client.close)
        self.addCleanup(self.client.flushdb)

    def test_bloom(self):
        bloom = self.client.bf()
        self.assertTrue(bloom.create("f", 0.0001, 1000))
        self.assertEqual(bloom.madd("f", "ann", b"\xff\r\n", "ann"), [1, 1, 0])
        self.assertEqual(bloom.mexists("f", "ann", b"\xff\r\n", "bo"), [1, 1, 0])
        info = bloom.info("f")
        self.assertEqual((info["capacity"], info["insertedNum"]), (1000, 2))
        with self.assertRaisesRegex(redis.ResponseError, "exists"):
            bloom.create("f", 0.0001, 1000)

    def test_cuckoo(self):
        cuckoo = self.client.cf()
        self.assertTrue(cuckoo.create("f", 1000))
        self.assertEqual(cuckoo.insert("f", ["ann", "ann", "bo"]), [1, 1, 1])
        self.assertEqual(cuckoo.count("f", "ann"), 2)
        self.assertTrue(cuckoo.delete("f", "bo"))
        self.assertEqual(cuckoo.mexists("f", "ann", "bo"), [1, 0])
        self.assertEqual(cuckoo.info("f")["deletedNum"], 1)

    def test_scripts(self):
        add = self.client.register_script(
            "return redis.call('BF.ADD', KEYS[1], ARGV[1])"
        )
        expire = self.client.register_script("""
            local found = 0
            for _, name in ipairs(KEYS) do found = found + redis.call('PEXPIRE', name, ARGV[1]) end
            return found""")
        self.client.script_flush()
        self.assertEqual([add(["f"], [key]) for key in ["ann", "bo", "ann"]], [1, 1, 0])
        for transaction in [True, False]:
            self.client.script_flush()
            with self.assertRaises(redis.exceptions.NoScriptError):
                self.client.evalsha(add.sha, 1, "f", "ann")
            pipeline = self.client.pipeline(transaction=transaction)
            add(["f"], ["ann"], client=pipeline)
            expire(["f", "none"], [100_000], client=pipeline)
            self.assertEqual(pipeline.execute(), [0, 1])
        self.assertGreater(self.client.ttl("f"), 0)
        with self.assertRaisesRegex(redis.ResponseError, "stopped"):
            self.client.eval("local s = 'a' while true do s = s .. s end", 0)

    def test_copies_and_cuckoo_dumps(self):
        cuckoo, iterator = self.client.cf(), 0
        cuckoo.add("f", "ann")
        while (chunk := cuckoo.scandump("f", iterator))[0]:
            iterator = chunk[0]
            cuckoo.loadchunk("{f}.loaded", *chunk)
        self.assertTrue(self.client.copy("{f}.loaded", "{f}.copy"))
        self.assertTrue(cuckoo.delete("{f}.copy", "ann"))
        self.assertGreater(self.client.memory_usage("f"), 0)

    def test_pipelines_with_and_without_a_transaction(self):
        keys = [f"key-{number}" for number in range(5000)]
        for name, transaction in [("wrapped", True), ("plain", False)]:
            self.client.bf().create(name, 1e-9, 1000)
            pipeline = self.client.pipeline(transaction=transaction)
            for key in keys:
                pipeline.bf().add(name, key)
            pipeline.bf().mexists(name, *keys, "absent")
            self.assertEqual(pipeline.execute(), [1] * 5000 + [[1] * 5000 + [0]])

    def test_keyspace(self):
        self.client.bf().add("old", "ann")
        self.assertTrue(self.client.expire("old", 1000))
        self.assertTrue(self.client.rename("old", "new"))
        self.assertIn(self.client.ttl("new"), range(900, 1001))
        self.assertEqual(list(self.client.scan_iter("n*")), [b"new"])
        self.assertIn("redis_version", self.client.info())
        self.assertEqual(self.client.delete("old", "new"), 1)


class LongPipelines(unittest.TestCase):
    """redis-py writes all of a pipeline before it reads. Long replies keep these quick."""

    def setUp(self):
        self.client = redis.Redis("127.0.0.1", int(os.environ["PORT"]))
        self.addCleanup(self.client.close)
        self.addCleanup(self.client.flushdb)

    def test_replies_far_beyond_the_sockets_buffers(self):
        message = b"x" * 2000
        pipeline = self.client.pipeline(transaction=False)
        for number in range(20_000):
            pipeline.execute_command("CF.ADD", f"f{number % 2}", number)
            pipeline.echo(message)
        self.assertEqual(pipeline.execute(), [1, message] * 20_000)

    def test_past_the_budget_it_gets_an_error_and_sends_nothing_twice(self):
        self.client.cf().create("f", 1000)
        limit = int(self.stats()["max_buffer_bytes"])
        pipeline = self.client.pipeline(transaction=False)
        pipeline.execute_command("CF.ADD", "f", "once")
        message = b"x" * 100_000
        for _ in range(limit // len(message)):
            pipeline.echo(message)
        with self.assertRaisesRegex(redis.ResponseError, "unread replies"):
            pipeline.execute()
        self.assertEqual(self.client.cf().count("f", "once"), 1)

    def test_a_transaction_past_its_limit_gets_an_error(self):
        pipeline = self.client.pipeline()
        for number in range(150_000):
            pipeline.execute_command("BF.ADD", "f", number)
        with self.assertRaisesRegex(redis.ResponseError, "at most 100000 commands"):
            pipeline.execute()
        self.assertEqual(self.client.exists("f"), 0)

    def stats(self):
        stats = self.client.execute_command("MAYBED", "stats")
        return {name.decode(): value for name, value in stats.items()}


class Resp2(DefaultSettings):
    settings = (("protocol", 2),)


class Cluster(unittest.TestCase):
    settings = ()

    def setUp(self):
        self.port = int(os.environ["PORT"])
        self.cluster = redis.RedisCluster("127.0.0.1", self.port, **dict(self.settings))
        self.addCleanup(self.cluster.close)
        self.addCleanup(self.cluster.flushall)

    def test_commands_find_their_node(self):
        self.assertEqual(self.cluster.bf().madd("f", "ann", "bo"), [1, 1])
        self.assertTrue(self.cluster.execute_command("MAYBED", "create", "g"))
        pipeline = self.cluster.pipeline()
        pipeline.execute_command("BF.EXISTS", "f", "ann")
        pipeline.execute_command("BF.EXISTS", "g", "ann")
        self.assertEqual(pipeline.execute(), [1, 0])
        self.assertEqual(sorted(self.cluster.scan_iter()), [b"f", b"g"])
        self.assertEqual(self.cluster.delete("f", "g", "h"), 2)

    def test_a_script_is_loaded_and_finds_its_node(self):
        digest = self.cluster.script_load(
            "return {redis.call('BF.ADD', KEYS[1], ARGV[1])}"
        )
        self.assertEqual(self.cluster.script_exists(digest), [True])
        self.assertEqual(self.cluster.evalsha(digest, 1, "f", "ann"), [1])
        self.assertGreater(self.cluster.memory_usage("f"), 0)

    def test_it_reads_every_description_of_the_cluster(self):
        own_id = self.cluster.cluster_myid(self.cluster.get_default_node()).decode()
        node = self.cluster.cluster_nodes()[f"127.0.0.1:{self.port}"]
        self.assertEqual((node["node_id"], node["slots"]), (own_id, [["0", "16383"]]))
        self.assertEqual(len(self.cluster.cluster_shards()), 1)
        self.assertEqual(self.cluster.cluster_info()["cluster_state"], "ok")
        for name in ["f", "{a}b", "{}b", "a{b{c}}"]:
            slot = self.cluster.keyslot(name)
            self.assertEqual(self.cluster.cluster_keyslot(name), slot)


class ClusterWithResp2AndReplicas(Cluster):
    strategy = redis.cluster.LoadBalancingStrategy.ROUND_ROBIN
    settings = (("protocol", 2), ("load_balancing_strategy", strategy))
