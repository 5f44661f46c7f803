"""Callers that add and check keys on every node, and what they were told."""

import itertools
import random
import socket
import threading
import time
from collections import Counter

import redis
from nodes import PASSWORD, PORT, connect

FILTERS = ["bloom", "cuckoo"]


class Refused(Exception):
    """An error reply in the text protocol."""


class RedisCaller:
    def __init__(self, host):
        self.client = connect(host)

    def add(self, name, keys):
        if name == "cuckoo":
            return self.client.cf().insertnx(name, keys, nocreate=True)
        return self.each("BF.ADD", name, keys)

    def check(self, name, keys):
        return self.each("CF.EXISTS" if name == "cuckoo" else "BF.EXISTS", name, keys)

    def each(self, command, name, keys):
        pipeline = self.client.pipeline(transaction=False)
        for key in keys:
            pipeline.execute_command(command, name, key)
        return pipeline.execute()


class TextCaller:
    def __init__(self, host):
        self.file = socket.create_connection((host, PORT), timeout=3).makefile("rw")
        self.ask(f"auth {PASSWORD}")

    def add(self, name, keys):
        return self.answers("bulk", name, keys)

    def check(self, name, keys):
        return self.answers("multi", name, keys)

    def answers(self, command, name, keys):
        reply = self.ask(" ".join([command, name, *keys]))
        # As in bloomd's clients, whatever is neither Yes nor an error is No.
        return [word == "Yes" for word in reply.split()]

    def ask(self, line):
        self.file.write(line + "\n")
        self.file.flush()
        reply = self.file.readline()
        if not reply.endswith("\n") or reply.startswith("Client Error"):
            raise Refused(reply)
        return reply


class Load:
    def __init__(self, hosts):
        self.acknowledged = {name: [] for name in FILTERS}
        self.new = set()
        self.faults = []
        self.counts = Counter()
        self.numbers = itertools.count()
        self.lock = threading.Lock()
        self.stopping = threading.Event()
        # Checks have their own threads, so that a held write does not keep them from a node.
        plans = itertools.product(
            hosts, [RedisCaller, TextCaller], [self.add, self.check]
        )
        self.threads = [
            threading.Thread(
                target=self.call, args=(*plan, random.Random(seed)), daemon=True
            )
            for seed, plan in enumerate(plans)
        ]
        for thread in self.threads:
            thread.start()

    def stop(self):
        self.stopping.set()
        for thread in self.threads:
            thread.join()

    def call(self, host, connect_to, step, chance):
        caller = None
        while not self.stopping.is_set():
            try:
                caller = caller or connect_to(host)
                step(caller, host, chance)
                with self.lock:
                    self.counts[host, step.__name__] += 1
            except (OSError, redis.RedisError, Refused):
                caller = None
                time.sleep(0.05)
            except Exception as error:
                self.faults.append(repr(error))
                raise
            time.sleep(0.005)

    def add(self, caller, host, chance):
        # In the text protocol, an add to a cuckoo filter is not one that skips known keys.
        name = chance.choice(FILTERS) if isinstance(caller, RedisCaller) else "bloom"
        # Neighbouring calls share keys, so that nodes compete to call them new.
        first = 4 * next(self.numbers)
        keys = [f"key-{number}" for number in range(first, first + 12)]
        answers = caller.add(name, keys)
        if any(isinstance(answer, Exception) for answer in answers):
            raise Refused(answers)
        with self.lock:
            for key, is_new in zip(keys, answers, strict=True):
                if is_new and (name, key) in self.new:
                    self.faults.append(
                        f"{key} was new twice in {name}, lastly on {host}"
                    )
                if is_new:
                    self.new.add((name, key))
            self.acknowledged[name] += keys

    def check(self, caller, host, chance):
        name = chance.choice(FILTERS)
        with self.lock:
            known = self.acknowledged[name]
            keys = known[-12:] + chance.sample(known, min(len(known), 4))
        if keys:
            self.require(caller, host, name, keys)

    def require(self, caller, host, name, keys):
        answers = caller.check(name, keys)
        if len(answers) != len(keys) or not all(answers):
            self.faults.append(
                f"{host} says No to an acknowledged key of {name}: {answers[:16]}"
            )
