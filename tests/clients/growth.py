"""A cluster goes from one group to three and back, while stock clients add and check.

No request may fail, no acknowledged key may get No, and a listing has each name once.
"""

import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import redis

NAMES = sorted(f"filter-{number}" for number in range(18))
PATIENCE_SECONDS = 60


def wait_until(what, condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


class Group:
    """It has one node, since on a busy machine three can hold an election at any time."""

    def __init__(self, stack, flags=()):
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        # A socket that is bound and does not listen keeps its port for the server.
        reserved = stack.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        self.port = reserved.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        words = [os.environ["MAYBED"], "serve", "--data-dir", folder, *flags]
        words += ["--listen", self.address, "--peers", self.address]
        words += ["--max-memory", "256MiB", "--log-level", "error"]
        self.process = subprocess.Popen(words)
        stack.callback(self.stop)
        wait_until("a node serves", self.serves)

    def serves(self):
        try:
            return redis.Redis("127.0.0.1", self.port, retry=None).delete("none") == 0
        except redis.RedisError:
            return False

    def run(self, words):
        words = [os.environ["MAYBED"], *words.split(), "--server", self.address]
        return subprocess.check_output(words, text=True)

    def stop(self):
        self.process.terminate()
        assert self.process.wait() == 0


class Relay:
    """A Node.js client."""

    def __init__(self, stack, client, port):
        words = ["node", Path(__file__).with_name("relay.js"), client, str(port)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = stack.enter_context(subprocess.Popen(words, **pipes))

    def __getattr__(self, method):
        def call(*args):
            print(json.dumps([method, *args]), file=self.process.stdin, flush=True)
            return json.loads(self.process.stdout.readline())

        return call


class RedisPy:
    def __init__(self, port):
        self.cluster = redis.RedisCluster("127.0.0.1", port, decode_responses=True)

    def add(self, pairs):
        return [self.cluster.bf().add(*pair) for pair in pairs]

    def check(self, pairs):
        pipeline = self.cluster.pipeline()
        for pair in pairs:
            pipeline.execute_command("BF.EXISTS", *pair)
        return pipeline.execute()

    def names(self):
        everywhere = {"target_nodes": self.cluster.PRIMARIES}
        names = list(self.cluster.scan_iter())
        assert sorted(self.cluster.keys(**everywhere)) == sorted(names)
        assert self.cluster.dbsize(**everywhere) == len(names)
        return names

    def primaries(self):
        return len(self.cluster.get_primaries())


class RedisCli:
    def __init__(self, port):
        self.port = port
        self.redirects = 0

    def add(self, pairs):
        return self.send("BF.ADD", pairs)

    def check(self, pairs):
        return self.send("BF.EXISTS", pairs)

    def names(self):
        return self.run("--scan", input="").split()

    def send(self, command, pairs):
        lines = [f"{command} {name} {key}\n" for name, key in pairs]
        # Without CLUSTER SLOTS it would only be forwarded.
        output = self.run("-c", input="".join(["CLUSTER SLOTS\nECHO go\n", *lines]))
        replies = output.split("\ngo\n")[1].splitlines()
        self.redirects += sum(line.startswith("-> Redirected") for line in replies)
        return [int(line) for line in replies if not line.startswith("-> Redirected")]

    def run(self, flag, **options):
        words = ["redis-cli", "-h", "127.0.0.1", "-p", str(self.port), flag]
        return subprocess.check_output(words, text=True, **options)


class Load:
    """Each round adds a key to every filter, and checks it and an older one."""

    def __init__(self, pool, label, client, stop):
        self.label, self.client = label, client
        self.rounds = 0
        self.between_rounds = threading.Lock()
        self.outcome = pool.submit(self.run, stop)

    def pairs(self, number):
        return [(name, f"{self.label}-{number}") for name in NAMES]

    def run(self, stop):
        while not stop.wait(0.01):
            with self.between_rounds:
                self.client.add(self.pairs(self.rounds))
                pairs = self.pairs(self.rounds) + self.pairs(self.rounds // 2)
                assert self.client.check(pairs) == [1] * len(pairs), self.label
                self.rounds += 1

    def has_done(self, rounds):
        if self.outcome.done():
            self.outcome.result()
        return self.rounds >= rounds


def go_on(loads):
    for load, rounds in [(load, load.rounds + 3) for load in loads]:
        wait_until(f"{load.label} goes on", lambda it=load, n=rounds: it.has_done(n))


def expect_each_name_once(loads):
    go_on(loads)
    for load in loads:
        with load.between_rounds:
            assert sorted(load.client.names()) == NAMES, load.label


def main(stack):
    first = Group(stack)
    port = first.port
    plain = redis.Redis("127.0.0.1", port, retry=None)
    for name in NAMES:
        plain.bf().create(name, 1e-9, 100_000)
    clients = {
        "bloomd": Relay(stack, "bloomd", port),
        "node-redis": Relay(stack, "redis", port),
        "redis-py": RedisPy(port),
        "redis-cli": RedisCli(port),
    }
    pool, stop = stack.enter_context(ThreadPoolExecutor(4)), threading.Event()
    stack.callback(stop.set)
    loads = [Load(pool, label, client, stop) for label, client in clients.items()]
    expect_each_name_once(loads)

    others = [Group(stack, ["--join", first.address]) for _ in range(2)]
    first.run("shards rebalance")
    expect_each_name_once(loads)
    print(first.run("shards"), end="")
    for load in loads[1:3]:
        with load.between_rounds:
            assert load.client.primaries() == 3, load.label
    assert clients["redis-cli"].redirects > 0

    for number in [2, 1]:
        first.run(f"shards remove {number}")
        expect_each_name_once(loads)
    for group in others:
        group.stop()
    go_on(loads)

    stop.set()
    for load in loads:
        load.outcome.result()
        keys = [f"{load.label}-{number}" for number in range(load.rounds)]
        for name in NAMES:
            assert plain.bf().mexists(name, *keys, "absent") == [1] * len(keys) + [0]
        print(f"{load.label}: {load.rounds * len(NAMES)} adds, and twice the checks")


with ExitStack() as stack:
    main(stack)
