"""Breaks a group in one way after another, while callers add and check keys on every node.

No acknowledged key may get No, no key may be new twice, and the copies must end alike.
"""

import contextlib
import sys
import tempfile
import time
import zlib
from pathlib import Path

import redis
from load import FILTERS, Load, TextCaller
from nodes import HOSTS, PATIENCE_SECONDS, PORT, Node, connect, make_network, wait_until

# Long enough for an election, and for a node that is cut off to fail what it holds.
FAULT_SECONDS = 2


def cut_off(victim, others):
    victim.drop_packets(others)
    for other in others:
        other.drop_packets([victim])


def deafen(victim, others):
    victim.drop_packets(others)


def block_its_calls(victim, others):
    """The others' connections to it still work."""
    for other in others:
        other.drop_packets([victim], f"tcp dport {PORT}")


def block_calls_to_it(victim, others):
    """Its own connections to the others still work."""
    victim.drop_packets(others, f"tcp dport {PORT}")


def block_its_calls_and_write(victim, others):
    """It still hears from its leader, which never gets the write."""
    block_its_calls(victim, others)
    with contextlib.suppress(redis.ResponseError):
        connect(victim.host, PATIENCE_SECONDS).bf().add(
            "bloom", "a key that may be lost"
        )


def kill(victim, _):
    victim.kill()


def pause(victim, _):
    victim.pause()


def wipe(victim, _):
    victim.wipe()
    victim.start()


FAULTS = [
    (cut_off, "leader"),
    (deafen, "follower"),
    (block_its_calls, "leader"),
    (block_its_calls_and_write, "follower"),
    (block_calls_to_it, "leader"),
    (kill, "leader"),
    (pause, "leader"),
    (wipe, "leader"),
]


def wait_for_answers(load, nodes):
    before = load.counts.copy()
    kinds = [(node.host, step) for node in nodes for step in ("add", "check")]
    wait_until(
        f"{[node.host for node in nodes]} serve",
        lambda: (
            load.faults or all(load.counts[kind] >= before[kind] + 10 for kind in kinds)
        ),
    )
    assert not load.faults, load.faults[:5]


def wait_until_whole(nodes):
    """Returns the leader."""
    wait_until(
        "all nodes vote", lambda: all(node.sees_three_voters() for node in nodes)
    )
    return wait_until("a node leads", lambda: next(filter(Node.leads, nodes), None))


def inflict(fault, role, nodes, load):
    leader = wait_until_whole(nodes)
    victim = leader if role == "leader" else nodes[nodes.index(leader) - 1]
    others = [node for node in nodes if node is not victim]
    start = time.monotonic()
    fault(victim, others)
    wait_for_answers(load, others)
    took = time.monotonic() - start
    print(
        f"{fault.__name__}, {role}: the others served within {took:.1f} s", flush=True
    )
    time.sleep(max(0, FAULT_SECONDS - took))
    for node in nodes:
        node.heal()
    if fault is kill:
        victim.start()
    victim.resume()
    wait_for_answers(load, nodes)


def arrays(file):
    """All of a filter file but its header and the checksums, which cover the header.

    The header tells where the log ended at the time of the export.
    """
    offset = 16 + int.from_bytes(file[12:16], "little")
    checksum, lines = zlib.crc32(file[:offset]), []
    while offset < len(file):
        if file[offset : offset + 4] == checksum.to_bytes(4, "little"):
            offset += 4
        else:
            lines.append(file[offset : offset + 64])
            checksum, offset = zlib.crc32(lines[-1], checksum), offset + 64
    assert lines and offset == len(file), "the export is not a filter file"
    return b"".join(lines)


def compare_copies(nodes, load):
    for name in FILTERS:
        keys = sorted(set(load.acknowledged[name]))
        for node in nodes:
            load.require(TextCaller(node.host), node.host, name, keys)
        assert not load.faults, load.faults[:5]
        exports = {
            wait_until("an export", lambda n=node, f=name: n.export(f))
            for node in nodes
        }
        assert len(set(map(arrays, exports))) == 1, f"the copies of {name} differ"
        print(f"{name}: {len(keys)} acknowledged keys on every node, and equal exports")


def test(nodes):
    for node in nodes:
        node.start()
    client = connect(wait_until_whole(nodes).host)
    for name in FILTERS:
        # They grow several times, and some adds hit false positives.
        create = [
            "MAYBED",
            "create",
            name,
            f"kind={name}",
            "capacity=2000",
            "prob=0.01",
        ]
        wait_until(
            name, lambda c=create: client.exists(c[2]) or client.execute_command(*c)
        )
    load = Load(HOSTS)
    wait_for_answers(load, nodes)
    for fault, role in FAULTS:
        inflict(fault, role, nodes, load)
    load.stop()
    wait_until_whole(nodes)
    compare_copies(nodes, load)


def main():
    make_network()
    with tempfile.TemporaryDirectory() as folder:
        nodes = [Node(host, Path(folder)) for host in HOSTS]
        try:
            test(nodes)
        except BaseException:
            for node in nodes:
                print(
                    f"The log of {node.host}:\n{node.log.read_text()}", file=sys.stderr
                )
            raise
        finally:
            for node in nodes:
                node.process.kill()
                node.process.wait()


if __name__ == "__main__":
    main()
