"""Three servers, each in a network namespace, on a bridge in the caller's namespace."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import redis

PORT = 8673
HOSTS = ["10.99.0.1", "10.99.0.2", "10.99.0.3"]
PASSWORD = "the password of callers"
ENVIRONMENT = {
    "MAYBED_PASSWORD": PASSWORD,
    "MAYBED_CLUSTER_PASSWORD": "the password that only nodes have",
    "MAYBED_PEERS": ",".join(HOSTS),
}
PATIENCE_SECONDS = 60


def run(words, **options):
    subprocess.run(words.split(), check=True, **options)


def wait_until(what, condition):
    """Returns the first true result. A server's error counts as a false one."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except redis.RedisError:
            pass
        time.sleep(0.02)
    raise AssertionError(f"gave up waiting until {what}")


def connect(host, timeout=3):
    """redis-py, without the retries that would send a write twice."""
    return redis.Redis(
        host, PORT, password=PASSWORD, socket_timeout=timeout, retry=None
    )


def make_network():
    links = subprocess.check_output(["ip", "-oneline", "link"], text=True)
    assert os.getpid() == 1 and "state UP" not in links, "run it through .ci/run group"
    # `ip netns` keeps its names here.
    run("mount -t tmpfs tmpfs /run")
    run("ip link add hub type bridge")
    run("ip address add 10.99.0.254/24 dev hub")
    run("ip link set hub up")
    for index, host in enumerate(HOSTS):
        run(f"ip netns add {host}")
        run(f"ip link add port{index} type veth peer name eth0 netns {host}")
        run(f"ip link set port{index} master hub up")
        run(f"ip -netns {host} address add {host}/24 dev eth0")
        run(f"ip -netns {host} link set eth0 up")
        run(f"ip -netns {host} link set lo up")


class Node:
    def __init__(self, host, folder: Path):
        self.host = host
        self.data = folder / host
        self.log = folder / f"{host}.log"
        self.process = None

    def start(self):
        words = ["ip", "netns", "exec", self.host, os.environ["MAYBED"], "serve"]
        words += ["--listen", f"{self.host}:{PORT}", "--data-dir", self.data]
        words += [
            "--max-memory",
            "256MiB",
            "--snapshot-interval",
            "3s",
            "--slow-request",
            "0",
        ]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                words, env=os.environ | ENVIRONMENT, stderr=log
            )

    def kill(self):
        assert self.process.poll() is None, f"{self.host} has stopped by itself"
        self.process.kill()
        self.process.wait()

    def wipe(self):
        self.kill()
        shutil.rmtree(self.data)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def drop_packets(self, others, match=""):
        """Drops what arrives from the other nodes. Callers still get through."""
        hosts = ", ".join(other.host for other in others)
        rule = (
            f"type filter hook input priority 0; ip saddr {{ {hosts} }} {match} drop;"
        )
        self.nft(f"table ip faults {{ chain input {{ {rule} }}; }}")

    def heal(self):
        self.nft("flush ruleset")

    def nft(self, script):
        run(f"ip netns exec {self.host} nft --file -", input=script + "\n", text=True)

    def members(self):
        text = connect(self.host).execute_command("MAYBED", "nodes")
        lines = text.decode().splitlines()
        return [dict(word.split("=") for word in line.split()) for line in lines]

    def leads(self):
        own = f"{self.host}:{PORT}"
        return any(
            row["address"] == own and row["role"] == "leader" for row in self.members()
        )

    def sees_three_voters(self):
        rows = self.members()
        return len(rows) == 3 and all(
            r["reachable"] == "1" and r["role"] != "learner" for r in rows
        )

    def export(self, name):
        """Exports are made by the leader, so this node becomes that first."""
        client = connect(self.host, PATIENCE_SECONDS)
        client.execute_command("MAYBED", "nodes", "transfer", self.host)
        words = [os.environ["MAYBED"], "export", name, "-", "--server", self.host]
        environment = os.environ | {"MAYBED_PASSWORD": PASSWORD}
        finished = subprocess.run(
            words, env=environment, stdout=subprocess.PIPE, check=False
        )
        return finished.returncode == 0 and self.leads() and finished.stdout
